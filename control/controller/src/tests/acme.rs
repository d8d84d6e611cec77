//! Which names are requested, when a challenge counts as published, and what a listener is told.

use serde_json::{Value, json};
use tenbin_acme::{CertificateRequest, Report, State};
use tenbin_site::{Certificate, acme::Challenge};

use super::{Sim, application::open_to_all, proxies::pair};
use crate::state::Unavailable;

const GIVEN: &str = "a.n.lb.example";

fn https(name: &str, hostname: Option<&str>) -> Value {
    json!({
        "name": name, "protocol": "HTTPS", "port": 443, "hostname": hostname,
        "tls": {"options": {"tenbin.example/acme": "true"}}, "allowedRoutes": {"namespaces": {"from": "All"}},
    })
}

fn issued() -> Report {
    let (chain, key) = pair();
    Report {
        certificate: Some(Certificate::new(chain, key)),
        challenge: None,
        state: State::Issued { expires_at: 2, renews_at: 1 },
    }
}

impl Sim {
    /// The Gateway `a` has one HTTPS listener that asks for certificates, and no other.
    fn ordering() -> Self {
        let mut sim = Self::application();
        sim.spec("ProxyPool", "p", json!({"acme": {"directory": "https://acme.example/dir"}}));
        sim.listeners("a", json!([https("https", None)]));
        sim
    }

    fn hostnames(&mut self, route: &str, hostnames: &[&str]) {
        self.http_route(route, json!([]));
        self.spec("HTTPRoute", route, json!({"hostnames": hostnames}));
    }

    fn listener_set(&mut self, name: &str, listener: Value) {
        self.spec("Gateway", "n/a", json!({"allowedListeners": {"namespaces": {"from": "All"}}}));
        let parent = json!({"namespace": "n", "name": "a"});
        self.spec("ListenerSet", name, json!({"parentRef": parent, "listeners": [listener]}));
    }

    /// Each as its tenant, its hostname and who pays.
    fn requested(&mut self) -> Vec<String> {
        self.settle();
        let all = self.engine.state().managed.merged_requests();
        all.iter()
            .map(|(it, request)| format!("{} {} {}", it.tenant, it.hostname, request.payer))
            .collect()
    }

    fn request(&mut self) -> CertificateRequest {
        self.settle();
        self.engine.state().managed.merged_requests().values().next().unwrap().clone()
    }

    /// The reason and the message on the first listener.
    fn issuance(&mut self) -> String {
        self.settle();
        let all =
            self.get("Gateway", "n/a")["status"]["listeners"][0]["conditions"].as_array().unwrap();
        let own = all.iter().find(|it| it["type"] == "tenbin.example/CertificatesIssued").unwrap();
        format!("{}: {}", own["reason"].as_str().unwrap(), own["message"].as_str().unwrap())
    }
}

#[test]
fn a_gateways_own_name_gets_a_certificate_which_outlasts_its_leader_and_its_authority() {
    let mut sim = Sim::ordering();
    assert_eq!(sim.requested(), [format!("n {GIVEN} n")]);
    let (request, vips) = (sim.request(), sim.resolve("a"));
    assert!(
        request.is_shared
            && request.obstacle.is_none()
            && request.addresses.listed.iter().map(ToString::to_string).eq(vips)
    );
    assert_eq!(
        [sim.programmed("a"), sim.condition("Gateway", "n/a", "/listeners/0 Programmed")],
        ["False/Pending"; 2]
    );
    assert_eq!(sim.site()["listeners"][0]["invalid"], true);

    let report = issued();
    sim.report(GIVEN, report.clone());
    assert_eq!(
        [sim.issuance(), sim.programmed("a")],
        [format!("Issued: {GIVEN}"), "True/Programmed".into()]
    );
    let site = sim.site();
    assert_eq!(site["listeners"][0]["certificates"], json!([report.certificate]));
    let received = sim.proxy(1).received;
    for outage in [Some(Unavailable { why: "no".into(), is_lasting: false }), None] {
        sim.services.outage = outage;
        sim.restart("");
        assert_eq!((sim.site(), sim.proxy(1).received), (site.clone(), received));
    }
    sim.spec("ProxyPool", "p", json!({"acme": null}));
    assert!(
        sim.issuance().starts_with("NoAuthority: ")
            && sim.requested().is_empty()
            && sim.site() == site
    );
}

