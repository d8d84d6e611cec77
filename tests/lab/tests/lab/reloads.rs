//! Changing the backends underneath traffic.

use std::{
    fs,
    io::{ErrorKind, Read, Write},
    net::TcpStream,
};

use serde_json::Value;
use tenbin_lab::{
    Lab, Options, PATIENCE, alongside, listener,
    plan::{FAMILIES, Family::V4, VIP, VIPS},
    slice,
};

use crate::{assert_echoes, udp_client};

#[test]
fn a_thousand_swaps_lose_nothing() {
    let lab = Lab::new(Options { backends: 3, ..Options::new(2, &["gre"]) });
    // Each version drains another backend and shifts the weights, and a third listener comes and
    // goes with all its backends.
    let version = |round: usize| {
        let mut listeners = [("TCP", "nat"), ("UDP", "gre")]
            .map(|(protocol, mode)| listener(protocol, 7, mode, lab.backend_addresses(&FAMILIES)));
        for (index, listener) in (0..6).flat_map(|index| [(index, 0), (index, 1)]) {
            listeners[listener]["backends"][index]["weight"] =
                ((index / 2 + round) % 3 * (1 + round % 7)).into();
        }
        let web = listener("TCP", 80, "gre", lab.backend_addresses(&FAMILIES));
        slice(listeners.into_iter().chain(round.is_multiple_of(2).then_some(web)))
    };
    let chassis = lab.start_chassis(&version(0));
    let connections: Vec<_> = (0..20).map(|index| lab.connect(FAMILIES[index % 2]).0).collect();
    let sockets = FAMILIES.map(|family| udp_client(&lab.client, family));
    let before = chassis.metrics();

    let traffic = |goes_on: &(dyn Fn() -> bool + Sync)| {
        let mut sent = 0_u64;
        while goes_on() {
            connections.iter().for_each(assert_echoes);
            // Nothing sends a datagram twice, so a lost one fails the test.
            for socket in sockets.iter().cycle().take(20) {
                let mut echo = [0; 8];
                socket.set_read_timeout(Some(PATIENCE)).unwrap();
                socket.send(&sent.to_be_bytes()).and_then(|_| socket.recv(&mut echo)).unwrap();
                assert_eq!(u64::from_be_bytes(echo), sent);
                sent += 1;
            }
        }
        sent
    };
    let (datagrams, ()) =
        alongside(traffic, || (1..=1000).for_each(|round| chassis.apply(&version(round))));
    connections.iter().for_each(assert_echoes);
    let after =
        chassis.metrics_when("every packet to be accounted for", |metrics| metrics.balances());
    assert!(after.total("table_swaps_total") >= before.total("table_swaps_total") + 1000);
    assert_eq!(after.total("dropped_packets_total"), before.dropped("other_mac"), "{}", after.0);
    assert_eq!(after.sum("listener_packets_total", &[("protocol", "UDP")]), datagrams);
    // Only the control thread counts what it frees, so a table that a worker freed would be missing.
    chassis.metrics_when("old tables to be freed", |m| {
        m.total("tables_freed_total") == m.total("table_swaps_total")
    });
}

#[test]
fn a_drained_backend_keeps_its_flows_and_a_removed_one_loses_them() {
    let lab = Lab::new(Options::new(2, &["gre"]));
    let chassis = lab.start_chassis(&slice([]));
    for mode in ["nat", "gre"] {
        let with_weights = |weights: &[Option<u32>]| {
            let backends = lab.backends.iter().zip(weights).filter_map(|(backend, weight)| {
                Some(serde_json::json!({"address": backend.address(V4), "weight": (*weight)?}))
            });
            let mut echo = listener("TCP", 7, mode, []);
            echo["backends"] = backends.collect::<Value>();
            chassis.apply(&slice([echo]));
        };
        with_weights(&[Some(1)]);
        let (mut old, _) = lab.connect(V4);

        with_weights(&[Some(0), Some(1)]);
        assert!((0..20).all(|_| lab.connect(V4).1 == 12));
        assert_echoes(&old);

        with_weights(&[None, Some(1)]);
        old.write_all(b"x").unwrap();
        assert_eq!(old.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);

        with_weights(&[]);
        let refused = lab.client.enter(|| TcpStream::connect((VIPS.host(V4, VIP), 7)));
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
}

#[test]
fn a_wrong_file_changes_nothing_and_the_log_says_why() {
    let lab = Lab::new(Options::new(1, &["nat"]));
    let good = slice([listener("TCP", 80, "nat", [lab.backends[0].address(V4)])]);
    let chassis = lab.start_chassis(&good);
    let (slice_path, config) = (chassis.slice_path(), fs::read_to_string(&chassis.config).unwrap());
    // Each wrong slice also moves the traffic, so a partial reload would show.
    let moved = format!("{good:#}").replace("198.51.100.11", "198.51.100.12");

    for (path, text, expected) in [
        (
            &slice_path,
            moved.replace(": 80", ": 80000"),
            "slice.yaml: instances[0].listeners[0].port: ",
        ),
        (
            &slice_path,
            moved.replace("192.0.2.10", "192.0.2.99"),
            "addresses[0]: 192.0.2.99 is outside the vip_ranges",
        ),
        (
            &slice_path,
            moved.replace("100.12", "100.2"),
            "address: 198.51.100.2 is this chassis's own address",
        ),
        (&slice_path, String::new(), "slice.yaml: "),
        (
            &chassis.config,
            config.replace("slice =", "preference = 0\nslice ="),
            "tenbind.toml: labels[0].preference: 0",
        ),
    ] {
        fs::write(&slice_path, &moved).and_then(|()| fs::write(path, text)).unwrap();
        assert!(!chassis.reload());
        let log = chassis.process.log();
        let refusal = log.lines().rfind(|line| line.contains("the reload changed nothing"));
        assert!(refusal.unwrap().contains(expected), "no {expected:?} in {log}");
        assert_eq!(lab.whoami(V4).0, "backend11");
    }

    fs::write(&chassis.config, config.replace("ipv4 = 20000", "ipv4 = 30000")).unwrap();
    assert!(chassis.reload());
    assert_eq!(lab.whoami(V4).0, "backend12");
    assert!(chassis.process.log().contains("the change to `flows` takes a restart"));
}
