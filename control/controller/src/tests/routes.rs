use serde_json::{Value, json};
use tenbin_slice::{Forwarding, Listener};

use super::{GROUP, Sim};

impl Sim {
    /// One chassis, and the Gateway `a` with a route to these Services.
    pub(super) fn routing(backends: &[(&str, u32)]) -> Self {
        let mut sim = Self::new(&[&[(1, 100)]]);
        sim.gateway("a");
        let backend = |&(name, weight): &(&str, u32)| {
            let (namespace, name) = name.split_once('/').unwrap();
            json!({"namespace": namespace, "name": name, "port": 80, "weight": weight})
        };
        let rules = json!([{"backendRefs": backends.iter().map(backend).collect::<Value>()}]);
        sim.spec("TCPRoute", "n/a", json!({"parentRefs": [{"name": "a"}], "rules": rules}));
        sim
    }

    /// Its endpoints are in 198.18.`net`.0/20 and up.
    pub(super) fn service(&mut self, name: &str, net: u16, count: u16) {
        self.spec("Service", name, json!({"ports": [{"port": 80, "nodePort": 30080}]}));
        let address = |n: u16| format!("198.18.{}.{}", net + n / 256, n % 256);
        let slice = json!({
            "metadata": {"labels": {"kubernetes.io/service-name": name.split('/').nth(1)}},
            "addressType": "IPv4",
            "ports": [{"port": 80}],
            "endpoints": (0..count).map(|n| json!({"addresses": [address(n)]})).collect::<Value>(),
        });
        self.apply("EndpointSlice", name, slice);
    }

    fn listener(&mut self) -> Listener {
        self.settle();
        self.instances("a").remove(0).1.listeners.remove(0)
    }
}

/// Of the backends in 198.18.`net`.0/20.
fn weight(listener: &Listener, net: u8) -> u64 {
    let range: ipnet::IpNet = format!("198.18.{net}.0/20").parse().unwrap();
    let own = listener.backends.iter().filter(|backend| range.contains(&backend.address));
    own.map(|backend| u64::from(backend.weight)).sum()
}

#[test]
fn a_services_weight_is_divided_exactly_where_it_can_be_and_never_to_nothing() {
    let mut sim = Sim::routing(&[("n/x", 60), ("n/y", 30), ("n/z", 0), ("n/missing", 10)]);
    [("n/x", 0, 7), ("n/y", 16, 11), ("n/z", 32, 2)]
        .iter()
        .for_each(|s| sim.service(s.0, s.1, s.2));
    let listener = sim.listener();
    let refused = u64::from(listener.reject_weight);
    assert_eq!([0, 16, 32].map(|net| weight(&listener, net)), [6 * refused, 3 * refused, 0]);
    assert_eq!(listener.backends.len(), 20);

    let mut sim = Sim::routing(&[("n/x", 1_000_000), ("n/y", 500_000), ("n/z", 1)]);
    [("n/x", 0, 997), ("n/y", 16, 991), ("n/z", 32, 2003)]
        .iter()
        .for_each(|s| sim.service(s.0, s.1, s.2));
    let listener = sim.listener();
    let [x, y] = [0, 16].map(|net| weight(&listener, net));
    assert!(x.abs_diff(2 * y) < x / 100_000 && listener.backends.iter().all(|b| b.weight > 0));
}

#[test]
fn a_gateway_past_the_limit_is_served_in_part_and_still_loses_what_it_may_not_have() {
    let mut sim = Sim::routing(&[("n/small", 1), ("other/large", 1)]);
    sim.service("n/small", 0, 96);
    sim.service("other/large", 16, 4090);
    let from = json!([{"group": GROUP, "kind": "TCPRoute", "namespace": "n"}]);
    sim.spec("ReferenceGrant", "other/g", json!({"from": from, "to": [{"kind": "Service"}]}));
    let listener = sim.listener();
    assert_eq!((listener.backends.len(), weight(&listener, 0)), (4096, weight(&listener, 16)));
    assert_eq!(sim.condition("Gateway", "n/a", "Programmed"), "False/Invalid");

    sim.spec("Gateway", "n/a", json!({"infrastructure": {"parametersRef": {"name": "x"}}}));
    sim.delete("ReferenceGrant", "other/g");
    assert_eq!(sim.listener().backends.len(), 96);
}

#[test]
fn policies_merge_by_field_and_the_oldest_wins_and_a_slip_opens_nothing() {
    let mut sim = Sim::routing(&[]);
    let of_class = json!({"tenbin": {"forwarding": "gre", "idleTimeoutSeconds": 5}});
    sim.policy("tenbin-system/p", ("GatewayClass", "c"), of_class);
    sim.policy("n/meddling", ("GatewayClass", "c"), json!({"network": {"replicas": 2}}));
    let own = json!({"tenbin": {"idleTimeoutSeconds": 7, "allowedSources": ["203.0.113.0/24"]}});
    sim.policy("n/older", ("Gateway", "a"), own);
    sim.policy("n/newer", ("Gateway", "a"), json!({"tenbin": {"forwarding": "l2"}}));
    sim.policy("n/lost", ("Gateway", "none"), json!({}));
    let good = sim.listener();
    assert_eq!((good.forwarding, good.idle_timeout_seconds), (Forwarding::Gre, Some(7)));
    let verdict =
        |sim: &Sim, name| sim.condition("CycloudGatewayPolicy", name, "/ancestors/0 Accepted");
    assert_eq!(
        ["n/meddling", "n/older", "n/newer", "n/lost"].map(|name| verdict(&sim, name)),
        ["False/Invalid", "True/Accepted", "False/Conflicted", "False/TargetNotFound"]
    );

    sim.delete("CycloudGatewayPolicy", "n/newer");
    sim.policy(
        "n/older",
        ("Gateway", "a"),
        json!({"tenbin": {"allowedSources": ["203.0.113/24"]}}),
    );
    assert_eq!(sim.listener(), good);
    assert_eq!(verdict(&sim, "n/older"), "False/Invalid");
    assert_eq!(sim.condition("Gateway", "n/a", "Programmed"), "False/Invalid");
}

