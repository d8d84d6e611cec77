//! Certificates on listeners and towards backends, and which Secrets are read for them.

use serde_json::{Value, json};

use super::{GROUP, Sim, proxies::pair};
use crate::index::{Kind, Reading};

fn https(name: &str, port: u16, certificate: Value) -> Value {
    json!({"name": name, "protocol": "HTTPS", "port": port, "tls": {"certificateRefs": [certificate]}})
}

impl Sim {
    /// Returns its certificate and its key.
    pub(super) fn tls_secret(&mut self, name: &str) -> (String, String) {
        let (certificate, key) = pair();
        self.store(
            "Secret",
            name,
            json!({"tls.crt": format!("{key}{certificate}"), "tls.key": key}),
        );
        (certificate, key)
    }

    /// But for the pool's own.
    fn needed(&self) -> Vec<String> {
        let all =
            self.engine.state().named.needed.keys().filter(|name| name.key.0 != "tenbin-system");
        all.map(ToString::to_string).collect()
    }

    fn listener_conditions(&self, index: usize) -> [String; 3] {
        let kinds = ["Accepted", "ResolvedRefs", "Programmed"];
        kinds.map(|kind| self.condition("Gateway", "n/a", &format!("/listeners/{index} {kind}")))
    }
}

#[test]
fn a_listener_gets_only_a_usable_certificate_that_it_may_have() {
    let mut sim = Sim::application();
    let (certificate, key) = sim.tls_secret("n/good");
    sim.tls_secret("other/far");
    sim.store("Secret", "n/odd", json!({"tls.crt": pair().0, "tls.key": key}));
    sim.listeners(
        "a",
        json!([
            https("good", 443, json!({"name": "good"})),
            https("odd", 444, json!({"name": "odd"})),
            https("far", 445, json!({"namespace": "other", "name": "far"})),
            https("path", 446, json!({"name": "../../other/secrets/far"})),
        ]),
    );
    let own = json!({"name": "good", "port": 443, "protocol": "HTTPS", "certificates": [{"certificate": certificate, "key": key}]});
    let closed =
        |name, port| json!({"name": name, "port": port, "protocol": "HTTPS", "invalid": true});
    let all = json!([own, closed("odd", 444), closed("far", 445), closed("path", 446)]);
    assert_eq!(sim.site()["listeners"], all);
    assert_eq!(sim.needed(), ["Secret n/good", "Secret n/odd"]);
    for (index, reason) in
        [(1, "InvalidCertificateRef"), (2, "RefNotPermitted"), (3, "InvalidCertificateRef")]
    {
        assert_eq!(
            sim.listener_conditions(index),
            ["True/Accepted", &format!("False/{reason}"), "False/Invalid"]
        );
    }
    assert_eq!(sim.condition("Gateway", "n/a", "ResolvedRefs"), "False/ListenersNotResolved");
    let written = json!(sim.api.objects.values().collect::<Vec<_>>()).to_string();
    assert!(!written.contains(key.lines().nth(1).unwrap()));

    let from = json!([{"group": GROUP, "kind": "Gateway", "namespace": "n"}]);
    sim.spec(
        "ReferenceGrant",
        "other/g",
        json!({"from": from, "to": [{"group": "", "kind": "Secret"}]}),
    );
    assert_eq!(sim.site()["listeners"][2]["certificates"].as_array().map(Vec::len), Some(1));
    sim.delete("ReferenceGrant", "other/g");
    assert_eq!((sim.site()["listeners"].take(), sim.needed().len()), (all.clone(), 2));

    // Nothing but the key is passed on, and a renewal that goes wrong leaves the old pair.
    let padded = format!("{}\n{key}", "\u{1}".repeat(60_000));
    for (key, resolved) in
        [(padded, "True/ResolvedRefs"), (pair().1, "False/InvalidCertificateRef")]
    {
        sim.store("Secret", "n/good", json!({"tls.crt": certificate, "tls.key": key}));
        assert_eq!(sim.site()["listeners"], all);
        assert_eq!(sim.listener_conditions(0)[1..], [resolved, "True/Programmed"]);
    }

    // A new leader that can't read it takes nothing away.
    for trouble in [Reading::Forbidden, Reading::Failed("away".into())] {
        sim.named.insert(Sim::name("Secret", "n/good"), trouble);
        sim.restart("");
        assert_eq!(sim.site()["listeners"], all);
        assert_eq!(sim.programmed("a"), "False/Pending");
    }
    // Nor does it move the name to a VIP that the site lacks.
    sim.spec("Gateway", "n/a", json!({"addresses": [{"value": "192.0.2.20"}]}));
    assert_eq!(sim.site()["addresses"], json!(sim.resolve("a")));
    let (renewed, _) = sim.tls_secret("n/good");
    assert_eq!(sim.site()["listeners"][0]["certificates"][0]["certificate"], renewed);
    sim.delete("Gateway", "n/a");
    sim.settle();
    assert!(sim.needed().is_empty());
}