#[test]
fn the_names_are_the_listeners_and_its_routes_and_none_that_another_listener_takes() {
    let mut sim = Sim::ordering();
    sim.hostnames("n/a", &["a.example", "www.shop.example", "api.shop.example"]);
    sim.hostnames("guest/b", &["b.example", "a.example"]);
    assert_eq!(
        sim.requested(),
        ["n a.example n", "n api.shop.example n", "n b.example guest", "n www.shop.example n"]
    );
    let mut own = https("own", Some("api.shop.example"));
    own["tls"] = json!({"certificateRefs": [{"name": "own"}]});
    sim.listeners(
        "a",
        json!([https("wild", Some("*.shop.example")), own, https("exact", Some("c.example"))]),
    );
    assert_eq!(sim.requested(), ["n c.example n", "n www.shop.example n"]);

    sim.listeners("a", json!([https("https", None)]));
    let many: Vec<_> = (0..100).map(|number| format!("x{number}.example")).collect();
    sim.hostnames("guest/b", &Vec::from_iter(many.iter().map(String::as_str)));
    assert_eq!(sim.requested().len(), 3 + 16);
    sim.delete("Gateway", "n/a");
    assert!(sim.requested().is_empty());
}

#[test]
fn a1_a_challenge_is_published_once_every_proxy_that_gets_connections_has_it_on_each_vip() {
    let mut sim = Sim::ordering();
    sim.policy("n/a", ("Gateway", "a"), json!({"tenbin": {"families": ["IPv4", "IPv6"]}}));
    assert_eq!(sim.request().addresses.listed.len(), 1, "no proxy would answer over IPv6");
    sim.spec(
        "ProxyPool",
        "p",
        json!({"addresses": ["198.51.100.1", "198.51.100.2", "2001:db8:ff::1"]}),
    );
    assert_eq!(sim.request().addresses.listed.len(), 2);
    let offer = |sim: &mut Sim, token: &str| {
        let challenge = Challenge {
            hostname: GIVEN.into(),
            token: token.into(),
            key_authorization: "k".into(),
        };
        sim.report(
            GIVEN,
            Report { challenge: Some(challenge), state: State::Ordering, certificate: None },
        );
    };
    for (token, slow) in [("one", "198.51.100.2"), ("two", "2001:db8:ff::1")] {
        sim.proxies.get_mut(&slow.parse().unwrap()).unwrap().is_slow = true;
        offer(&mut sim, token);
        assert_eq!(
            (sim.request().published, &sim.site()["challenges"][0]["token"]),
            (None, &json!(token))
        );
        sim.proxies.values_mut().for_each(|proxy| proxy.is_slow = false);
        assert_eq!(sim.request().published.as_deref(), Some(token));
    }

    // One that is down holds nothing up, once the chassis sends it no more. Nor under a new leader.
    sim.report(GIVEN, Report::default());
    sim.proxy(2).is_down = true;
    sim.restart("");
    sim.settle();
    sim.takes_pushes = false;
    offer(&mut sim, "three");
    assert_eq!(sim.request().published, None);
    sim.takes_pushes = true;
    assert_eq!(sim.request().published.as_deref(), Some("three"));
}

#[test]
fn a2_port_80_is_opened_for_the_authority_and_nothing_is_ordered_if_it_cannot_get_through() {
    let mut sim = Sim::ordering();
    sim.settle();
    let ports =
        |sim: &Sim| Vec::from_iter(sim.instances("a")[0].1.listeners.iter().map(|it| it.port));
    assert!(ports(&sim).contains(&80) && sim.site()["listeners"].as_array().unwrap().len() == 1);
    sim.listeners(
        "a",
        json!([https("https", None), {"name": "raw", "protocol": "TCP", "port": 80}]),
    );
    assert_eq!(
        sim.request().obstacle.unwrap(),
        "the authority asks on port 80, which a TCP listener has"
    );
    sim.listeners("a", json!([https("https", None)]));
    sim.policy("n/a", ("Gateway", "a"), json!({"tenbin": {"allowedSources": ["203.0.113.0/24"]}}));
    assert_eq!(sim.request().obstacle.unwrap(), "allowedSources keeps the authority from port 80");
    sim.spec("ProxyPool", "p", json!({"acme": {"validatesFrom": ["203.0.113.8"]}}));
    assert_eq!(sim.request().obstacle, None);

    sim.spec("ProxyPool", "p", json!({"acme": {"externalAccountSecretName": "eab"}}));
    assert!(sim.request().obstacle.unwrap().ends_with("there is no Secret tenbin-system/eab"));
    sim.store("Secret", "tenbin-system/eab", json!({"key-id": "id", "hmac-key": "a2V5"}));
    assert_eq!(sim.request().authority.external_account.as_ref().unwrap().key_id, "id");
}

