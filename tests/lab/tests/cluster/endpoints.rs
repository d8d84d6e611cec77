//! Endpoints that change under traffic, and tenants who ask for too much.

use std::io::{Read, Write};

use serde_json::json;
use tenbin_lab::{
    alongside,
    cluster::{Platform, manifests::*},
    crowd,
    plan::{CHASSIS, Family::V4, LAN},
};

use crate::{PARENT, one_chassis};

#[test]
fn endpoints_come_and_go_and_one_tenant_holds_up_no_other() {
    let platform = one_chassis();
    platform.apply(service("app", &[11]).into_iter().chain(echo_gateway("app", "app")));
    let vip = (platform.vips("app")[0], 7);

    // One points outside the label's ranges and at a VIP; the other is past the limit of a Gateway.
    let [sly_service, mut sly] = service("sly", &[12]);
    sly["endpoints"] = json!([{"addresses": ["203.0.113.10"]}, {"addresses": [vip.0]}]);
    let [huge_service, mut huge] = service("huge", &[]);
    huge["addressType"] = "IPv6".into();
    huge["endpoints"] =
        (1..=1000).map(|host| json!({"addresses": [format!("2001:db8:200::{host}")]})).collect();
    let wide: Vec<_> = (1..=9).map(|port| ("TCP", port)).collect();
    platform.apply([
        sly_service,
        sly,
        huge_service,
        huge,
        policy("huge", json!({"tenbin": {"families": ["IPv6"]}})),
    ]);
    platform.apply(echo_gateway("sly", "sly").into_iter().chain([
        route("TCP", "huge", json!({"name": "huge"}), to("huge")),
        gateway("huge", &wide),
    ]));
    platform.expect("tcproute sly", PARENT, &["ResolvedRefs=False/RefNotPermitted"]);
    assert_eq!(platform.backend_of("TCP", (platform.vips("sly")[0], 7).into()), None);
    platform.expect("gateway huge", "", &["Programmed=False/Invalid"]);

    a_refused_instance_keeps_its_last_good_version(&platform);

    // The backends go and return.
    for backends in [&[][..], &[12]].repeat(5) {
        platform.apply([endpoints("app", "", backends)]);
        platform.await_backends("TCP", vip, &[backends.first().copied()]);
    }
    a_rolling_replacement_fails_no_request(&platform, vip);
    policies_choose_families_and_node_ports(&platform);
}

/// Only the chassis knows its own address, so only it can refuse a backend there.
fn a_refused_instance_keeps_its_last_good_version(platform: &Platform) {
    platform.apply(service("own", &[13]).into_iter().chain(echo_gateway("own", "own")));
    let vip = (platform.vips("own")[0], 7);
    platform.await_backends("TCP", vip, &[Some(13)]);
    let mut refused = endpoints("own", "", &[]);
    refused["endpoints"] = json!([{"addresses": [LAN.host(V4, CHASSIS)]}]);
    platform.apply([refused]);
    let mut instance = platform.expect("gatewayinstance own-0", "", &["Synced=False/Refused"]);
    assert_eq!(platform.backend_of("TCP", vip.into()), Some(13));

    // Not even an administrator may write an instance.
    instance["metadata"] = json!({"name": "forged", "namespace": "other"});
    let refusal = platform.cluster.try_apply(instance).unwrap_err();
    assert!(refusal.contains("only tenbin-controller writes these"), "{refusal}");
}

fn a_rolling_replacement_fails_no_request(platform: &Platform, vip: (std::net::IpAddr, u16)) {
    let load = |goes_on: &(dyn Fn() -> bool + Sync)| {
        let requests = (0..).take_while(|_| goes_on());
        requests.map(|_| platform.backend_of("TCP", vip.into())).collect::<Vec<_>>()
    };
    let (outcomes, ()) = alongside(load, || {
        for (old, new) in [(12, 13), (13, 11)] {
            let mut connection = crowd::connect(&platform.fleet.lab().client, vip.into()).unwrap();
            let mut both = endpoints("app", "", &[old, new]);
            both["endpoints"][0]["conditions"] =
                json!({"ready": false, "serving": true, "terminating": true});
            both["endpoints"][1]["conditions"] = json!({"ready": false});
            for (is_ready, taker) in [(false, old), (true, new)] {
                both["endpoints"][1]["conditions"]["ready"] = is_ready.into();
                platform.apply([both.clone()]);
                platform.await_backends("TCP", vip, &[Some(taker)]);
            }
            connection.write_all(b"x").and_then(|()| connection.read_exact(&mut [0])).unwrap();
            platform.apply([endpoints("app", "", &[new])]);
        }
    });
    assert!(outcomes.len() > 10 && !outcomes.contains(&None));
}

fn policies_choose_families_and_node_ports(platform: &Platform) {
    let both = policy("app", json!({"tenbin": {"families": ["IPv4", "IPv6"]}}));
    platform.apply([endpoints_v6("app", &[13]), both]);
    let vips = platform.cluster.await_addresses("app.default", 2);
    vips.iter()
        .zip([11, 13])
        .for_each(|(&vip, backend)| platform.await_backends("TCP", (vip, 7), &[Some(backend)]));

    platform.apply([policy("app", json!({"tenbin": {"healthCheck": {"rise": 0}}}))]);
    platform.expect("gatewaypolicy app", "/ancestors/0", &["Accepted=False/Invalid"]);

    platform.add_node(12);
    let ports = json!([{"name": "a", "port": 7, "nodePort": 30007}]);
    platform.apply([object("v1", "Service", "app", json!({"type": "NodePort", "ports": ports}))]);
    platform.apply([policy("app", json!({"tenbin": {"backends": "nodePorts"}}))]);
    platform.await_backends("TCP", (vips[0], 7), &[Some(12)]);
}
