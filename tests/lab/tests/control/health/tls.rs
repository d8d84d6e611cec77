//! `HTTPS` probes of nginx, and `GRPC` probes of etcd.

use std::fs;

use serde_json::{Value, json};
use tenbin_api::Health::{self, *};
use tenbin_lab::{
    Options, Site, TlsServer,
    plan::{Family::V4, VIPS},
    slice, wait_until,
};

use super::{await_verdict, to_first_backend};
use crate::{serve, start};

const OTHER_NAME: &str = "the certificate is for another name";

/// Checks each case in `nat` and through a tunnel, and each of `proxied` behind a PROXY header.
fn assert_verdicts(
    site: &Site,
    cases: &[(Value, Health, &str)],
    proxied: &[(Value, Health, &str)],
) {
    let plain = cases.iter().flat_map(|case| ["nat", "gre"].map(|mode| (case, mode, None)));
    let all = plain.chain(proxied.iter().map(|case| (case, "nat", Some("v2")))).zip(1..);
    let listeners = all.clone().map(|(((check, ..), mode, header), port)| {
        let mut listener = to_first_backend(site, ("TCP", port), mode, check.clone());
        listener["proxyProtocol"] = header.into();
        listener["healthCheck"]["intervalMillis"] = 1000.into();
        listener
    });
    serve(site, &slice(listeners));
    all.for_each(|(((_, health, reason), ..), port)| await_verdict(site, port, *health, reason));
}

fn with(mut check: Value, more: Value) -> Value {
    check.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    check
}

#[test]
fn https_probes_name_the_server_and_verify_it_if_asked() {
    let (site, _chassis) = start(Options { backends: 1, ..Options::new(1, &["nat", "gre"]) });
    let nginx = TlsServer::start(&site.lab);
    let stranger = fs::read_to_string(site.path("ca.pem")).unwrap();
    let own = fs::read_to_string(site.lab.folder().join("shop.pem")).unwrap();
    let https = |more| with(json!({"protocol": "HTTPS", "port": TlsServer::PORT}), more);
    let verified = |host: &str, ca: &str| https(json!({"host": host, "verify": true, "ca": ca}));
    let unknown = "the certificate is from an unknown CA";
    let shop = || verified("shop.example:443", &nginx.ca);
    let cases = [
        (https(json!({"expect": "SNI <>"})), Up, "HTTP 200"),
        (https(json!({"host": "other.example", "expect": "SNI <other.example>"})), Up, "HTTP 200"),
        (https(json!({"expect": "none"})), Down, "HTTP 200, but the body lacks what is expected"),
        (with(shop(), json!({"expect": "SNI <shop.example> TLSv1.3"})), Up, "HTTP 200"),
        (with(shop(), json!({"port": TlsServer::TLS12_PORT, "expect": "TLSv1.2"})), Up, "HTTP 200"),
        (verified("other.example", &nginx.ca), Down, OTHER_NAME),
        (https(json!({"verify": true, "ca": nginx.ca})), Down, OTHER_NAME),
        (verified("shop.example", &stranger), Down, unknown),
        (verified("shop.example", &own), Up, "HTTP 200"),
        (verified("other.example", &own), Down, OTHER_NAME),
        (https(json!({"host": "shop.example", "verify": true})), Down, unknown),
        (https(json!({"port": 80})), Down, "the answer is not TLS"),
        (json!({"protocol": "GRPC", "port": 80}), Down, "the answer is not HTTP/2"),
        (
            json!({"protocol": "GRPC", "port": TlsServer::PORT, "tls": true}),
            Down,
            "the answer is not gRPC",
        ),
    ];
    let proxied = with(shop(), json!({"port": TlsServer::PROXIED_PORT}));
    assert_verdicts(&site, &cases, &[(proxied, Up, "HTTP 200")]);
}

#[test]
fn a_tenant_whose_handshakes_hang_holds_up_nobody_else() {
    let (site, _chassis) = start(Options { backends: 1, ..Options::new(1, &["nat"]) });
    let (_nginx, backend) = (TlsServer::start(&site.lab), &site.lab.backends[0]);
    backend.host.filter("input", "tcp dport >= 10000 drop");
    let on = |port, check| to_first_backend(&site, ("TCP", port), "nat", check);
    let hour =
        json!({"protocol": "HTTPS", "intervalMillis": 3_600_000, "timeoutMillis": 3_600_000});
    // More than the thread has sockets.
    let hanging = [10_000, 20_000].map(|first: u16| {
        let mut listener = on(first, hour.clone());
        let on_port = |port| json!({"address": backend.address(V4), "port": port});
        listener["backends"] = (first..first + 2100).map(on_port).collect();
        listener
    });
    serve(&site, &slice([]));
    let greedy =
        json!({"name": "greedy/web/0", "addresses": [VIPS.host(V4, 11)], "listeners": hanging});
    site.remote(1).patch("lab", &json!({"upsert": [greedy]})).unwrap();
    wait_until("the tenant to reach its share", || {
        let query = tenbin_api::ListenerQuery { port: Some(20_000), ..Default::default() };
        let found = site.remote(1).backends(&query).remove(0).backends.unwrap();
        found.last().unwrap().reason.contains("this tenant's share")
    });

    let modest = slice([on(443, json!({"protocol": "HTTPS"})), on(80, json!({}))]);
    site.remote(1).patch("lab", &json!({"upsert": modest["instances"]})).unwrap();
    await_verdict(&site, 443, Up, "HTTP 200");
    await_verdict(&site, 80, Up, "connected");
}

/// etcd is among the cluster tests' programs.
#[cfg(feature = "cluster")]
#[test]
fn grpc_probes_ask_a_real_health_service() {
    use tenbin_lab::{Process, unpacked};

    let (site, _chassis) = start(Options { backends: 1, ..Options::new(1, &["nat", "gre"]) });
    let (nginx, host) = (TlsServer::start(&site.lab), &site.lab.backends[0].host);
    let mut etcd = host.command(unpacked("kubernetes/etcd"));
    etcd.current_dir(site.lab.folder()).args([
        "--data-dir=etcd",
        "--listen-client-urls=http://[::]:2379,https://[::]:2479",
        "--advertise-client-urls=http://127.0.0.1:2379",
        "--listen-peer-urls=http://127.0.0.1:2380",
        "--cert-file=shop.pem",
        "--key-file=shop.key",
    ]);
    let etcd = Process::start(&mut etcd, &site.path("etcd.log"));
    let grpc = |more| with(json!({"protocol": "GRPC", "port": 2379}), more);
    let secure = |host| {
        grpc(json!({"port": 2479, "tls": true, "verify": true, "ca": nginx.ca, "host": host}))
    };
    let cases = [
        (grpc(json!({})), Up, "gRPC SERVING"),
        (
            grpc(json!({"service": "shop.Cart"})),
            Down,
            "gRPC NOT_FOUND: the server doesn't know the service",
        ),
        (secure("shop.example"), Up, "gRPC SERVING"),
        (secure("other.example"), Down, OTHER_NAME),
    ];
    let proxied = grpc(json!({"port": TlsServer::PROXIED_GRPC_PORT}));
    assert_verdicts(&site, &cases, &[(proxied, Up, "gRPC SERVING")]);
    drop(etcd);
    await_verdict(&site, 1, Down, "connection refused");
}
