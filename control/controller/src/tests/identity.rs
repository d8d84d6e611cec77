//! IdentityPolicies: what each guards, and that nothing is ever open that was meant to be closed.

use serde_json::{Value, json};

use super::{GROUP, Sim, application::open_to_all};
use crate::{
    index::{Kind, Reading},
    state::Unavailable,
};

fn on(kind: &str, name: &str) -> Value {
    json!({"group": GROUP, "kind": kind, "name": name})
}

fn backend() -> Value {
    json!([{"backendRefs": [{"name": "x", "port": 80}]}])
}

/// `open`, `closed`, or the domain that it lets in.
fn guard(part: &Value) -> &str {
    match &part["identity"] {
        Value::Null => "open",
        identity if identity["invalid"] == true => "closed",
        identity => identity["allow"]["domains"][0].as_str().unwrap(),
    }
}

impl Sim {
    /// In namespace `n`, for the domain of its own name.
    fn identity(&mut self, name: &str, target: Value) {
        self.store("Secret", "n/client", json!({"client-secret": "hush\n"}));
        let spec = json!({
            "targetRefs": [target], "issuer": "https://login.example", "clientId": "a",
            "clientSecretRef": {"name": "client"}, "allow": {"domains": [name]},
        });
        self.spec("IdentityPolicy", &format!("n/{name}"), spec);
    }

    fn told(&mut self, policy: &str) -> [String; 3] {
        self.settle();
        let condition = |kind| {
            self.condition(
                "IdentityPolicy",
                &format!("n/{policy}"),
                &format!("/ancestors/0 {kind}"),
            )
        };
        ["Accepted", "ResolvedRefs", "Programmed"].map(condition)
    }

    /// Of the site, its first listener and its first route.
    fn guards(&mut self) -> [String; 3] {
        let site = self.site();
        [&site, &site["listeners"][0], &site["routes"][0]].map(|part| guard(part).into())
    }
}

const GOOD: [&str; 3] = ["True/Accepted", "True/ResolvedRefs", "True/Programmed"];

#[test]
fn a_gateway_a_listener_and_a_route_each_get_their_oldest_policy_and_all_three_apply() {
    let mut sim = Sim::application();
    sim.identity("gateway", on("Gateway", "a"));
    sim.identity("listener", json!({"kind": "Gateway", "name": "a", "sectionName": "web"}));
    sim.identity("route", on("HTTPRoute", "a"));
    sim.identity("later", on("HTTPRoute", "a"));
    assert_eq!(sim.guards(), ["gateway", "listener", "route"]);
    let site = sim.site();
    assert_eq!(
        (&site["identity"]["clientSecret"], &site["issuerNetworks"]),
        (&json!("hush"), &json!({}))
    );
    assert_eq!(site["sessionKeys"], json!(sim.services.keys.for_site("n/a")));
    assert_eq!(["gateway", "listener", "route"].map(|name| sim.told(name)), [GOOD; 3]);
    let ancestor = &sim.get("IdentityPolicy", "n/route")["status"]["ancestors"][0]["ancestorRef"];
    assert_eq!(
        *ancestor,
        json!({"group": GROUP, "kind": "Gateway", "namespace": "n", "name": "a"})
    );
    assert_eq!(sim.told("later"), ["False/Conflicted", "True/ResolvedRefs", "False/Conflicted"]);

    sim.spec("IdentityPolicy", "other/theirs", json!({"targetRefs": [on("Gateway", "a")]}));
    ["gateway", "listener", "route"]
        .iter()
        .for_each(|name| sim.delete("IdentityPolicy", &format!("n/{name}")));
    assert_eq!(
        (sim.guards(), sim.told("later")),
        (["open", "open", "later"].map(Into::into), GOOD.map(Into::into))
    );
    sim.delete("IdentityPolicy", "n/later");
    assert_eq!(sim.site().get("sessionKeys"), None);
}

