//! How late plain probes are, with and without a thousand TLS probes of the same tenant.

use std::{
    net::{Ipv4Addr, UdpSocket},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tenbin_lab::{PATIENCE, TlsServer, allow_many_files, listener, plan::Family::V4, wait_until};

use super::{PROBE_WINDOW, backend, start, vip};
use crate::report::{percentile, print_table};

const TLS_PROBES: usize = 1000;
const PLAIN_PROBES: u8 = 20;
const PLAIN_PORT: u16 = 9000;
const INTERVAL: Duration = Duration::from_millis(200);

/// Answers the plain probes, and returns by how many milliseconds each overran its interval.
fn lateness(server: &UdpSocket) -> Vec<f64> {
    let (began, mut last, mut lateness) = (Instant::now(), [None; PLAIN_PROBES as usize], vec![]);
    while began.elapsed() < PROBE_WINDOW {
        let mut number = [0];
        let (_, prober) = server.recv_from(&mut number).expect("a probe");
        let now = Instant::now();
        server.send_to(&number, prober).expect("a reply");
        // Until then, probes may have waited in the socket.
        if now > began + 2 * INTERVAL
            && let Some(last) = last[usize::from(number[0])].replace(now)
        {
            lateness.push(1e3 * (now - last).saturating_sub(INTERVAL).as_secs_f64());
        }
    }
    lateness
}

fn instance(number: u32, listeners: Vec<Value>) -> Value {
    json!({"name": format!("tenant/{number}/0"), "addresses": [vip(number)], "listeners": listeners})
}

pub(super) fn run() {
    allow_many_files();
    let (site, chassis) = start();
    let (nginx, host) = (TlsServer::start(&site.lab), &site.lab.backends[0]);
    let server = host.host.enter(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PLAIN_PORT)));
    let server = server.expect("the port");
    server.set_read_timeout(Some(PATIENCE)).expect("a timeout");

    let plain = (0..PLAIN_PROBES).map(|number| {
        let address = host.address(V4);
        let mut listener = listener("UDP", 1 + u16::from(number), "nat", [address]);
        listener["healthCheck"] = json!({
            "port": PLAIN_PORT, "send": format!("{number:02x}"), "encoding": "hex",
            "intervalMillis": INTERVAL.as_millis(), "jitterPercent": 0,
        });
        listener
    });
    let remote = site.remote(1);
    remote.put(&json!({"label": "a", "instances": [instance(0, plain.collect())]}));
    let alone = lateness(&server);

    let mut tls =
        listener("TCP", TlsServer::PORT, "nat", (0..TLS_PROBES).map(|n| backend(n).into()));
    tls["healthCheck"] =
        json!({"protocol": "HTTPS", "host": "shop.example", "verify": true, "ca": nginx.ca});
    remote.patch("a", &json!({"upsert": [instance(1, vec![tls])]})).expect("a patch");
    // The first round, in which all start at once, is part of it.
    let attempts = || chassis.metrics().total("health_attempts_total");
    let before = attempts();
    let beside = lateness(&server);
    let per_second = (attempts() - before) as f64 / PROBE_WINDOW.as_secs_f64();
    wait_until("every TLS backend to be up", || {
        chassis.metrics().sum("backend_up", &[("protocol", "TCP")]) == TLS_PROBES as u64
    });

    println!(
        "\nPlain probes beside {TLS_PROBES} HTTPS probes that verify, {per_second:.0} a second in all"
    );
    let rows = [("median", 50), ("99th percentile", 99)].map(|(name, percent)| {
        let [alone, beside] = [&alone, &beside].map(|all| percentile(all, percent));
        let [alone, beside, added] = [alone, beside, beside - alone].map(|ms| format!("{ms:.2}"));
        [format!("delay of a plain probe, {name} ms"), alone, beside, added]
    });
    print_table(["", "alone", "with TLS probes", "added"], rows);
}
