//! Asking before a change that is probably a mistake. A script is never asked.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

use crate::output::plain;

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Consent {
    /// At a terminal, don't ask before a change that stops most traffic
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    pub(crate) fn can_be_asked(self) -> bool {
        !self.yes && io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    pub(crate) fn ask(self, harm: &str) -> Result<()> {
        if !self.can_be_asked() {
            return Ok(());
        }
        eprint!("Warning: {}. Go on? [y/N] ", plain(harm));
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was changed");
        Ok(())
    }
}