#[test]
fn a_listener_sets_policy_guards_its_own_listeners_alone() {
    let mut sim = Sim::application();
    sim.spec("Gateway", "n/a", json!({"allowedListeners": {"namespaces": {"from": "Same"}}}));
    let listeners = json!([{"name": "one", "protocol": "HTTP", "port": 81}, {"name": "two", "protocol": "HTTP", "port": 82}]);
    sim.spec("ListenerSet", "n/s", json!({"parentRef": {"name": "a"}, "listeners": listeners}));
    sim.identity("set", on("ListenerSet", "s"));
    sim.identity(
        "two",
        json!({"group": GROUP, "kind": "ListenerSet", "name": "s", "sectionName": "two"}),
    );
    let site = sim.site();
    assert_eq!([0, 1, 2].map(|at| guard(&site["listeners"][at])), ["open", "set", "two"]);
    assert_eq!(sim.told("set"), GOOD);
}

#[test]
fn i1_whatever_is_wrong_with_a_policy_closes_its_route_and_says_why() {
    let (invalid, unresolved) = (["False/Invalid", "True/ResolvedRefs", "False/Closed"], |why| {
        ["True/Accepted", why, "False/Closed"]
    });
    let mut whole_rule = on("HTTPRoute", "a");
    whole_rule["sectionName"] = "first".into();
    for (mistake, told) in [
        (json!({"issuer": "http://login.example"}), invalid),
        (json!({"issuer": null}), invalid),
        (json!({"alow": {}}), invalid),
        (json!({"clientSecretFile": "/etc/shadow"}), invalid),
        (json!({"allow": {"domain": ["a.example"]}}), invalid),
        (json!({"sessionLifetime": "a day"}), invalid),
        (json!({"ca": "none"}), invalid),
        (json!({"targetRefs": [whole_rule]}), invalid),
        (json!({"clientSecretRef": null}), invalid),
        (
            json!({"clientSecretRef": {"name": "missing"}}),
            unresolved("False/InvalidClientSecretRef"),
        ),
        (
            json!({"clientSecretRef": {"key": "missing"}}),
            unresolved("False/InvalidClientSecretRef"),
        ),
        (
            json!({"caCertificateRefs": [{"name": "missing"}]}),
            unresolved("False/InvalidCACertificateRef"),
        ),
    ] {
        let mut sim = Sim::application();
        sim.identity("p", on("HTTPRoute", "a"));
        assert_eq!(sim.guards()[2], "p");
        sim.spec("IdentityPolicy", "n/p", mistake.clone());
        assert_eq!(
            (&*sim.guards()[2], sim.told("p")),
            ("closed", told.map(Into::into)),
            "{mistake}"
        );
    }
    let mut sim = Sim::application();
    sim.identity("p", on("HTTPRoute", "a"));
    sim.named.insert(Sim::name("Secret", "n/client"), Reading::Forbidden);
    assert_eq!(sim.guards()[2], "closed");
    sim.identity("p", on("HTTPRoute", "a"));
    assert_eq!(sim.guards()[2], "p");
    sim.spec("IdentityPolicy", "n/p", json!({"allow": 7}));
    assert_eq!(sim.guards()[2], "closed", "one that can't be read");
}

#[test]
fn i1_a_slip_in_a_target_and_the_loss_of_the_crd_open_nothing() {
    let mut sim = Sim::application();
    sim.identity("p", on("Gateway", "a"));
    sim.settle();
    for slip in [
        on("Gateway", "b"),
        on("Gatewy", "a"),
        json!({"kind": "Gateway", "name": "a", "sectionName": "wbe"}),
    ] {
        sim.spec("IdentityPolicy", "n/p", json!({"targetRefs": [slip]}));
        assert!(sim.guards()[0] == "p" && sim.told("p")[0].starts_with("False/"), "{slip}");
    }
    sim.spec("IdentityPolicy", "n/p", json!({"targetRefs": [on("HTTPRoute", "a")]}));
    assert_eq!(sim.guards(), ["open", "open", "p"]);
    for is_installed in [false, true] {
        sim.set_installed(Kind::IdentityPolicy, is_installed);
        assert_eq!(sim.guards()[2], "p");
        sim.restart("");
        assert_eq!(sim.guards()[2], "p");
    }
}

