//! The PROXY protocol between kernel TCP and real servers, on paths that lose what matters most.

mod client;
mod datagrams;
mod failover;
mod probes;
mod rule;
mod servers;
mod streams;

use std::net::{IpAddr, SocketAddr};

use serde_json::Value;
use tenbin_lab::{Backend, listener, plan::FAMILIES};

const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// The low half of a header's 14th byte.
const STREAM: u8 = 1;
const DATAGRAM: u8 = 2;

/// Written from the specification, and not with the code under test.
fn header(transport: u8, client: SocketAddr, vip: SocketAddr) -> Vec<u8> {
    let [from, to] = [client, vip].map(|end| match end.ip() {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    });
    let (family, len) = if client.is_ipv4() { (0x10, 12) } else { (0x20, 36) };
    let ports = [client.port().to_be_bytes(), vip.port().to_be_bytes()];
    [SIGNATURE, &[0x21, family | transport, 0, len], &from, &to, ports.as_flattened()].concat()
}

/// A listener with the header, for one port of one backend in both families.
fn proxied(protocol: &str, port: u16, backend: &Backend, backend_port: u16) -> Value {
    let mut proxied = listener(protocol, port, "nat", FAMILIES.map(|f| backend.address(f)));
    (0..2).for_each(|index| proxied["backends"][index]["port"] = backend_port.into());
    proxied["proxyProtocol"] = "v2".into();
    proxied
}
