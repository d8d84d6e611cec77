//! Listeners that other objects add to a Gateway.

use serde_json::{Value, json};

use super::Sim;
use crate::index::Reading;

fn http(name: &str) -> Value {
    json!({"name": name, "protocol": "HTTP", "port": 80, "hostname": format!("{name}.example")})
}

fn add_set(sim: &mut Sim, name: &str, listeners: Value) {
    let parent = json!({"namespace": "n", "name": "a"});
    sim.spec("ListenerSet", name, json!({"parentRef": parent, "listeners": listeners}));
}

fn allow(sim: &mut Sim, from: &str) {
    sim.spec("Gateway", "n/a", json!({"allowedListeners": {"namespaces": {"from": from}}}));
}

fn served(sim: &mut Sim) -> Vec<String> {
    let site = sim.site();
    site["listeners"]
        .as_array()
        .unwrap()
        .iter()
        .map(|l| l["name"].as_str().unwrap().into())
        .collect()
}

fn conditions(sim: &Sim, set: &str) -> [String; 2] {
    ["Accepted", "Programmed"].map(|kind| sim.condition("ListenerSet", set, kind))
}

#[test]
fn a_set_adds_what_its_gateway_allows_and_no_older_listener_has() {
    let mut sim = Sim::application();
    sim.listeners("a", json!([http("own")]));
    let tcp = |port| json!({"name": "tcp", "protocol": "TCP", "port": port});
    add_set(&mut sim, "t/old", json!([http("own"), http("x"), tcp(81)]));
    add_set(&mut sim, "n/new", json!([http("x"), tcp(80)]));
    sim.service("t/x", 1, 1);
    let parents = json!([{"kind": "ListenerSet", "name": "old"}]);
    for kind in ["HTTPRoute", "TCPRoute"] {
        let rules = json!([{"backendRefs": [{"name": "x", "port": 80}]}]);
        sim.spec(kind, "t/r", json!({"parentRefs": parents, "rules": rules}));
    }
    assert_eq!(served(&mut sim), ["own"]);
    assert_eq!(conditions(&sim, "t/old"), ["False/NotAllowed"; 2]);
    assert_eq!(sim.verdict("HTTPRoute", "t/r")[0], "False/NoMatchingParent");

    allow(&mut sim, "All");
    assert_eq!(served(&mut sim), ["own", "t/old/x"]);
    assert_eq!(sim.site()["routes"][1]["listeners"], json!(["t/old/x"]));
    assert_eq!(sim.instances("a")[0].1.listeners[1].backends[0].address.to_string(), "198.18.1.0");
    assert_eq!(conditions(&sim, "t/old"), ["True/ListenersNotValid", "True/Programmed"]);
    assert_eq!(conditions(&sim, "n/new"), ["False/ListenersNotValid"; 2]);
    let refusals =
        [0, 1].map(|n| sim.condition("ListenerSet", "n/new", &format!("/listeners/{n} Accepted")));
    assert_eq!(refusals, ["False/HostnameConflict", "False/ProtocolConflict"]);
    assert_eq!(sim.condition("Gateway", "n/a", "Accepted"), "True/Accepted");
    assert_eq!(sim.get("Gateway", "n/a")["status"]["attachedListenerSets"], 1);

    allow(&mut sim, "Same");
    assert_eq!(
        (served(&mut sim), sim.instances("a")[0].1.listeners.len()),
        (vec!["own".into(), "n/new/x".into()], 1)
    );
}

#[test]
fn a_guests_secret_or_number_of_ports_costs_only_its_own_listeners() {
    let mut sim = Sim::application();
    allow(&mut sim, "All");
    sim.named.insert(Sim::name("Secret", "t/s"), Reading::Forbidden);
    let tls = json!({"certificateRefs": [{"name": "s"}]});
    add_set(
        &mut sim,
        "t/secret",
        json!([{"name": "s", "protocol": "HTTPS", "port": 443, "tls": tls}]),
    );
    let ports =
        (1000..1300).map(|port| json!({"name": port.to_string(), "protocol": "UDP", "port": port}));
    add_set(&mut sim, "t/many", ports.collect());
    add_set(&mut sim, "t/odd", json!(1));
    add_set(&mut sim, "u/late", json!([http("late")]));
    assert_eq!(served(&mut sim), ["web", "t/secret/s", "u/late/late"]);
    assert_eq!(
        (sim.programmed("a"), sim.instances("a")[0].1.listeners.len()),
        ("True/Programmed".into(), 33)
    );
    assert_eq!(sim.site()["listeners"][1]["invalid"], true);
    assert_eq!(conditions(&sim, "t/secret"), ["False/ListenersNotValid"; 2]);
    assert_eq!(
        sim.condition("ListenerSet", "t/many", "/listeners/299 Accepted"),
        "False/TooManyListeners"
    );
}

#[test]
fn a_guest_whose_secrets_are_still_being_read_holds_up_nobody() {
    let mut sim = Sim::application();
    allow(&mut sim, "All");
    sim.named.insert(Sim::name("Secret", "t/s"), Reading::Queued);
    let tls = json!({"certificateRefs": [{"name": "s"}]});
    add_set(
        &mut sim,
        "t/slow",
        json!([{"name": "s", "protocol": "HTTPS", "port": 443, "tls": tls}]),
    );
    sim.listeners("a", json!([http("changed")]));
    assert_eq!(served(&mut sim), ["changed", "t/slow/s"]);
    assert_eq!(sim.programmed("a"), "True/Programmed");
}
