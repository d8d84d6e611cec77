//! Measures Tenbin. `scripts/bench` builds and runs it.

mod bfd;
mod bulk_copy;
mod control;
mod failover;
mod fields;
mod kubernetes;
mod memif;
mod packets;
mod pipeline;
mod proxy;
mod report;
mod template;
mod traffic;

use anyhow::{Result, ensure};
use clap::Parser;
use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid,
};
use tenbin_lab::Settings;

use self::packets::Cases;

/// Measures Tenbin. See docs/performance.md.
#[derive(Parser)]
#[command(name = "scripts/bench")]
#[group(skip)]
struct Arguments {
    /// All by default, or with --quick only packets
    parts: Vec<Part>,
    #[command(flatten)]
    packets: packets::Arguments,
    /// How the pipeline's part calls itself under Callgrind
    #[arg(long, hide = true, value_delimiter = ',')]
    bursts: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// Pushes, scrapes, memory, probes and route churn
    Control,
    /// Pauses and losses, with real BIRD and with no routing daemon
    Failover,
    /// False alarms under a flood, and the pause, for several timers
    Bfd,
    /// A million flows from one chassis to another
    BulkCopy,
    /// The controller, with a thousand Gateways
    Kubernetes,
    /// tenbin-proxy beside HAProxy and nginx, with many sites, and with idle connections
    Proxy,
    /// The pipeline with no port, and two workers
    Pipeline,
    /// Bytes for each flow in a full table
    Memory,
    /// One label's connections while another is flooded
    Floods,
    /// Packets a second with each optional field, beside a listener without it
    Fields,
    /// Packets a second for one worker, beside dpdk-testpmd and VPP
    Packets,
}

#[derive(Clone, Copy)]
struct Cpus {
    generator: usize,
    forwarder: usize,
}

impl Cpus {
    fn first_two() -> Result<Self> {
        let cpus = Settings::new(2, "").cpus;
        ensure!(cpus[0] != cpus[1], "the benchmark needs two CPUs");
        Ok(Self { generator: cpus[0], forwarder: cpus[1] })
    }
}

fn pin(cpu: usize) {
    let mut cpus = CpuSet::new();
    cpus.set(cpu)
        .and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpus))
        .expect("one of our CPUs");
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let [case, bursts] = arguments.bursts[..] {
        return pipeline::run_bursts(case, bursts);
    }
    let wants = |part| match &arguments.parts[..] {
        [] => part == Part::Packets || !arguments.packets.quick,
        parts => parts.contains(&part),
    };
    let cpus = Cpus::first_two()?;
    wants(Part::Control).then(control::run);
    wants(Part::Failover).then(failover::run);
    wants(Part::Bfd).then(bfd::run);
    wants(Part::BulkCopy).then(|| bulk_copy::run(cpus)).transpose()?;
    wants(Part::Kubernetes).then(kubernetes::run).transpose()?;
    wants(Part::Proxy).then(|| proxy::run(cpus)).transpose()?;
    wants(Part::Pipeline).then(|| pipeline::run(cpus)).transpose()?;
    wants(Part::Memory).then(|| packets::memory::run(cpus)).transpose()?;
    wants(Part::Floods).then(|| packets::floods::run(cpus)).transpose()?;
    let run = |cases| packets::run(&arguments.packets, cases, cpus);
    wants(Part::Fields).then(|| run(Cases::Fields)).transpose()?;
    wants(Part::Packets).then(|| run(Cases::Plain)).transpose().map(drop)
}
