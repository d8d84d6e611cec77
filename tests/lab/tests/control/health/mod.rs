//! Probes of real servers, and what their verdicts do to flows.

mod answers;
mod silent_udp;
mod tls;

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use serde_json::{Value, json};
use tenbin_api::{BackendStatus, ExplainQuery, Health, Health::*, ListenerQuery};
use tenbin_lab::{
    Host, Options, Site, listener,
    plan::{FAMILIES, Family, Family::V4, LAN, VIP, VIPS},
    slice, wait_for, wait_until,
};
use tenbin_slice::Protocol;

use crate::{serve, start};

/// Quick to repeat, but patient, so that a busy machine fails no backend.
fn checked(mut listener: Value, mut check: Value) -> Value {
    let usual = json!({"intervalMillis": 500, "rise": 1, "fall": 2});
    for (field, value) in usual.as_object().unwrap() {
        check.as_object_mut().unwrap().entry(field).or_insert(value.clone());
    }
    listener["healthCheck"] = check;
    listener
}

fn echo(mode: &str, backends: impl IntoIterator<Item = u8>) -> Value {
    listener("TCP", 7, mode, backends.into_iter().map(|number| LAN.host(V4, number)))
}

fn by_http() -> Value {
    json!({"protocol": "HTTP", "port": 80, "path": "/health"})
}

fn backends(site: &Site, family: Family, port: u16) -> Vec<BackendStatus> {
    let query =
        ListenerQuery { vip: Some(VIPS.host(family, VIP)), port: Some(port), ..Default::default() };
    site.remote(1).backends(&query).remove(0).backends.unwrap()
}

/// Waits until the backends of a listener have these healths, and the workers go by them.
#[track_caller]
fn await_health(
    site: &Site,
    (family, port): (Family, u16),
    wanted: &[Health],
) -> Vec<BackendStatus> {
    let found = wait_for(&format!("{wanted:?} on {family:?} port {port}"), || {
        let found = backends(site, family, port);
        found.iter().map(|backend| backend.health).eq(wanted.iter().copied()).then_some(found)
    });
    // A write that changes nothing still waits for every worker.
    site.remote(1).patch("lab", &json!({})).unwrap();
    found
}

/// Waits until a listener's only backend has this health and reason, in each family.
#[track_caller]
fn await_verdict(site: &Site, port: u16, health: Health, reason: &str) {
    for family in FAMILIES {
        let mut last = None;
        let mut found = scopeguard::guard_on_unwind(&mut last, |last| eprintln!("found {last:?}"));
        wait_until(&format!("{health:?}, {reason:?} on {family:?} port {port}"), || {
            let backend = found.insert(backends(site, family, port).remove(0));
            backend.health == health && backend.reason == reason
        });
    }
}

/// A listener whose backend is the first, in each family.
fn to_first_backend(site: &Site, (protocol, port): (&str, u16), mode: &str, check: Value) -> Value {
    let families = if matches!(mode, "nat" | "l2") { &FAMILIES[..] } else { &[V4] };
    let addresses = families.iter().map(|&family| site.lab.backends[0].address(family));
    checked(listener(protocol, port, mode, addresses), check)
}