#[test]
fn listeners_that_conflict_all_lose_and_a_selector_follows_the_namespaces_labels() {
    let mut sim = Sim::routing(&[]);
    let selector = json!({"from": "Selector", "selector": {"matchLabels": {"team": "x"}}});
    let listeners = json!([
        {"name": "a", "protocol": "TCP", "port": 1},
        {"name": "b", "protocol": "TCP", "port": 1},
        {"name": "c", "protocol": "UDP", "port": 1, "allowedRoutes": {"namespaces": selector}},
    ]);
    sim.spec("Gateway", "n/a", json!({"listeners": listeners}));
    sim.spec("UDPRoute", "far/r", json!({"parentRefs": [{"name": "a", "namespace": "n"}]}));
    for (team, verdict) in [("y", "False/NotAllowedByListeners"), ("x", "True/Accepted")] {
        sim.apply("Namespace", "far", json!({"metadata": {"labels": {"team": team}}}));
        sim.settle();
        assert_eq!(sim.condition("UDPRoute", "far/r", "/parents/0 Accepted"), verdict);
    }
    let conflicted = |n| sim.condition("Gateway", "n/a", &format!("/listeners/{n} Conflicted"));
    let expected = ["True/ProtocolConflict", "True/ProtocolConflict", "False/NoConflicts"];
    assert_eq!([0, 1, 2].map(conflicted), expected);
    assert_eq!(sim.instances("a")[0].1.listeners.len(), 1);
}

#[test]
fn what_other_writers_put_in_a_status_stays_and_so_do_the_times() {
    let mut sim = Sim::routing(&[]);
    let theirs = json!({
        "type": "Theirs", "status": "True", "reason": "R", "message": "", "lastTransitionTime": "then",
    });
    let parent =
        json!({"parentRef": {"name": "x"}, "controllerName": "x/y", "conditions": [theirs]});
    let twice = json!([{"name": "a"}, {"name": "a", "port": 80}]);
    sim.apply(
        "TCPRoute",
        "n/a",
        json!({"spec": {"parentRefs": twice}, "status": {"parents": [parent]}}),
    );
    sim.apply("Gateway", "n/a", json!({"status": {"conditions": [theirs]}}));
    sim.settle();
    let before = sim.get("Gateway", "n/a")["status"].clone();
    assert_eq!(
        (&before["conditions"][0], &before["listeners"][0]["attachedRoutes"]),
        (&theirs, &json!(1))
    );
    assert_eq!(sim.get("TCPRoute", "n/a")["status"]["parents"].as_array().unwrap().len(), 3);

    sim.apply("Gateway", "n/a", json!({"spec": {"addresses": []}}));
    sim.wait(1000);
    let accepted = &sim.get("Gateway", "n/a")["status"]["conditions"][1];
    assert_eq!(accepted["observedGeneration"], 2);
    assert_eq!(accepted["lastTransitionTime"], before["conditions"][1]["lastTransitionTime"]);

    sim.delete("Gateway", "n/a");
    sim.settle();
    assert_eq!(sim.get("TCPRoute", "n/a")["status"]["parents"], json!([parent]));
    assert_eq!(sim.get("GatewayClass", "c")["metadata"]["finalizers"], json!([]));
}

#[test]
fn node_ports_follow_the_nodes_and_the_services_traffic_policy() {
    let mut sim = Sim::routing(&[("n/x", 1)]);
    sim.service("n/x", 0, 0);
    let endpoints = json!([{"addresses": ["198.18.0.1"], "nodeName": "node2"}]);
    sim.apply("EndpointSlice", "n/x", json!({"endpoints": endpoints}));
    sim.policy("n/a", ("Gateway", "a"), json!({"tenbin": {"backends": "nodePorts"}}));
    for (number, is_ready) in [(1, "True"), (2, "True"), (3, "False")] {
        let status = json!({
            "conditions": [{"type": "Ready", "status": is_ready}],
            "addresses": [{"type": "InternalIP", "address": format!("198.51.100.{number}")}],
        });
        sim.apply("Node", &format!("node{number}"), json!({"status": status}));
    }
    let backends = |sim: &mut Sim| {
        let all = sim.listener().backends.into_iter();
        all.map(|b| format!("{}:{} {}", b.address, b.port.unwrap(), b.weight)).collect::<Vec<_>>()
    };
    let all = ["198.51.100.1:30080 1", "198.51.100.2:30080 1", "198.51.100.3:30080 0"];
    assert_eq!(backends(&mut sim), all);
    sim.spec("Service", "n/x", json!({"externalTrafficPolicy": "Local"}));
    assert_eq!(backends(&mut sim), all[1..2]);
}
