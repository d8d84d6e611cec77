//! The Tenbin appliance: DPDK workers that forward, and a control thread that feeds them tables.

mod announce;
mod api;
mod appliance;
mod config;
mod daemon;
mod devices;
mod health;
mod http;
mod kernel;
mod labels;
mod metrics;
mod preflight;
mod store;
mod survey;
mod sync;
mod workers;

use std::{io::IsTerminal, path::PathBuf, process::ExitCode};

use clap::Parser;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

/// A network load balancer for bare metal.
///
/// SIGHUP reloads the chassis file. SIGTERM moves the traffic away and then stops; a second one
/// stops at once. TENBIN_LOG sets the log level.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The chassis file
    #[arg(long, value_name = "FILE", required_unless_present = "openapi")]
    config: Option<PathBuf>,
    /// Print the API's OpenAPI document
    #[arg(long, conflicts_with = "config")]
    openapi: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    let quiet_netlink = "netlink_packet_route=error".parse().expect("a valid directive");
    tracing_subscriber::fmt()
        .with_env_filter(
            filter.with_env_var("TENBIN_LOG").from_env_lossy().add_directive(quiet_netlink),
        )
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();

    let result = match &arguments.config {
        Some(path) => daemon::run(path).await,
        None => {
            serde_json::to_writer_pretty(std::io::stdout(), &api::document()).map_err(Into::into)
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
