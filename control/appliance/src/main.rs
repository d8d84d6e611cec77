//! The Tenbin appliance: DPDK workers that forward, and a control side that feeds them tables.

mod announce;
mod api;
mod catch_up;
mod config;
mod counters;
mod daemon;
mod devices;
mod flow_log;
mod health;
mod kernel;
mod labels;
mod layer2;
mod maintenance;
mod metrics;
mod netlink;
mod overview;
mod page;
mod preflight;
mod readiness;
mod reload;
mod routing;
mod self_test;
mod sync;
mod tables;
mod workers;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;

/// A network load balancer for bare metal.
///
/// SIGHUP reloads the chassis file. SIGTERM moves the traffic away and then stops; a second one
/// stops at once. TENBIN_LOG sets the log level.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The chassis file
    #[arg(long, value_name = "FILE", default_value = "/etc/tenbin/tenbind.toml")]
    config: PathBuf,
    /// Check the files and this machine, say how to mend what is wrong, and touch no NIC
    #[arg(long)]
    check: bool,
    /// Start the ports, announce nothing, and report how each works. The chassis must be stopped
    #[arg(long, conflicts_with = "check")]
    self_test: bool,
    /// Print the API's OpenAPI document
    #[arg(long, conflicts_with_all = ["config", "check", "self_test"])]
    openapi: bool,
}

fn main() -> ExitCode {
    let Arguments { config, check, self_test, openapi } = tenbin_program::parse();
    tenbin_program::start_background_log(&["netlink_packet_route", "netlink_proto"]);
    tenbin_program::abort_on_panic();
    let result = if openapi {
        serde_json::to_writer_pretty(std::io::stdout(), &api::document()).map_err(Into::into)
    } else if check {
        tenbin_server::run(preflight::report(&config))
    } else if self_test {
        tenbin_server::run(async { self_test::run(&config) })
    } else {
        tenbin_server::run(daemon::run(&config))
    };
    tenbin_program::exit_code(result)
}
