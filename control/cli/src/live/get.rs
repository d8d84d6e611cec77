//! `tenbin get` and `tenbin push`.

use std::{io::Write, path::PathBuf};

use anyhow::{Result, bail};
use tenbin_api::{Condition, features};
use tenbin_slice::Slice;

use super::sites;
use crate::{
    fleet::Fleet,
    offline::Document,
    output::{Output, plain, table},
    targets::Targets,
};

#[derive(clap::Args)]
pub(crate) struct Get {
    /// With none, the proxies' sites, without their keys
    label: Option<String>,
}

impl Get {
    pub(crate) async fn run(self, targets: &Targets, out: &mut Output) -> Result<()> {
        let Some(label) = &self.label else { return sites::get(&targets.proxies()?, out).await };
        let fleet = targets.chassis()?;
        let answers =
            fleet.ask_holders(Some(label), async |client| client.slice(label).await).await?;
        out.document(answers.agreed("slices")?)?;
        answers.finish()
    }
}

#[derive(clap::Args)]
pub(crate) struct Push {
    /// A slice or sites, in YAML or JSON
    file: PathBuf,
    /// Only where they still have this digest
    #[arg(long, value_name = "DIGEST")]
    if_match: Option<String>,
    /// Override another owner and a higher generation
    #[arg(long)]
    takeover: bool,
}

impl Push {
    pub(crate) async fn run(self, targets: &Targets, out: &mut Output) -> Result<()> {
        let condition = Condition { if_match: self.if_match, takeover: self.takeover };
        let slice = match Document::read(&self.file)? {
            Document::Slice(slice) => slice,
            Document::Sites(all) => {
                return sites::push(&targets.proxies()?, &all, &condition, out).await;
            }
        };
        let fleet = targets.chassis()?;
        check_features(&fleet, &slice).await?;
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
        slice.instances.iter().find_map(|instance| features::lacking_in(instance, offered))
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
