//! Services of type LoadBalancer.

use serde_json::{Value, json};
use tenbin_slice::{Affinity, Listener};

use super::Sim;

const PROGRAMMED: &str = "tenbin.example/Programmed";

/// The Service `n/s`, with two endpoints.
fn with_service(spec: Value) -> Sim {
    let mut sim = Sim::new(&[&[(1, 100)]]);
    sim.service("n/s", 0, 2);
    let ours = json!({"type": "LoadBalancer", "loadBalancerClass": "tenbin.example/c", "ipFamilies": ["IPv4"]});
    [ours, spec].into_iter().for_each(|spec| sim.spec("Service", "n/s", spec));
    sim
}

fn listener(sim: &mut Sim) -> Listener {
    sim.settle();
    sim.instances("service/s").remove(0).1.listeners.remove(0)
}

fn ingress(sim: &mut Sim) -> Value {
    sim.settle();
    sim.get("Service", "n/s")["status"]["loadBalancer"]["ingress"].clone()
}

#[test]
fn a_service_and_a_gateway_of_one_name_share_nothing() {
    let mut sim = with_service(json!({}));
    ["s", "service"].iter().for_each(|name| sim.gateway(name));
    sim.settle();
    let vips = ["service/s", "s", "service"].map(|owner| sim.resolve(owner).concat());
    assert_eq!(ingress(&mut sim), json!([{"ip": vips[0], "ipMode": "Proxy"}]));
    assert!(vips[0] != vips[1] && vips[1] != vips[2] && !vips.contains(&String::new()), "{vips:?}");
    sim.delete("Gateway", "n/s");
    sim.wait(1000);
    assert_eq!(sim.resolve("service/s"), vips[..1]);
}

#[test]
fn its_own_fields_beat_every_default_and_lose_to_an_override() {
    let ranges = json!([" 203.0.113.9/24 "]);
    let mut sim =
        with_service(json!({"sessionAffinity": "ClientIP", "loadBalancerSourceRanges": ranges}));
    let tenbin = json!({"tenbin": {"allowedSources": ["0.0.0.0/0"], "affinity": "flow", "idleTimeoutSeconds": 9}});
    sim.policy("n/p", ("Service", "s"), tenbin);
    let own = listener(&mut sim);
    assert_eq!(
        (json!(own.allowed_sources), own.affinity, own.idle_timeout_seconds),
        (json!(["203.0.113.0/24"]), Affinity::SourceAddress, Some(9))
    );

    sim.policy("tenbin-system/p", ("GatewayClass", "c"), json!({}));
    let enforced = json!({"override": {"tenbin": {"allowedSources": ["198.51.100.0/24"]}}});
    sim.spec("CycloudGatewayPolicy", "tenbin-system/p", enforced);
    assert_eq!(json!(listener(&mut sim).allowed_sources), json!(["198.51.100.0/24"]));
}

#[test]
fn source_ranges_in_the_older_annotation_count_and_a_bad_one_opens_nothing() {
    let mut sim = with_service(json!({}));
    for (ranges, verdict) in
        [("203.0.113.0/24, 2001:db8::/32", "True/Programmed"), ("0203.0.113.0/24", "False/Invalid")]
    {
        let annotations = json!({"service.beta.kubernetes.io/load-balancer-source-ranges": ranges});
        sim.apply("Service", "n/s", json!({"metadata": {"annotations": annotations}}));
        assert_eq!(
            json!(listener(&mut sim).allowed_sources),
            json!(["203.0.113.0/24", "2001:db8::/32"])
        );
        assert_eq!(sim.condition("Service", "n/s", PROGRAMMED), verdict);
    }
}

#[test]
fn a_second_family_that_is_only_preferred_may_be_missing() {
    for (policy, count) in [("PreferDualStack", 1), ("RequireDualStack", 0)] {
        let mut sim =
            with_service(json!({"ipFamilies": ["IPv4", "IPv6"], "ipFamilyPolicy": policy}));
        let both = std::mem::replace(
            &mut sim.status_of("lb1")["labels"][0]["vipRanges"],
            json!(["192.0.2.16/29"]),
        );
        assert_eq!(ingress(&mut sim).as_array().unwrap().len(), count);
        sim.status_of("lb1")["labels"][0]["vipRanges"] = both;
        assert_eq!(ingress(&mut sim).as_array().unwrap().len(), 2);
    }
}

