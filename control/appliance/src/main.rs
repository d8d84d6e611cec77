//! The Tenbin appliance: DPDK workers that forward, and a control thread that feeds them tables.

mod appliance;
mod config;
mod devices;
mod kernel;
mod labels;
mod metrics;
mod preflight;
mod workers;

use std::{io::IsTerminal, path::PathBuf, process::ExitCode};

use clap::Parser;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

/// A network load balancer for bare metal.
///
/// SIGHUP reloads the labels and their slices. TENBIN_LOG sets the log level.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The chassis file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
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

    match appliance::run(&arguments.config).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
