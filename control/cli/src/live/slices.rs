//! `tenbin get` and `tenbin push`.

use std::{io::Write, path::PathBuf};

use anyhow::{Result, bail, ensure};
use tenbin_api::{Condition, features};
use tenbin_slice::Slice;

use crate::{
    fleet::Fleet,
    offline,
    output::{Output, plain, short, table},
};

#[derive(clap::Args)]
pub(crate) struct Get {
    label: String,
}

impl Get {
    pub(crate) async fn run(self, fleet: &Fleet, out: &mut Output) -> Result<()> {
        let label = &self.label;
        let answers =
            fleet.ask_holders(Some(label), async |client| client.slice(label).await).await?;
        let (slice, digest) = &answers.good[0].value;
        let digests: Vec<_> =
            answers.good.iter().map(|a| format!("{} has {}", a.name, short(&a.value.1))).collect();
        ensure!(
            answers.good.iter().all(|answer| answer.value.1 == *digest),
            "the slices differ, so ask one chassis: {}",
            digests.join(", ")
        );
        if out.wants_json {
            out.json(slice)?;
        } else {
            write!(out, "{}", serde_saphyr::to_string(slice)?)?;
        }
        answers.finish()
    }
}

#[derive(clap::Args)]
pub(crate) struct Push {
    /// A YAML or JSON file
    slice: PathBuf,
    /// Only where the slice still has this digest
    #[arg(long, value_name = "DIGEST")]
    if_match: Option<String>,
    /// Override another owner and a higher generation
    #[arg(long)]
    takeover: bool,
}

impl Push {
    pub(crate) async fn run(self, fleet: &Fleet, out: &mut Output) -> Result<()> {
        let slice = offline::label(&self.slice, vec![])?.slice;
        check_features(fleet, &slice).await?;
        let condition = Condition { if_match: self.if_match, takeover: self.takeover };
        let answers = fleet
            .ask_holders(Some(&slice.label), async |c| c.put(&slice, &condition).await)
            .await?;
        if out.wants_json {
            out.json(&answers.to_json("written"))?;
        } else {
            let rows = answers.good.iter().map(|answer| {
                let written = &answer.value;
                [
                    answer.name.clone(),
                    written.label.clone(),
                    written.generation.to_string(),
                    written.digest.clone(),
                ]
            });
            writeln!(out, "{}", table(["CHASSIS", "LABEL", "GENERATION", "DIGEST"], &[2], rows))?;
        }
        answers.finish()
    }
}

/// If only the newer holders took the slice, a failover would change what backends are sent.
async fn check_features(fleet: &Fleet, slice: &Slice) -> Result<()> {
    let lacking = |offered: &[String]| {
        let mut listeners = slice.instances.iter().flat_map(|instance| &instance.listeners);
        listeners.find_map(|listener| features::lacking(listener, offered))
    };
    if lacking(&[]).is_none() {
        return Ok(());
    }
    let outdated =
        fleet.ask(async |_, status| Ok(status.label(&slice.label).and(lacking(&status.features))));
    if let Some(answer) = outdated.await.good.first() {
        let (name, feature) = (plain(&answer.name), answer.value);
        bail!("nothing was pushed: {name} must be upgraded before it can take `{feature}`");
    }
    Ok(())
}
