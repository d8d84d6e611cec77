//! Metrics across pushes, and in a real Prometheus.

use std::{collections::BTreeSet, process::Command};

use serde_json::{Value, json};
use tenbin_lab::{
    Options, Prometheus, Site, listener, output_of,
    plan::{Family::V4, VIP, VIPS},
    slice,
};

use crate::{instance, serve, start};

const ODD_NAME: &str = "../../a \"b\\\" /c\n\u{1b}[2J ERROR forged} 1\n# HELP";

#[test]
fn series_go_with_their_listeners() {
    let (site, chassis) = start(Options { backends: 1, ..Options::new(2, &["nat"]) });
    let series = || {
        let all = chassis.metrics().0;
        let names = all.lines().filter(|line| !line.starts_with('#'));
        Vec::from_iter(names.filter_map(|line| line.split(['{', ' ']).next()).map(String::from))
    };
    let before = series();
    let names: Vec<_> = (1..=1000).map(|port| format!("web/{port}")).collect();
    let checked = names.iter().zip(1..).map(|(name, port)| {
        let mut web = instance(name, VIP, port, 11);
        web["listeners"][0]["healthCheck"] = json!({});
        web
    });
    site.remote(1).patch("lab", &json!({"upsert": checked.collect::<Value>()})).unwrap();
    assert_eq!(site.lab.whoami(V4).0, "backend11");
    assert!(series().len() > before.len() + 12_000);
    site.remote(1).patch("lab", &json!({"remove": names})).unwrap();
    assert_eq!((series(), chassis.metrics().total("health_probes")), (before, 0));
}

#[test]
fn prometheus_returns_the_packets_that_were_sent_under_any_name() {
    let (site, chassis) = start(Options::new(2, &["nat"]));
    let mut echo = slice([listener("UDP", 7, "nat", site.lab.backend_addresses(&[V4]))]);
    (echo["instances"][0]["name"], echo["owner"]) = (ODD_NAME.into(), ODD_NAME.into());
    serve(&site, &echo);
    let clash = json!({"owner": ODD_NAME, "upsert": [echo["instances"][0], echo["instances"][0]]});
    site.remote(1).patch("lab", &clash).unwrap_err();

    let prometheus = Prometheus::start(&chassis, site.lab.folder());
    let sockets: Vec<_> = (0..25).map(|_| site.lab.client.udp_socket(V4)).collect();
    for socket in sockets.iter().flat_map(|socket| [socket; 10]) {
        socket
            .send_to(&[0; 72], (VIPS.host(V4, VIP), 7))
            .and_then(|_| socket.recv(&mut [0; 72]))
            .unwrap();
    }

    for (query, expected) in [
        (r#"sum by (instance_name) (tenbin_listener_packets_total{direction="in"})"#, "250"),
        (r#"sum by (instance_name) (tenbin_backend_bytes_total{direction="out"})"#, "25000"),
        ("sum by (instance_name) (tenbin_backend_new_flows_total)", "25"),
    ] {
        let result = prometheus.series(query, |series| series["value"][1] == expected);
        assert_eq!(result["metric"]["instance_name"], ODD_NAME);
    }

    let log = chassis.process.log();
    assert!(
        log.contains("forged") && !log.contains('\u{1b}') && !log.contains("\n# HELP"),
        "{log}"
    );
    let files =
        output_of(Command::new("find").current_dir(chassis.state_folder()).args(["-type", "f"]));
    let files: BTreeSet<_> = files.lines().collect();
    assert_eq!(
        files,
        ["./labels/lab.history", "./labels/lab.slice", "./labels/lab.version"].into()
    );
}

#[test]
fn promtool_accepts_every_metric_and_the_manual_lists_exactly_those() {
    let (site, chassis) = start(Options { backends: 0, ..Options::new(2, &[]) });
    assert!(chassis.edit(
        "[api]",
        &format!("[sync]\npeers = ['{}:1']\nca = '../ca.pem'\n[api]", Site::url(1))
    ));
    let mut web = instance(ODD_NAME, VIP, 80, 11);
    web["listeners"][0]["healthCheck"] = json!({});
    // Its IPv6 VIP has no backend.
    web["addresses"] = json!(VIPS.hosts(VIP));
    web["withdrawWhenDown"] = true.into();
    site.remote(1).patch("lab", &json!({"upsert": [web]})).unwrap();
    output_of(site.tenbin(&[1]).args(["drain", "--backend", "198.51.100.99"]));
    chassis.metrics_when("a withdrawn VIP", |all| all.total("label_withdrawn_vips") > 0);
    let manual = include_str!("../../../../docs/metrics.md");
    // The tests of bonds have theirs.
    let manual = manual.split_once("## The controller").unwrap().0.replace("`tenbin_bond_", "`");
    chassis.metrics().assert_documented_in(&manual);
}
