//! What stays in service after each kind of mistake, and what does not.

use serde_json::json;

use super::{
    Sim,
    mistakes::{GUARD, POLICY, allowing, delete_all, mend, platform, stored},
};
use crate::index::Kind;

#[test]
fn a_mistake_of_its_own_does_not_free_a_gateway_from_its_classs_override() {
    let mut sim = platform();
    sim.delete(POLICY, "n/heir");
    sim.policy("n/broken", ("Gateway", "heir"), allowing("203.0.113.0/33"));
    sim.spec(POLICY, "tenbin-system/guard", json!({"override": allowing("203.0.113.0/25")}));
    sim.settle();
    assert_eq!(sim.condition("Gateway", "n/heir", "Programmed"), "False/Invalid");
    assert_eq!(
        json!(sim.instances("heir")[0].1.listeners[0].allowed_sources),
        json!(["203.0.113.0/25"])
    );
}

#[test]
fn a_new_gateway_gets_the_last_good_version_of_its_classs_policy() {
    let mut sim = platform();
    sim.policy("tenbin-system/guard", ("GatewayClass", "guarded"), allowing("203.0.113.0/33"));
    sim.gateway("new");
    sim.spec("Gateway", "n/new", json!({"gatewayClassName": "guarded"}));
    sim.settle();
    assert_eq!(sim.condition("Gateway", "n/new", "Programmed"), "True/Programmed");
    assert_eq!(json!(sim.instances("new")[0].1.listeners[0].allowed_sources), json!([GUARD]));
}

#[test]
fn a_gateway_or_a_route_that_went_with_its_crd_is_served_until_it_is_applied_and_deleted() {
    for (kind, left) in [(Kind::Gateway, 0), (Kind::TCPRoute, 2)] {
        let mut sim = platform();
        let (before, vips) = (stored(&sim, "n/own"), sim.resolve("own"));
        [false, true].into_iter().for_each(|is_installed| sim.set_installed(kind, is_installed));
        // As the garbage collector does.
        delete_all(&mut sim, Kind::GatewayInstance);
        sim.restart("");
        (0..3).for_each(|_| sim.wait(1000));
        assert_eq!((stored(&sim, "n/own"), sim.resolve("own")), (before, vips));

        mend(&mut sim, GUARD);
        sim.settle();
        sim.delete(&kind.name(), "n/own");
        sim.settle();
        let all = stored(&sim, "n/own");
        assert_eq!(all.len(), left);
        assert!(all.iter().all(|found| found.readable().unwrap().listeners[0].backends.is_empty()));
    }
}

#[test]
fn a_port_that_is_kept_follows_its_route_until_that_is_deleted() {
    let kinds = json!({"kinds": [{"kind": "TCProute"}]});
    for listener in [
        json!({"name": "http", "protocol": "HTTP", "port": 8080}),
        json!({"name": "web", "protocol": "TCP", "port": 80, "allowedRoutes": kinds}),
    ] {
        let mut sim = platform();
        let backends = |sim: &mut Sim| {
            sim.settle();
            sim.instances("own")[0].1.listeners[0].backends.len()
        };
        sim.spec("Gateway", "n/own", json!({"listeners": [listener]}));
        assert_eq!(backends(&mut sim), 2);
        sim.service("n/x", 0, 3);
        assert_eq!(backends(&mut sim), 3);
        sim.delete("TCPRoute", "n/own");
        assert_eq!(backends(&mut sim), 0);
    }
}

#[test]
fn a_policy_that_is_astray_still_guards_a_gateway_that_is_applied_again() {
    let mut sim = platform();
    sim.policy("n/guard", ("Gateway", "misspelt"), allowing(GUARD));
    sim.delete("Gateway", "n/own");
    sim.settle();
    sim.gateway("own");
    sim.settle();
    assert!(sim.instances("own")[0].1.listeners[0].allowed_sources.is_some());
}

#[test]
fn an_instance_of_the_first_release_follows_its_endpoints_while_its_policy_is_invalid() {
    let mut sim = platform();
    sim.apply(
        "GatewayInstance",
        "n/own-0",
        json!({"spec": {"tenbin": {"source": null, "routes": null}}}),
    );
    sim.apply(POLICY, "n/guard", json!({"spec": {"default": allowing("/33")}, "status": null}));
    sim.restart("");
    sim.service("n/x", 0, 3);
    sim.settle();
    let listener = &sim.instances("own")[0].1.listeners[0];
    assert_eq!((listener.backends.len(), json!(listener.allowed_sources)), (3, json!([GUARD])));
}

#[test]
fn what_somebody_meant_does_open_and_remove() {
    let mut sim = platform();
    sim.delete(POLICY, "n/guard");
    sim.spec("GatewayClass", "theirs", json!({"controllerName": "other.example/controller"}));
    sim.spec("Gateway", "n/heir", json!({"gatewayClassName": "theirs"}));
    // The Gateway or another policy may be next, as in `kubectl delete -f` or `replace --force`.
    sim.wait(4);
    assert!(sim.instances("own")[0].1.listeners[0].allowed_sources.is_some());
    sim.wait(5);
    assert_eq!(sim.instances("own")[0].1.listeners[0].allowed_sources, None);
    assert!(stored(&sim, "n/heir").is_empty());
}

#[test]
fn a_deleted_policys_guard_ends_on_time_while_its_gateway_names_another_class() {
    let mut sim = platform();
    sim.spec("Gateway", "n/own", json!({"gatewayClassName": "bare"}));
    sim.settle();
    sim.delete(POLICY, "n/guard");
    sim.wait(4);
    assert!(sim.instances("own")[0].1.listeners[0].allowed_sources.is_some());
    sim.wait(5);
    assert_eq!(sim.instances("own")[0].1.listeners[0].allowed_sources, None);
}

#[test]
fn a_policy_that_is_nested_too_deep_to_parse_keeps_its_place() {
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    for fields in [
        json!({"spec": {"default": {"tenbin": {"later": deep}}}}),
        json!({"spec": {"later": deep, "targetRefs": []}}),
        json!({"status": {"tenbin": {"later": deep}}, "spec": {"targetRefs": []}}),
    ] {
        let mut sim = platform();
        let before = stored(&sim, "n/own");
        sim.apply(POLICY, "n/guard", fields);
        (0..3).for_each(|_| sim.wait(1000));
        assert_eq!(stored(&sim, "n/own"), before);
        assert_eq!(sim.condition("Gateway", "n/own", "Programmed"), "False/Invalid");
    }
}
