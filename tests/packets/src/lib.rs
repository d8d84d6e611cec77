//! Builds and takes apart packets for tests. It shares no code with the pipeline, so that the two
//! can't be wrong in the same way.

mod build;
mod dissect;
mod fragment;
pub mod pcap;
pub mod proxy;

use std::net::IpAddr;

pub use build::{
    Packet, arp_request, icmp, ip_frame, neighbour_solicitation, ping, set_hop_limit, tagged,
    too_big,
};
pub use dissect::{Ip, Seen, Tunnel};
use etherparse::checksum::Sum16BitWords;
pub use fragment::{fragments, reassemble};

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ETHERNET_LEN: usize = 14;
/// The MAC addresses of the frames that are built here.
pub const PORT_MAC: [u8; 6] = [2, 0, 0, 0, 0, 0xaa];
pub const ROUTER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 0xbb];

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

fn be16(len: usize) -> [u8; 2] {
    u16::try_from(len).expect("a 16-bit field").to_be_bytes()
}

/// The Internet checksum, which is 0 over bytes that hold their own.
pub fn checksum(bytes: &[u8]) -> [u8; 2] {
    Sum16BitWords::new().add_slice(bytes).ones_complement().to_ne_bytes()
}

/// The checksum of a TCP, UDP or ICMP message, with the pseudo-header where it has one.
pub fn transport_checksum(from: IpAddr, to: IpAddr, protocol: u8, message: &[u8]) -> [u8; 2] {
    if protocol == 1 {
        return checksum(message);
    }
    checksum(
        &[&octets(from), &octets(to), &[0, protocol][..], &be16(message.len()), message].concat(),
    )
}
