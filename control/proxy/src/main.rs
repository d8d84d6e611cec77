//! Tenbin's application balancer: workers that proxy HTTP and TLS, and a control side that feeds
//! them sites.

mod access_log;
mod acme;
mod api;
mod check;
mod config;
mod daemon;
mod faults;
mod metrics;
mod page;
mod session_keys;
mod setup;
mod store;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;

/// A request allocates a dozen times, and glibc is slow at the larger sizes.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(panic = "abort")]
compile_error!("a panic must end only its own request, so build with panic = \"unwind\"");

/// An application load balancer for HTTP, gRPC and TLS.
///
/// SIGHUP reloads the file and its sites. SIGTERM fails the health check and then lets requests
/// finish; a second one stops at once. TENBIN_LOG sets the log level.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The proxy's file
    #[arg(long, value_name = "FILE", default_value = "/etc/tenbin/proxy.toml")]
    config: PathBuf,
    /// Check the file, its credentials, its sites and its addresses, and serve nothing
    #[arg(long)]
    check: bool,
    /// For before a reload: only warn of an unusable certificate, pattern or address
    #[arg(long, requires = "check")]
    allow_faults: bool,
}

fn main() -> ExitCode {
    let Arguments { config, check, allow_faults } = tenbin_program::parse();
    tenbin_program::start_background_log(&["rustls"]);
    let result = if check {
        check::report(&config, allow_faults)
    } else {
        tenbin_server::run(daemon::run(&config))
    };
    tenbin_program::exit_code(result)
}