#[test]
fn i1_a_route_waits_a_moment_for_its_policy_and_for_good_if_it_says_that_it_needs_one() {
    let mut sim = Sim::application();
    sim.api.now += 10;
    sim.restart("--route-delay-seconds=3");
    sim.http_route("n/b", backend());
    assert_eq!(
        (&sim.site()["routes"][1], &sim.get("HTTPRoute", "n/b")["status"]),
        (&Value::Null, &Value::Null)
    );
    sim.identity("p", on("HTTPRoute", "b"));
    assert_eq!(guard(&sim.site()["routes"][1]), "p");
    sim.http_route("n/c", backend());
    sim.settle();
    sim.wait(3);
    assert_eq!(guard(&sim.site()["routes"][2]), "open");

    let required = json!({"metadata": {"annotations": {"tenbin.example/sign-in": "required"}}});
    sim.apply("HTTPRoute", "n/a", required.clone());
    assert_eq!(sim.guards(), ["open", "open", "closed"]);
    sim.identity("outer", on("Gateway", "a"));
    sim.apply("Gateway", "n/a", required);
    assert_eq!(sim.guards(), ["outer", "open", "open"]);
    sim.delete("IdentityPolicy", "n/outer");
    assert_eq!(sim.guards()[0], "closed");
}

#[test]
fn i1_a_guarded_route_whose_match_is_wrong_hands_its_requests_to_no_open_one() {
    let mut sim = Sim::application();
    sim.http_route(
        "n/admin",
        json!([{"matches": [{"path": {"type": "RegularExpression", "value": "/admin("}}]}]),
    );
    assert_eq!(sim.site()["routes"][1], Value::Null);
    sim.identity("p", on("HTTPRoute", "admin"));
    let route = sim.site()["routes"][1].take();
    assert_eq!(
        (guard(&route), &route["rules"]),
        ("p", &json!([{"matches": [{"path": {"type": "RegularExpression", "value": ".*"}}]}]))
    );
}

#[test]
fn i1_a_new_policy_reaches_a_site_that_is_held_back_and_a_proxy_that_misses_it_gets_no_connections()
{
    let mut sim = Sim::application();
    sim.spec("ProxyPool", "p", json!({"limits": {"streams": 1_000_000}}));
    sim.http_route("n/b", backend());
    sim.settle();
    sim.identity("p", on("HTTPRoute", "a"));
    assert_eq!((&*sim.guards()[2], &sim.site()["routes"][1]), ("p", &Value::Null));

    let mut sim = Sim::application();
    [1, 2].into_iter().for_each(|number| sim.proxy(number).refuses = Some("n/a"));
    sim.http_route("n/b", backend());
    assert_eq!(sim.weights("a"), [(1, 1), (2, 1)], "an old version is better than none");
    sim.identity("p", on("Gateway", "a"));
    assert_eq!((sim.weights("a"), &*sim.told("p")[2]), (vec![(1, 0), (2, 0)], "False/Pending"));
    sim.proxy(1).refuses = None;
    sim.http_route("n/c", backend());
    assert_eq!((sim.weights("a"), sim.told("p")), (vec![(1, 1), (2, 0)], GOOD.map(Into::into)));
}

#[test]
fn a_new_leader_that_cannot_read_the_keys_signs_nobody_out_and_one_that_may_not_lets_nobody_in() {
    let mut sim = Sim::application();
    sim.identity("p", on("Gateway", "a"));
    let before = sim.site();
    for (is_lasting, expected) in [(false, "p"), (true, "closed")] {
        sim.services.outage = Some(Unavailable { why: "no".into(), is_lasting });
        sim.restart("");
        assert_eq!(sim.guards()[0], expected);
    }
    sim.services.outage = None;
    sim.restart("");
    assert_eq!(sim.site(), before);
}

