//! UDP through one chassis.

use std::{
    net::{SocketAddr, UdpSocket},
    time::Duration,
};

use tenbin_lab::{
    Device, Lab, Options,
    plan::{CLIENT, CLIENTS, FAMILIES, Family, VIP, VIPS},
    slice, wait_for,
};

use super::{
    DATAGRAM, header, proxied,
    servers::{UNBOUND, start_unbound},
};

const LENGTH_LOW_BYTE: usize = 15;
/// A TLV of the type NOOP, with one byte.
const NOOP: [u8; 4] = [4, 0, 1, 0];

/// It has yet to discover the path's MTU.
fn socket(lab: &Lab, family: Family, port: u16) -> UdpSocket {
    lab.client.sh("ip route flush cache; ip -6 route flush cache");
    let socket = lab.client.udp_socket(family);
    socket.connect(SocketAddr::new(VIPS.host(family, VIP), port)).unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    socket
}

/// Sends again after a silence or an ICMP error.
fn exchange(socket: &UdpSocket, datagram: &[u8]) -> Vec<u8> {
    let mut reply = vec![0; 9000];
    let len = wait_for(&format!("a reply to {} bytes on {socket:?}", datagram.len()), || {
        socket.send(datagram).and_then(|_| socket.recv(&mut reply)).ok()
    });
    reply[..len].into()
}

/// For the TXT record `large.example`, with 2,000 bytes of EDNS padding.
fn large_query() -> Vec<u8> {
    let head = b"\xbe\xef\0\0\0\x01\0\0\0\0\0\x01";
    let question = b"\x05large\x07example\0\0\x10\0\x01";
    let options = b"\0\0\x29\x10\0\0\0\0\0\x07\xd4\0\x0c\x07\xd0";
    [&head[..], question, options, &[0; 2000]].concat()
}

#[test]
fn every_datagram_of_any_size_has_a_header_and_no_reply_does() {
    let lab = Lab::new(Options { backends: 1, device: Device::Tap, ..Options::new(2, &["nat"]) });
    let backend = &lab.backends[0];
    let unbound = start_unbound(&lab, backend);
    let listeners = [proxied("UDP", 70, backend, 7), proxied("UDP", 53, backend, UNBOUND)];
    let chassis = lab.start_chassis(&slice(listeners));
    for family in FAMILIES {
        assert_eq!(lab.dig(family), "unbound");
        assert!(exchange(&socket(&lab, family, 53), &large_query()).starts_with(b"\xbe\xef"));
        for name in ["whoami", "large"] {
            let query = format!(" {} {name}.example.", CLIENTS.host(family, CLIENT));
            assert!(unbound.log().contains(&query), "{}", unbound.log());
        }

        // The most that fits one packet with its header, and without.
        let (fits, fills) = if family == Family::V4 { (1444, 1472) } else { (1400, 1452) };
        for len in [0, fits, fits + 1, fills, 8000] {
            let socket = socket(&lab, family, 70);
            let datagram: Vec<u8> = (0..=250).cycle().take(len).collect();
            let mut told =
                header(DATAGRAM, socket.local_addr().unwrap(), socket.peer_addr().unwrap());
            if len > fits {
                told[LENGTH_LOW_BYTE] += 4;
                told.extend(NOOP);
            }
            let wanted = [&told[..], &datagram].concat();
            for _ in 0..3 {
                assert!(exchange(&socket, &datagram) == wanted, "{len} bytes in {family:?}");
            }
        }
    }
    chassis.metrics_when("every packet to be accounted for", |metrics| metrics.balances());
}
