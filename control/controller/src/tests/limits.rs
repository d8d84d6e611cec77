//! Which VIP is given out, and how many one tenant can hold.

use serde_json::json;

use super::{DRAIN, Sim, TTL};
use crate::kinds::AddressClaim;

/// With 192.0.2.0/27.
fn roomy() -> Sim {
    let mut sim = Sim::new(&[&[(1, 100)]]);
    sim.status_of("lb1")["labels"][0]["vipRanges"] = json!(["192.0.2.0/27"]);
    sim
}

fn held_by(sim: &Sim, namespace: &str) -> usize {
    let claims = sim.engine.state().index.all::<AddressClaim>();
    claims.filter(|claim| claim.spec.namespace == namespace).count()
}

fn ask(sim: &mut Sim, name: &str, hosts: &[u8]) {
    let addresses = hosts.iter().map(|host| json!({"value": format!("192.0.2.{host}")}));
    sim.spec("Gateway", name, json!({"addresses": addresses.collect::<Vec<_>>()}));
}

#[test]
fn the_vip_that_has_rested_longest_goes_first_also_after_a_restart() {
    let mut sim = Sim::new(&[&[(1, 100)]]);
    ["a", "b", "c", "d", "e"].iter().for_each(|name| sim.gateway(name));
    sim.settle();
    let vips = ["c", "a", "b"].map(|name| {
        let vip = sim.resolve(name).concat();
        sim.delete("Gateway", &format!("n/{name}"));
        sim.wait(1);
        vip
    });
    sim.wait(TTL + 1);
    sim.restart("");
    let given = ["v", "w", "x", "y"].map(|name| {
        sim.gateway(name);
        sim.settle();
        sim.resolve(name).concat()
    });
    assert_eq!((&*given[0], &given[1..]), ("192.0.2.22", &vips[..]));
}

#[test]
fn a_gateway_that_is_applied_again_gets_each_replicas_vip_back() {
    let mut sim = Sim::new(&[&[(1, 100), (2, 100), (3, 100)]]);
    ["0", "a"].iter().for_each(|name| sim.gateway(name));
    sim.replicas("a", 2);
    sim.settle();
    let before = sim.instances("a");
    ["n/0", "n/a"].iter().for_each(|name| sim.delete("Gateway", name));
    sim.wait(1);
    assert!(sim.resolve("a").is_empty());
    sim.gateway("a");
    sim.settle();
    assert_eq!(sim.instances("a"), before);
}

#[test]
fn a_gateway_at_its_limit_gets_what_it_asks_for_in_the_end() {
    // While the chassis takes no pushes, nothing comes into service, and so nothing retires.
    for takes_pushes in [true, false] {
        let mut sim = roomy();
        sim.gateway("a");
        sim.settle();
        sim.takes_pushes = takes_pushes;
        for host in 2..=30 {
            ask(&mut sim, "n/a", &[host]);
            sim.settle();
            assert!(held_by(&sim, "n") <= 4 && sim.resolve("a").len() == 1);
        }
        assert_eq!(sim.condition("Gateway", "n/a", "Programmed"), "False/AddressNotAssigned");
        sim.takes_pushes = true;
        (0..2).for_each(|_| sim.wait(TTL + DRAIN + 1));
        assert_eq!(sim.resolve("a"), ["192.0.2.30"]);
    }
}

#[test]
fn a_namespace_that_makes_and_deletes_gateways_leaves_most_of_the_range() {
    let mut sim = roomy();
    sim.restart("--ttl-seconds 600");
    for number in 0..30 {
        sim.gateway(&format!("churn/g{number}"));
        sim.settle();
        sim.delete("Gateway", &format!("churn/g{number}"));
        sim.settle();
    }
    sim.gateway("churn/last");
    sim.gateway("a");
    sim.settle();
    assert_eq!((held_by(&sim, "churn"), sim.resolve("a").len()), (8, 1));
    assert!(sim.get("Gateway", "churn/last").to_string().contains("8 VIPs retiring or resting"));
    sim.wait(601);
    assert_eq!(sim.condition("Gateway", "churn/last", "Programmed"), "True/Programmed");
}

#[test]
fn a_namespace_stops_at_the_administrators_limit_even_if_all_come_at_once() {
    let mut sim = roomy();
    sim.restart("--vips-per-namespace 3");
    (0..9).for_each(|number| sim.gateway(&format!("greedy/g{number}")));
    sim.gateway("a");
    sim.settle();
    assert_eq!((held_by(&sim, "greedy"), held_by(&sim, "n")), (3, 1));
    assert!(sim.get("Gateway", "greedy/g8").to_string().contains("the limit of 3 VIPs"));

    // A replacement may pass it for a while, or nothing could ever move.
    ask(&mut sim, "greedy/g0", &[30]);
    sim.settle();
    assert_eq!(sim.condition("Gateway", "greedy/g0", "Programmed"), "True/Programmed");
    (0..2).for_each(|_| sim.wait(TTL + DRAIN + 1));
    assert_eq!(held_by(&sim, "greedy"), 3);
}

#[test]
fn asking_for_addresses_keeps_none_from_others_and_another_controllers_gateway_counts_for_nothing()
{
    let mut sim = Sim::new(&[&[(1, 100)]]);
    sim.spec("GatewayClass", "theirs", json!({"controllerName": "other.example/controller"}));
    sim.spec("Gateway", "x/theirs", json!({"gatewayClassName": "theirs"}));
    ask(&mut sim, "x/theirs", &[17]);
    // The first can't be had, so it gets none of them.
    sim.gateway("x/greedy");
    ask(&mut sim, "x/greedy", &[99, 18, 19, 20, 21, 22]);
    ["a", "b"].iter().for_each(|name| sim.gateway(name));
    sim.settle();
    assert_eq!([sim.resolve("a"), sim.resolve("b")], [["192.0.2.17"], ["192.0.2.18"]]);
    assert!(sim.get("Gateway", "x/theirs")["status"].is_null());
}
