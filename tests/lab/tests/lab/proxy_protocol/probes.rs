//! Health probes of listeners with a header.

use std::{
    io::Read,
    net::{Ipv6Addr, TcpListener},
};

use serde_json::json;
use tenbin_api::{Health::*, ListenerQuery};
use tenbin_lab::{Options, Site, label, slice, wait_for};

use super::{
    SIGNATURE, proxied,
    servers::{HAPROXY_HTTP, Server, UNBOUND, start_nginx_and_haproxy, start_unbound},
};

/// The command LOCAL, with no family and no addresses.
const LOCAL: &[u8] = &[0x20, 0, 0, 0];
/// A query for the root's NS records, whose ID is 0xbeef.
const DNS_QUERY: &str = "beef000000010000000000000000020001";

#[test]
fn every_kind_of_probe_sends_a_header_unless_its_check_says_not_to() {
    let site = Site::new(Options { backends: 1, ..Options::new(1, &["nat"]) });
    let backend = &site.lab.backends[0];
    let _servers = (start_nginx_and_haproxy(&site.lab, backend), start_unbound(&site.lab, backend));
    let recorder = backend.host.enter(|| TcpListener::bind((Ipv6Addr::UNSPECIFIED, 9))).unwrap();
    let chassis = site.start(&site.settings(1, &[label("lab", 0, 100)]));

    let (nginx, local) = (Server::Nginx as u16, [SIGNATURE, LOCAL].concat());
    let echo = format!("{}01", local.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    let http = || json!({"protocol": "HTTP"});
    let udp = |send, expect| json!({"protocol": "UDP", "encoding": "hex", "send": send, "expect": expect});
    let cases = [
        (true, 9, json!({}), Up, "connected"),
        (true, nginx, http(), Up, "HTTP 200"),
        (true, HAPROXY_HTTP, http(), Up, "HTTP 200"),
        (true, 7, udp("01", echo.as_str()), Up, "replied"),
        (true, UNBOUND, udp(DNS_QUERY, "beef"), Up, "replied"),
        // Port 80 expects no header.
        (true, nginx, json!({"protocol": "HTTP", "port": 80}), Down, "HTTP 400"),
        (
            true,
            nginx,
            json!({"protocol": "HTTP", "port": 80, "proxyHeader": false}),
            Up,
            "HTTP 200",
        ),
        // But for the header it is the probe of an earlier case, and must not share that one's result.
        (false, 7, udp("01", echo.as_str()), Down, "the reply lacks what is expected"),
    ];
    let listeners = cases.iter().zip(1..).map(|((has_header, backend_port, check, ..), port)| {
        let mut listener = proxied("TCP", port, backend, *backend_port);
        listener["proxyProtocol"] = has_header.then_some("v2").into();
        listener["healthCheck"] = check.clone();
        listener
    });
    chassis.wait_until_ready();
    site.remote(1).put(&slice(listeners));

    for (case @ (has_header, .., health, reason), port) in cases.iter().zip(1..) {
        let query = ListenerQuery { port: Some(port), ..ListenerQuery::default() };
        let listeners = wait_for(&format!("{case:?}"), || {
            Some(site.remote(1).backends(&query)).filter(|listeners| {
                let mut backends = listeners.iter().flat_map(|l| l.backends.iter().flatten());
                backends.all(|backend| backend.health == *health && backend.reason == *reason)
            })
        });
        assert!(listeners.iter().map(|l| l.proxy_protocol.is_some()).eq([*has_header; 2]));
    }
    recorder.set_nonblocking(true).unwrap();
    for _ in 0..2 {
        let (mut stream, _) = wait_for("a probe's connection", || recorder.accept().ok());
        let mut received = vec![];
        stream.read_to_end(&mut received).expect("an orderly close");
        assert_eq!(received, local);
    }
}
