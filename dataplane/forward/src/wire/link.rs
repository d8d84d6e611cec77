//! What the link layer needs of the pipeline's formats: announcements, and a bond's hash.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{ArpOperation, IpNumber};

use super::{ETHER_TYPE_AT, Family, compose, ip_of, read_u16, read_u32, write};
use crate::{Buffer, HeapBuffer, Mac};

/// Tells every host on a link that the address is now at `mac` (RFC 5227, 2.3; RFC 4861, 7.2.6).
pub fn announcement(mac: Mac, address: IpAddr) -> Option<Vec<u8>> {
    const ALL_NODES: Mac = [0x33, 0x33, 0, 0, 0, 1];
    let mut frame = HeapBuffer::new(&[]);
    let to = match address {
        IpAddr::V4(own) => {
            compose::arp(&mut frame, ArpOperation::REQUEST, (mac, own), ([0; 6], own))
                .map(|()| [0xff; 6])
        }
        IpAddr::V6(own) => {
            compose::neighbour_advertisement(&mut frame, (mac, own), Ipv6Addr::UNSPECIFIED)
                .map(|()| ALL_NODES)
        }
    };
    write(frame.data_mut(), 0, [to?, mac].as_flattened())?;
    Some(frame.data().into())
}

/// The same for all of a flow's frames that go one way, and 0 for a frame that is not IP.
#[inline]
pub fn flow_hash(frame: &[u8]) -> u8 {
    let sum = match read_u16(frame, ETHER_TYPE_AT) {
        Some(Ipv4Addr::ETHER_TYPE | Ipv6Addr::ETHER_TYPE) => sum_of_flow(ip_of(frame)),
        _ => None,
    };
    let sum = sum.unwrap_or(0);
    (sum ^ sum >> 16).wrapping_mul(0x9e37_79b1).to_be_bytes()[0]
}

#[inline(always)]
fn sum_of_flow(packet: &[u8]) -> Option<u32> {
    const GRE_LEN: usize = 4;
    let (outer, protocol, payload) = sum_of_header(packet)?;
    // These tunnels have no ports, and a few backends would leave a member idle.
    let inner = match protocol {
        IpNumber::IPV4 | IpNumber::IPV6 => sum_of_header(payload),
        IpNumber::GRE => payload.get(GRE_LEN..).and_then(sum_of_header),
        _ => None,
    };
    Some(outer.wrapping_add(inner.map_or(0, |(sum, ..)| sum)))
}

/// Of the addresses, and of the ports unless it is a fragment. With the protocol and the payload.
#[inline(always)]
fn sum_of_header(packet: &[u8]) -> Option<(u32, IpNumber, &[u8])> {
    const FRAGMENT_BITS: u16 = 0x3fff;
    let (addresses, protocol, len) = match packet.first()? {
        0x45 if read_u16(packet, 6)? & FRAGMENT_BITS == 0 => (12..20, *packet.get(9)?, 20),
        0x40..0x50 => (12..20, u8::MAX, 20),
        _ => (8..40, *packet.get(6)?, 40),
    };
    let (words, protocol) = (packet.get(addresses)?.as_chunks().0, IpNumber(protocol));
    let payload = packet.get(len..)?;
    let ports = read_u32(payload, 0).filter(|_| matches!(protocol, IpNumber::TCP | IpNumber::UDP));
    let add = |sum: u32, &word| sum.rotate_left(5).wrapping_add(u32::from_be_bytes(word));
    Some((words.iter().fold(ports.unwrap_or(0), add), protocol, payload))
}
