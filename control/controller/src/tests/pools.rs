//! Which proxies get a Gateway's connections, and when it is programmed.

use serde_json::json;
use tenbin_slice::{Forwarding, ProxyProtocol};

use super::{DRAIN, Sim, TTL, proxies::proxy_address};
use crate::{index::Kind, reconcile::PROBE_HOST};

const PROGRAMMED: &str = "True/Programmed";

fn add_gateway(sim: &mut Sim, name: &str) {
    sim.listeners(name, json!([{"name": "web", "protocol": "HTTP", "port": 80}]));
}

#[test]
fn a_proxy_gets_connections_only_while_it_has_the_site_and_keeps_them_while_it_drains() {
    let mut sim = Sim::application();
    assert_eq!((sim.weights("a"), sim.programmed("a")), (vec![(1, 1), (2, 1)], PROGRAMMED.into()));
    assert_eq!(sim.site()["addresses"], json!(sim.resolve("a")));

    sim.proxy(3).is_slow = true;
    sim.pool(&[1, 2, 3]);
    add_gateway(&mut sim, "b");
    assert_eq!(sim.weights("a"), [(1, 1), (2, 1)]);
    assert!(sim.get("Gateway", "n/b")["status"].is_null(), "programmed before every proxy had it");
    sim.proxy(3).is_slow = false;
    assert_eq!(sim.weights("a"), [(1, 1), (2, 1), (3, 1)]);
    assert_eq!(sim.programmed("b"), PROGRAMMED);

    // What it still serves stays current, through a restart too.
    sim.pool(&[2, 3]);
    assert_eq!(sim.weights("a"), [(1, 0), (2, 1), (3, 1)]);
    sim.restart("");
    sim.service("n/x", 0, 1);
    sim.wait(290);
    assert_eq!(sim.weights("a")[0], (1, 0));
    assert_eq!(
        sim.site()["routes"][0]["rules"][0]["backends"][0]["endpoints"],
        json!(["198.18.0.0:80"])
    );
    sim.wait(10);
    assert_eq!(sim.weights("a"), [(2, 1), (3, 1)]);

    // The old ones carry on until their replacements are ready.
    sim.proxy(4).is_down = true;
    sim.pool(&[4]);
    assert_eq!(sim.weights("a"), [(2, 1), (3, 1)]);
    sim.proxy(4).is_down = false;
    assert_eq!(sim.weights("a"), [(2, 0), (3, 0), (4, 1)]);
}

#[test]
fn a_service_lists_proxies_that_are_unready_and_its_loss_removes_none() {
    let mut sim = Sim::application();
    sim.service("tenbin-system/proxies", 0, 0);
    let endpoint =
        |n, conditions| json!({"addresses": [proxy_address(n)], "conditions": conditions});
    let all = [
        endpoint(1, json!({"terminating": true})),
        endpoint(2, json!({})),
        endpoint(3, json!({"ready": false})),
    ];
    sim.apply("EndpointSlice", "tenbin-system/proxies", json!({"endpoints": all}));
    sim.spec("ProxyPool", "p", json!({"addresses": null, "serviceRef": {"name": "proxies"}}));
    assert_eq!(sim.weights("a"), [(1, 0), (2, 1), (3, 1)]);

    sim.delete("Service", "tenbin-system/proxies");
    sim.settle();
    sim.wait(1000);
    assert_eq!(sim.weights("a")[1..], [(2, 1), (3, 1)]);
    assert_eq!(sim.condition("ProxyPool", "p", "Accepted"), "False/ServiceNotFound");
}