/// The packets that an nftables rule with a counter and this comment has matched.
fn counted(host: &Host, comment: &str) -> u64 {
    let rules = host.sh("nft list table inet lab");
    let rule = rules.lines().find(|rule| rule.ends_with(&format!("\"{comment}\""))).unwrap();
    rule.split_once("packets ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
}

fn backends_of_new_flows(site: &Site) -> BTreeSet<u8> {
    (0..60).map(|_| site.lab.connect(V4).1).collect()
}

#[test]
fn each_kind_of_probe_passes_and_says_why_it_fails() {
    let (site, _chassis) = start(Options { backends: 1, ..Options::new(2, &["nat"]) });
    let cases = [
        (json!({"port": 7}), Up, "connected"),
        (json!({"port": 9}), Down, "connection refused"),
        (json!({"port": 7, "send": "ping", "expect": "\u{b}ping"}), Up, "replied"),
        (json!({"port": 7, "send": "ping"}), Up, "connected"),
        (by_http(), Up, "HTTP 204"),
        (json!({"protocol": "HTTP", "port": 80, "path": "/files/none"}), Down, "HTTP 404"),
        (
            json!({"protocol": "HTTP", "port": 80, "path": "/files/none", "statuses": [404]}),
            Up,
            "HTTP 404",
        ),
        (json!({"protocol": "HTTP", "port": 7}), Down, "the answer is not HTTP"),
        (json!({"protocol": "UDP", "port": 7, "send": "ping", "expect": "in"}), Up, "replied"),
        (
            json!({"protocol": "UDP", "port": 7, "send": "00", "expect": "01", "encoding": "hex"}),
            Down,
            "the reply lacks what is expected",
        ),
        (json!({"protocol": "UDP", "port": 9}), Down, "connection refused"),
        (json!({"port": 10}), Down, "no connection within 500 ms"),
        (json!({"protocol": "UDP", "port": 10}), Down, "no answer within 500 ms"),
    ];
    site.lab.backends[0].host.filter("input", "meta l4proto { tcp, udp } th dport 10 drop");
    let listeners = cases.iter().zip(1..).map(|((check, ..), port)| {
        checked(listener("TCP", port, "nat", site.lab.backend_addresses(&FAMILIES)), check.clone())
    });
    serve(&site, &slice(listeners));
    for (((_, health, reason), port), family) in
        cases.iter().zip(1..).flat_map(|case| FAMILIES.map(|f| (case, f)))
    {
        wait_until(reason, || await_health(&site, (family, port), &[*health])[0].reason == *reason);
    }
}

#[test]
fn a_probe_takes_the_path_of_the_traffic_in_every_mode() {
    for mode in ["l2", "ipip", "gre", "gue", "vxlan"] {
        let (site, chassis) = start(Options::new(2, &[mode]));
        // The kernel's own way to the VIPs and the backends leads nowhere.
        chassis
            .host
            .sh("ip route add default dev management; ip -6 route add default dev management");
        let families = if mode == "l2" { &FAMILIES[..] } else { &[Family::V6] };
        serve(
            &site,
            &slice([checked(
                listener("TCP", 7, mode, site.lab.backend_addresses(families)),
                by_http(),
            )]),
        );
        FAMILIES.iter().for_each(|&family| drop(await_health(&site, (family, 7), &[Up, Up])));
        assert_eq!(
            chassis.metrics().total("listener_packets_total"),
            0,
            "a probe counted as traffic"
        );

        // Its servers still answer on its own addresses.
        let broken = &site.lab.backends[0].host;
        broken.sh(&VIPS.hosts(VIP).map(|vip| format!("ip address flush to {vip}\n")).concat());
        for family in FAMILIES {
            await_health(&site, (family, 7), &[Down, Up]);
            assert!((0..10).all(|_| site.lab.connect(family).1 == 12), "{mode}");
        }
    }
}

#[test]
fn a_push_keeps_health_and_an_unprobed_backend_gets_no_flows() {
    let (site, _chassis) = start(Options { backends: 3, ..Options::new(2, &["nat"]) });
    let mut slow = by_http();
    (slow["intervalMillis"], slow["timeoutMillis"]) = (3_600_000.into(), 3_600_000.into());
    site.lab.backends[0].set_healthy(false);
    serve(&site, &slice([checked(echo("nat", [11, 12]), slow.clone())]));
    await_health(&site, (V4, 7), &[Down, Up]);

    // No probe can tell any more, so only a memory of the verdicts keeps them.
    site.lab.backends.iter().for_each(|backend| backend.host.filter("input", "tcp dport 80 drop"));
    site.remote(1).put(&slice([checked(echo("nat", [13, 11, 12]), slow)]));
    assert!(backends(&site, V4, 7).iter().map(|b| b.health).eq([Unprobed, Down, Up]));
    assert_eq!(backends_of_new_flows(&site), [12].into());
}

#[test]
fn health_follows_a_probe_whose_port_changes() {
    for mode in ["nat", "gre"] {
        let (site, chassis) = start(Options::new(1, &[mode]));
        // One result must do: these counts would take a minute.
        let on_port = |port: u16| {
            slice([checked(
                echo(mode, [11, 12]),
                json!({"port": port, "rise": 100, "fall": 100, "intervalMillis": 1000}),
            )])
        };
        for (port, health) in [(80, Up), (9, Down), (10, Down), (8080, Up), (80, Up), (9, Down)] {
            serve(&site, &on_port(port));
            wait_until("the new probes", || {
                backends(&site, V4, 7).iter().all(|b| !b.reason.contains("awaiting"))
            });
            assert!(
                backends(&site, V4, 7).iter().all(|backend| backend.health == health),
                "{mode} {port}"
            );
            assert_eq!(chassis.metrics().total("health_probes"), if mode == "nat" { 2 } else { 4 });
        }
    }
}

#[test]
fn whichever_backends_fail_flows_go_to_the_living() {
    let (site, chassis) = start(Options { backends: 4, ..Options::new(2, &["nat"]) });
    let mut check = by_http();
    (check["intervalMillis"], check["fall"]) = (300.into(), 1.into());
    let mut refusing = checked(echo("nat", 11..15), check.clone());
    (refusing["port"], refusing["healthCheck"]["whenAllDown"]) = (8.into(), "refuse".into());
    serve(&site, &slice([checked(echo("nat", 11..15), check), refusing]));
    assert_eq!(chassis.metrics().total("health_probes"), 4, "identical probes are not shared");

    let remote = site.remote(1);
    let choices = |port| -> BTreeSet<_> {
        let (vip, protocol) = (SocketAddr::new(VIPS.host(V4, VIP), port), Protocol::Tcp);
        let explain = |from| ExplainQuery {
            protocol,
            client: ([203, 0, 113, 99], from).into(),
            vip,
            connection_id: None,
        };
        (1..=30)
            .map(|from| {
                remote
                    .call(async |api| api.explain(&explain(from)).await)
                    .unwrap()
                    .chosen
                    .map(|b| b.address)
            })
            .collect()
    };
    for dead in (0..16).rev() {
        let health: Vec<_> =
            (0..4).map(|index| if dead >> index & 1 == 1 { Down } else { Up }).collect();
        site.lab
            .backends
            .iter()
            .zip(&health)
            .for_each(|(backend, &health)| backend.set_healthy(health == Up));
        let living = (11..).zip(&health).filter(|&(_, &health)| health == Up || dead == 15);
        let living: BTreeSet<u8> = living.map(|(number, _)| number).collect();
        let addresses =
            living.iter().map(|&number| (dead != 15).then(|| LAN.host(V4, number))).collect();
        await_health(&site, (V4, 7), &health);
        wait_until("new flows to reach the living", || {
            backends_of_new_flows(&site) == living && choices(8) == addresses
        });
    }
}

#[test]
fn a_backend_that_goes_down_loses_its_udp_flows_and_keeps_its_connections() {
    for mode in ["nat", "gre"] {
        let (site, chassis) = start(Options::new(2, &[mode]));
        let mut udp = echo(mode, [11, 12]);
        udp["protocol"] = "UDP".into();
        site.lab.backends[1].set_healthy(false);
        serve(
            &site,
            &slice([echo(mode, [11, 12]), udp].map(|listener| checked(listener, by_http()))),
        );
        await_health(&site, (V4, 7), &[Up, Down]);
        let (mut connection, _) = site.lab.connect(V4);
        let socket = site.lab.client.udp_socket(V4);
        socket
            .connect((VIPS.host(V4, VIP), 7))
            .and_then(|()| socket.set_read_timeout(Some(Duration::from_millis(500))))
            .unwrap();
        let udp_packets = || {
            wait_for("an echo", || socket.send(b"x").and_then(|_| socket.recv(&mut [0])).ok());
            chassis.metrics().values(
                "backend_packets_total",
                &[("protocol", "UDP"), ("vip", "192.0.2.10"), ("direction", "in")],
            )
        };
        let before = udp_packets();
        assert!(before[0] > 0 && before[1] == 0);

        site.lab.backends[1].set_healthy(true);
        await_health(&site, (V4, 7), &[Up, Up]);
        assert_eq!(udp_packets()[1], 0, "a flow moved for no reason");
        site.lab.backends[0].set_healthy(false);
        let after =
            wait_for("the flow to move", || Some(udp_packets()).filter(|packets| packets[1] > 0));
        assert!(after[0] > before[0], "the counters went back");
        std::io::Write::write_all(&mut connection, b"x").unwrap();
        std::io::Read::read_exact(&mut connection, &mut [0]).unwrap();
    }
}

#[test]
fn probes_follow_ranges_translation_preserved_sources_and_backups() {
    let (site, _chassis) = start(Options { backends: 1, ..Options::new(1, &["nat", "gre"]) });
    let backend = &site.lab.backends[0];
    let on = |port, mode, check| to_first_backend(&site, ("TCP", port), mode, check);
    // Only the first port of the range is open.
    let mut range = on(80, "gre", json!({}));
    range["endPort"] = 89.into();
    let mut translated = on(1, "nat", by_http());
    translated["backends"] = json!([{"address": backend.address(V4)}]);
    translated["translateFamily"] = true.into();
    let mut preserved = on(2, "nat", by_http());
    preserved["preserveSource"] = true.into();
    let mut backup = on(3, "gre", by_http());
    let first = json!({"address": LAN.host(V4, 99)});
    backup["backends"] = json!([{"address": backend.address(V4), "backup": true}, first]);
    serve(&site, &slice([range, translated, preserved, backup]));
    await_verdict(&site, 80, Up, "connected");
    (1..=3).for_each(|port| await_verdict(&site, port, Up, "HTTP 204"));
    backend.set_healthy(false);
    (1..=3).for_each(|port| await_verdict(&site, port, Down, "HTTP 503"));
}
