//! What HTTP, gRPC and TLS routes become, and what they are told.

use serde_json::{Value, json};

use super::Sim;

impl Sim {
    /// `Accepted` and `ResolvedRefs`, on its first parent.
    pub(super) fn verdict(&self, kind: &str, name: &str) -> [String; 2] {
        ["Accepted", "ResolvedRefs"]
            .map(|it| self.condition(kind, name, &format!("/parents/0 {it}")))
    }

    pub(super) fn route_names(&mut self) -> Vec<String> {
        let site = self.site();
        let routes = site["routes"].as_array().into_iter().flatten();
        routes.map(|route| route["name"].as_str().unwrap().into()).collect()
    }
}

fn to(service: &str) -> Value {
    json!({"name": service, "port": 80})
}

pub(super) fn open_to_all(sim: &mut Sim) {
    let all = json!({"namespaces": {"from": "All"}});
    sim.listeners(
        "a",
        json!([{"name": "web", "protocol": "HTTP", "port": 80, "allowedRoutes": all}]),
    );
}

#[test]
fn a_rule_keeps_its_meaning_and_one_that_cannot_be_served_opens_nothing() {
    let mut sim = Sim::application();
    sim.spec(
        "Service",
        "n/x",
        json!({"ports": [{"port": 80, "appProtocol": "kubernetes.io/h2c"}]}),
    );
    sim.spec("ProxyPool", "p", json!({"limits": {"connections": 9}}));
    let path = |value| json!([{"path": {"value": value}}]);
    let mirror = |name| json!({"type": "RequestMirror", "requestMirror": {"backendRef": to(name), "percent": 5}});
    let set = |name| json!({"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": [{"name": name, "value": "1"}]}});
    let headers = json!([{"name": "A", "value": "1"}, {"name": "a", "value": "2"}]);
    sim.http_route("n/a", json!([
        {
            "name": "good", "matches": [{"headers": headers}], "timeouts": {"request": "1s"},
            "filters": [mirror("x"), mirror("none")],
            "backendRefs": [{"name": "x", "port": 80, "weight": 3, "filters": [set("b")]}, to("none")],
            "backends": [{"endpoints": ["198.51.100.1:1"]}],
        },
        {"matches": path("/framing"), "filters": [set("content-length")], "backendRefs": [to("x")]},
        {"matches": path("/guarded"), "filters": [{"type": "ExtensionRef"}], "backendRefs": [to("x")]},
        {"matches": path("/later"), "retry": {}, "backendRefs": [to("x")]},
        {"matches": [{"path": {"type": "RegularExpression", "value": "("}}], "backendRefs": [to("x")]},
    ]));
    let (site, endpoints) = (sim.site(), json!(["198.18.0.0:80", "198.18.0.1:80"]));
    let copy = json!({"backend": {"endpoints": endpoints, "protocol": "HTTP2"}, "percent": 5});
    let bare = |value| json!({"matches": [{"path": {"type": "PathPrefix", "value": value}}]});
    let good = json!({
        "name": "good", "matches": [{"headers": [headers[0]]}], "timeouts": {"request": "1s"},
        "filters": [{"type": "RequestMirror", "requestMirror": copy}],
        "backends": [{"endpoints": endpoints, "weight": 3, "protocol": "HTTP2", "filters": [set("b")]}, {"invalid": true}],
    });
    assert_eq!(
        site["routes"][0]["rules"],
        json!([good, bare("/framing"), bare("/guarded"), bare("/later")])
    );
    assert_eq!(site["limits"], json!({"connections": 9}));
    assert_eq!(sim.verdict("HTTPRoute", "n/a"), ["True/Accepted", "False/BackendNotFound"]);
    let conditions =
        |sim: &Sim| sim.get("HTTPRoute", "n/a")["status"]["parents"][0]["conditions"].to_string();
    let blamed =
        [0, 1, 2, 3, 4].map(|rule| conditions(&sim).contains(&format!("Dropped Rule {rule}")));
    assert_eq!(blamed, [false, true, false, true, true]);
    let dropped = sim.condition("HTTPRoute", "n/a", "/parents/0 PartiallyInvalid");
    assert_eq!(dropped, "True/UnsupportedValue");

    sim.http_route("n/a", json!([{"filters": [set("te")]}]));
    assert!(sim.route_names().is_empty() && !conditions(&sim).contains("PartiallyInvalid"));
    assert_eq!(sim.verdict("HTTPRoute", "n/a")[0], "False/UnsupportedValue");
    assert_eq!(sim.get("Gateway", "n/a")["status"]["listeners"][0]["attachedRoutes"], 0);
}

