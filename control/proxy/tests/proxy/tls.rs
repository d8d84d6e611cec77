//! TLS to clients and to backends, and what keeps tenants apart in it.

use std::{io::Write, net::TcpStream, sync::Arc};

use rcgen::{CertificateParams, KeyPair, SanType};
use rustls::{ClientConfig, ClientConnection, HandshakeKind, StreamOwned};
use serde_json::{Value, json};
use tenbin_lab::Authority;

use crate::{
    proxy_protocol::header,
    rig::{Backend, HTTPS, PROXIED, Peer, Rig, http2, rule, site},
};

fn secure(listeners: Value, backend: &Backend) -> Value {
    let mut site = site(json!([rule("/", backend)]));
    site["listeners"] = listeners;
    site
}

fn tls_backend(rig: &Rig, name: &'static str, wants_client: bool) -> Backend {
    let config = rig.server_config(name, wants_client);
    Backend::absent().answering(Some(config), move |peer, _| (peer.answer(200, name), true).1)
}

/// `None` if the proxy ended the connection, which under TLS 1.3 it may do after the handshake.
fn status(peer: Result<Peer, String>, host: &str) -> Option<u16> {
    let mut peer = peer.ok()?;
    peer.try_send(format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")).ok()?;
    Some(peer.message()?.status())
}

#[tokio::test]
async fn a_connection_serves_only_its_own_listeners_hosts() {
    let (backend, rig) = (Backend::named("ok"), Rig::new());
    let listeners =
        json!([rig.https("any", "*.shop.example"), rig.https("pay", "pay.shop.example")]);
    let rig = rig.started(json!([secure(listeners, &backend)]));
    let client = rig.h2("www.shop.example").await;
    for (host, outcome) in [
        ("www.shop.example", "200"),
        ("pay.shop.example", "421 http_request_error"),
        ("img.shop.example", "200"),
        ("other.example", "404 destination_not_found"),
    ] {
        let answer =
            http2::ask(&client, http2::request("GET", &format!("https://{host}/"), &[])).await;
        assert_eq!(answer.outcome(), outcome, "{host}");
    }
    assert_eq!(status(rig.connect_tls("pay.shop.example"), "www.shop.example"), Some(421));
    assert_eq!(backend.seen().len(), 2);

    let closed = json!({"name": "pay", "port": HTTPS, "protocol": "HTTPS", "hostname": "pay.shop.example", "invalid": true});
    rig.put(json!([secure(json!([rig.https("any", "*.shop.example"), closed]), &backend)]));
    assert!(rig.connect_tls("pay.shop.example").err().unwrap().contains("InternalError"));
    assert_eq!(status(rig.connect_tls("www.shop.example"), "pay.shop.example"), Some(421));
}

#[test]
fn client_certificates_are_verified_and_no_session_from_before_gets_round_them() {
    let (backend, rig) = (Backend::named("ok"), Rig::new());
    rig.certificate("client", "client.example");
    Authority::new(&rig.path("other-ca.pem")).issue(&rig.path("stranger"), "client.example");
    let mut shop = secure(json!([rig.https("shop", "shop.example")]), &backend);
    let rig = rig.started(json!([shop]));
    let [nobody, client, stranger] =
        [None, Some("client"), Some("stranger")].map(|own| Arc::new(rig.client_config(own)));
    let visit = |config: &Arc<ClientConfig>| {
        let mut is_resumed = false;
        let inspect = |tls: &ClientConnection| {
            is_resumed = tls.handshake_kind() == Some(HandshakeKind::Resumed)
        };
        let peer = Rig::shake_hands(
            TcpStream::connect(rig.at(HTTPS)).unwrap(),
            "shop.example",
            config,
            inspect,
        );
        (status(peer, "shop.example"), is_resumed)
    };
    assert_eq!([visit(&nobody), visit(&nobody)], [(Some(200), false), (Some(200), true)]);
    let mut from_before = rig.connect_tls("shop.example").unwrap();
    assert_eq!(from_before.get("shop.example", "/").status(), 200);

    shop["listeners"][0]["clientCertificates"] = json!({"ca": rig.read("ca.pem")});
    rig.put(json!([shop]));
    assert_eq!([visit(&nobody), visit(&stranger)], [(None, false); 2]);
    let answer = from_before.get("shop.example", "/");
    assert_eq!((answer.status(), &*answer.header("connection")), (421, "close"));
    let lines = rig.read("client.pem").lines().filter(|l| !l.starts_with('-')).collect::<String>();
    for is_resumed in [false, true] {
        assert_eq!(visit(&client), (Some(200), is_resumed));
        assert_eq!(backend.last().header("client-cert"), format!(":{lines}:"));
    }

    shop["listeners"][0]["clientCertificates"]["optional"] = json!(true);
    rig.put(json!([shop]));
    for (config, is_verified) in
        [(&nobody, false), (&stranger, false), (&stranger, false), (&client, true)]
    {
        assert_eq!(visit(config).0, Some(200));
        assert_eq!(backend.last().header("client-cert").is_empty(), !is_verified);
    }
}

/// Cuts the ClientHello into records of 100 bytes, and sends those in pieces of 70.
fn connect_in_pieces(rig: &Rig, name: &'static str) -> Peer {
    let mut tls =
        ClientConnection::new(rig.client_config(None).into(), name.try_into().unwrap()).unwrap();
    let (mut hello, mut socket) = (vec![], TcpStream::connect(rig.at(HTTPS)).unwrap());
    tls.write_tls(&mut hello).unwrap();
    assert!(hello.len() > 1200, "it should have a post-quantum key share");
    let record = |part: &[u8]| [&hello[..3], &part.len().to_be_bytes()[6..], part].concat();
    socket.set_nodelay(true).unwrap();
    for piece in hello[5..].chunks(100).flat_map(record).collect::<Vec<_>>().chunks(70) {
        socket.write_all(piece).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    Peer::wrapping(socket, |socket| StreamOwned::new(tls, socket))
}

#[test]
fn a_hello_in_pieces_is_terminated_or_passed_through_by_its_name() {
    let rig = Rig::new();
    rig.certificate("inner", "pass.example");
    let (web, inner, plain) =
        (Backend::named("web"), tls_backend(&rig, "inner", false), Backend::named("plain"));
    let mut stream = rig.https("stream", "stream.example");
    stream["protocol"] = json!("TLS");
    let route = |name, hostnames, backend: &Backend| json!({"name": name, "listeners": [name], "hostnames": hostnames, "rules": [{"backends": [backend.reference()]}]});
    let mut shop = json!({
        "name": "shop",
        "listeners": [rig.https("web", "web.example"), stream, {"name": "pass", "port": HTTPS, "protocol": "TLS", "hostname": "*.example"}],
        "routes": [route("web", vec![], &web), route("stream", vec![], &plain), route("pass", vec!["pass.example"], &inner)],
    });
    let rig = rig.started(json!([shop]));
    for (name, answer) in
        [("web.example", "web"), ("stream.example", "plain"), ("pass.example", "inner")]
    {
        assert_eq!(connect_in_pieces(&rig, name).get(name, "/").text(), answer);
    }
    // Those two are streams of bytes, to which nothing is added.
    assert_eq!([&plain, &inner].map(|backend| backend.last().headers.len()), [1, 1]);
    assert_eq!(rig.logged("host", "pass.example")["protocol"], "TLS");

    let address = rig.ip.to_string();
    shop["routes"][2]["rules"][0]["backends"] = json!([]);
    rig.put(json!([shop]));
    for name in ["pass.example", "unrouted.example", "shop.test", &address] {
        assert_eq!(rig.connect_tls(name).err().unwrap(), "unexpected end of file", "{name}");
    }
    let web_only = json!({"name": "shop", "listeners": [shop["listeners"][0]]});
    rig.put(json!([web_only]));
    assert!(rig.connect_tls("shop.test").err().unwrap().contains("UnrecognisedName"));
    assert!(Peer::connect(rig.at(HTTPS)).get("web.example", "/").text().contains("takes TLS"));

    // A client gives no name for an address. Of several certificates, it gets the first.
    let certificates = [rig.certificate("bare", &address), rig.certificate("named", "shop.test")];
    shop["listeners"][0] =
        json!({"name": "web", "port": HTTPS, "protocol": "HTTPS", "certificates": certificates});
    rig.put(json!([shop]));
    assert_eq!(
        [&address, "shop.test"].map(|name| status(rig.connect_tls(name), name)),
        [Some(200); 2]
    );
}

#[test]
fn tenants_with_one_hostname_and_one_backend_share_nothing() {
    let rig = Rig::new();
    rig.certificate("backend", "inner.example");
    Authority::new(&rig.path("other-ca.pem"));
    let backend = tls_backend(&rig, "backend", false);
    let tenants = [("one", "ca.pem"), ("two", "ca.pem"), ("three", "other-ca.pem")];
    let sites = tenants.iter().zip(1..).map(|((name, ca), host)| {
        let mut site = secure(json!([rig.https(name, "shop.example")]), &backend);
        (site["name"], site["addresses"]) = (json!(name), json!([format!("192.0.2.{host}")]));
        site["routes"][0]["rules"][0]["backends"][0]["tls"] =
            json!({"hostname": "inner.example", "ca": rig.read(ca)});
        site
    });
    let sites = Value::from_iter(sites);
    let rig = rig.started(sites);
    // One configuration, so each visit offers the last tenant's ticket.
    let config = rig.client_config(None).into();
    let visit = |host: usize| {
        let mut socket = TcpStream::connect(rig.at(PROXIED)).unwrap();
        socket.write_all(&header("203.0.113.5:1", &format!("192.0.2.{host}:{HTTPS}"))).unwrap();
        let own =
            tenbin_api::secrets::Secret::read(&rig.path(&format!("{}.pem", tenants[host - 1].0)));
        let inspect = |tls: &ClientConnection| {
            assert_eq!(tls.peer_certificates().unwrap(), own.unwrap().certificates().unwrap())
        };
        Rig::shake_hands(socket, "shop.example", &config, inspect)
            .unwrap()
            .get("shop.example", "/")
            .outcome()
    };
    assert_eq!(
        [1, 2, 3, 1, 2].map(visit),
        ["200", "200", "502 tls_certificate_error", "200", "200"]
    );
    let connections: Vec<_> = backend.seen().iter().map(|(connection, _)| *connection).collect();
    assert_eq!(connections, [0, 1, 0, 1]);
}

#[test]
fn a_backend_is_verified_by_its_name_or_by_the_alternative_names() {
    let rig = Rig::new();
    let (mut params, key) =
        (CertificateParams::new(["inner.example".into()]).unwrap(), KeyPair::generate().unwrap());
    params.subject_alt_names.push(SanType::URI("spiffe://shop/web".try_into().unwrap()));
    rig.write("backend.pem", params.self_signed(&key).unwrap().pem());
    rig.write("backend.key", key.serialize_pem());
    let (own, ca) = (rig.certificate("proxy", "proxy.example"), rig.read("backend.pem"));
    let (backend, plain) =
        (tls_backend(&rig, "backend", true), Backend::raw(|mut peer, _| peer.answer(400, "")));
    let rig = rig.started(json!([]));
    let [uri, host] = [("URI", "uri"), ("Hostname", "hostname")]
        .map(|(kind, key)| move |name: &str| json!({"hostname": "sni.example", "subjectAltNames": [{"type": kind, key: name}]}));
    let refused = "502 tls_certificate_error";
    for (backend, changes, outcome) in [
        (&backend, json!({}), "200"),
        (&backend, json!({"hostname": "other.example"}), refused),
        (&backend, json!({"ca": rig.read("ca.pem")}), refused),
        (&backend, uri("spiffe://shop/web"), "200"),
        (&backend, uri("spiffe://shop/db"), refused),
        (&backend, host("inner.example"), "200"),
        (&backend, host("*.example"), "200"),
        (&backend, host("sni.example"), refused),
        (&backend, json!({"clientCertificate": null}), "502 tls_alert_received"),
        (&backend, json!({"ca": "nonsense"}), "500 proxy_configuration_error"),
        (&plain, json!({}), "502 tls_protocol_error"),
    ] {
        let mut tls = json!({"hostname": "inner.example", "ca": ca, "clientCertificate": own});
        tls.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        rig.put(json!([site(
            json!([{"backends": [{"endpoints": [backend.address], "tls": tls}]}])
        )]));
        assert_eq!(rig.get("/").outcome(), outcome, "{changes}");
    }
}

#[test]
fn a_bad_certificate_or_expression_fails_alone_and_leaves_a_good_one_in_place() {
    let (backend, rig) = (Backend::named("ok"), Rig::new());
    let mut shop =
        secure(json!([rig.https("a", "a.example"), rig.https("b", "b.example")]), &backend);
    let matching = |value: &str| {
        let matches = json!([{"path": {"type": "RegularExpression", "value": value}}]);
        json!({"name": "pattern", "rules": [{"matches": matches}]})
    };
    shop["routes"].as_array_mut().unwrap().push(matching("/x+"));
    let mut broken = shop.clone();
    broken["listeners"][0]["certificates"][0]["key"] = rig.pair("b")["key"].clone();
    broken["routes"][1] = matching("/x{1000}{1000}");
    let rig = rig.started(json!([broken]));
    let faults = || {
        Vec::from_iter(
            rig.status()["faults"].as_array().unwrap().iter().map(|f| f["reason"].to_string()),
        )
    };
    let pattern_answers =
        || rig.connect_tls("b.example").unwrap().get("b.example", "/xx").status() == 500;

    assert!(rig.connect_tls("a.example").err().unwrap().contains("InternalError"));
    assert!(!pattern_answers());
    let [route, listener] = &faults()[..] else { panic!("{:?}", faults()) };
    assert!(
        route.contains("exceeded limit") && listener.contains("the key does not go with"),
        "{route} {listener}"
    );

    rig.put(json!([shop]));
    assert_eq!(faults(), [""; 0]);
    for again in ["(", "a)|(b"] {
        broken["routes"][1] = matching(again);
        rig.put(json!([broken]));
        assert!(
            status(rig.connect_tls("a.example"), "a.example") == Some(200) && pattern_answers()
        );
        assert!(faults().len() == 2 && faults().iter().all(|fault| fault.contains("last good")));
    }
    assert_eq!(rig.count("site_faults", &[("site", "shop")]), 2);
}

/// For `own.example`, and for the first six days of a year.
fn six_days(year: i32) -> Value {
    let mut params = CertificateParams::new(["own.example".into()]).unwrap();
    [params.not_before, params.not_after] = [1, 7].map(|day| rcgen::date_time_ymd(year, 1, day));
    let key = KeyPair::generate().unwrap();
    json!({"certificate": params.self_signed(&key).unwrap().pem(), "key": key.serialize_pem()})
}

#[test]
fn a_certificate_that_has_expired_gives_way_to_a_later_one_for_its_name() {
    let rig = Rig::new();
    let certificates = [six_days(2020), rig.certificate("own", "own.example")];
    let listener =
        json!({"name": "l", "port": HTTPS, "protocol": "HTTPS", "certificates": certificates});
    let rig = rig.started(json!([{"name": "shop", "listeners": [listener]}]));
    assert_eq!(rig.connect_tls("own.example").err(), None);
}

#[test]
fn the_metrics_say_when_a_sites_own_certificate_expires() {
    let pair = six_days(2030);
    let listener =
        json!({"name": "l", "port": HTTPS, "protocol": "HTTPS", "certificates": [pair, pair]});
    let rig = Rig::serving(json!([{"name": "shop", "listeners": [listener]}]));
    let labels = [("site", "shop"), ("listener", "l"), ("name", "own.example")];
    let values = ["expiry_timestamp", "lifetime"]
        .map(|it| rig.count(&format!("certificate_{it}_seconds"), &labels));
    assert_eq!(values, [1_893_974_400, 6 * 86_400]);
}
