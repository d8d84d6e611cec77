//! Gateway API's rules, with real traffic, on one chassis.

use serde_json::{Value, json};
use tenbin_lab::cluster::{DNS, Platform, ZONE, addresses_of, manifests::*};

use crate::{PARENT, one_chassis};

/// One cluster serves them all, since starting it takes longer than they do.
#[test]
fn gateways_and_routes_follow_the_rules_over_tcp_and_udp() {
    let platform = one_chassis();
    for protocol in ["TCP", "UDP"] {
        backends_need_to_exist_and_be_granted(&platform, protocol);
        routes_attach_by_port_and_name_and_the_oldest_wins(&platform, protocol);
        weights_belong_to_services(&platform, protocol);
    }
    statuses_follow_edits_and_name_what_is_wrong(&platform);
    addresses_can_be_asked_for_but_not_taken(&platform);
}

fn backends_need_to_exist_and_be_granted(platform: &Platform, protocol: &str) {
    let name = format!("grants-{}", protocol.to_lowercase());
    let (parent, object_name) = (json!({"name": name}), format!("{protocol}Route {name}"));
    platform.apply([
        gateway(&name, &[(protocol, 7)]),
        route(protocol, &name, parent.clone(), to("missing")),
    ]);
    platform.expect(
        &object_name,
        PARENT,
        &["Accepted=True/Accepted", "ResolvedRefs=False/BackendNotFound"],
    );
    let vip = (platform.vips(&name)[0], 7);
    platform.apply([route(
        protocol,
        &name,
        parent,
        json!([{"name": "far", "namespace": "other", "port": 7}]),
    )]);
    platform.expect(&object_name, PARENT, &["ResolvedRefs=False/RefNotPermitted"]);
    assert_eq!(platform.backend_of(protocol, vip.into()), None);

    let from = json!({"group": "gateway.networking.k8s.io", "kind": format!("{protocol}Route"), "namespace": "default"});
    platform.apply([object(
        GATEWAY_API,
        "ReferenceGrant",
        "other/grant",
        json!({"from": [from], "to": [{"group": "", "kind": "Service"}]}),
    )]);
    platform.expect(&object_name, PARENT, &["ResolvedRefs=True/ResolvedRefs"]);
    platform.await_backends(protocol, vip, &[Some(12)]);
    platform.cluster.run("delete referencegrant grant -n other");
    platform.await_backends(protocol, vip, &[None]);
}

fn routes_attach_by_port_and_name_and_the_oldest_wins(platform: &Platform, protocol: &str) {
    let (lower, other) = (protocol.to_lowercase(), if protocol == "TCP" { "UDP" } else { "TCP" });
    let name = format!("attach-{lower}");
    let named = |suffix: &str, mut parent: Value, service| {
        parent["name"] = name.clone().into();
        route(protocol, &format!("{name}-{suffix}"), parent, to(service))
    };
    platform.apply([
        gateway(&name, &[(protocol, 1), (protocol, 2), (protocol, 3), (protocol, 4), (other, 1)]),
        named("a", json!({"port": 1}), "s11"),
        named("b", json!({"sectionName": format!("{lower}2")}), "s11"),
        named("c", json!({"sectionName": format!("{lower}3"), "port": 3}), "s12"),
        named("d", json!({"sectionName": format!("{lower}4"), "port": 3}), "s12"),
        named("e", json!({"sectionName": format!("{}1", other.to_lowercase())}), "s12"),
        named("f", json!({}), "s13"),
    ]);
    for (suffix, accepted) in [
        ("d", "False/NoMatchingParent"),
        ("e", "False/NotAllowedByListeners"),
        ("f", "True/Accepted"),
    ] {
        platform.expect(
            &format!("{protocol}Route {name}-{suffix}"),
            PARENT,
            &[&format!("Accepted={accepted}")],
        );
    }
    let vip = platform.vips(&name)[0];
    platform.cluster.get_when(&format!("gateway {name}"), |found| {
        (0..5)
            .map(|index| found["status"]["listeners"][index]["attachedRoutes"].as_i64())
            .eq([2, 2, 2, 1, 0].map(Some))
    });
    (1..).zip([11, 11, 12, 13]).for_each(|(port, backend)| {
        platform.await_backends(protocol, (vip, port), &[Some(backend)])
    });
}

fn weights_belong_to_services(platform: &Platform, protocol: &str) {
    let name = format!("weights-{}", protocol.to_lowercase());
    let backends = [("s11", 70), ("s12", 30), ("s13", 0)]
        .map(|(name, weight)| json!({"name": name, "port": 7, "weight": weight}));
    platform.apply([
        route(protocol, &name, json!({"name": name}), json!(backends)),
        gateway(&name, &[(protocol, 7)]),
    ]);
    let vip = (platform.vips(&name)[0], 7);
    platform.await_backends(protocol, vip, &[Some(11), Some(12)]);
    // Enough that chance alone is never five points out.
    let reached: Vec<_> = (0..2500).map(|_| platform.backend_of(protocol, vip.into())).collect();
    let count = |backend| reached.iter().filter(|&&number| number == Some(backend)).count();
    assert_eq!(count(11) + count(12), 2500);
    assert!((65..75).contains(&(count(11) / 25)), "{} of 2500", count(11));
}

