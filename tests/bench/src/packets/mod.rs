//! Packets a second for one worker, beside the port's own limit and beside VPP.

mod cases;
mod chart;
mod crossing;
pub(crate) mod floods;
mod forwarder;
mod generator;
pub(crate) mod memory;
mod mixed;
mod rounds;
mod sink;
mod swaps;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use tenbin_lab::HugePages;

pub(crate) use self::cases::Cases;
use self::{
    cases::{Case, Runner},
    forwarder::{Forwarder, Program},
    generator::{Contender, Window},
    rounds::Round,
    swaps::Swaps,
};
use crate::{
    Cpus,
    fields::Field,
    pin,
    report::{percentile, print_table},
    traffic::Pattern,
};

const WINDOW: Duration = Duration::from_millis(200);
/// Traffic this long after its start establishes a flow.
const YOUTH: Duration = Duration::from_millis(1100);
const LATENCY_ROUNDS: usize = 5;

#[derive(clap::Args)]
#[command(next_help_heading = "For packets and fields")]
pub(crate) struct Arguments {
    /// Only the headline cases, for 20 rounds
    #[arg(long)]
    pub(crate) quick: bool,
    /// End with one line of JSON
    #[arg(long)]
    json: bool,
    /// A `vpp` that has the lb and memif plugins
    #[arg(long, env = "VPP_BIN", value_name = "FILE")]
    vpp: Option<PathBuf>,
    /// Other builds of `tenbind`, which take their turns in each round as CASE@1, CASE@2 and so on
    #[arg(long, value_delimiter = ',', value_name = "FILE")]
    beside: Vec<PathBuf>,
    /// Only the cases with these names
    #[arg(long, value_delimiter = ',', value_parser = Cases::names())]
    only: Vec<String>,
    /// [default: 30]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Draw the headline cases in an SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

impl Arguments {
    fn cases(&self, cases: Cases) -> Vec<Case> {
        let all = cases.list().into_iter().filter(|case| !self.quick || case.is_headline());
        let asked =
            all.filter(|case| self.only.is_empty() || self.only.iter().any(|n| n == case.name));
        let with_builds = |case: Case| {
            let builds = (1..).zip(&self.beside).filter(move |_| case.runner == Runner::Tenbin);
            [case].into_iter().chain(builds.map(move |(number, path)| case.for_build(number, path)))
        };
        let possible = asked.filter(|case| case.runner != Runner::Vpp || self.vpp.is_some());
        possible.flat_map(with_builds).collect()
    }

