//! The Tenbin command line. It needs neither DPDK nor root.

mod check;
mod explain;
mod offline;
mod output;
mod replay;

use std::{io, process::ExitCode};

use clap::Parser;

/// Checks slices, and shows what Tenbin would do with packets.
///
/// Exits with 0 for success, 1 for bad input or a failure, and 2 for a wrong call.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Validate a slice, and print its listeners and its digest
    Check(check::Arguments),
    /// Show which backend a new flow would go to
    Explain(explain::Arguments),
    /// Run a capture through the pipeline, and write what the appliance would send
    Replay(replay::Arguments),
}

fn main() -> ExitCode {
    let out = &mut io::stdout().lock();
    let result = match Command::parse() {
        Command::Check(arguments) => check::run(&arguments, out),
        Command::Explain(arguments) => explain::run(&arguments, out),
        Command::Replay(arguments) => replay::run(&arguments, out),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    // A reader such as `head` that has seen enough is not worth a message.
    if error.downcast_ref::<io::Error>().is_none_or(|e| e.kind() != io::ErrorKind::BrokenPipe) {
        eprintln!("error: {error:#}");
    }
    ExitCode::FAILURE
}