#[test]
fn proxies_that_cannot_be_reached_cost_only_the_gateways_that_change() {
    let mut sim = Sim::application();
    add_gateway(&mut sim, "b");
    sim.settle();
    let received = sim.proxy(1).received;
    sim.proxy(2).is_down = true;
    sim.service("n/x", 0, 3);
    assert_eq!([sim.weights("a"), sim.weights("b")], [[(1, 1), (2, 0)], [(1, 1), (2, 1)]]);
    assert_eq!([sim.programmed("a"), sim.programmed("b")], [PROGRAMMED; 2]);
    assert_eq!(sim.proxy(1).received, received + 1);

    sim.proxy(1).is_down = true;
    sim.service("n/x", 0, 4);
    assert_eq!(sim.weights("a"), [(1, 1), (2, 0)]);
    assert_eq!([sim.programmed("a"), sim.programmed("b")], ["False/Pending", PROGRAMMED]);
    sim.restart("");
    assert_eq!([sim.weights("a"), sim.weights("b")], [[(1, 1), (2, 0)], [(1, 1), (2, 1)]]);
    assert_eq!([sim.programmed("a"), sim.programmed("b")], ["False/Pending", PROGRAMMED]);
    assert_eq!(sim.condition("ProxyPool", "p", "Ready"), "False/NoProxies");

    // One that comes back refuses a site, and that holds up no other.
    [1, 2].into_iter().for_each(|number| sim.proxy(number).is_down = false);
    sim.proxy(1).refuses = Some("n/a");
    add_gateway(&mut sim, "c");
    assert_eq!([sim.weights("a"), sim.weights("c")], [[(1, 0), (2, 1)], [(1, 1), (2, 1)]]);
    assert_eq!(sim.programmed("a"), PROGRAMMED);
}

#[test]
fn a_site_goes_only_when_somebody_meant_it() {
    let slips: [fn(&mut Sim); 7] = [
        |sim| sim.set_installed(Kind::HTTPRoute, false),
        |sim| [false, true].into_iter().for_each(|is| sim.set_installed(Kind::HTTPRoute, is)),
        |sim| sim.set_installed(Kind::Gateway, false),
        |sim| sim.delete("ProxyPool", "p"),
        |sim| sim.delete("GatewayClass", "app"),
        |sim| sim.spec("GatewayClass", "app", json!({"parametersRef": null})),
        |sim| sim.spec("HTTPRoute", "n/a", json!({"hostnames": 1})),
    ];
    for (number, slip) in slips.into_iter().enumerate() {
        let mut sim = Sim::application();
        let before = (sim.site(), sim.instances("a"));
        slip(&mut sim);
        for _ in 0..2 {
            sim.wait(1000);
            assert_eq!((sim.site(), sim.instances("a")), before, "slip {number}");
            sim.restart("");
        }
    }

    let mut sim = Sim::application();
    let before = sim.site();
    sim.delete("GatewayInstance", "n/a-0");
    sim.restart("");
    assert_eq!((sim.site(), sim.proxy(1).received), (before, 1));
    sim.delete("HTTPRoute", "n/a");
    assert!(sim.site()["routes"].is_null());
    sim.delete("Gateway", "n/a");
    sim.restart("");
    assert!(sim.site().is_null());
}

#[test]
fn a_site_has_a_vip_for_as_long_as_it_is_forwarded() {
    let mut sim = Sim::application();
    sim.spec("Gateway", "n/a", json!({"addresses": [{"value": "192.0.2.20"}]}));
    assert_eq!(sim.site()["addresses"], json!(["192.0.2.17", "192.0.2.20"]));
    sim.wait(TTL + DRAIN + 1);
    assert_eq!(sim.site()["addresses"], json!(["192.0.2.20"]));
    let listed = json!([{"type": "IPAddress", "value": "192.0.2.20"}]);
    assert_eq!(sim.get("Gateway", "n/a")["status"]["addresses"], listed);
}

#[test]
fn another_clusters_sites_stay_until_the_pool_is_adopted() {
    let mut sim = Sim::application();
    let mut theirs = (*sim.proxy(1).sites["n/a"]).clone();
    theirs.name = "n/theirs".into();
    let proxy = sim.proxy(3);
    (proxy.owner, proxy.generation) = (Some("earlier".into()), 500);
    proxy.sites.insert(theirs.name.clone(), theirs.into());
    sim.pool(&[1, 2, 3]);
    assert_eq!(sim.weights("a"), [(1, 1), (2, 1)]);
    assert_eq!(sim.get("ProxyPool", "p")["status"]["proxies"][2]["state"], "Foreign");
    assert!(sim.proxy(3).sites.keys().eq(["n/theirs"]));

    sim.apply(
        "ProxyPool",
        "p",
        json!({"metadata": {"annotations": {"tenbin.example/adopt": "true"}}}),
    );
    assert_eq!(sim.weights("a"), [(1, 1), (2, 1), (3, 1)]);
    assert!(sim.proxy(3).sites.keys().eq(["n/a"]) && sim.proxy(3).generation > 500);
    assert_eq!(sim.get("ProxyPool", "p")["metadata"]["annotations"], json!({}));
}