#[test]
fn i11_an_issuer_at_an_address_inside_is_refused_until_the_administrator_lists_it() {
    let mut sim = Sim::application();
    sim.identity("p", on("Gateway", "a"));
    sim.spec("ProxyPool", "p", json!({"signIn": {"deniedIssuerNetworks": ["192.31.196.0/24"]}}));
    for host in [
        "10.96.0.1",
        "169.254.169.254",
        "[fd00::1]",
        "[64:ff9b::a00:1]",
        "0x7f.1",
        "192.31.196.1",
        "192.0.2.7:8443",
    ] {
        sim.spec("IdentityPolicy", "n/p", json!({"issuer": format!("https://{host}")}));
        assert_eq!([&sim.guards()[0], &sim.told("p")[0]], ["closed", "False/Invalid"], "{host}");
    }
    sim.spec("ProxyPool", "p", json!({"signIn": {"allowedIssuerNetworks": ["192.0.2.7"]}}));
    assert_eq!(sim.told("p"), GOOD);
    assert_eq!(
        sim.site()["issuerNetworks"],
        json!({"allowed": ["192.0.2.7/32"], "denied": ["192.31.196.0/24"]})
    );
    sim.spec("ProxyPool", "p", json!({"signIn": {"deniedIssuerNetworks": ["all"]}}));
    assert_eq!(
        [&sim.guards()[0], &sim.condition("ProxyPool", "p", "Accepted")],
        ["closed", "False/Invalid"]
    );
}

#[test]
fn i11_the_platforms_own_public_addresses_are_inside_too() {
    let mut sim = Sim::application();
    let label = &mut sim.status_of("lb1")["labels"][0];
    label["vipRanges"].as_array_mut().unwrap().push("192.31.196.0/28".into());
    label["natAddresses"] = json!(["192.31.196.16"]);
    label["backendRanges"] = json!(["0.0.0.0/0", "198.51.100.0/24", "2620:4f:8000::/48"]);
    sim.identity("p", on("Gateway", "a"));
    assert_eq!(
        sim.site()["issuerNetworks"]["denied"],
        json!(["192.31.196.0/28", "192.31.196.16/32", "2620:4f:8000::/48"])
    );
    sim.spec("IdentityPolicy", "n/p", json!({"issuer": "https://192.31.196.1"}));
    assert_eq!([&sim.guards()[0], &sim.told("p")[0]], ["closed", "False/Invalid"]);
}

/// Its JSON has about so many KiB.
fn long_list(kib: usize) -> Value {
    json!({"allow": {"groups": vec!["g".repeat(1021); kib]}})
}

#[test]
fn i1_a_guarded_route_that_is_refused_keeps_its_requests_from_open_ones() {
    let admin = json!([{"matches": [{"path": {"type": "PathPrefix", "value": "/admin"}}]}]);
    let mut sim = Sim::application();
    let parents = json!([{"name": "a"}]);
    sim.spec("GRPCRoute", "n/older", json!({"parentRefs": parents, "hostnames": ["a.example"]}));
    sim.http_route("n/admin", admin.clone());
    sim.spec("HTTPRoute", "n/admin", json!({"hostnames": ["a.example"]}));
    sim.identity("p", on("HTTPRoute", "admin"));
    let route = sim.site()["routes"][2].take();
    assert_eq!(sim.verdict("HTTPRoute", "n/admin")[0], "False/HostnameConflict");
    assert_eq!((guard(&route), &route["rules"]), ("closed", &admin));

    // Its policy's list is what doesn't fit.
    sim.delete("GRPCRoute", "n/older");
    sim.identity("outer", on("Gateway", "a"));
    ["n/p", "n/outer"].iter().for_each(|it| sim.spec("IdentityPolicy", it, long_list(4000)));
    let targets = ["a", "b", "c", "admin"].map(|it| on("HTTPRoute", it));
    ["n/b", "n/c"].iter().for_each(|name| sim.http_route(name, backend()));
    sim.spec("IdentityPolicy", "n/p", json!({"targetRefs": targets}));
    let routes = sim.site()["routes"].take();
    assert_eq!([0, 1, 2, 3].map(|at| guard(&routes[at])), ["p", "p", "p", "closed"]);
    assert_eq!(sim.verdict("HTTPRoute", "n/c")[0], "False/TooLarge");

    // Its own expressions are too many.
    let mut sim = Sim::application();
    let pattern = |value: &str| json!({"path": {"type": "RegularExpression", "value": value}});
    sim.http_route("n/admin", json!(vec![json!({"matches": vec![pattern("/a+"); 50]}); 21]));
    sim.identity("p", on("HTTPRoute", "admin"));
    let route = sim.site()["routes"][1].take();
    assert_eq!(sim.verdict("HTTPRoute", "n/admin")[0], "False/TooLarge");
    assert_eq!(
        (guard(&route), &route["rules"]),
        ("closed", &json!([{"matches": [pattern(".*")]}]))
    );
}

