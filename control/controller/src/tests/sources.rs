//! A policy's `deniedSources`: who can lift them, and how large they can make an instance.

use serde_json::{Value, json};

use super::{Sim, mistakes::POLICY};

const OWN: &str = "198.51.100.0/24";
const ENFORCED: &str = "203.0.113.0/24";

fn denying(prefix: &str) -> Value {
    json!({"deniedSources": [prefix]})
}

/// Prefixes that can't be merged.
fn denying_many(net: u8) -> Value {
    let all = (0..1024).map(|number| format!("2001:db8:{net}:{number:x}::1"));
    json!({"deniedSources": all.collect::<Value>()})
}

#[track_caller]
fn denied(sim: &mut Sim) -> Value {
    json!(sim.valid_instance("a").listeners[0].denied_sources)
}

#[test]
fn a_classs_override_adds_to_a_tenants_list_whatever_the_tenant_does() {
    let mistakes: [fn(&mut Sim); 5] = [
        |_| {},
        |sim| sim.tenant_sets(denying("/33")),
        |sim| {
            sim.delete(POLICY, "n/a");
            sim.tenant_sets(denying("/33"));
        },
        |sim| sim.spec("Gateway", "n/a", json!({"addresses": [{"value": "none"}]})),
        |sim| sim.spec("Gateway", "n/a", json!({"gatewayClassName": "missing"})),
    ];
    for mistake in mistakes {
        let mut sim = Sim::with_both_protocols();
        sim.tenant_sets(denying(OWN));
        sim.settle();
        mistake(&mut sim);
        sim.class_sets("override", denying(ENFORCED));
        assert_eq!(denied(&mut sim), json!([OWN, ENFORCED]));
    }
    let mut sim = Sim::with_both_protocols();
    sim.class_sets("override", denying(ENFORCED));
    sim.tenant_sets(json!({"allowedSources": [ENFORCED]}));
    sim.spec(POLICY, "n/a", json!({"override": {"tenbin": {"deniedSources": []}}}));
    assert_eq!(denied(&mut sim), json!([ENFORCED]));
}

#[test]
fn a_list_outlasts_its_policy_for_a_moment() {
    let mut sim = Sim::with_both_protocols();
    sim.tenant_sets(denying(OWN));
    sim.settle();
    sim.delete(POLICY, "n/a");
    sim.wait(4);
    assert_eq!(denied(&mut sim), json!([OWN]));
    sim.wait(5);
    assert_eq!(denied(&mut sim), json!([]));
}

#[test]
fn no_instance_has_more_than_its_limit_and_no_port_goes_without_the_classs_list() {
    let mut sim = Sim::routing(&[]);
    let sizes = |sim: &mut Sim| -> Vec<_> {
        sim.valid_instance("a").listeners.iter().map(|it| it.denied_sources.len()).collect()
    };
    let ports: Vec<_> = (1..=9).map(|port| ("TCP", port)).collect();
    sim.set_ports(&ports[..8]);
    sim.tenant_sets(denying_many(1));
    assert_eq!(sizes(&mut sim), [1024; 8]);
    sim.set_ports(&ports);
    assert_eq!(sizes(&mut sim), [1024; 8]);
    sim.assert_says("Gateway", "n/a", "1024 deniedSources on each of 9 ports are past the limit");

    sim.class_sets("override", denying_many(2));
    assert_eq!(sizes(&mut sim), [2048; 4]);
    sim.tenant_sets(json!({}));
    sim.set_ports(&ports[..8]);
    assert_eq!(sizes(&mut sim), [1024; 8]);
}
