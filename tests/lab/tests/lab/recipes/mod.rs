//! The manual's recipes, as they are written there.

mod balancing;
mod ftp;
mod quic;
mod sources;
mod translation;

use std::fs;

use serde_json::{Value, json};
use tenbin_api::{BackendStatus, Health, ListenerQuery};
use tenbin_lab::{
    Chassis, FlowLog, Lab, Options, Settings, binary, documented, output_of,
    plan::{Family::V4, VIP, VIPS},
    replaced, wait_until,
};

const PAGE: &str = "recipes.md";

/// The slice with an instance of this name, for the lab's label.
fn text_of(name: &str) -> String {
    replaced(&documented(PAGE, &format!("name: {name}\n")), "label: web", "label: lab")
}

/// For a test to change.
fn recipe(name: &str) -> Value {
    serde_saphyr::from_str(&text_of(name)).unwrap()
}

fn first_listener(slice: &mut Value) -> &mut Value {
    &mut slice["instances"][0]["listeners"][0]
}

/// With the flow log's recipe too.
fn serve_with(lab: &Lab, settings: Settings, name: &str) -> (Chassis, FlowLog) {
    let extra = replaced(&documented(PAGE, "[flow_log]"), "/var/log/tenbin/", "");
    let empty = json!({"label": "lab", "instances": []});
    let chassis =
        lab.start_chassis_on(lab.add_host("chassis"), &Settings { extra, ..settings }, &empty);
    fs::write(chassis.slice_path(), text_of(name)).unwrap();
    assert!(chassis.reload(), "{}", chassis.process.log());
    let log = FlowLog::of(&chassis, "flows.jsonl");
    (chassis, log)
}

fn serve(lab: &Lab, name: &str) -> (Chassis, FlowLog) {
    serve_with(lab, lab.settings(), name)
}

/// Of all listeners, in their order.
fn backends(chassis: &Chassis) -> Vec<BackendStatus> {
    let listeners = chassis.local_api().backends(&ListenerQuery::default());
    listeners.into_iter().flat_map(|listener| listener.backends.unwrap()).collect()
}

/// Until the workers have these verdicts too.
#[track_caller]
fn await_health(chassis: &Chassis, expected: &[Health]) {
    wait_until(&format!("the backends to be {expected:?}"), || {
        let all = backends(chassis);
        let is_spared = |it: &BackendStatus| it.health == Health::Down && it.takes_new_flows;
        all.iter().map(|backend| backend.health).eq(expected.iter().copied())
            && !(all.iter().any(is_spared) && expected.contains(&Health::Up))
            && all.iter().all(|it| it.health != Health::Up || it.backup || it.takes_new_flows)
    });
    chassis.metrics_when("the swap", |it| {
        it.total("tables_freed_total") == it.total("table_swaps_total")
    });
}

/// What the command line prints on the chassis.
fn tenbin(chassis: &Chassis, arguments: &str) -> String {
    let mut tenbin = chassis.host.command(binary("tenbin"));
    tenbin.args(arguments.split(' ')).arg("--socket").arg(chassis.state_folder().join("api.sock"));
    output_of(&mut tenbin)
}

#[test]
fn a_site_announces_its_vip_only_while_a_backend_is_up() {
    let lab = Lab::new(Options::new(1, &["nat"]));
    let (chassis, _) = serve(&lab, "anycast");
    let route = format!("ip route show table 179 {}", VIPS.host(V4, VIP));
    for is_healthy in [true, false, true] {
        lab.backends.iter().for_each(|backend| backend.set_healthy(is_healthy));
        wait_until("the route to follow", || chassis.host.sh(&route).is_empty() != is_healthy);
    }
    assert!(lab.whoami(V4).0.starts_with("backend"));
}
