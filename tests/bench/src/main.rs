//! Measures one worker of `tenbind` beside `dpdk-testpmd`. `scripts/bench` builds and runs it.

mod crossing;
mod forwarder;
mod generator;
mod memif;
mod report;
mod traffic;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid,
};
use tenbin_lab::{HugePages, Settings};

use crate::{forwarder::Forwarder, report::Round};

const HUGE_PAGES_MIB: u64 = 512;
const WINDOW: Duration = Duration::from_millis(250);
const MOST_FLOWS: u64 = 1_000_000;
const TESTPMD: usize = 0;
const TENBIND: usize = 1;
/// Each case's name, forwarder and number of flows.
const CASES: [(&str, usize, u64); 3] =
    [("testpmd", TESTPMD, 1000), ("tenbin_1k", TENBIND, 1000), ("tenbin_1m", TENBIND, MOST_FLOWS)];

/// Packets a second for one worker, over a zero-copy memif port.
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Arguments {
    /// Run 10 rounds instead of 40
    #[arg(long)]
    quick: bool,
    /// End with one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy)]
struct Cpus {
    generator: usize,
    forwarder: usize,
}

fn pin(cpu: usize) {
    let mut cpus = CpuSet::new();
    cpus.set(cpu)
        .and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpus))
        .expect("one of our CPUs");
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let first_two = Settings::new(2, "").cpus;
    let cpus = Cpus { generator: first_two[0], forwarder: first_two[1] };
    ensure!(cpus.generator != cpus.forwarder, "the benchmark needs two CPUs");

    let _pages = HugePages::reserve(HUGE_PAGES_MIB);
    let mut forwarders = [Forwarder::testpmd(cpus)?, Forwarder::tenbind(cpus)?];
    pin(cpus.generator);
    for forwarder in &mut forwarders {
        generator::establish(forwarder, MOST_FLOWS);
    }

    println!(
        "One worker, gre, 64-byte IPv4 packets, 100 backends, established flows in random order"
    );
    let rounds = (0..if arguments.quick { 10 } else { 40 }).map(|_| {
        let mut crossings = vec![crossing::nanoseconds(cpus)];
        let windows = CASES.map(|(_, forwarder, flows)| {
            let window = generator::measure(&mut forwarders[forwarder], flows, WINDOW);
            crossings.push(crossing::nanoseconds(cpus));
            window
        });
        Round { windows: windows.into(), crossings }
    });
    let summary = report::print(&CASES.map(|(name, ..)| name), &rounds.collect::<Vec<_>>());
    if arguments.json {
        println!("{summary}");
    }
    Ok(())
}