#[test]
fn no_policy_changes_the_way_to_the_proxies_and_no_endpoint_leads_there() {
    let mut sim = Sim::application();
    let both = json!([{"name": "web", "protocol": "HTTP", "port": 80}, {"name": "raw", "protocol": "TCP", "port": 81}]);
    sim.listeners("a", both);
    let own = json!({"forwarding": "gre", "healthCheck": {"port": 1}, "allowedSources": ["203.0.113.0/24"]});
    sim.policy("n/a", ("Gateway", "a"), json!({"tenbin": own}));
    sim.settle();
    let [web, raw] = sim.instances("a").remove(0).1.listeners.try_into().unwrap();
    assert_eq!((web.forwarding, web.proxy_protocol), (Forwarding::Nat, Some(ProxyProtocol::V2)));
    assert_eq!(web.health_check.unwrap().path.unwrap(), "/healthz");
    assert_eq!((raw.forwarding, raw.backends), (Forwarding::Gre, vec![]));
    assert!(web.allowed_sources.is_some() && web.allowed_sources == raw.allowed_sources);

    sim.policy(
        "n/a",
        ("Gateway", "a"),
        json!({"tenbin": {"healthCheck": {"protocol": "HTTP", "host": PROBE_HOST}}}),
    );
    sim.settle();
    assert_eq!(
        sim.condition("CycloudGatewayPolicy", "n/a", "/ancestors/0 Accepted"),
        "False/Invalid"
    );
    sim.delete("CycloudGatewayPolicy", "n/a");
    sim.settle();
    sim.wait(10);

    // A TCP listener in its place would let the client write the PROXY header.
    sim.set_installed(Kind::TCPRoute, false);
    sim.listeners("a", json!([{"name": "web", "protocol": "TCP", "port": 80}]));
    assert_eq!(sim.weights("a"), []);

    let mut sim = Sim::application();
    sim.status_of("lb1")["labels"][0]["backendRanges"] =
        json!(["198.18.0.0/24", "198.51.100.0/24"]);
    let odd =
        ["198.51.100.1", "198.18.1.1", "127.0.0.1", "169.254.0.1", "192.0.2.17", "198.18.0.9"];
    let endpoints = odd.map(|address| json!({"addresses": [address]}));
    sim.apply("EndpointSlice", "n/x", json!({"endpoints": endpoints, "ports": [{"port": 7080}]}));
    sim.gateway("l4");
    let rules = json!([{"backendRefs": [{"name": "x", "port": 80}]}]);
    sim.spec("TCPRoute", "n/l4", json!({"parentRefs": [{"name": "l4"}], "rules": rules}));
    assert_eq!(
        sim.site()["routes"][0]["rules"][0]["backends"][0]["endpoints"],
        json!(["198.18.0.9:7080"])
    );
    assert_eq!(sim.instances("l4")[0].1.listeners[0].backends.len(), 1);
    assert_eq!(
        sim.condition("HTTPRoute", "n/a", "/parents/0 ResolvedRefs"),
        "False/RefNotPermitted"
    );

    // Nor by way of a node.
    let addresses = json!([{"type": "InternalIP", "address": "198.18.0.100"}]);
    sim.apply("Node", "node", json!({"status": {"addresses": addresses}}));
    sim.policy("n/l4", ("Gateway", "l4"), json!({"tenbin": {"backends": "nodePorts"}}));
    assert_eq!(sim.weights("l4"), []);
}

#[test]
fn a_gateway_needs_a_proxy_of_each_family_and_chassis_that_send_the_header() {
    let mut sim = Sim::application();
    sim.policy("n/b", ("Gateway", "b"), json!({"tenbin": {"families": ["IPv6"]}}));
    add_gateway(&mut sim, "b");
    sim.settle();
    assert_eq!(sim.programmed("b"), "False/NoResources");
    sim.spec("ProxyPool", "p", json!({"addresses": [proxy_address(1), "2001:db8:100::1"]}));
    sim.settle();
    assert_eq!(sim.programmed("b"), PROGRAMMED);

    sim.status_of("lb1")["features"] = json!([]);
    add_gateway(&mut sim, "c");
    sim.settle();
    assert_eq!((sim.targets("c"), sim.programmed("c")), (vec![], "False/NoResources".into()));
}