    fn start(&self, Case { runner, traffic, .. }: &Case, cpus: Cpus) -> Result<Contender> {
        let forwarder = match (runner, &self.vpp) {
            (Runner::Vpp, Some(binary)) => Forwarder::vpp(binary, cpus, traffic),
            (Runner::Tenbin, _) => Forwarder::tenbind(None, cpus, traffic),
            (Runner::Build(program), _) => Forwarder::tenbind(Some(program), cpus, traffic),
            _ => Forwarder::testpmd(cpus),
        };
        Ok(Contender::new(forwarder?, *traffic))
    }
}

pub(crate) fn run(arguments: &Arguments, cases: Cases, cpus: Cpus) -> Result<()> {
    // On a thread of its own, which it pins.
    std::thread::scope(|scope| scope.spawn(|| measure(arguments, cases, cpus)).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn measure(arguments: &Arguments, which: Cases, cpus: Cpus) -> Result<()> {
    if let Some(vpp) = &arguments.vpp {
        std::fs::metadata(vpp).with_context(|| format!("VPP_BIN={}", vpp.display()))?;
    }
    for build in &arguments.beside {
        std::fs::metadata(build).with_context(|| format!("--beside {}", build.display()))?;
    }
    let cases = arguments.cases(which);
    let mebibytes = cases.iter().map(|case| if case.runner == Runner::Vpp { 640 } else { 128 });
    let _pages = HugePages::reserve(mebibytes.sum());
    let contenders = cases.iter().map(|case| arguments.start(case, cpus).context(case.name));
    let mut contenders = contenders.collect::<Result<Vec<_>>>()?;
    pin(cpus.generator);
    for rest in [YOUTH, Duration::ZERO] {
        contenders.iter_mut().for_each(|contender| contender.thawed(Contender::visit_every_flow));
        std::thread::sleep(rest);
    }
    contenders.iter_mut().try_for_each(|contender| contender.thawed(check_entries))?;

    println!("\nOne worker, 64-byte packets, 100 backends, flows in random order");
    let (mut rounds, mut swaps) = (vec![], Swaps::default());
    for _ in 0..arguments.rounds.unwrap_or(if arguments.quick { 20 } else { 30 }) {
        let mut round = Round { windows: vec![], crossings: vec![crossing::nanoseconds(cpus)] };
        for contender in &mut contenders {
            round.windows.push(contender.thawed(|contender| match contender.traffic.pattern {
                Pattern::Swaps => swaps.measure(contender, WINDOW),
                _ if contender.traffic.has(Field::FlowLog) => Ok(beside_the_log(contender)),
                _ => Ok(contender.measure(WINDOW)),
            })?);
            round.crossings.push(crossing::nanoseconds(cpus));
        }
        rounds.push(round);
    }
    let medians = rounds::print(&cases, &rounds);
    if cases.iter().any(|case| case.traffic.pattern == Pattern::Swaps) {
        swaps.print();
    }
    if which == Cases::Plain && !arguments.quick && cases.iter().any(Case::is_headline) {
        print_latencies(&cases, &mut contenders);
    }
    if let Some(path) = &arguments.chart {
        std::fs::write(path, chart::draw(&medians.mpps))
            .with_context(|| path.display().to_string())?;
    }
    if arguments.json {
        println!("{}", medians.to_json());
    }
    Ok(())
}

/// The log's threads share the generator's core.
fn beside_the_log(contender: &mut Contender) -> Window {
    let window = contender.measure(WINDOW);
    Window { mpps: window.mpps_while_fed, ..window }
}

/// Fails unless `tenbind` has pinned the flows, since it would be faster without.
fn check_entries(Contender { forwarder, traffic, mixed, .. }: &mut Contender) -> Result<()> {
    let Program::Tenbin(chassis) = &forwarder.program else { return Ok(()) };
    let entries = chassis.metrics().total("flow_table_entries") as f64 / f64::from(traffic.flows);
    let expected = match mixed {
        Some(mixed) => mixed.entries() as f64 / f64::from(traffic.flows),
        None => traffic.entries_a_flow().iter().sum::<u32>().into(),
    };
    ensure!(entries >= 0.999 * expected, "only {entries} entries a flow");
    Ok(())
}

fn print_latencies(cases: &[Case], contenders: &mut [Contender]) {
    println!(
        "\nMicroseconds there and back, at half of each case's rate in this build; medians of {LATENCY_ROUNDS} windows"
    );
    let headline = |(case, _): &(&Case, _)| case.is_headline();
    let mut rates = [0.0; LATENCY_ROUNDS];
    let rows = cases.iter().zip(contenders).filter(headline).map(|(case, contender)| {
        let windows = rates.each_mut().map(|rate| {
            contender.thawed(|contender| {
                // Other builds follow their case, and get the same load.
                if !matches!(case.runner, Runner::Build(_)) {
                    *rate = contender.measure(WINDOW).mpps;
                }
                let mpps = *rate / 2.0;
                let latencies = contender.latencies(mpps, WINDOW);
                [
                    mpps,
                    percentile(&latencies, 50),
                    percentile(&latencies, 90),
                    percentile(&latencies, 99),
                ]
            })
        });
        let [rate, median, high, higher] = [0, 1, 2, 3]
            .map(|column| format!("{:.1}", percentile(&windows.map(|w| w[column]), 50)));
        [case.name.into(), rate, median, high, higher]
    });
    print_table(["", "Mpps", "median", "90th percentile", "99th"], rows);
}
