//! The pipeline alone, fed from its own memory: time and instructions a packet, and two workers.

mod frames;

use std::{
    process::Command,
    sync::{Arc, Barrier},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use arrayvec::ArrayVec;
use tenbin_forward::{
    BURST, Builder, Capacity, InstructionSet, Label, Millis, Network, Pipeline, Port, Route,
    Steering, Tables,
};
use tenbin_lab::{
    Folder, output_of,
    plan::{CHASSIS, Family, GATEWAY, LAN, NAT},
};
use tenbin_packets::{PORT_MAC, ROUTER_MAC};

use self::frames::{Frame, Tray};
use crate::{
    Cpus,
    fields::Field,
    pin,
    report::{percentile, print_table},
    template::Template,
    traffic::{Mode, Pattern, Traffic, random_below},
};

const FEW: Traffic = Traffic::gre(1000);
const MANY: Traffic = Traffic::gre(1_000_000);
const NEW: Traffic = Traffic { pattern: Pattern::NewFlows, ..MANY };
const NAT_FEW: Traffic = Traffic { mode: Mode::Nat, ..FEW };
const NEW_NAT: Traffic = Traffic { mode: Mode::Nat, ..NEW };
const TRANSLATED: Traffic = NAT_FEW.with(Field::TranslateFamily);
/// Each with its recorded instructions a packet, which docs/performance.md repeats.
const CASES: [(&str, Traffic, f64); 19] = [
    ("gre, 1,000 flows", FEW, 149.0),
    ("gre, 1,000,000", MANY, 149.0),
    ("nat, 1,000", NAT_FEW, 202.0),
    ("nat, 1,000,000", Traffic { mode: Mode::Nat, ..MANY }, 202.0),
    ("IPv6, 1,000", Traffic { family: Family::V6, ..FEW }, 175.0),
    ("IPv6, 1,000,000", Traffic { family: Family::V6, ..MANY }, 175.0),
    ("new flows", NEW, 595.0),
    ("new flows in nat", NEW_NAT, 1091.0),
    ("endPort", FEW.with(Field::EndPort), 149.0),
    ("perPacket", FEW.with(Field::PerPacket), 312.0),
    ("quic", FEW.with(Field::Quic), 207.0),
    ("preserveSource", NAT_FEW.with(Field::PreserveSource), 204.0),
    ("translateFamily, from IPv4", TRANSLATED, 324.0),
    ("translateFamily, from IPv6", Traffic { family: Family::V6, ..TRANSLATED }, 372.0),
    ("new flows with deniedSources", NEW.with(Field::DeniedSources), 689.0),
    ("new flows with perSource", NEW.with(Field::PerSource), 847.0),
    ("new flows in nat with leastFlows", NEW_NAT.with(Field::LeastFlows), 1391.0),
    ("new flows with preserveSource", NEW_NAT.with(Field::PreserveSource), 1180.0),
    ("new flows with translateFamily", NEW_NAT.with(Field::TranslateFamily), 1589.0),
];
const MOST_OVER_RECORDED: f64 = 1.05;
/// Callgrind is slow, and more flows than this change no count.
const MOST_FLOWS_COUNTED: u32 = 20_000;
const ROUNDS: usize = 9;
const BURSTS_TIMED: usize = 20_000;
const BURSTS_COUNTED: usize = 500;
/// Late enough to establish the flows of time 0.
const NOW: Millis = Millis(2000);

fn tables(traffic: Traffic, workers: usize) -> Result<Arc<Tables>> {
    let port = Port { mac: PORT_MAC, mtu: 1500, addresses: LAN.hosts(CHASSIS).into(), up: true };
    let mut network = Network { ports: vec![port], ..Network::default() };
    for gateway in LAN.hosts(GATEWAY) {
        let prefix = if gateway.is_ipv4() { "0.0.0.0/0" } else { "::/0" }.parse()?;
        network.routes.push(Route::via(prefix, Some(gateway)));
        network.neighbours.insert((0, gateway), ROUTER_MAC);
    }

    let mut builder = Builder::new(workers);
    builder.set_network(network);
    builder
        .set_labels(&[Label::new(serde_json::from_value(traffic.slice())?, NAT.hosts(1).into())])?;
    Ok(builder.build())
}

struct Worker {
    pipeline: Pipeline<Frame>,
    tables: Arc<Tables>,
    traffic: Traffic,
    template: Template,
    tray: Tray,
    spare: Vec<Frame>,
    /// Those that it owns, as a port with RSS would give it.
    flows: Vec<u32>,
    newest_flow: u32,
}

impl Worker {
    fn new(traffic: Traffic, tables: Arc<Tables>, (index, workers): (usize, u8)) -> Self {
        let room = traffic.flows as usize * if traffic.mode == Mode::Nat { 5 } else { 8 } / 4;
        let [ipv4, ipv6] = traffic.entries_a_flow().map(|each| each as usize * room);
        let steering = Steering::new(workers, 128, [1; 32]).into();
        let pipeline = Pipeline::new(index, steering, Capacity { ipv4, ipv6 }, [2; 32]);

        let (tray, spare) = (Tray::default(), (0..BURST).map(|_| Frame::blank()).collect());
        let mut worker = Self {
            pipeline,
            tables,
            traffic,
            template: Template::new(traffic),
            tray,
            spare,
            flows: vec![],
            newest_flow: 0,
        };
        while worker.flows.len() < traffic.flows as usize {
            worker.newest_flow += 1;
            let flow = worker.newest_flow;
            if worker.burst(1, Millis(0), || flow).1 == 1 {
                worker.burst(1, NOW, || flow);
                worker.flows.push(flow);
            }
        }
        if traffic.pattern == Pattern::NewFlows {
            // Until the table is full, and each new flow evicts another.
            worker.run(4 * traffic.flows as usize / BURST);
        }
        worker
    }

    /// Returns the time in the pipeline, and how many packets it sent.
    #[inline(always)]
    fn burst(
        &mut self,
        len: usize,
        now: Millis,
        mut flow: impl FnMut() -> u32,
    ) -> (Duration, usize) {
        let Self { pipeline, tables, traffic, tray, spare, template, .. } = self;
        for frame in &mut spare[..len] {
            template.write(traffic.ends(flow()), frame.reset());
        }
        let (mut burst, start) = (spare.drain(..len).collect(), Instant::now());
        counted(pipeline, tables, now, &mut burst, tray);
        let outcome = (start.elapsed(), tray.sent.len());
        spare.extend(tray.sent.drain(..).chain(tray.strays.drain(..)));
        outcome
    }

    /// Returns nanoseconds in the pipeline for each packet.
    fn run(&mut self, bursts: usize) -> f64 {
        let (flows, mut newest) = (std::mem::take(&mut self.flows), self.newest_flow);
        let (is_new, mut index) =
            (self.traffic.pattern == Pattern::NewFlows, random_below(self.traffic.flows));
        let mut flow = || {
            newest += u32::from(is_new);
            if is_new { newest } else { flows[index() as usize] }
        };
        let time = (0..bursts).map(|_| {
            let (time, sent) = self.burst(BURST, NOW, &mut flow);
            assert_eq!(sent, BURST);
            time
        });
        let time: Duration = time.sum();
        (self.flows, self.newest_flow) = (flows, newest);
        time.as_secs_f64() * 1e9 / (bursts * BURST) as f64
    }
}

/// Callgrind finds this by its name.
#[inline(never)]
fn counted(
    pipeline: &mut Pipeline<Frame>,
    tables: &Tables,
    now: Millis,
    burst: &mut ArrayVec<Frame, BURST>,
    tray: &mut Tray,
) {
    pipeline.process_burst(tables, now, 0, burst, tray);
}

fn alone(traffic: Traffic) -> Result<Worker> {
    Ok(Worker::new(traffic, tables(traffic, 1)?, (0, 1)))
}

/// What runs under Callgrind.
pub(crate) fn run_bursts(case: usize, bursts: usize) -> Result<()> {
    let (_, traffic, _) = CASES[case];
    alone(Traffic { flows: traffic.flows.min(MOST_FLOWS_COUNTED), ..traffic })?.run(bursts);
    Ok(())
}

/// The difference between two runs, which leaves out the setting up.
fn instructions(case: usize) -> Result<f64> {
    let folder = Folder::default();
    let count = |bursts: usize| {
        let mut callgrind = Command::new("valgrind");
        callgrind.args([
            "--tool=callgrind",
            "--toggle-collect=*pipeline::counted*",
            "--callgrind-out-file=counts",
        ]);
        callgrind.current_dir(folder.path()).arg(std::env::current_exe()?);
        output_of(callgrind.arg(format!("--bursts={case},{bursts}")));
        let counts = std::fs::read_to_string(folder.path().join("counts"))?;
        let total = counts.lines().find_map(|line| line.strip_prefix("totals: "));
        anyhow::Ok(total.context("Callgrind gave no total")?.parse::<f64>()?)
    };
    Ok((count(2 * BURSTS_COUNTED)? - count(BURSTS_COUNTED)?) / (BURSTS_COUNTED * BURST) as f64)
}

/// Each round has each worker alone and then both at once. Returns the median of their summed
/// rates over the mean of their rates alone.
fn two_workers(traffic: Traffic, cpus: Cpus) -> Result<f64> {
    let (tables, turn) = (tables(traffic, 2)?, Barrier::new(2));
    let work = |index: usize, cpu| {
        pin(cpu);
        let mut worker = Worker::new(traffic, tables.clone(), (index, 2));
        [(); ROUNDS].map(|()| {
            let [first, second, both] = [Some(0), Some(1), None].map(|only| {
                turn.wait();
                if only.is_none_or(|only| only == index) {
                    1.0 / worker.run(BURSTS_TIMED)
                } else {
                    0.0
                }
            });
            (first + second, both)
        })
    };
    let [a, b] = thread::scope(|scope| {
        let threads = [(0, cpus.generator), (1, cpus.forwarder)]
            .map(|(index, cpu)| scope.spawn(move || work(index, cpu)));
        threads.map(|thread| thread.join().expect("a worker"))
    });
    let gains: Vec<_> = a.iter().zip(b).map(|(a, b)| 2.0 * (a.1 + b.1) / (a.0 + b.0)).collect();
    Ok(percentile(&gains, 50))
}

pub(crate) fn run(cpus: Cpus) -> Result<()> {
    println!("\nThe pipeline alone, in bursts of {BURST}, with {} code", InstructionSet::best());
    let mut workers =
        CASES.iter().map(|&(_, traffic, _)| alone(traffic)).collect::<Result<Vec<_>>>()?;
    let rounds =
        [(); ROUNDS].map(|()| Vec::from_iter(workers.iter_mut().map(|w| w.run(BURSTS_TIMED))));
    let counts = (0..CASES.len()).map(instructions).collect::<Result<Vec<_>>>()?;
    let rows = CASES.iter().zip(&counts).enumerate().map(|(case, ((name, _, recorded), count))| {
        let time = percentile(&rounds.each_ref().map(|round| round[case]), 50);
        [name.to_string(), format!("{time:.1}"), format!("{count:.0}"), recorded.to_string()]
    });
    print_table(["", "ns a packet", "instructions", "recorded"], rows);
    let [few, many] = [two_workers(FEW, cpus)?, two_workers(MANY, cpus)?];
    println!(
        "Two workers against one: {few:.2} with 1,000 flows each, {many:.2} with 1,000,000 each"
    );
    check(&counts)
}

fn check(counts: &[f64]) -> Result<()> {
    let over = CASES
        .iter()
        .zip(counts)
        .filter(|&(&(.., recorded), &count)| count >= recorded * MOST_OVER_RECORDED);
    let over: Vec<_> = over
        .map(|((name, _, recorded), count)| format!("{name}: {count:.0} against {recorded}"))
        .collect();
    ensure!(
        over.is_empty(),
        "instruction counts are 5% or more over those recorded for avx2 code: {}",
        over.join("; ")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_count_that_is_5_percent_over_its_record_fails_by_name() {
        let within = CASES.map(|(.., recorded)| recorded * 1.049);
        check(&within).unwrap();
        for (case, (name, _, recorded)) in CASES.into_iter().enumerate() {
            let mut counts = within;
            counts[case] = recorded * 1.051;
            assert!(check(&counts).unwrap_err().to_string().contains(&format!("code: {name}: ")));
        }
    }
}