#[test]
fn a3_a6_the_listener_says_what_is_refused_or_awaited_and_what_to_do() {
    let mut sim = Sim::ordering();
    sim.gateway("other/b");
    for (hostname, told) in [
        ("*.shop.example", "UnsupportedName: *.shop.example: HTTP-01 can't prove a wildcard"),
        (
            "b.other.lb.example",
            "NameTaken: b.other.lb.example: the platform's zone has one name for each Gateway",
        ),
        ("lb.example", "NameTaken"),
    ] {
        sim.hostnames("n/a", &[hostname]);
        assert!(
            sim.issuance().starts_with(told) && sim.requested().is_empty(),
            "{}",
            sim.issuance()
        );
        assert_eq!(sim.programmed("a"), "False/Invalid");
    }
    sim.hostnames("n/a", &["shop.example"]);
    let theirs = sim.get("Gateway", "other/b")["status"]["addresses"][1]["value"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let failed = State::Failed { why: "the authority says no".into(), retry_at: 0 };
    for (state, told) in [
        (
            State::PointsElsewhere(theirs),
            format!("NameTaken: shop.example: it points to {theirs}, which is another tenant's"),
        ),
        (
            State::PointsElsewhere([203, 0, 113, 1].into()),
            format!(
                "DNSNotReady: shop.example: it points to 203.0.113.1, so no order is placed; make it a CNAME of {GIVEN}, or give it only the Gateway's addresses"
            ),
        ),
        (
            failed,
            "Failed: shop.example: the authority says no; the next try is at 1970-01-01T00:00:00Z"
                .into(),
        ),
    ] {
        sim.report("shop.example", Report { state, ..Report::default() });
        assert_eq!(sim.issuance(), told);
    }

    // Another tenant's ListenerSet has the same name on another port.
    sim.report("shop.example", issued());
    for name in [GIVEN, "shop.example"] {
        let mut listener = https("theirs", Some(name));
        listener["port"] = 8443.into();
        sim.listener_set("other/s", listener);
        assert_eq!(sim.requested(), ["n shop.example n"]);
        let issued = "/listeners/0 tenbin.example/CertificatesIssued";
        assert_eq!(sim.condition("ListenerSet", "other/s", issued), "False/NameTaken");
    }
    sim.spec("Gateway", "n/a", json!({"listeners": [{"name": "l", "protocol": "HTTPS", "port": 443, "tls": {"options": {"tenbin.example/acme": "yes"}}}]}));
    sim.settle();
    assert_eq!(
        sim.condition("Gateway", "n/a", "/listeners/0 ResolvedRefs"),
        "False/InvalidCertificateRef"
    );
}

#[test]
fn a6_a_guests_listener_takes_neither_anothers_name_nor_the_authoritys_port() {
    let mut sim = Sim::ordering();
    sim.hostnames("n/a", &["shop.example"]);
    sim.hostnames("guest/b", &["guest.example"]);
    let before = sim.requested();
    for name in ["shop.example", "guest.example"] {
        let listener = json!({"name": "l", "protocol": "HTTP", "port": 8080, "hostname": name});
        sim.listener_set("other/s", listener);
        assert_eq!(sim.requested(), before);
    }
    sim.listener_set("other/s", json!({"name": "l", "protocol": "TCP", "port": 80}));
    assert_eq!(sim.request().obstacle, None);
    assert_eq!(
        sim.condition("ListenerSet", "other/s", "/listeners/0 Conflicted"),
        "True/ProtocolConflict"
    );

    // The namespace whose route has the name may move it to a listener of its own.
    sim.listener_set("guest/s", https("own", Some("guest.example")));
    assert_eq!(sim.requested(), ["guest guest.example guest", "n shop.example n"]);
}

#[test]
fn a_route_that_turns_unreadable_keeps_its_certificate() {
    let mut sim = Sim::ordering();
    sim.hostnames("n/a", &["shop.example"]);
    sim.settle();
    sim.report("shop.example", issued());
    let before = sim.site();
    sim.http_route("n/a", json!(1));
    assert_eq!((sim.site(), sim.requested()), (before, vec!["n shop.example n".into()]));
}

#[test]
fn a6_no_guest_takes_a_name_or_port_80_from_an_earlier_one() {
    let mut sim = Sim::ordering();
    open_to_all(&mut sim);
    sim.listener_set("early/s", https("own", Some("early.example")));
    sim.hostnames("late/a", &["early.example"]);
    assert_eq!(sim.requested(), ["early early.example early"]);

    sim.listeners("a", json!([{"name": "web", "protocol": "HTTP", "port": 81}]));
    sim.listener_set("late/s", json!({"name": "l", "protocol": "TCP", "port": 80}));
    let conflicted = |sim: &mut Sim| {
        sim.settle();
        sim.condition("ListenerSet", "late/s", "/listeners/0 Conflicted").starts_with("True")
    };
    assert!(!conflicted(&mut sim));
    sim.listener_set("n/s", https("own", Some("own.example")));
    assert!(conflicted(&mut sim), "the Gateway's own namespace comes first");
}
