//! What a flow costs: the memory of a `tenbind` with a full table, less that of one with a tiny one.

use anyhow::{Result, ensure};
use tenbin_lab::{
    HugePages,
    plan::{FAMILIES, Family},
};

use super::{
    forwarder::{DEFAULT_TABLE, Forwarder},
    generator::Contender,
};
use crate::{
    Cpus,
    report::print_table,
    traffic::{Mode, Traffic},
};

const TINY_TABLE: u32 = 1000;

/// Offers more flows than fit, and returns the process's bytes and how many flows it holds.
fn filled(cpus: Cpus, traffic: Traffic, entries: u32) -> Result<[f64; 2]> {
    let (labels, slices) = (vec![traffic.label()], [traffic.slice()]);
    let forwarder = Forwarder::tenbind_with(cpus, (traffic.family, entries), labels, &slices)?;
    let fitting = if traffic.mode == Mode::Nat { entries / 2 } else { entries };
    let traffic = Traffic { flows: fitting + fitting / 10, ..traffic };
    Contender::new(forwarder, traffic).thawed(|contender| {
        contender.visit_every_flow();
        let chassis = contender.forwarder.program.chassis()?;
        let metrics = chassis.metrics_when("a full table", |m| m.total("flow_evictions_total") > 0);
        let flows = metrics.total("listener_flows");
        ensure!(flows < traffic.flows.into(), "{flows} flows are counted, which can't all fit");
        Ok([chassis.process.memory_mib("RssAnon") * f64::from(1 << 20), flows as f64])
    })
}

fn bytes_a_flow(cpus: Cpus, mode: Mode, family: Family) -> Result<String> {
    let traffic = Traffic { mode, family, ..Traffic::gre(0) };
    let [tiny, full] = [filled(cpus, traffic, TINY_TABLE)?, filled(cpus, traffic, DEFAULT_TABLE)?];
    Ok(format!("{:.1}", (full[0] - tiny[0]) / (full[1] - tiny[1])))
}

pub(crate) fn run(cpus: Cpus) -> Result<()> {
    println!("\nBytes for each flow in a full table of {DEFAULT_TABLE} entries, slack included");
    let _pages = HugePages::reserve(128);
    let rows = [("gre", Mode::Gre), ("nat", Mode::Nat)].into_iter().map(|(name, mode)| {
        let [ipv4, ipv6] = FAMILIES.map(|family| bytes_a_flow(cpus, mode, family));
        Ok([name.into(), ipv4?, ipv6?])
    });
    print_table(["", "IPv4", "IPv6"], rows.collect::<Result<Vec<_>>>()?);
    Ok(())
}
