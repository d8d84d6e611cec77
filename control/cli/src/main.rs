//! The Tenbin command line. It needs neither DPDK nor root.

mod check;
mod consent;
mod explain;
mod fleet;
mod listener;
mod live;
mod offline;
mod output;
mod replay;
mod setting;
mod targets;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::live::{
    backends, capture, diff, drain, flows, get, history, push, rollback, status, top,
};

/// Runs Tenbin chassis and proxies, checks their files, and shows what they do with traffic.
///
/// Exits with 0 for success, 1 for bad input or a failure, and 2 for a wrong call.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    targets: targets::Arguments,
}

#[derive(Subcommand)]
enum Command {
    /// Show who holds each label, each proxy's state, and what is amiss
    Status(status::Arguments),
    /// Print a label's slice, or the proxies' sites
    Get(get::Arguments),
    /// Replace a label's slice on every listed chassis that holds it, or the proxies' sites
    Push(push::Arguments),
    /// Show what a slice would change, and whether the chassis would take it
    Diff(diff::Arguments),
    /// List the changes to a label's slice, and who made each
    History(history::Arguments),
    /// Push an earlier slice of a label again
    Rollback(rollback::Arguments),
    /// List backends, with their health and the reason for it
    Backends(backends::Arguments),
    /// List flows
    Flows(flows::Arguments),
    /// Show which backend a flow goes to, or which rule takes a URL and why
    Explain(explain::Arguments),
    /// Record a VIP's packets before and after forwarding, as pcapng
    Capture(capture::Arguments),
    /// Show the busiest listeners and the drops, live
    Top(top::Arguments),
    /// Move labels' traffic to other chassis, or take a backend out of every listener
    Drain(drain::Drain),
    /// Let drained labels, or backends, take their traffic back
    Undrain(drain::Undrain),
    /// Validate a slice or sites, and print the listeners and the digest
    Check(check::Arguments),
    /// Run a capture through the pipeline, and write what the appliance would send
    Replay(replay::Arguments),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

async fn run(Arguments { command, json, targets }: Arguments) -> Result<()> {
    let targets = targets::Targets::new(targets, matches!(command, Command::Status(_)));
    let out = &mut output::Output::new(json);
    match command {
        Command::Status(arguments) => status::run(&arguments, &targets.all()?, out).await,
        Command::Get(get) => get.run(&targets, out).await,
        Command::Push(push) => push.run(&targets, out).await,
        Command::Diff(diff) => diff.run(&targets.chassis()?, out).await,
        Command::History(history) => history.run(&targets.chassis()?, out).await,
        Command::Rollback(rollback) => rollback.run(&targets.chassis()?, out).await,
        Command::Backends(backends) => backends.run(&targets.chassis()?, out).await,
        Command::Flows(flows) => flows.run(&targets.chassis()?, out).await,
        Command::Explain(explain) => explain.run(&targets, out).await,
        Command::Capture(capture) => capture.run(&targets.chassis()?).await,
        Command::Top(top) => top.run(&targets.chassis()?, out).await,
        Command::Drain(drain) => drain.run(&targets, out).await,
        Command::Undrain(undrain) => undrain.run(&targets.chassis()?, out).await,
        Command::Check(arguments) => check::run(&arguments, out),
        Command::Replay(arguments) => replay::run(&arguments, out),
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Arguments::command(), "tenbin", &mut script);
            Ok(out.write_all(&script)?)
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = run(tenbin_program::parse()).await else { return ExitCode::SUCCESS };
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    // A reader such as `head` has seen enough of a stream.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    format!("{error:#}").lines().for_each(|line| eprintln!("error: {}", output::plain(line)));
    ExitCode::FAILURE
}