#[test]
fn a_port_whose_clients_cannot_be_checked_stays_closed() {
    let mut sim = Sim::application();
    let (ca, _) = sim.tls_secret("n/s");
    sim.store("ConfigMap", "n/ca", json!({"ca.crt": ca}));
    let own = json!({"name": "s"});
    sim.listeners(
        "a",
        json!([https("a", 443, own.clone()), https("b", 444, own.clone()), https("c", 445, own)]),
    );
    let check = |name, mode| json!({"validation": {"caCertificateRefs": [{"kind": "ConfigMap", "name": name}], "mode": mode}});
    let ports = json!([{"port": 444, "tls": check("ca", "AllowInsecureFallback")}, {"port": 445, "tls": check("none", "")}]);
    sim.spec(
        "Gateway",
        "n/a",
        json!({"tls": {"frontend": {"default": check("ca", ""), "perPort": ports}}}),
    );
    let listeners = sim.site()["listeners"].take();
    let clients: Value =
        listeners.as_array().unwrap().iter().map(|l| l["clientCertificates"].clone()).collect();
    assert_eq!(clients, json!([{"ca": ca}, {"ca": ca, "optional": true}, null]));
    assert_eq!(listeners[2]["invalid"], true);
    let refused = ["False/NoValidCACertificate", "False/InvalidCACertificateRef", "False/Invalid"];
    assert_eq!(sim.listener_conditions(2), refused);
    let insecure = "InsecureFrontendValidationMode";
    assert_eq!(sim.condition("Gateway", "n/a", insecure), "True/ConfigurationChanged");

    sim.spec("Gateway", "n/a", json!({"tls": {"frontend": {"perPort": []}}}));
    sim.settle();
    assert!(!sim.get("Gateway", "n/a").to_string().contains(insecure));
}

#[test]
fn a_backend_with_a_tls_policy_is_never_reached_without_it() {
    let mut sim = Sim::application();
    let (ca, key) = sim.tls_secret("n/client");
    sim.store("ConfigMap", "n/ca", json!({"ca.crt": ca}));
    sim.spec("Service", "n/x", json!({"ports": [{"port": 80, "name": "web"}]}));
    let mut policy = |name: &str, service, section: Option<&str>, ca| {
        let target =
            json!({"group": "", "kind": "Service", "name": service, "sectionName": section});
        let names = json!([{"type": "URI", "uri": "spiffe://x"}]);
        let authorities = json!([{"kind": "ConfigMap", "name": ca}]);
        let validation =
            json!({"hostname": name, "caCertificateRefs": authorities, "subjectAltNames": names});
        sim.spec(
            "BackendTLSPolicy",
            &format!("n/{name}"),
            json!({"targetRefs": [target], "validation": validation}),
        );
    };
    policy("whole", "x", None, "none");
    policy("port", "x", Some("web"), "ca");
    policy("late", "x", Some("web"), "ca");
    policy("unused", "y", None, "unread");
    sim.spec(
        "Gateway",
        "n/a",
        json!({"tls": {"backend": {"clientCertificateRef": {"name": "client"}}}}),
    );
    let backend = |sim: &mut Sim| sim.site()["routes"][0]["rules"][0]["backends"][0].take();
    let tls = json!({
        "hostname": "port", "ca": ca, "subjectAltNames": [{"type": "URI", "uri": "spiffe://x"}],
        "clientCertificate": {"certificate": ca, "key": key},
    });
    assert_eq!(backend(&mut sim)["tls"], tls);
    let accepted = ["whole", "port", "late"].map(|name| {
        sim.condition("BackendTLSPolicy", &format!("n/{name}"), "/ancestors/0 Accepted")
    });
    assert_eq!(accepted, ["False/NoValidCACertificate", "True/Accepted", "False/Conflicted"]);
    assert_eq!(sim.needed(), ["Secret n/client", "ConfigMap n/ca", "ConfigMap n/none"]);

    sim.named.remove(&Sim::name("Secret", "n/client"));
    assert_eq!(backend(&mut sim), json!({"invalid": true}));
    assert_eq!(
        sim.condition("Gateway", "n/a", "ResolvedRefs"),
        "False/InvalidClientCertificateRef"
    );
    sim.spec("Gateway", "n/a", json!({"tls": null}));
    ["n/port", "n/late"].iter().for_each(|name| sim.delete("BackendTLSPolicy", name));
    assert_eq!(backend(&mut sim), json!({"invalid": true}));
    assert_eq!(sim.verdict("HTTPRoute", "n/a"), ["True/Accepted", "False/InvalidBackendTLS"]);

    [false, true].into_iter().for_each(|is| sim.set_installed(Kind::BackendTLSPolicy, is));
    assert_eq!(
        (backend(&mut sim), sim.programmed("a")),
        (json!({"invalid": true}), "False/Pending".into())
    );
}
