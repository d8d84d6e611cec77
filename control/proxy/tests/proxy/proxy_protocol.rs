//! Behind a chassis: the header says who the client is, and which site it came for.

use std::net::{IpAddr, SocketAddr, TcpStream};

use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use crate::rig::{Backend, HTTP, PROXIED, Peer, Rig, loopback, rule, site};

const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const GET: &str = "GET / HTTP/1.1\r\nHost: shop.example\r\n\r\n";

pub(crate) fn header(from: &str, to: &str) -> Vec<u8> {
    let [from, to] = [from, to].map(|text| text.parse::<SocketAddr>().unwrap());
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let start: &[u8] = if to.is_ipv4() { &[0x21, 0x11, 0, 12] } else { &[0x21, 0x21, 0, 36] };
    [
        SIGNATURE,
        start,
        &octets(from),
        &octets(to),
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
    ]
    .concat()
}

/// As a chassis does it.
pub(crate) fn probe(rig: &Rig) -> u16 {
    Peer::connect(rig.at(PROXIED))
        .send([SIGNATURE, &[0x20, 0, 0, 0]].concat())
        .get("probe", "/healthz")
        .status()
}

fn tenant(name: &str, addresses: Value, backend: &Backend) -> Value {
    let mut site = site(json!([rule("/", backend)]));
    (site["name"], site["addresses"]) = (json!(name), addresses);
    site
}

#[test]
fn the_headers_destination_picks_the_site_and_its_source_is_the_client() {
    let [one, two] = ["one", "two"].map(Backend::named);
    let mut rig = Rig::new();
    rig.start();
    assert_eq!((probe(&rig), rig.health()), (503, 503));
    rig.put(json!([
        tenant("one", json!(["192.0.2.1", "2001:db8::1"]), &one),
        tenant("two", json!(["192.0.2.2"]), &two)
    ]));
    assert_eq!((probe(&rig), rig.health()), (200, 200));

    for (header, backend, client) in [
        (header("203.0.113.5:1", "192.0.2.1:8080"), &one, "203.0.113.5"),
        (header("[2001:db8:c::5]:1", "[2001:db8::1]:8080"), &one, "2001:db8:c::5"),
        (header("203.0.113.6:1", "192.0.2.2:8080"), &two, "203.0.113.6"),
        (b"PROXY TCP4 203.0.113.7 192.0.2.2 1 8080\r\n".into(), &two, "203.0.113.7"),
    ] {
        let mut peer = Peer::connect(rig.at(PROXIED));
        for byte in header.chunks(1) {
            peer.send(byte);
            std::thread::yield_now();
        }
        assert_eq!(peer.ask(GET).status(), 200);
        assert_eq!(backend.last().header("x-forwarded-for"), client);
    }
    for to in ["192.0.2.3:8080", "192.0.2.1:81"] {
        let mut peer = Peer::connect(rig.at(PROXIED));
        assert_eq!(peer.send([&header("203.0.113.5:1", to), GET.as_bytes()].concat()).rest(), b"");
    }
    assert_eq!(rig.count("closed_connections_total", &[("reason", "no_site")]), 2);
}

#[test]
fn a_header_from_a_stranger_or_none_from_a_chassis_closes_the_connection() {
    let backend = Backend::named("ok");
    let rig = Rig::before(&backend);
    let proper = [&header("203.0.113.5:1", "192.0.2.1:8080"), GET.as_bytes()].concat();
    assert_eq!(Peer::connect(rig.at(PROXIED)).ask(&proper).status(), 200);

    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from((loopback(), 0)).into()).unwrap();
    socket.connect(&rig.at(PROXIED).into()).unwrap();
    let mut stranger = Peer::wrapping(TcpStream::from(socket), |socket| socket);
    let _ = stranger.try_send(&proper);
    assert_eq!(stranger.rest(), b"");
    assert_eq!(Peer::connect(rig.at(PROXIED)).send(GET).rest(), b"");
    assert_eq!(Peer::connect(rig.at(HTTP)).ask(&proper).status(), 400);

    assert_eq!(backend.seen().len(), 1);
    assert_eq!(
        ["source", "proxy_header"]
            .map(|why| rig.count("closed_connections_total", &[("reason", why)])),
        [1, 1]
    );
}