#[test]
fn a_route_attaches_where_its_kind_and_hostnames_fit() {
    let mut sim = Sim::application();
    sim.listeners(
        "a",
        json!([
            {"name": "wild", "protocol": "HTTP", "port": 80, "hostname": "*.a.example"},
            {"name": "other", "protocol": "HTTP", "port": 80, "hostname": "b.example"},
            {"name": "tls", "protocol": "TLS", "port": 443, "tls": {"mode": "Passthrough"}},
            {"name": "tcp", "protocol": "TCP", "port": 81},
        ]),
    );
    let rules = json!([{"matches": [{"method": {"service": "s"}}], "backendRefs": [to("x")]}]);
    let mut route = |kind, name: &str, host, rules: &Value| {
        let spec = json!({"parentRefs": [{"name": "a"}], "hostnames": [host], "rules": rules});
        sim.spec(kind, &format!("n/{name}"), spec);
    };
    let plain = json!([{"backendRefs": [to("x")]}]);
    route("HTTPRoute", "a", "w.a.example", &plain);
    route("HTTPRoute", "astray", "a.example", &plain);
    route("GRPCRoute", "rival", "*.a.example", &rules);
    route("GRPCRoute", "grpc", "b.example", &rules);
    route("TLSRoute", "tls", "c.example", &plain);
    route("TCPRoute", "tcp", "c.example", &plain);
    assert_eq!(
        sim.route_names(),
        ["HTTPRoute/n/a", "GRPCRoute/n/grpc", "TLSRoute/n/tls/passthrough"]
    );
    let routes = sim.site()["routes"].take();
    assert_eq!(
        [0, 1, 2].map(|n| routes[n]["listeners"].clone()),
        ["wild", "other", "tls"].map(|l| json!([l]))
    );
    assert_eq!(routes[1]["rules"][0]["matches"], json!([{"grpc": {"service": "s"}}]));
    assert_eq!(
        sim.verdict("HTTPRoute", "n/astray"),
        ["False/NoMatchingListenerHostname", "True/ResolvedRefs"]
    );
    assert_eq!(sim.verdict("GRPCRoute", "n/rival")[0], "False/HostnameConflict");

    let listeners = sim.instances("a").remove(0).1.listeners;
    let ports =
        listeners.iter().map(|listener| (listener.port, listener.backends[0].port.unwrap()));
    assert!(ports.eq([(80, 7080), (81, 80), (443, 7080)]));
}

#[test]
fn one_tenants_size_or_unreadable_route_costs_no_other() {
    let mut sim = Sim::application();
    open_to_all(&mut sim);
    let patterns = |count| {
        let one = json!({"path": {"type": "RegularExpression", "value": "/a+"}});
        json!(vec![json!({"matches": vec![one; 50]}); count])
    };
    (1..=4).for_each(|number| sim.http_route(&format!("greedy/r{number}"), patterns(number + 3)));
    sim.http_route("modest/late", patterns(2));
    sim.http_route("odd/one", json!(1));
    let served = |names: [&str; 5]| names.map(|name| format!("HTTPRoute/{name}"));
    assert_eq!(
        sim.route_names(),
        served(["n/a", "greedy/r1", "greedy/r2", "greedy/r3", "modest/late"])
    );
    assert_eq!(sim.verdict("HTTPRoute", "greedy/r4")[0], "False/TooLarge");
    assert_eq!(sim.programmed("a"), "True/Programmed");

    // One that turns unreadable keeps its last good version, and the rest go on.
    sim.http_route("modest/late", json!(1));
    sim.http_route("n/odd", json!(1));
    sim.delete("HTTPRoute", "greedy/r1");
    assert_eq!(
        sim.route_names(),
        served(["n/a", "greedy/r2", "greedy/r3", "greedy/r4", "modest/late"])
    );
}

