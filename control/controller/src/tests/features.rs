//! A policy's later fields, in a fleet where not every chassis has them.

use serde_json::{Value, json};
use tenbin_slice::{Listener, ProxyProtocol::V2};

use super::Sim;

/// lb3 is of the first release, and is the spare of label 1 alone.
fn mixed_fleet() -> Sim {
    let mut sim = Sim::new(&[&[(1, 200)], &[(2, 200)], &[(1, 100)]]);
    sim.status_of("lb3").as_object_mut().unwrap().remove("features");
    sim
}

fn upgrade(sim: &mut Sim) {
    sim.status_of("lb3")["features"] = json!(["proxyProtocol"]);
    sim.settle();
}

fn set_policy(sim: &mut Sim, gateway: &str, fields: Value) {
    sim.policy(&format!("n/{gateway}"), ("Gateway", gateway), json!({"tenbin": fields}));
}

fn listeners(sim: &Sim, gateway: &str) -> Vec<Listener> {
    sim.instances(gateway).into_iter().flat_map(|(_, instance)| instance.listeners).collect()
}

#[track_caller]
fn assert_blames_lb3(sim: &Sim, gateway: &str, kind: &str, reason: &str) {
    let name = format!("n/{gateway}");
    assert_eq!(sim.condition("Gateway", &name, kind), format!("False/{reason}"));
    let conditions = sim.get("Gateway", &name)["status"]["conditions"].to_string();
    let blame = "chassis lb3 must be upgraded before it can take `proxyProtocol`";
    assert!(conditions.contains(blame), "{conditions}");
}

#[test]
fn a_replica_goes_only_where_every_holder_has_the_feature() {
    let mut sim = mixed_fleet();
    for name in ["a", "plain"] {
        sim.gateway(name);
        sim.replicas(name, 2);
    }
    set_policy(&mut sim, "a", json!({"proxyProtocol": "v2"}));
    sim.settle();
    assert_eq!((sim.targets("a"), sim.targets("plain").len()), (vec!["t2".into()], 2));
    assert_eq!(sim.condition("Gateway", "n/a", "Programmed"), "True/Programmed");
    assert_blames_lb3(&sim, "a", "tenbin.example/Scheduled", "NoResources");

    upgrade(&mut sim);
    assert!(listeners(&sim, "a").iter().map(|l| l.proxy_protocol).eq([Some(V2); 2]));
}

#[test]
fn a_chassis_that_is_down_keeps_its_features() {
    for is_upgraded in [false, true] {
        let mut sim = mixed_fleet();
        sim.class("c", &[1]);
        if is_upgraded {
            upgrade(&mut sim)
        } else {
            sim.settle()
        }
        sim.chassis.insert("lb3".into(), None);
        sim.gateway("a");
        set_policy(&mut sim, "a", json!({"proxyProtocol": "v2"}));
        sim.settle();
        assert_eq!(sim.targets("a").len(), usize::from(is_upgraded));
    }
}

#[test]
fn an_address_on_an_outdated_label_waits_for_the_upgrade() {
    let mut sim = mixed_fleet();
    sim.gateway("a");
    sim.spec("Gateway", "n/a", json!({"addresses": [{"value": "192.0.2.18"}]}));
    set_policy(&mut sim, "a", json!({"proxyProtocol": "v2"}));
    sim.settle();
    assert_blames_lb3(&sim, "a", "Programmed", "AddressNotUsable");
    assert!(sim.instances("a").is_empty());

    upgrade(&mut sim);
    assert_eq!(sim.resolve("a"), ["192.0.2.18"]);
}

#[test]
fn a_gateway_in_service_keeps_its_settings_until_the_upgrade() {
    let mut sim = mixed_fleet();
    sim.gateway("a");
    sim.settle();
    let before = sim.instances("a");
    set_policy(&mut sim, "a", json!({"proxyProtocol": "v2"}));
    sim.wait(1000);
    assert_eq!((sim.instances("a"), sim.resolve("a")), (before, vec!["192.0.2.17".into()]));
    assert_blames_lb3(&sim, "a", "Programmed", "Invalid");

    upgrade(&mut sim);
    assert_eq!(listeners(&sim, "a")[0].proxy_protocol, Some(V2));
    assert_eq!(sim.condition("Gateway", "n/a", "Programmed"), "True/Programmed");
}

#[test]
fn a_gateway_may_turn_off_the_header_of_its_class() {
    let mut sim = Sim::new(&[&[(1, 100)]]);
    let fields = json!({"proxyProtocol": "v2", "healthCheck": {"port": 81, "proxyHeader": false}});
    sim.policy("tenbin-system/all", ("GatewayClass", "c"), json!({"tenbin": fields}));
    ["heir", "off", "clash"].iter().for_each(|name| sim.gateway(name));
    set_policy(&mut sim, "off", json!({"proxyProtocol": "none", "forwarding": "gre"}));
    set_policy(&mut sim, "clash", json!({"forwarding": "gre"}));
    sim.settle();

    let [heir, off] = ["heir", "off"].map(|name| listeners(&sim, name).remove(0));
    assert_eq!((heir.proxy_protocol, off.proxy_protocol), (Some(V2), None));
    assert!(!heir.health_check.unwrap().proxy_header);
    assert_eq!(sim.condition("Gateway", "n/clash", "Programmed"), "False/Invalid");
}

#[test]
fn every_later_field_waits_for_the_last_holder_and_then_goes_through() {
    for (feature, fields) in [
        ("withdrawWhenDown", json!({"withdrawWhenDown": true})),
        ("backup", json!({"backupServices": ["x"]})),
        ("endPort", json!({"portRanges": [{"port": 80, "endPort": 90}]})),
        ("deniedSources", json!({"deniedSources": ["203.0.113.0/24"]})),
        ("quic", json!({"quic": {"serverIdLength": 4}})),
    ] {
        let mut sim = Sim::with_both_protocols();
        let others = tenbin_api::features::ALL.iter().filter(|&&name| name != feature);
        sim.status_of("lb1")["features"] = json!(Vec::from_iter(others));
        let before = sim.valid_instance("a");
        sim.class_sets("override", fields);
        sim.gateway("new");
        for gateway in ["n/a", "n/new"] {
            let blame = format!("lb1 must be upgraded before it can take `{feature}`");
            sim.assert_says("Gateway", gateway, &blame);
        }
        assert!(sim.valid_instance("a") == before && sim.instances("new").is_empty(), "{feature}");

        sim.status_of("lb1")["features"] = json!(tenbin_api::features::ALL);
        assert!(sim.valid_instance("a") != before && sim.instances("new").len() == 1, "{feature}");
    }
}
