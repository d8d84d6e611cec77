//! Objects that the API server takes and the controller can't, and a watch that fails.

use std::fs;

use serde_json::json;
use tenbin_lab::{
    Prometheus,
    cluster::{Cluster, Platform, manifests::*},
    fleet::LABELS,
    project, wait_until,
};

use crate::{AS_CONTROLLER, Bystander, on_chassis, one_chassis, serve};

fn patch(platform: &Platform, object: &str, patch: &serde_json::Value) {
    fs::write(platform.fleet.site.path("patch.json"), patch.to_string()).unwrap();
    platform.cluster.run(&format!("patch {object} --type=merge --patch-file=patch.json"));
}

#[test]
fn odd_managed_fields_hold_up_nobody() {
    let mut platform = one_chassis();
    let (vip, bystander) = (serve(&platform, "a"), Bystander::new(&platform));
    // Deeper than a JSON parser goes by default.
    let deep = (0..200).fold(json!({}), |inner, _| json!({"f:a": inner}));
    let entry = |manager, fields| {
        json!({
            "manager": manager, "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1",
            "time": "9999-12-31T23:59:59Z", "fieldsV1": fields,
        })
    };
    let entries = [entry("late", json!({"f:spec": {"f:ports": {}}})), entry("deep", deep)];
    patch(&platform, "service s11", &json!({"metadata": {"managedFields": entries}}));
    assert!(
        platform
            .cluster
            .run("get service s11 -o yaml --show-managed-fields")
            .contains("9999-12-31")
    );
    bystander.assert_follows_endpoints(&platform);

    platform.restart_controller("");
    platform.apply([endpoints("s11", "", &[13])]);
    platform.await_backends("TCP", (vip, 7), &[Some(13)]);
}

/// As after the controller has been rolled back.
#[test]
fn an_instance_of_a_later_release_is_reported_and_holds_up_nobody() {
    let mut platform = one_chassis();
    let (vip, bystander) = (serve(&platform, "a"), Bystander::new(&platform));
    let before = on_chassis(&platform, "default/a/0");
    platform.stop_controller();
    // While the Gateway is in doubt too, its instance can't be made again.
    patch(&platform, "gateway a", &json!({"spec": {"gatewayClassName": "later"}}));
    let later = json!({"spec": {"tenbin": {"instance": {"fromTheFuture": true}}}});
    patch(&platform, &format!("gatewayinstance a-0 {AS_CONTROLLER}"), &later);
    platform.controller = platform.cluster.start_controller(1);
    bystander.assert_follows_endpoints(&platform);

    let unreadable = || {
        platform
            .cluster
            .metrics()
            .sum("controller_unreadable_objects", &[("kind", "GatewayInstance")])
    };
    wait_until("the metric", || unreadable() == 1);
    wait_until("the Event", || platform.cluster.run("get events").contains("fromTheFuture"));
    assert!(platform.controller.log().contains("fromTheFuture"));
    assert_eq!(on_chassis(&platform, "default/a/0"), before);
    assert_eq!(platform.fleet.site.remote(1).label(LABELS[0]).instances, 2);

    patch(&platform, "gateway a", &json!({"spec": {"gatewayClassName": "network"}}));
    platform.apply([endpoints("s11", "", &[13])]);
    platform.await_backends("TCP", (vip, 7), &[Some(13)]);
    wait_until("the metric", || unreadable() == 0);
}

#[test]
fn a_stuck_watch_shows_in_readiness_and_in_an_alert() {
    let platform = one_chassis();
    // Some of the alerts' metrics are by pool.
    platform.cluster.apply(Cluster::example("proxies"));
    let (cluster, vip) = (&platform.cluster, serve(&platform, "a"));
    // And one is by a name that wants a certificate.
    cluster.apply(Cluster::example("sign-in"));
    let prometheus =
        Prometheus::scraping(&cluster.host, "127.0.0.1:9401", platform.fleet.lab().folder());
    let allow = |verbs: &str| {
        let patch = format!(r#"[{{"op":"replace","path":"/rules/5/verbs","value":[{verbs}]}}]"#);
        let rule = &cluster.get("clusterrole tenbin-controller")["rules"][5];
        assert_eq!(rule["resources"][0], "cycloudnetworkdataplanes");
        cluster.run(&format!("patch clusterrole tenbin-controller --type=json -p {patch}"));
    };
    // A watch that is open outlives its permission, but not a change to its CRD.
    allow(r#""get""#);
    let names = json!({"spec": {"names": {"shortNames": ["dataplane", "chassis"]}}});
    patch(
        &platform,
        "crd cycloudnetworkdataplanes.trafficcontrol.network.loadbalancing.cycloud.jp",
        &names,
    );

    wait_until("readiness to fail", || cluster.ask_controller("/readyz").ends_with("503"));
    assert!(cluster.ask_controller("/readyz").contains("CycloudNetworkDataplane"));
    prometheus
        .series("ALERTS", |series| series["metric"]["alertname"] == "TenbinControllerWatchStuck");
    let rules = fs::read_to_string(project("conf/prometheus/alerts.yml")).unwrap();
    for metric in rules.split([' ', '(', ')', '{']).filter(|w| w.starts_with("tenbin_controller_"))
    {
        prometheus.series(metric, |_| true);
    }
    assert_eq!(cluster.ask_controller("/readyz?exclude=watches"), "ready\n200");
    assert_eq!(cluster.await_addresses("a.default", 1), [vip]);

    allow(r#""list","watch""#);
    wait_until("readiness", || cluster.ask_controller("/readyz") == "ready\n200");
}
