//! `tenbin drain` and `tenbin undrain`.

use anyhow::{Result, ensure};
use tenbin_api::Status;

use super::status::show_labels;
use crate::{
    fleet::{Answers, Fleet},
    output::Output,
};

#[derive(clap::Args)]
pub(crate) struct Drain {
    /// All of the chassis's by default
    labels: Vec<String>,
    /// Even if no peer is ready to take a label over
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub(crate) struct Undrain {
    /// All of the chassis's by default
    labels: Vec<String>,
}

impl Drain {
    pub(crate) async fn run(self, fleet: &Fleet, out: &mut Output) -> Result<()> {
        // TENBIN_CHASSIS often lists a whole fleet.
        ensure!(fleet.0.len() == 1, "drain one chassis at a time: name it with --chassis");
        let drain = tenbin_api::Drain { labels: self.labels, force: self.force };
        show(&fleet.ask_holders(None, async |client| client.drain(&drain).await).await?, out)
    }
}

impl Undrain {
    pub(crate) async fn run(self, fleet: &Fleet, out: &mut Output) -> Result<()> {
        ensure!(fleet.0.len() == 1, "undrain one chassis at a time: name it with --chassis");
        let drain = tenbin_api::Drain { labels: self.labels, force: false };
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
