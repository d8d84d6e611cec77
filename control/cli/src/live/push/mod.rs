//! `tenbin push`.

mod rollout;
mod sites;
pub(super) mod slice;

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use tenbin_api::Condition;

use crate::{
    consent::Consent,
    fleet::Answers,
    offline::Document,
    output::{Output, fail_on_warnings},
    targets::Targets,
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A slice or sites, in YAML or JSON; - is standard input
    file: PathBuf,
    /// Only if they still have this digest: all of it, or as `status` prints it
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

impl Push {
    /// Whether anybody is there to be asked, about a change that will be made.
    fn can_ask(&self) -> bool {
        !self.options.dry_run && self.options.consent.can_be_asked()
    }

    /// `what` is a plural noun.
    fn ask_if_most(&self, lost: usize, all: usize, what: &str) -> Result<()> {
        match lost {
            _ if 2 * lost <= all => Ok(()),
            _ if lost == all => {
                self.options.consent.ask(&format!("This takes all {all} {what} out of service."))
            }
            _ => self
                .options
                .consent
                .ask(&format!("This takes {lost} of the {all} {what} out of service.")),
        }
    }

    /// After the answers have been shown.
    fn conclude<T>(&self, answers: &Answers<T>, out: &mut Output) -> Result<()> {
        if !out.wants_json {
            if self.options.dry_run {
                writeln!(out, "\nThis was a dry run: nothing was changed.")?;
            }
            out.warnings(&self.warnings)?;
        }
        answers.finish().and(fail_on_warnings(self.options.strict, self.warnings.len()))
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
