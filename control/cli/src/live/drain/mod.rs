//! `tenbin drain` and `tenbin undrain`.

mod backends;

use std::net::IpAddr;

use anyhow::{Result, ensure};
use tenbin_api::Status;

use self::backends::Hosts;
use super::status::show_labels;
use crate::{
    consent::Consent,
    fleet::{Answers, Fleet},
    output::Output,
    targets::Targets,
};

#[derive(clap::Args)]
struct Subject {
    /// All of the chassis's by default
    labels: Vec<String>,
    /// In place of labels: a host, in every listener of every listed chassis; repeat it for each
    /// of its addresses
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', conflicts_with = "labels")]
    backend: Vec<IpAddr>,
}

#[derive(clap::Args)]
pub(crate) struct Drain {
    #[command(flatten)]
    subject: Subject,
    /// Even if no peer is ready to take a label over
    #[arg(long)]
    force: bool,
    /// Return once the backend has no open flow, or fail after --timeout
    #[arg(long, requires = "backend", conflicts_with = "labels")]
    wait: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub(crate) struct Undrain {
    #[command(flatten)]
    subject: Subject,
}

impl Drain {
    pub(crate) async fn run(self, targets: &Targets, out: &mut Output) -> Result<()> {
        let (fleet, Subject { labels, backend }) = (&targets.chassis()?, self.subject);
        if !backend.is_empty() {
            let wait = self.wait.then_some(targets.wait_limit);
            return Hosts::new(&backend).drain(fleet, self.consent, wait, out).await;
        }
        // TENBIN_CHASSIS often lists a whole fleet.
        ensure!(fleet.0.len() == 1, "drain one chassis at a time: name it with --chassis");
        let drain = tenbin_api::Drain { labels, force: self.force, backends: None };
        show(&fleet.ask_holders(None, async |client| client.drain(&drain).await).await?, out)
    }
}

impl Undrain {
    pub(crate) async fn run(self, fleet: &Fleet, out: &mut Output) -> Result<()> {
        let Subject { labels, backend } = self.subject;
        if !backend.is_empty() {
            return Hosts::new(&backend).undrain(fleet, out).await;
        }
        ensure!(fleet.0.len() == 1, "undrain one chassis at a time: name it with --chassis");
        let drain = tenbin_api::Drain { labels, ..Default::default() };
        show(&fleet.ask_holders(None, async |client| client.undrain(&drain).await).await?, out)
    }
}

fn show(answers: &Answers<Status>, out: &mut Output) -> Result<()> {
    if out.wants_json {
        out.json(&answers.to_json("status"))
    } else {
        show_labels(&[&answers.good[0].value], out)
    }
}