fn statuses_follow_edits_and_name_what_is_wrong(platform: &Platform) {
    let names = |found: Value| {
        found["status"]["listeners"]
            .as_array()
            .unwrap()
            .iter()
            .map(|l| l["name"].clone())
            .collect::<Value>()
    };
    for (listeners, expected) in
        [(&[("TCP", 1), ("UDP", 1)][..], json!(["tcp1", "udp1"])), (&[("TCP", 2)], json!(["tcp2"]))]
    {
        platform.apply([gateway("edited", listeners)]);
        assert_eq!(
            names(platform.expect(
                "gateway edited",
                "/listeners/0",
                &["Programmed=True/Programmed"]
            )),
            expected
        );
    }
    platform
        .cluster
        .run(r#"patch gatewayclass network --type=merge -p {"spec":{"description":"edited"}}"#);
    let class = platform.expect("gatewayclass network", "", &["Accepted=True/Accepted"]);
    assert_eq!(
        (
            &class["metadata"]["generation"],
            class["metadata"]["finalizers"].as_array().unwrap().len()
        ),
        (&json!(2), 1)
    );

    let long = format!("{}.{}", "a".repeat(200), "b".repeat(52));
    let [mut odd, mut parameters] =
        [gateway("odd", &[("TCP", 1), ("HTTP", 2)]), gateway("parameters", &[("HTTP", 1)])];
    odd["spec"]["listeners"][0]["allowedRoutes"] =
        json!({"kinds": [{"kind": "OddRoute"}, {"kind": "TCPRoute"}]});
    parameters["spec"]["infrastructure"] =
        json!({"parametersRef": {"group": "", "kind": "ConfigMap", "name": "none"}});
    platform.apply([
        odd,
        parameters,
        gateway("http", &[("HTTP", 1)]),
        gateway(&long, &[("TCP", 7)]),
        route("TCP", "long", json!({"name": long}), to("s11")),
    ]);
    platform.expect(
        "gateway odd",
        "",
        &["Accepted=True/ListenersNotValid", "Programmed=True/Programmed"],
    );
    platform.expect("gateway odd", "/listeners/1", &["Accepted=False/UnsupportedProtocol"]);
    let odd =
        platform.expect("gateway odd", "/listeners/0", &["ResolvedRefs=False/InvalidRouteKinds"]);
    assert_eq!(
        [0, 1].map(|index| odd["status"]["listeners"][index]["supportedKinds"]
            .as_array()
            .map_or(0, Vec::len)),
        [1, 0]
    );
    platform.expect(
        "gateway http",
        "",
        &["Accepted=False/ListenersNotValid", "Programmed=False/Invalid"],
    );
    platform.expect("gateway parameters", "", &["Accepted=False/InvalidParameters"]);

    let vips = platform.vips(&long);
    let host = platform.cluster.get(&format!("gateway {long}"))["status"]["addresses"][0].clone();
    let name = host["value"].as_str().unwrap().strip_suffix(&format!(".{ZONE}")).unwrap();
    assert_eq!(platform.cluster.resolve(DNS, name), vips);
    platform.await_backends("TCP", (vips[0], 7), &[Some(11)]);
    assert_eq!(host["type"], "Hostname");
}

fn addresses_can_be_asked_for_but_not_taken(platform: &Platform) {
    let asking = |name: &str, address: Value| {
        let mut asking = gateway(name, &[("TCP", 7)]);
        asking["spec"]["addresses"] = json!([address]);
        platform.apply([asking]);
    };
    asking("usable", json!({"value": "192.0.2.29"}));
    assert_eq!(platform.vips("usable"), ["192.0.2.29".parse::<std::net::IpAddr>().unwrap()]);
    asking("empty", json!({"type": "IPAddress"}));
    assert_eq!(platform.vips("empty").len(), 1);
    for (name, address, condition) in [
        ("other/thief", json!({"value": "192.0.2.29"}), "Programmed=False/AddressNotUsable"),
        ("other/outside", json!({"value": "203.0.113.1"}), "Programmed=False/AddressNotUsable"),
        (
            "other/named",
            json!({"type": "NamedAddress", "value": "mine"}),
            "Accepted=False/UnsupportedAddress",
        ),
    ] {
        asking(name, address);
        assert!(
            addresses_of(&platform.expect(
                &name.replace("other/", "gateway -n other "),
                "",
                &[condition]
            ))
            .is_empty()
        );
    }
    // Once it has rested, the address is free for another.
    platform.cluster.run("delete gateway usable");
    assert_eq!(platform.vips("-n other thief")[0].to_string(), "192.0.2.29");
}
