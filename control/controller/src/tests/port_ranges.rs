//! A policy's `portRanges`, among a Gateway's other listeners.

use serde_json::json;

use super::Sim;

fn ranging(protocol: Option<&str>, end_port: u16) -> serde_json::Value {
    json!({"portRanges": [{"protocol": protocol, "port": 80, "endPort": end_port}]})
}

#[track_caller]
fn ports(sim: &mut Sim) -> Vec<String> {
    let listeners = sim.valid_instance("a").listeners;
    listeners.iter().map(|it| format!("{} {:?}", it.protocol, it.ports())).collect()
}

#[test]
fn what_is_in_service_stays_and_what_would_overlap_it_waits() {
    let mut sim = Sim::with_both_protocols();
    sim.set_ports(&[("TCP", 80), ("TCP", 100), ("UDP", 80), ("UDP", 85)]);
    sim.tenant_sets(ranging(Some("TCP"), 90));
    let before = ["TCP 80..=90", "TCP 100..=100", "UDP 80..=80", "UDP 85..=85"];
    assert_eq!(ports(&mut sim), before);
    assert_eq!(sim.condition("Gateway", "n/a", "Programmed"), "True/Programmed");

    sim.tenant_sets(ranging(None, 100));
    assert_eq!(ports(&mut sim), before);
    sim.assert_says("Gateway", "n/a", "80 to 100 would cover the listener on TCP port 100");

    sim.set_ports(&[("TCP", 80), ("TCP", 88), ("UDP", 80)]);
    assert_eq!(ports(&mut sim), ["TCP 80..=100", "UDP 80..=100"]);
    sim.assert_says("Gateway", "n/a", "TCP port 88 is in the range 80 to 100");

    sim.tenant_sets(ranging(None, 87));
    assert_eq!(ports(&mut sim), ["TCP 80..=87", "TCP 88..=88", "UDP 80..=87"]);
}

#[test]
fn a_listener_set_cannot_take_a_port_of_the_range() {
    let mut sim = Sim::with_both_protocols();
    sim.spec("Gateway", "n/a", json!({"allowedListeners": {"namespaces": {"from": "All"}}}));
    let listeners =
        [85, 91].map(|port| json!({"name": format!("p{port}"), "protocol": "TCP", "port": port}));
    let parent = json!({"namespace": "n", "name": "a"});
    sim.spec("ListenerSet", "guest/s", json!({"parentRef": parent, "listeners": listeners}));
    sim.settle();
    sim.tenant_sets(ranging(None, 90));
    assert_eq!(ports(&mut sim), ["TCP 80..=90", "TCP 91..=91", "UDP 80..=90"]);
    assert_eq!(sim.condition("Gateway", "n/a", "Programmed"), "True/Programmed");
    let conflict = sim.condition("ListenerSet", "guest/s", "/listeners/0 Conflicted");
    assert_eq!(conflict, "True/ProtocolConflict");
}

#[test]
fn a_range_leads_only_to_the_same_ports_of_the_gateways_own_pods() {
    let mut sim = Sim::routing(&[("n/x", 1), ("n/moved", 1), ("other/x", 1)]);
    [("n/x", 0), ("n/moved", 1), ("other/x", 2)].iter().for_each(|it| sim.service(it.0, it.1, 1));
    sim.apply("EndpointSlice", "n/moved", json!({"ports": [{"port": 8080}]}));
    let from = json!([{"group": super::GROUP, "kind": "TCPRoute", "namespace": "n"}]);
    sim.spec(
        "ReferenceGrant",
        "other/g",
        json!({"from": from, "to": [{"group": "", "kind": "Service"}]}),
    );
    assert_eq!(sim.valid_instance("a").listeners[0].backends.len(), 3);
    sim.tenant_sets(ranging(None, 90));
    assert_eq!(
        json!(sim.valid_instance("a").listeners[0].backends),
        json!([{"address": "198.18.0.0"}])
    );
    sim.assert_says("TCPRoute", "n/a", "only to Services in the Gateway's namespace");
    sim.delete("Service", "other/x");
    sim.spec(
        "TCPRoute",
        "n/a",
        json!({"rules": [{"backendRefs": [{"name": "moved", "port": 80}]}]}),
    );
    sim.assert_says("TCPRoute", "n/a", "a range can't lead port 80 to 198.18.1.0:8080");

    sim.class_sets("default", json!({"backends": "nodePorts"}));
    sim.assert_says("Gateway", "n/a", "portRanges: a node port is one port");
}
