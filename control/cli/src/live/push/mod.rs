//! `tenbin push`.

mod rollout;
mod sites;
pub(super) mod slice;

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use tenbin_api::{Client, Condition, Error};

use self::rollout::{Rollout, Stamp, Target};
use crate::{
    consent::Consent,
    fleet::Answers,
    offline::Document,
    output::{Output, fail_on_warnings, plain},
    targets::Targets,
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A slice or sites, in YAML or JSON; - is standard input
    file: PathBuf,
    /// Only if they still have this digest: all of it, or the 12 digits that `status` prints
    #[arg(long, value_name = "DIGEST")]
    if_match: Option<String>,
    #[command(flatten)]
    options: Options,
}

/// Those of any command that writes.
#[derive(clap::Args)]
pub(super) struct Options {
    /// Override another owner and a higher generation
    #[arg(long)]
    pub(super) takeover: bool,
    /// Ask each whether it would take this, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Exit with 1 if there is a warning
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    consent: Consent,
}

pub(super) struct Push {
    pub(super) condition: Condition,
    pub(super) options: Options,
    /// Those known before anybody is asked.
    pub(super) warnings: Vec<String>,
}

pub(super) fn untried(server: &str) -> String {
    format!("{server} has no dry runs until it is upgraded, so it was not asked")
}

impl Push {
    /// `harm` compares the document with all that a server has, so it is asked only if somebody
    /// will heed it.
    async fn roll_out<'a>(
        &mut self,
        document: &'a impl rollout::Document,
        targets: Answers<'a, Target>,
        harm: impl AsyncFnOnce(&Client) -> Result<Option<String>, Error>,
    ) -> Result<Answers<'a, Stamp>> {
        let Options { dry_run, strict, consent, .. } = self.options;
        let rollout = Rollout::try_each(document, self.condition.clone(), targets, dry_run).await;
        let harm = match rollout.first().filter(|_| dry_run || strict || consent.can_be_asked()) {
            Some(client) => harm(client).await?,
            None => None,
        };
        if dry_run {
            let (answers, untried) = rollout.into_dry_run();
            self.warnings.extend(harm.into_iter().chain(untried));
            return Ok(answers);
        }
        harm.iter().try_for_each(|harm| consent.ask(harm))?;
        self.warnings.extend(harm.filter(|_| strict));
        Ok(rollout.write().await)
    }

    /// After the answers have been shown.
    fn conclude<T>(&self, answers: &Answers<T>, out: &mut Output) -> Result<()> {
        let (result, has_answers) = (answers.finish(), !answers.good.is_empty());
        let is_refused = !has_answers && result.is_err();
        if !is_refused && !out.wants_json {
            if self.options.dry_run {
                writeln!(out, "\nThis was a dry run: nothing was changed.")?;
            }
            out.warnings(&self.warnings)?;
        } else if !is_refused && !has_answers {
            // None could be asked, so no object in the JSON has them.
            self.warnings.iter().for_each(|warning| eprintln!("Warning: {}", plain(warning)));
        }
        result.and(fail_on_warnings(self.options.strict, self.warnings.len()))
    }
}

impl Arguments {
    pub(crate) async fn run(self, targets: &Targets, out: &mut Output) -> Result<()> {
        let (document, warnings) = Document::read(&self.file)?;
        let push = Push {
            condition: Condition { if_match: self.if_match, takeover: self.options.takeover },
            options: self.options,
            warnings: warnings.iter().map(ToString::to_string).collect(),
        };
        match document {
            Document::Slice(slice) => slice::push(&targets.chassis()?, &slice, push, out).await,
            Document::Sites(sites) => sites::push(&targets.proxies()?, &sites, push, out).await,
        }
    }
}
