//! Version 2 of HAProxy's PROXY protocol.

use std::net::{IpAddr, SocketAddr};

use arrayvec::ArrayVec;
use tenbin_slice::Protocol;

use super::{
    ETHERNET_LEN, Family, Ip, Tuple, UDP_LEN,
    checksum::{self, Sum},
    fragment, ip_of_mut, read_u16,
    rewrite::{self, UDP_CHECKSUM_AT},
    write, write_u16,
};
use crate::Buffer;

/// For IPv6, padded.
pub const MAX_LEN: usize = 56;

const SIGNATURE: &[u8; 12] = b"\r\n\r\n\0\r\nQUIT\n";
const VERSION_AND_COMMAND: u8 = 0x21;
const LENGTH_AT: usize = 14;
const FIXED_LEN: usize = 16;
/// A NOOP field, which makes either family's header a multiple of 8 bytes.
const PADDING: [u8; 4] = [0x04, 0, 1, 0];
const UDP_LENGTH_AT: usize = 4;

pub type Header = ArrayVec<u8, MAX_LEN>;

/// If the two ends differ in family, the one in IPv4 is mapped into IPv6.
pub fn encode(protocol: Protocol, client: SocketAddr, vip: SocketAddr) -> Header {
    let mut header = Header::from_iter(*SIGNATURE);
    let transport = if protocol == Protocol::Tcp { 1 } else { 2 };
    if let (IpAddr::V4(client), IpAddr::V4(vip)) = (client.ip(), vip.ip()) {
        header.extend([VERSION_AND_COMMAND, 0x10 | transport, 0, 12]);
        header.extend([client, vip].into_iter().flat_map(|address| address.octets()));
    } else {
        header.extend([VERSION_AND_COMMAND, 0x20 | transport, 0, 36]);
        header.extend([client, vip].into_iter().flat_map(|end| match end.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        }));
    }
    header.extend([client, vip].into_iter().flat_map(|end| end.port().to_be_bytes()));
    header
}

/// For a client's tuple.
pub(crate) fn of<A: Family>(Tuple { source, destination, protocol }: &Tuple<A>) -> Header {
    encode(*protocol, source.socket(), destination.socket())
}

#[inline(always)]
pub(crate) const fn len<A: Family>() -> usize {
    FIXED_LEN + 2 * A::LEN + 4
}

/// By how much a datagram grows. In one that is in fragments, the header is padded so that the
/// later ones need only move.
fn datagram_growth<A: Family>(ip: &Ip<A>) -> usize {
    len::<A>() + if ip.fragment.is_some() { PADDING.len() } else { 0 }
}

/// By how much [`add_to_datagram`] makes this packet longer.
pub(crate) fn packet_growth<A: Family>(ip: &Ip<A>) -> usize {
    if ip.starts_datagram() { datagram_growth(ip) } else { 0 }
}

/// Puts the header in front of a UDP payload, or moves a later fragment on to make room for it.
/// Returns `None` if the datagram would be too long.
pub(crate) fn add_to_datagram<A: Family>(
    frame: &mut impl Buffer,
    ip: &Ip<A>,
    client: &Tuple<A>,
) -> Option<()> {
    let growth = datagram_growth(ip);
    if !ip.starts_datagram() {
        return fragment::shift(ip_of_mut(frame.data_mut()), ip, growth);
    }
    let mut header = of(client);
    if ip.fragment.is_some() {
        header.extend(PADDING);
        write_u16(&mut header, LENGTH_AT, (growth - FIXED_LEN).try_into().ok()?)?;
    }
    let payload_at = ETHERNET_LEN + ip.payload_at + UDP_LEN;
    let frame = frame.reframe(-growth.cast_signed(), ETHERNET_LEN + ip.len + growth)?;
    frame.get_mut(..growth + payload_at)?.copy_within(growth.., 0);
    write(frame, payload_at, &header)?;
    let packet = ip_of_mut(frame);
    rewrite::set_len::<A>(packet, ip.len + growth)?;

    let udp = packet.get_mut(ip.payload_at..)?;
    let old = read_u16(udp, UDP_LENGTH_AT)?;
    let new = old.checked_add(growth.try_into().ok()?)?;
    write_u16(udp, UDP_LENGTH_AT, new)?;
    match read_u16(udp, UDP_CHECKSUM_AT)? {
        0 => Some(()),
        sum => {
            // The length is in the pseudo-header too.
            let sum =
                checksum::updated(sum, Sum::default() + old + old, Sum::of(header) + new + new);
            write_u16(udp, UDP_CHECKSUM_AT, checksum::for_udp(sum))
        }
    }
}

/// For as much of a datagram's data as an ICMP error quotes, which QUIC compares with what it sent.
/// Moves the client's own to the front, and returns how many bytes that frees at the end.
pub(crate) fn remove_from_quote(data: &mut [u8]) -> usize {
    if !data.iter().zip(SIGNATURE).all(|(quoted, ours)| quoted == ours) {
        return 0;
    }
    let stated = read_u16(data, LENGTH_AT).map_or(0, usize::from);
    let len = data.len().min(FIXED_LEN + stated);
    data.copy_within(len.., 0);
    len
}