#[test]
fn one_without_a_class_is_taken_only_on_request_and_keeps_the_address_that_it_had() {
    let mut sim = with_service(json!({"loadBalancerClass": null}));
    let theirs = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.21"}]}});
    sim.apply("Service", "n/s", json!({"status": theirs}));
    sim.settle();
    assert_eq!(sim.get("Service", "n/s")["status"], theirs);

    sim.restart("--default-service-class c");
    assert_eq!(ingress(&mut sim), json!([{"ip": "192.0.2.21", "ipMode": "Proxy"}]));
    for flags in ["--default-service-class misspelt", "", "--controller-name misspelt"] {
        sim.restart(flags);
        (0..3).for_each(|_| sim.wait(1000));
        assert_eq!(
            (sim.resolve("service/s").concat(), sim.targets("service/s").len()),
            ("192.0.2.21".into(), 1)
        );
    }
    sim.restart("");
    sim.spec("Service", "n/s", json!({"type": "ClusterIP"}));
    assert_eq!((ingress(&mut sim), sim.instances("service/s").len()), (json!([]), 0));
}

#[test]
fn addresses_from_another_load_balancer_outlast_a_wait_and_go_to_no_other_service() {
    let mut sim = with_service(json!({}));
    let theirs = json!([{"ip": "192.0.2.17"}]);
    sim.apply("Service", "n/s", json!({"status": {"loadBalancer": {"ingress": theirs}}}));
    sim.delete("GatewayClass", "c");
    assert_eq!((ingress(&mut sim), sim.resolve("service/s")), (theirs, vec![]));
    assert_eq!(sim.condition("Service", "n/s", PROGRAMMED), "False/Invalid");

    sim.class("first", &[1]);
    sim.gateway("a");
    sim.spec("Gateway", "n/a", json!({"gatewayClassName": "first"}));
    sim.settle();
    sim.class("c", &[1]);
    sim.settle();
    assert_eq!([sim.resolve("service/s"), sim.resolve("a")], [["192.0.2.17"], ["192.0.2.18"]]);
}

#[test]
fn one_with_too_many_ports_keeps_those_that_it_had() {
    let mut sim = with_service(json!({}));
    let before = listener(&mut sim);
    sim.spec(
        "Service",
        "n/s",
        json!({"ports": (1..=257).map(|port| json!({"port": port})).collect::<Value>()}),
    );
    sim.settle();
    assert_eq!(sim.instances("service/s")[0].1.listeners, [before]);
    assert!(sim.get("Service", "n/s")["status"].to_string().contains("limit of 256"));
}

#[test]
fn a_port_or_an_address_that_cannot_be_served_is_named() {
    let mut sim = with_service(json!({"ports": [{"port": 80}, {"port": 9, "protocol": "SCTP"}]}));
    assert_eq!(ingress(&mut sim).as_array().unwrap().len(), 1);
    assert_eq!(sim.condition("Service", "n/s", PROGRAMMED), "False/UnsupportedProtocol");
    for (asked, why) in [
        ("192.0.2.x", "which is no address"),
        ("2001:db8:1::5", "not of its ipFamilies"),
        ("192.0.2.19,192.0.2.20", "another address of that family"),
    ] {
        sim.apply(
            "Service",
            "n/s",
            json!({"metadata": {"annotations": {"metallb.io/loadBalancerIPs": asked}}}),
        );
        assert_eq!(ingress(&mut sim)[0]["ip"], "192.0.2.17");
        assert!(sim.get("Service", "n/s")["status"].to_string().contains(why), "{why}");
    }
}

#[test]
fn a_mode_that_keeps_the_vip_says_so() {
    let mut sim = with_service(json!({}));
    sim.policy("n/p", ("Service", "s"), json!({"tenbin": {"forwarding": "gre"}}));
    assert_eq!(ingress(&mut sim)[0]["ipMode"], "VIP");
}
