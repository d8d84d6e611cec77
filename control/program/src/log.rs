//! A daemon's log, on standard error.

use std::{fmt::Display, io, io::IsTerminal, process::ExitCode};

use tracing_subscriber::{EnvFilter, filter::LevelFilter};

/// `TENBIN_LOG` sets the level, except for the `noisy` crates, which log only errors.
pub fn start_log(noisy: &[&str]) {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    let filter = filter.with_env_var("TENBIN_LOG").from_env_lossy();
    let muted = noisy.iter().map(|name| format!("{name}=error").parse().expect("a crate's name"));
    tracing_subscriber::fmt()
        .with_env_filter(muted.fold(filter, EnvFilter::add_directive))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .init();
}

/// Logs the error, with its causes.
pub fn exit_code(result: Result<(), impl Display>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    tracing::error!("{error:#}");
    ExitCode::FAILURE
}
