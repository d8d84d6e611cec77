//! Two labels that compete for one flow table, as the metrics show it.

use std::net::{SocketAddr, UdpSocket};

use serde_json::json;
use tenbin_api::LabelState;
use tenbin_lab::{
    Metrics, Options, PATIENCE, Settings, Site, label, listener,
    plan::{CLIENT, CLIENTS, FAMILIES, Family, VIP, VIPS},
};

const LABELS: [&str; 2] = ["large", "small"];
/// With two entries each, they would fill the table twice.
const FLOWS: u16 = 840;
const MAX_FLOWS: u16 = 20;

/// Each flow must get its answer.
fn open_flows(site: &Site, family: Family, (half, port): (u8, u16), count: u16) {
    let vip = SocketAddr::new(VIPS.host(family, VIP + 32 * half), port);
    site.lab.client.enter(|| {
        for port in 10_000..10_000 + count {
            let socket = UdpSocket::bind((CLIENTS.host(family, CLIENT), port)).unwrap();
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            socket.send_to(b"?", vip).and_then(|_| socket.recv(&mut [0])).unwrap();
        }
    });
}

fn by_label(metrics: &Metrics, name: &str, other: (&str, &str)) -> [u64; 2] {
    LABELS.map(|label| metrics.sum(name, &[("label", label), other]))
}

#[test]
fn a_full_table_is_divided_by_flow_share() {
    let site = Site::new(Options { backends: 1, ..Options::new(2, &["nat"]) });
    let labels = [label(LABELS[0], 0, 100) + "flow_share = 3\n", label(LABELS[1], 1, 100)];
    let chassis = site.start(&Settings { flows: [FLOWS.into(); 2], ..site.settings(1, &labels) });
    chassis.wait_until_ready();
    for (name, half) in LABELS.into_iter().zip(0..) {
        let open = listener("UDP", 7, "nat", site.lab.backend_addresses(&FAMILIES));
        let mut limited = listener("UDP", 13, "nat", site.lab.backend_addresses(&FAMILIES));
        limited["maxFlows"] = MAX_FLOWS.into();
        let addresses = VIPS.hosts(VIP + 32 * half);
        let instance = json!({"name": name, "addresses": addresses, "listeners": [open, limited]});
        site.remote(1).put(&json!({"label": name, "instances": [instance]}));
        site.remote(1).label_when(name, LabelState::Announced);
    }
    let evictions =
        |cause| by_label(&chassis.metrics(), "label_flow_evictions_total", ("cause", cause));

    open_flows(&site, Family::V4, (0, 13), 3 * MAX_FLOWS);
    chassis.metrics_when("evictions at maxFlows", |metrics| {
        let [large, small] =
            by_label(metrics, "label_flow_evictions_total", ("cause", "max_flows"));
        large >= u64::from(2 * MAX_FLOWS) && small == 0
    });
    assert_eq!([evictions("table"), evictions("nat_ports")], [[0; 2]; 2]);

    for (family, name) in FAMILIES.into_iter().zip(["ipv4", "ipv6"]) {
        let capacity = chassis.metrics().sum("flow_table_capacity", &[("family", name)]);
        // Each worker rounds, and a flow's two entries go together.
        let await_percent = |metric, percent: [u64; 2]| {
            chassis.metrics_when(&format!("{percent:?} in {name} {metric}"), |metrics| {
                let found = by_label(metrics, metric, ("family", name));
                (0..2).all(|i| found[i].abs_diff(capacity * percent[i] / 100) < capacity / 12)
            })
        };
        await_percent("label_flow_share_entries", [75, 25]);
        open_flows(&site, family, (1, 7), FLOWS);
        await_percent("label_flow_entries", [0, 100]);

        let before = evictions("table");
        open_flows(&site, family, (0, 7), FLOWS);
        await_percent("label_flow_entries", [75, 25]);
        assert!(evictions("table").iter().zip(before).all(|(&now, before)| now > before));
    }

    assert!(chassis.edit("flow_share = 3", "flow_share = 1"));
    chassis.metrics_when("equal shares", |metrics| {
        let [large, small] = by_label(metrics, "label_flow_share_entries", ("family", "ipv4"));
        large == small
    });
    assert!(!chassis.edit("flow_share = 1", "flow_share = 0"));
}