#[test]
fn infrastructure_labels_follow_their_gateway() {
    let mut sim = Sim::application();
    let own = json!({"labels": {"team": "a", "old": "1"}, "annotations": {"note": "b"}});
    sim.spec("Gateway", "n/a", json!({"infrastructure": own}));
    sim.settle();
    sim.spec("Gateway", "n/a", json!({"infrastructure": {"labels": {"old": null}}}));
    sim.settle();
    for (kind, name) in [("Service", "n/gateway-a"), ("GatewayInstance", "n/a-0")] {
        let metadata = &sim.get(kind, name)["metadata"];
        assert_eq!(
            metadata["labels"],
            json!({"team": "a", "gateway.networking.k8s.io/gateway-name": "a"})
        );
        assert_eq!(metadata["annotations"]["note"], "b");
    }
    assert_eq!(sim.get("Service", "n/gateway-a")["spec"]["externalName"], "a.n.lb.example");

    sim.spec("Gateway", "n/a", json!({"infrastructure": null}));
    sim.settle();
    assert!(sim.get("Service", "n/gateway-a").is_null());
    assert_eq!(sim.get("GatewayInstance", "n/a-0")["metadata"]["labels"], json!({}));

    sim.service("n/gateway-a", 0, 1);
    let tenants = sim.get("Service", "n/gateway-a").clone();
    sim.spec("Gateway", "n/a", json!({"infrastructure": own}));
    sim.settle();
    assert_eq!(*sim.get("Service", "n/gateway-a"), tenants);
}

/// Each has a regular expression of its own, which takes longer to compile the greater `length` is.
fn costly_rules(numbers: std::ops::Range<usize>, length: usize) -> Value {
    let rule = |value: String| json!({"matches": [{"path": {"type": "RegularExpression", "value": value}}]});
    numbers.map(|n| rule(format!("/{n:03}/[^/]{{1,{length}}}/[a-f][g-k]x"))).collect()
}

#[test]
fn a_namespaces_costly_expressions_are_not_all_compiled_and_cost_no_other_its_own() {
    let mut sim = Sim::application();
    open_to_all(&mut sim);
    sim.http_route("greedy/unusable", costly_rules(0..40, 900));
    sim.http_route("greedy/untried", costly_rules(99..100, 1));
    sim.settle();
    for (name, why) in [("unusable", "past the size limit"), ("untried", "count as 1000")] {
        let status = sim.get("HTTPRoute", &format!("greedy/{name}"))["status"].to_string();
        assert!(status.contains(why), "{status}");
    }

    // Each namespace's would fit alone, and a proxy would leave out whichever came last.
    sim.http_route("large/early", costly_rules(0..40, 250));
    sim.http_route("less/late", costly_rules(40..70, 250));
    assert_eq!(sim.route_names(), ["HTTPRoute/n/a", "HTTPRoute/less/late"]);
    assert_eq!(sim.verdict("HTTPRoute", "large/early")[0], "False/TooLarge");
}

#[test]
fn a_last_good_route_counts_in_full_when_its_namespace_has_used_up_the_work_of_compiling() {
    let mut sim = Sim::application();
    open_to_all(&mut sim);
    sim.http_route("greedy/older", costly_rules(0..0, 0));
    sim.http_route("greedy/restored", costly_rules(0..40, 250));
    assert!(sim.route_names().contains(&"HTTPRoute/greedy/restored".into()));

    sim.http_route("greedy/restored", json!(1));
    sim.http_route("greedy/older", costly_rules(0..40, 900));
    sim.http_route("less/late", costly_rules(40..70, 250));
    assert_eq!(sim.route_names(), ["HTTPRoute/n/a", "HTTPRoute/less/late"]);
}
