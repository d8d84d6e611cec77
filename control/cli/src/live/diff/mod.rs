//! `tenbin diff`.

mod changes;
mod listener;

use std::{collections::BTreeSet, io::Write, path::PathBuf};

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tenbin_api::{Client, Condition, Error, Status, features};
use tenbin_slice::Slice;

use self::changes::Change;
pub(super) use self::changes::changes;
use super::{
    harm::Drained,
    push::{slice::lacking_feature, untried},
};
use crate::{
    fleet::{Answers, Fleet},
    offline::Document,
    output::{Output, fail_on_warnings, plain},
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A YAML or JSON file; - is standard input
    slice: PathBuf,
    /// As for a push that overrides another owner and a higher generation
    #[arg(long)]
    takeover: bool,
    /// Exit with 1 if there is a warning
    #[arg(long)]
    strict: bool,
    /// Exit with 1 if anything would change
    #[arg(long)]
    exit_code: bool,
}

/// What a chassis would say to the push.
enum Verdict {
    Fine,
    /// The slice is sound, but not this caller's to push, or not to that release.
    Doubt(String),
    Invalid(Error),
}

async fn verdict(
    client: &Client,
    status: &Status,
    slice: &Slice,
    takeover: bool,
) -> Result<Verdict, Error> {
    let name = &status.name;
    if let Some(why) = lacking_feature(slice, status) {
        return Ok(Verdict::Doubt(why));
    }
    if !status.has_feature(features::DRY_RUN) {
        return Ok(Verdict::Doubt(untried(name)));
    }
    let ask = async |takeover| client.dry_run(slice, &Condition { if_match: None, takeover }).await;
    let Err(error) = ask(takeover).await else { return Ok(Verdict::Fine) };
    Ok(match error.status() {
        Some(422) => Verdict::Invalid(error),
        // The owner is checked first, and must not hide what is wrong with the slice.
        Some(409) => match ask(true).await {
            Err(invalid) if invalid.status() == Some(422) => Verdict::Invalid(invalid),
            _ => Verdict::Doubt(format!("{name} would refuse a push: {error}")),
        },
        Some(403) => {
            Verdict::Doubt(format!("{name} was not asked whether it would take this: {error}"))
        }
        _ => return Err(error),
    })
}

struct Holder {
    old: Slice,
    status: Status,
    verdict: Verdict,
}

/// They move no traffic, but decide who may push next.
fn stamp_changes(old: &Slice, new: &Slice) -> impl Iterator<Item = String> {
    let [was, is] =
        [old, new].map(|it| it.owner.as_ref().map_or("none".into(), |owner| format!("{owner:?}")));
    let lines = [
        ("Owner", was, is),
        ("Generation", old.generation.to_string(), new.generation.to_string()),
    ];
    lines
        .into_iter()
        .filter(|(_, was, is)| was != is)
        .map(|(what, was, is)| format!("{what}: {was} -> {is}"))
}

impl Arguments {
    pub(crate) async fn run(self, fleet: &Fleet, out: &mut Output) -> Result<()> {
        let (Document::Slice(new), in_file) = Document::read(&self.slice)? else {
            bail!("{} has sites, not a slice; `push --dry-run` tries those", self.slice.display())
        };
        let answers = fleet.ask_holders_with_status(Some(&new.label), async |client, status| {
            let verdict = verdict(client, &status, &new, self.takeover).await?;
            Ok(Holder { old: client.slice(&new.label).await?.0, status, verdict })
        });
        let answers = answers.await?;
        let drained = Drained::on(answers.values().into_iter().map(|holder| &holder.status));
        let mut warnings =
            Vec::from_iter(in_file.iter().map(ToString::to_string).chain(drained.unserved(&new)));
        warnings
            .extend(answers.good.iter().find_map(|it| drained.mass_removal(&it.value.old, &new)));
        let (mut refusals, mut stamps) = (vec![], BTreeSet::new());
        for Holder { old, status, verdict } in answers.values() {
            stamps.extend(stamp_changes(old, &new));
            match verdict {
                Verdict::Fine => {}
                Verdict::Doubt(why) => warnings.push(why.clone()),
                Verdict::Invalid(error) => {
                    refusals.push(plain(&format!("{} would refuse it: {error}", status.name)))
                }
            }
        }
        let answers = answers.filter_map(|holder| Some(changes(&holder.old, &new)));
        if out.wants_json {
            out.json(&answers.to_json_with("changes", &json!({"warnings": warnings})))?;
        } else {
            show(&answers, out)?;
            stamps.iter().try_for_each(|line| writeln!(out, "{}", plain(line)))?;
            out.warnings(&warnings)?;
        }
        refusals.extend(answers.finish().err().map(|error| error.to_string()));
        ensure!(refusals.is_empty(), refusals.join("\n"));
        fail_on_warnings(self.strict, warnings.len())?;
        ensure!(
            !self.exit_code || answers.values().iter().all(|all| all.is_empty()),
            "the slices differ"
        );
        Ok(())
    }
}

/// Neighbours with the same changes are shown as one.
pub(super) fn show(answers: &Answers<Vec<Change>>, out: &mut Output) -> Result<()> {
    for same in answers.good.chunk_by(|a, b| json!(a.value) == json!(b.value)) {
        let names: Vec<_> = same.iter().map(|answer| plain(&answer.name)).collect();
        let changes = &same[0].value;
        writeln!(
            out,
            "{}:{}",
            names.join(", "),
            if changes.is_empty() { " no change" } else { "" }
        )?;
        for Change { kind, instance, listener, share_moved, details } in changes {
            let listener =
                listener.as_ref().map_or(String::new(), |listener| format!(" {listener}"));
            let moved = share_moved
                .map_or(String::new(), |s| format!(": {:.1}% of new flows move", 100.0 * s));
            writeln!(out, "  {kind:7} {}{listener}{moved}", plain(instance))?;
            details.iter().try_for_each(|detail| writeln!(out, "            {}", plain(detail)))?;
        }
    }
    Ok(())
}
