//! The shipped alert rules and dashboard.

use std::{collections::BTreeSet, fs, process::Command};

use serde_json::{Value, json};
use tenbin_lab::{
    Options, Prometheus, Site, output_of,
    plan::{Family::V4, VIP, VIPS},
    project, unpacked,
};

use crate::{instance, serve, start};

fn read(path: &str) -> String {
    fs::read_to_string(project(path)).unwrap()
}

fn words_with(prefix: &str, text: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with(prefix) && *word != prefix).map(String::from).collect()
}

#[test]
fn every_alert_passes_a_promtool_test_and_is_in_the_manual() {
    let tests = "conf/prometheus/alerts.test.yml";
    output_of(
        Command::new(unpacked("usr/bin/promtool")).args(["test", "rules"]).arg(project(tests)),
    );
    let [rules, tested, documented] = ["conf/prometheus/alerts.yml", tests, "docs/on-call.md"]
        .map(|path| words_with("Tenbin", &read(path)));
    assert_eq!((&rules, &rules), (&tested, &documented));
}

#[test]
fn every_query_of_the_dashboard_and_every_metric_of_the_alerts_has_data() {
    let (site, chassis) = start(Options { backends: 1, ..Options::new(2, &["nat"]) });
    let prometheus = Prometheus::start(&chassis, site.lab.folder());
    let mut dead = instance("dead", VIP, 81, 11);
    dead["listeners"][0]["healthCheck"] = json!({"port": 9});
    serve(&site, &json!({"label": "lab", "instances": [instance("web", VIP, 80, 11), dead]}));
    output_of(site.tenbin(&[1]).args(["drain", "--backend", "198.51.100.99"]));
    let absent_peer = format!("[sync]\npeers = ['{}:1']\nca = '../ca.pem'\n[api]", Site::url(1));
    assert!(chassis.edit("[api]", &absent_peer));

    let stray = site.lab.client.udp_socket(V4);
    prometheus.series("tenbin_dropped_packets_total", |_| true);
    stray.send_to(b"", (VIPS.host(V4, VIP), 9)).unwrap();
    site.lab.whoami(V4);

    // The tests of the controller, the proxy and bonds have theirs.
    let is_ours = |text: &str| {
        !["tenbin_controller_", "tenbin_proxy_", "tenbin_bond_"].iter().any(|it| text.contains(it))
    };
    assert_queries_have_data(
        &prometheus,
        is_ours,
        [("$chassis", "127.0.0.1:9464"), ("$label", "lab")],
    );
    for alert in ["TenbinLabelHasNoSpare", "TenbinFlowSyncBehind", "TenbinNoHealthyBackend"] {
        prometheus.series("ALERTS", |series| series["metric"]["alertname"] == alert);
    }
}

/// Of the dashboard's queries and the alerts' metrics, those that are `chosen`.
pub(crate) fn assert_queries_have_data(
    prometheus: &Prometheus,
    chosen: impl Fn(&str) -> bool,
    variables: [(&str, &str); 2],
) {
    let dashboard: Value = serde_json::from_str(&read("conf/grafana/tenbin.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let panels = panels.iter().filter(|panel| panel["type"] != "row");
    let mut targets: Vec<_> =
        panels.flat_map(|panel| panel["targets"].as_array().unwrap()).collect();
    targets.retain(|target| chosen(target["expr"].as_str().unwrap()));
    assert!(targets.len() > 10);
    for target in targets {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        let query = variables.iter().fold(query, |query, (name, value)| query.replace(name, value));
        let series = prometheus.series(&query, |_| true);
        for field in target["legendFormat"].as_str().unwrap().split("{{").skip(1) {
            let label = field.split_once("}}").unwrap().0;
            assert!(series["metric"][label].is_string(), "{query} has no {label}");
        }
    }
    for variable in &dashboard["templating"]["list"].as_array().unwrap()[1..] {
        let [_, metric, label, _] =
            variable["query"].as_str().unwrap().split(['(', ',', ')']).collect::<Vec<_>>()[..]
        else {
            panic!("{variable}")
        };
        if chosen(metric) {
            prometheus.series(metric, |series| series["metric"][label.trim()].is_string());
        }
    }

    let metrics = words_with("tenbin_", &read("conf/prometheus/alerts.yml"));
    for metric in metrics.into_iter().filter(|name| chosen(name)) {
        prometheus.series(&metric, |_| true);
    }
}
