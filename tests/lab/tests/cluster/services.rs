//! Services of type LoadBalancer, as someone who leaves MetalLB expects them.

use std::{collections::BTreeSet, net::IpAddr};

use serde_json::{Value, json};
use tenbin_api::ListenerQuery;
use tenbin_lab::{
    cluster::{DNS, Platform, manifests::*},
    wait_until,
};

use crate::{on_chassis, one_chassis};

/// With the ports and the endpoints of the lab's other Services.
fn apply(platform: &Platform, name: &str, backends: &[u8], fields: Value) {
    let [mut service, slice] = service(name, backends);
    let ours = json!({"type": "LoadBalancer", "loadBalancerClass": "tenbin.example/network"});
    for (field, value) in [ours, fields].iter().flat_map(|all| all.as_object().unwrap()) {
        service["spec"][field] = value.clone();
    }
    platform.apply([slice, service]);
}

fn await_event(platform: &Platform, service: &str, parts: &[&str]) {
    wait_until(&format!("an Event with {parts:?}"), || {
        let events = platform.cluster.run(&format!("events --for service/{service}"));
        events.lines().any(|event| parts.iter().all(|part| event.contains(part)))
    });
}

/// One cluster serves them all, since starting it takes longer than they do.
#[test]
fn a_service_is_served_as_a_gateway_would_be() {
    let platform = one_chassis();
    apply(&platform, "theirs", &[11], json!({"loadBalancerClass": "other.example/network"}));
    apply(&platform, "classless", &[11], json!({"loadBalancerClass": null}));
    let others =
        || ["theirs", "classless"].map(|name| platform.cluster.get(&format!("service {name}")));
    let before = others();

    tcp_and_udp_in_both_families(&platform);
    source_ranges_and_affinity(&platform);
    an_address_is_asked_for_and_released_with_the_type(&platform);
    assert_eq!(others(), before);
    assert!(!platform.cluster.run("get events").contains("theirs"));
}

fn tcp_and_udp_in_both_families(platform: &Platform) {
    platform.apply([endpoints_v6("dual", &[13])]);
    apply(platform, "dual", &[11], json!({"ipFamilyPolicy": "RequireDualStack"}));
    let vips = platform.cluster.await_addresses("dual.svc.default", 2);
    for (&vip, backend) in vips.iter().zip([11, 13]) {
        let reached = ["TCP", "UDP"].map(|protocol| platform.backend_of(protocol, (vip, 7).into()));
        assert_eq!(reached, [Some(backend); 2]);
    }
    let ingress: Value = vips.iter().map(|vip| json!({"ip": vip, "ipMode": "Proxy"})).collect();
    platform
        .cluster
        .get_when("service dual", |s| s["status"]["loadBalancer"]["ingress"] == ingress);
    await_event(platform, "dual", &["Normal", "dual.svc.default.lb.example"]);
}

fn source_ranges_and_affinity(platform: &Platform) {
    let fields =
        |range| json!({"loadBalancerSourceRanges": [range], "sessionAffinity": "ClientIP"});
    apply(platform, "guarded", &[11, 12, 13], fields("203.0.113.128/25"));
    let vip = (platform.ingress("guarded")[0], 7);
    assert_eq!(platform.backend_of("TCP", vip.into()), None);

    apply(platform, "guarded", &[11, 12, 13], fields("203.0.113.0/25"));
    wait_until("the new range", || {
        on_chassis(platform, "default/service/guarded/0").to_string().contains("203.0.113.0/25")
    });
    let reached: BTreeSet<_> = (0..30).map(|_| platform.backend_of("TCP", vip.into())).collect();
    assert!(reached.len() == 1 && !reached.contains(&None), "{reached:?}");
}

fn an_address_is_asked_for_and_released_with_the_type(platform: &Platform) {
    let vip: IpAddr = "192.0.2.29".parse().unwrap();
    apply(platform, "first", &[11], json!({"loadBalancerIP": vip}));
    assert_eq!(platform.ingress("first"), [vip]);
    apply(platform, "second", &[12], json!({"loadBalancerIP": vip}));
    apply(platform, "lost", &[12], json!({"loadBalancerClass": "tenbin.example/netwrok"}));
    await_event(platform, "second", &["Warning", "AddressNotUsable", "192.0.2.29 is taken"]);
    await_event(platform, "lost", &["Warning", "there is no GatewayClass \"netwrok\""]);

    platform.cluster.run(r#"patch service first -p {"spec":{"type":"ClusterIP"}}"#);
    assert_eq!(platform.ingress("second"), [vip]);
    platform.await_backends("TCP", (vip, 7), &[Some(12)]);
    assert_eq!(platform.cluster.get("service first")["status"], json!({"loadBalancer": {}}));
    assert!(platform.cluster.resolve(DNS, "first.svc.default").is_empty());
}

#[test]
fn node_ports_follow_the_traffic_policy_and_its_health_check() {
    let platform = one_chassis();
    platform.apply([class_policy(json!({"tenbin": {"backends": "nodePorts"}}))]);
    [11, 12, 13].into_iter().for_each(|number| platform.add_node(number));

    let mut pods = endpoints("local", "", &[11, 12]);
    [11, 12]
        .iter()
        .enumerate()
        .for_each(|(i, n)| pods["endpoints"][i]["nodeName"] = format!("node{n}").into());
    let ports = json!([{"name": "a", "port": 7, "nodePort": 30007}]);
    let local =
        json!({"ports": ports, "externalTrafficPolicy": "Local", "healthCheckNodePort": 30080});
    apply(&platform, "local", &[], local);
    platform.apply([pods]);
    let vip = (platform.ingress("local")[0], 7);
    platform.await_backends("TCP", vip, &[Some(11), Some(12)]);

    // As kube-proxy answers once a node's last pod is going.
    platform.fleet.lab().backends[0].set_healthy(false);
    wait_until("the probe to fail", || {
        json!(platform.fleet.site.remote(1).backends(&ListenerQuery::default()))
            .to_string()
            .contains("503")
    });
    platform.await_backends("TCP", vip, &[Some(12)]);

    apply(&platform, "direct", &[13], json!({"allocateLoadBalancerNodePorts": false}));
    assert_eq!(platform.backend_of("UDP", (platform.ingress("direct")[0], 7).into()), Some(13));
}
