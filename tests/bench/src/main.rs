//! Measures `tenbind`. `scripts/bench` builds and runs it.

mod bulk_copy;
mod control;
mod crossing;
mod failover;
mod forwarder;
mod generator;
mod kubernetes;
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
/// Each case's name, forwarder and number of flows. The first is the limit.
const CASES: [(&str, Start, u64); 3] = [
    ("testpmd", Forwarder::testpmd, 1000),
    ("tenbin_1k", Forwarder::tenbind, 1000),
    ("tenbin_1m", Forwarder::tenbind, 1_000_000),
];

type Start = fn(Cpus) -> Result<Forwarder>;

/// Measures Tenbin. See docs/performance.md.
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Arguments {
    /// All by default
    parts: Vec<Part>,
    /// Run only 10 rounds of `packets`, instead of 40
    #[arg(long)]
    quick: bool,
    /// End `packets` with one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// Pushes, scrapes, memory and probes
    Control,
    /// Pauses and losses, with real BIRD
    Failover,
    /// A million flows from one chassis to another
    BulkCopy,
    /// The controller, with a thousand Gateways
    Kubernetes,
    /// Packets a second for one worker, beside dpdk-testpmd
    Packets,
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
    let wants = |part| match &arguments.parts[..] {
        [] => part == Part::Packets || !arguments.quick,
        parts => parts.contains(&part),
    };
    wants(Part::Control).then(control::run);
    wants(Part::Failover).then(failover::run);
    wants(Part::BulkCopy).then(bulk_copy::run).transpose()?;
    wants(Part::Kubernetes).then(kubernetes::run).transpose()?;
    // Last, since it pins this thread.
    wants(Part::Packets).then(|| packets(&arguments)).transpose().map(drop)
}

fn packets(arguments: &Arguments) -> Result<()> {
    let first_two = Settings::new(2, "").cpus;
    let cpus = Cpus { generator: first_two[0], forwarder: first_two[1] };
    ensure!(cpus.generator != cpus.forwarder, "the benchmark needs two CPUs");

    let _pages = HugePages::reserve(HUGE_PAGES_MIB);
    let started = CASES.map(|(_, start, flows)| Ok((start(cpus)?, flows)));
    let mut forwarders = started.into_iter().collect::<Result<Vec<_>>>()?;
    pin(cpus.generator);
    for (forwarder, flows) in &mut forwarders {
        generator::establish(forwarder, *flows);
    }

    println!(
        "\nOne worker, gre, 64-byte IPv4 packets, 100 backends, established flows in random order"
    );
    let rounds = (0..if arguments.quick { 10 } else { 40 }).map(|_| {
        let mut crossings = vec![crossing::nanoseconds(cpus)];
        let windows = forwarders.iter_mut().map(|(forwarder, flows)| {
            let window = generator::measure(forwarder, *flows, WINDOW);
            crossings.push(crossing::nanoseconds(cpus));
            window
        });
        Round { windows: windows.collect(), crossings }
    });
    let summary = report::print(&CASES.map(|(name, ..)| name), &rounds.collect::<Vec<_>>());
    if arguments.json {
        println!("{summary}");
    }
    Ok(())
}
