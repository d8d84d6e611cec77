//! A change runs only the reconcilers that it can touch.

use serde_json::json;

use super::Sim;

/// How often reconcilers run for each of some changes, beside this many other Gateways.
fn runs_beside(others: usize) -> Vec<usize> {
    let mut sim = Sim::routing(&[("n/x", 1)]);
    sim.service("n/x", 0, 2);
    sim.policy(
        "tenbin-system/all",
        ("GatewayClass", "c"),
        json!({"tenbin": {"families": ["IPv6"]}}),
    );
    sim.policy("n/a", ("Gateway", "a"), json!({"tenbin": {"families": ["IPv4"]}}));
    (0..others).for_each(|number| sim.gateway(&format!("other/g{number}")));
    sim.settle();
    let changes: [fn(&mut Sim); 5] = [
        |sim| sim.service("n/x", 0, 3),
        |sim| sim.gateway("b"),
        |sim| sim.policy("n/meddling", ("GatewayClass", "c"), json!({})),
        |sim| sim.delete("Gateway", "n/b"),
        |_| {},
    ];
    let runs = changes.map(|change| {
        sim.runs.clear();
        change(&mut sim);
        sim.run();
        sim.runs.len()
    });
    runs.into()
}

#[test]
fn the_work_for_a_change_does_not_grow_with_the_cluster() {
    let (few, many) = (runs_beside(2), runs_beside(40));
    assert!(few[..4].iter().all(|&runs| runs > 0) && few[4] == 0, "{few:?}");
    assert_eq!(few, many);
}

#[test]
fn a_nodes_heartbeat_wakes_nothing() {
    let mut sim = Sim::routing(&[("n/x", 1)]);
    sim.service("n/x", 0, 2);
    sim.policy("n/a", ("Gateway", "a"), json!({"tenbin": {"backends": "nodePorts"}}));
    for (time, status, wakes) in
        [("2026", "True", true), ("9999", "True", false), ("9999", "False", true)]
    {
        let ready = json!({"type": "Ready", "status": status, "lastHeartbeatTime": time});
        sim.settle();
        sim.runs.clear();
        sim.apply("Node", "node", json!({"status": {"conditions": [ready]}}));
        sim.run();
        assert_eq!(sim.runs.contains(&"gateways"), wakes);
    }
}
