//! `tenbin history`.

use std::io::Write;

use anyhow::Result;
use tenbin_api::{Instances, Revision, features};
use tenbin_slice::Slice;

use super::diff;
use crate::{
    fleet::{Fleet, require},
    output::{Output, short, table},
};

const ROWS: usize = 20;
const NAMES: usize = 3;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    label: String,
    /// Show what this revision changed, as `diff` would have
    #[arg(long, value_name = "NUMBER")]
    revision: Option<u64>,
    /// How many revisions of each chassis; by default 20, or with --json all
    #[arg(short = 'n', long, conflicts_with = "revision")]
    limit: Option<usize>,
}

fn summary(revision: &Revision, earlier: &[Revision]) -> String {
    let Revision { added, changed, removed, digest, .. } = revision;
    let list = |(verb, Instances { count, names }): (&str, &Instances)| {
        let names = names[..NAMES.min(names.len())].join(", ");
        match count {
            0 => None,
            1..=NAMES => Some(format!("{verb} {names}")),
            _ => Some(format!("{verb} {names} and {} more", count - NAMES)),
        }
    };
    let lists = [("added", added), ("changed", changed), ("removed", removed)].map(list);
    let remark = match earlier.iter().position(|it| it.digest == *digest) {
        Some(0) => Some("the same instances".into()),
        Some(index) => Some(format!("the same digest as {}", earlier[index].revision)),
        None => None,
    };
    Vec::from_iter(lists.into_iter().chain([remark]).flatten()).join("; ")
}

impl Arguments {
    pub(crate) async fn run(self, fleet: &Fleet, out: &mut Output) -> Result<()> {
        if let Some(revision) = self.revision {
            return self.show_one(fleet, revision, out).await;
        }
        let answers = fleet.ask_holders_with_status(Some(&self.label), async |client, status| {
            require(&status, features::HISTORY)?;
            client.history(&self.label).await
        });
        let mut answers = answers.await?;
        if out.wants_json {
            answers
                .good
                .iter_mut()
                .for_each(|it| it.value.truncate(self.limit.unwrap_or(usize::MAX)));
            out.json(&answers.to_json("history"))?;
            return answers.finish();
        }
        let (limit, mut rows) = (self.limit.unwrap_or(ROWS), vec![]);
        for answer in &answers.good {
            let (all, name) = (&answer.value, || answer.name.clone());
            rows.extend(all.iter().enumerate().take(limit).map(|(index, it)| {
                let time = it.time.split('.').next().unwrap_or_default().to_owned() + "Z";
                let changes = summary(it, &all[index + 1..]);
                [
                    name(),
                    it.revision.to_string(),
                    time,
                    short(&it.digest),
                    it.caller.clone(),
                    changes,
                ]
            }));
            let note = match all.len().saturating_sub(limit) {
                _ if all.is_empty() => "it has never had a slice".into(),
                0 => continue,
                more => format!("{more} more; see --limit"),
            };
            rows.push([name(), "".into(), "".into(), "".into(), note, "".into()]);
        }
        let header = ["CHASSIS", "REVISION", "TIME", "DIGEST", "CALLER", "CHANGES"];
        writeln!(out, "{}", table(header, &[1], rows))?;
        answers.finish()
    }

    async fn show_one(&self, fleet: &Fleet, revision: u64, out: &mut Output) -> Result<()> {
        let label = &self.label;
        let holders = fleet.ask_holders_with_status(Some(label), async |_, status| {
            require(&status, features::HISTORY)
        });
        let answers = holders.await?.then(async |client, ()| {
            let new = client.slice_at(label, revision).await?.0;
            let old = match revision {
                1 => Slice::empty(label),
                _ => client.slice_at(label, revision - 1).await?.0,
            };
            Ok(diff::changes(&old, &new))
        });
        let answers = answers.await.or_else(String::new)?;
        match out.wants_json {
            true => out.json(&answers.to_json("changes"))?,
            false => diff::show(&answers, out)?,
        }
        answers.finish()
    }
}
