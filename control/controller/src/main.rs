//! Turns Gateways and Services into slices and sites, schedules them over a fleet, and serves their names.
//!
//! The way is one-directional: [`kinds`] are watched into an [`index`], the [`engine`] runs the pure
//! [reconcilers](reconcile) that a change can touch, and [`cluster`], [`chassis`], [`proxies`] and
//! [`managed`] write.

mod chassis;
mod cluster;
mod controller;
mod dns;
mod driver;
mod engine;
mod fleet;
mod http;
mod index;
mod kinds;
mod managed;
mod metrics;
mod names;
mod proxies;
mod reconcile;
mod settings;
mod state;
#[cfg(test)]
mod tests;

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use clap::Parser;

/// Runs a fleet of Tenbin chassis behind Gateway API. TENBIN_LOG sets the log level.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run in a cluster, or against the one that KUBECONFIG names
    Run(Box<settings::Settings>),
    /// Print Tenbin's CustomResourceDefinitions
    Crds {
        /// Print stand-ins for Gateway API's instead, with only the fields that Tenbin reads
        #[arg(long)]
        gateway_api: bool,
    },
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Run(settings) => controller::run(*settings).await,
        Command::Crds { gateway_api } => {
            let definitions =
                if gateway_api { kinds::gateway_api::definitions() } else { kinds::definitions() };
            definitions.iter().try_for_each(|crd| {
                Ok(write!(std::io::stdout(), "---\n{}", serde_saphyr::to_string(crd)?)?)
            })
        }
    }
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    tenbin_program::start_background_log(&[]);
    tenbin_program::abort_on_panic();
    tenbin_program::exit_code(run(tenbin_program::parse()).await)
}
