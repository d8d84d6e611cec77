//! One label's connections, while another label is sent as much as the worker will take.

mod bystanders;
mod forger;

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tenbin_lab::{
    HugePages, PATIENCE, listener,
    plan::{Family, NAT, RACK, VIP, VIPS},
    wait_until,
};

use self::{
    bystanders::Bystanders,
    forger::{Forger, Kind},
};
use super::forwarder::{DEFAULT_TABLE, Forwarder, api_of};
use crate::{
    Cpus,
    memif::{Link, SLOTS},
    pin,
    report::print_table,
    traffic::{PORT, Traffic},
};

/// ACKs open no flow in `nat`.
const FLOODS: [(&str, Kind, &str); 5] = [
    ("SYN", Kind::Syn, "gre"),
    ("SYN", Kind::Syn, "nat"),
    ("repeated ACK", Kind::RepeatedAck, "gre"),
    ("UDP", Kind::Udp, "gre"),
    ("UDP", Kind::Udp, "nat"),
];
/// The other label's listeners, by port.
const MODES: [(u16, &str); 2] = [(1, "gre"), (2, "nat")];
/// The flood's own names and addresses.
const FLOODED: Traffic = Traffic::gre(0);
/// Of each mode.
const ESTABLISHED: u32 = 10_000;
const NEW: u32 = 10_000;
const BETWEEN_NEW: Duration = Duration::from_micros(500);
/// Before the first new connection, so that the table is full and its flows have aged.
const HEAD_START: (u32, Duration) = (3 * DEFAULT_TABLE, Duration::from_secs(2));
const BATCH: u16 = 64;

fn flooded_slice(mode: &str) -> Value {
    let listeners = ["TCP", "UDP"].map(|name| listener(name, PORT, mode, FLOODED.backends()));
    let instance =
        json!({"name": "flooded", "addresses": [FLOODED.vip(0)], "listeners": listeners});
    json!({"label": "bench", "instances": [instance]})
}

/// Only one of its three backends takes new flows, so a connection that loses its entry moves.
fn quiet_slice(turn: u8) -> Value {
    let backends = [0, 1, 2].map(|number| {
        json!({"address": RACK.host(Family::V4, 1 + number), "weight": u8::from(number == turn)})
    });
    let listeners = MODES.map(
        |(port, mode)| json!({"protocol": "TCP", "port": port, "forwarding": mode, "backends": backends}),
    );
    let vip = VIPS.host(Family::V4, VIP);
    json!({"label": "quiet", "instances": [{"name": "quiet", "addresses": [vip], "listeners": listeners}]})
}

fn start(cpus: Cpus, mode: &str) -> Result<Forwarder> {
    let quiet = format!(
        "[[labels]]\nname = 'quiet'\nvip_ranges = ['{}']\nnat_addresses = ['{}']\n",
        VIPS.prefixed(0)[0],
        NAT.host(Family::V4, 2)
    );
    let (labels, slices) = (vec![FLOODED.label(), quiet], [flooded_slice(mode), quiet_slice(0)]);
    Forwarder::tenbind_with(cpus, (Family::V4, DEFAULT_TABLE), labels, &slices)
}

/// Keeps the forwarder's ring half full, so that it never waits and all that it sends has room.
/// Returns how many packets it sent.
fn flood(link: &mut Link, forger: &mut Forger) -> u32 {
    let has_sent = link.room() > SLOTS / 2 && link.send(BATCH, |head| forger.write(head));
    u32::from(has_sent) * u32::from(BATCH)
}

fn measure(cpus: Cpus, kind: Kind, mode: &str) -> Result<[String; 6]> {
    let Forwarder { link, program, .. } = &mut start(cpus, mode)?;
    let chassis = program.chassis()?;
    let (mut forger, api) = (Forger::new(kind), api_of(chassis)?);
    let [mut first, mut established, mut new] = [(0, 1), (1, ESTABLISHED), (1 + ESTABLISHED, NEW)]
        .map(|(from, count)| Bystanders::new(from..from + count, MODES.map(|(port, _)| port)));
    // It may connect before it forwards.
    wait_until("tenbind to forward", || {
        first.connect(link, BETWEEN_NEW, |_| {});
        first.still_connected(link) == [1; 2]
    });

    established.connect(link, BETWEEN_NEW / 10, |_| {});
    let connected = established.still_connected(link);
    ensure!(connected == [ESTABLISHED; 2], "only {connected:?} connected, with no flood");
    api.put(&quiet_slice(1));

    // On a thread of its own, so that no later `tenbind` inherits the one CPU.
    let flooding = || {
        pin(cpus.generator);
        let (mut sent, start) = (0, Instant::now());
        while sent < HEAD_START.0 || start.elapsed() < HEAD_START.1 {
            ensure!(start.elapsed() < PATIENCE, "the forwarder took only {sent} packets");
            link.receive(|_| {});
            sent += flood(link, &mut forger);
        }
        let (mut sent, start) = (0, Instant::now());
        new.connect(link, BETWEEN_NEW, |link| sent += flood(link, &mut forger));
        Ok(f64::from(sent) / start.elapsed().as_secs_f64() / 1e6)
    };
    let mpps = thread::scope(|scope| scope.spawn(flooding).join().expect("the generator"))?;

    api.put(&quiet_slice(2));
    let evictions = chassis.metrics().total("flow_evictions_total");
    ensure!(evictions > 0, "the flood never filled the table");
    let part = |count: u32, of: u32| format!("{:.2}%", 100.0 * f64::from(count) / f64::from(of));
    let [old_gre, old_nat] = established.still_connected(link).map(|n| part(n, ESTABLISHED));
    let [new_gre, new_nat] = new.still_connected(link).map(|n| part(n, NEW));
    Ok([format!("{mpps:.1}"), evictions.to_string(), old_gre, old_nat, new_gre, new_nat])
}

pub(crate) fn run(cpus: Cpus) -> Result<()> {
    println!(
        "\nAnother label's connections under a flood: {ESTABLISHED} established and {NEW} new in each mode"
    );
    let _pages = HugePages::reserve(128);
    let rows = FLOODS.into_iter().map(|(name, kind, mode)| {
        let [mpps, evictions, old_gre, old_nat, new_gre, new_nat] = measure(cpus, kind, mode)?;
        Ok([format!("{name} on {mode}"), mpps, evictions, old_gre, old_nat, new_gre, new_nat])
    });
    print_table(
        ["", "Mpps", "evictions", "gre survived", "nat survived", "gre got in", "nat got in"],
        rows.collect::<Result<Vec<_>>>()?,
    );
    Ok(())
}