#[test]
fn i1_a_guest_that_fills_the_site_holds_back_neither_it_nor_the_owners_policy() {
    let mut sim = Sim::application();
    open_to_all(&mut sim);
    let padded = |values: usize, bytes: usize| {
        let set = (0..values).map(|n| json!({"name": format!("h{n}"), "value": "v".repeat(bytes)}));
        let filter = json!({"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": Vec::from_iter(set)}});
        json!({"filters": [filter]})
    };
    sim.http_route("guest/large", json!(vec![padded(16, 4096); 253]));
    sim.http_route("guest/medium", json!([padded(10, 4096)]));
    let required = json!({"metadata": {"annotations": {"tenbin.example/sign-in": "required"}}});
    for name in (0..80).map(|number| format!("guest/r{number}")) {
        sim.http_route(&name, json!([padded(1, 300)]));
        sim.apply("HTTPRoute", &name, required.clone());
    }
    assert_eq!(sim.route_names().len(), 83);
    let verdicts = ["guest/r0", "guest/r79"].map(|it| sim.verdict("HTTPRoute", it)[0].clone());
    assert_eq!(verdicts, ["True/Accepted", "False/TooLarge"]);
    assert_eq!(sim.programmed("a"), "True/Programmed");

    sim.spec("ProxyPool", "p", json!({"limits": {"streams": 1_000_000}}));
    sim.settle();
    sim.identity("p", on("HTTPRoute", "a"));
    sim.spec("IdentityPolicy", "n/p", long_list(1000));
    sim.identity("small", on("Gateway", "a"));
    assert_eq!(sim.guards(), ["small", "open", "closed"]);
}

#[test]
fn a_namespaces_policies_past_their_size_are_closed_and_say_so() {
    let mut sim = Sim::application();
    for name in ["a", "b", "c"] {
        sim.http_route(&format!("n/{name}"), backend());
        sim.identity(name, on("HTTPRoute", name));
        sim.spec("IdentityPolicy", &format!("n/{name}"), long_list(3000));
    }
    assert_eq!(
        ["a", "b", "c"].map(|name| sim.told(name)[2].clone()),
        [GOOD[2], GOOD[2], "False/Closed"]
    );
    assert_eq!(guard(&sim.site()["routes"][2]), "closed");
}

#[test]
fn a_stand_in_is_valid_however_many_paths_it_has_and_costs_its_namespace_no_plain_route() {
    let path = |kind: &str, value: String| json!({"path": {"type": kind, "value": value}});
    let exact = |from| json!({"matches": Vec::from_iter((from..from + 50).map(|n| path("Exact", format!("/{n}"))))});
    let wrong = json!({"matches": [path("RegularExpression", "(".into())]});
    let mut sim = Sim::application();
    sim.http_route("n/admin", json!([exact(0), exact(50), wrong]));
    sim.identity("p", on("HTTPRoute", "admin"));
    assert_eq!([sim.programmed("a"), sim.told("p")[2].clone()], [GOOD[2]; 2]);

    let mut sim = Sim::application();
    let rule = |count| json!({"matches": vec![path("RegularExpression", "/a+".into()); count]});
    sim.http_route("n/full", json!(vec![rule(50); 20]));
    sim.http_route("n/admin", json!([rule(1)]));
    sim.identity("p", on("HTTPRoute", "admin"));
    sim.http_route("n/plain", backend());
    assert_eq!(sim.route_names(), ["a", "admin", "plain"].map(|it| format!("HTTPRoute/n/{it}")));
}
