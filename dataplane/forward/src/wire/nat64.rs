//! From one family's headers to the other's, as RFC 7915 has it. The addresses come from the flow.

use etherparse::{IpFragOffset, IpNumber, Ipv6FragmentHeader};
use tenbin_slice::Protocol;

use super::{
    ETHER_TYPE_AT, ETHERNET_LEN, Family, Fragment, ICMP_LEN, IPV6_MIN_MTU, Ip, IpHeader, Tuple,
    checksum::{self, Change, Sum},
    ip_of, ip_of_mut, ports_on_wire, read, read_u16, read_u32,
    rewrite::{self, UDP_CHECKSUM_AT},
    write, write_u16,
};
use crate::Buffer;

/// With a fragment header.
pub(crate) const LONGEST_HEADERS: usize = 48;
/// What IPv6's header has over IPv4's.
const GROWTH: usize = 20;
const IPV4_FRAGMENT_AT: usize = 6;

/// What goes from a packet's headers into the new ones.
#[derive(Clone, Copy)]
pub(crate) struct Headers {
    /// Of the old ones, with any options and extension headers. Those have no equivalent.
    len: usize,
    payload_len: usize,
    class: u8,
    pub(crate) hop_limit: u8,
    fragment: Option<Fragment>,
    /// For IPv4. An IPv6 sender never goes under 1,280 bytes, so routers must split what is smaller.
    pub(crate) dont_fragment: bool,
    addresses: Sum,
}

impl Headers {
    /// For a packet of `len` bytes that is whole, and has no options.
    #[inline(always)]
    pub(crate) fn plain<A: Family>(packet: &[u8], len: usize) -> Option<Self> {
        let payload_len = len.checked_sub(A::HEADER_LEN)?;
        Some(Self {
            len: A::HEADER_LEN,
            payload_len,
            class: A::class(packet)?,
            hop_limit: *packet.get(A::HOP_LIMIT_AT)?,
            fragment: None,
            dont_fragment: A::HEADER_LEN + payload_len > IPV6_MIN_MTU,
            addresses: Sum::of(packet.get(A::SOURCE_AT..A::HEADER_LEN)?),
        })
    }

    /// For any packet or quote. `None` if it can't be translated.
    pub(crate) fn of<A: Family>(packet: &[u8], ip: &Ip<A>) -> Option<Self> {
        // Leaving out a header that was fragmented with the data would move all the rest.
        ip.fragment.is_none_or(|fragment| fragment.data_at == ip.payload_at).then_some(())?;
        (A::IS_V6 || !has_source_route(packet.get(A::HEADER_LEN..ip.payload_at)?)).then_some(())?;
        let plain = Self::plain::<A>(packet, A::HEADER_LEN + ip.len - ip.payload_at)?;
        let dont_fragment = plain.dont_fragment && ip.fragment.is_none();
        Some(Self { len: ip.payload_at, fragment: ip.fragment, dont_fragment, ..plain })
    }

    /// Of the packet in the family `B`.
    #[inline(always)]
    pub(crate) fn packet_len<B: Family>(&self) -> usize {
        self.new_len::<B>() + self.payload_len
    }

    #[inline(always)]
    fn new_len<B: Family>(&self) -> usize {
        if B::IS_V6 && self.fragment.is_some() { LONGEST_HEADERS } else { B::HEADER_LEN }
    }

    /// Writes the new headers, and returns their length. `id` is for IPv4 that is no fragment.
    #[inline(always)]
    pub(crate) fn write<B: Family>(
        &self,
        out: &mut [u8],
        tuple: &Tuple<B>,
        id: u16,
    ) -> Option<usize> {
        let (len, protocol) = (self.new_len::<B>(), tuple.protocol as u8);
        let header = IpHeader {
            source: tuple.source.address,
            destination: tuple.destination.address,
            protocol: if len > B::HEADER_LEN {
                IpNumber::IPV6_FRAGMENTATION_HEADER.0
            } else {
                protocol
            },
            payload_len: (self.packet_len::<B>() - B::HEADER_LEN).try_into().ok()?,
            class: self.class,
            hop_limit: self.hop_limit,
            flow_label: 0,
            id: self.fragment.map_or(id, |fragment| (fragment.id & 0xffff) as u16),
            dont_fragment: self.dont_fragment,
        };
        B::write_header(out, &header)?;
        let Some(Fragment { id, offset, more, .. }) = self.fragment else { return Some(len) };
        let offset = u16::try_from(offset / 8).ok()?;
        if B::IS_V6 {
            let offset = IpFragOffset::try_new(offset).ok()?;
            let header = Ipv6FragmentHeader::new(IpNumber(protocol), offset, more, id);
            write(out, B::HEADER_LEN, header.to_bytes())?;
        } else {
            rewrite::set_ipv4_word(out, IPV4_FRAGMENT_AT, u16::from(more) << 13 | offset)?;
        }
        Some(len)
    }

    /// Gives a TCP or UDP header its new ports. Of the two pseudo-headers only the addresses differ.
    #[inline(always)]
    pub(crate) fn set_ports<B: Family>(
        &self,
        transport: &mut [u8],
        tuple: &Tuple<B>,
    ) -> Option<()> {
        let Tuple { source, destination, protocol } = tuple;
        let addresses = Sum::of(source.address.bytes()) + Sum::of(destination.address.bytes());
        let (ports, change) = (
            ports_on_wire(source.port, destination.port),
            Change::NONE.and(self.addresses, addresses),
        );
        rewrite::set_ports(transport, *protocol == Protocol::Tcp, ports, change)
    }

    /// Makes the frame one of the family `B`, but for its MAC addresses.
    #[inline(always)]
    pub(crate) fn replace<'f, B: Family>(
        &self,
        frame: &'f mut impl Buffer,
        tuple: &Tuple<B>,
        id: u16,
    ) -> Option<&'f mut [u8]> {
        let shift = self.len.checked_signed_diff(self.new_len::<B>())?;
        let frame = frame.reframe(shift, ETHERNET_LEN + self.packet_len::<B>())?;
        write_u16(frame, ETHER_TYPE_AT, B::ETHER_TYPE)?;
        let packet = ip_of_mut(frame);
        let len = self.write(packet, tuple, id)?;
        if self.fragment.is_none_or(|fragment| fragment.offset == 0) {
            self.set_ports(packet.get_mut(len..)?, tuple)?;
        }
        Some(frame)
    }
}

/// Whether IPv4 options have a route with hops to go.
fn has_source_route(mut options: &[u8]) -> bool {
    const NOP: u8 = 1;
    const LOOSE: u8 = 131;
    const STRICT: u8 = 137;
    loop {
        let len = match *options {
            [LOOSE | STRICT, len, pointer, ..] if pointer <= len => return true,
            [NOP, ..] => 1,
            [1..=255, len, ..] => usize::from(len).max(2),
            _ => return false,
        };
        options = options.get(len..).unwrap_or_default();
    }
}

/// Whether a packet that starts a UDP datagram has no checksum, which only IPv4 allows.
#[inline(always)]
pub(crate) fn lacks_udp_checksum(udp: &[u8]) -> bool {
    read_u16(udp, UDP_CHECKSUM_AT) == Some(0)
}

/// Gives a checksum to a datagram that lacks one, from the frames of all its parts in order.
pub(crate) fn add_udp_checksum<'f, A: Family>(
    first: &mut [u8],
    later: impl Iterator<Item = &'f [u8]>,
) -> Option<()> {
    let ip = Ip::<A>::parse(ip_of(first)).ok()?;
    let udp = ip.payload(ip_of(first));
    let (len, mut sum) = (read_u16(udp, 4).filter(|_| lacks_udp_checksum(udp))?, Sum::default());
    let data =
        later.filter_map(|frame| Some(Ip::<A>::parse(ip_of(frame)).ok()?.payload(ip_of(frame))));
    let mut left = usize::from(len);
    for part in [udp].into_iter().chain(data.map(|part| part as &[u8])) {
        let part = part.get(..left).unwrap_or(part);
        (sum, left) = (sum + Sum::of(part), left - part.len());
    }
    let sum = sum + Sum::pseudo_header(ip.source, ip.destination, Protocol::Udp as u8, len);
    write_u16(ip_of_mut(first), ip.payload_at + UDP_CHECKSUM_AT, checksum::for_udp(sum.checksum()))
}

/// The header that an error in the family `A` has in the other, with no checksum. `quote` is of the
/// packet that it is about, which had `added` bytes more than its sender knows of.
pub(crate) fn error_header<A: Family>(
    message: &[u8],
    quote: &Headers,
    added: usize,
) -> Option<[u8; ICMP_LEN]> {
    let ([kind, code], word) = (read(message, 0)?, read_u32(message, 4)?);
    let mtu = |mtu: usize| u32::try_from(mtu).ok();
    let (kind, code, word) = match (A::IS_V6, kind, code) {
        (false, 3, 0 | 1 | 5..=8 | 11 | 12) => (1, 0, 0),
        (false, 3, 2) => (4, 1, 6),
        (false, 3, 3) => (1, 4, 0),
        (false, 3, 4) => (
            2,
            0,
            mtu(((word & 0xffff) as usize + GROWTH).saturating_sub(added).max(IPV6_MIN_MTU))?,
        ),
        (false, 3, 9 | 10 | 13 | 15) => (1, 1, 0),
        (false, 11, _) => (3, code, 0),
        (false, 12, 0 | 2) => (4, 0, ipv6_pointer(word >> 24)?),
        (true, 1, 0 | 2 | 3) => (3, 1, 0),
        (true, 1, 1) => (3, 10, 0),
        (true, 1, 4) => (3, 3, 0),
        (true, 2, _) => {
            let added = added + quote.len - quote.new_len::<std::net::Ipv4Addr>();
            (3, 4, mtu((word as usize).max(IPV6_MIN_MTU).checked_sub(added)?.min(0xffff))?)
        }
        (true, 3, _) => (11, code, 0),
        (true, 4, 0) => (12, 0, ipv4_pointer(word)? << 24),
        (true, 4, 1) => (3, 2, 0),
        _ => return None,
    };
    let [a, b, c, d] = word.to_be_bytes();
    Some([kind, code, 0, 0, a, b, c, d])
}

/// How much of an error's body is its quote, if extensions follow that (RFC 4884).
pub(crate) fn stated_quote_len<A: Family>(message: &[u8]) -> Option<usize> {
    let len = match (A::IS_V6, read(message, 0)?) {
        (false, [_, _, _, _, _, words]) => 4 * usize::from(words),
        (true, [1 | 3, _, _, _, words, _]) => 8 * usize::from(words),
        _ => 0,
    };
    (len > 0).then_some(len)
}

/// The same field's place in the other header.
fn ipv6_pointer(in_ipv4: u32) -> Option<u32> {
    Some(match in_ipv4 {
        0 | 1 => in_ipv4,
        2 | 3 => 4,
        8 => 7,
        9 => 6,
        12..=15 => 8,
        16..=19 => 24,
        _ => return None,
    })
}

fn ipv4_pointer(in_ipv6: u32) -> Option<u32> {
    Some(match in_ipv6 {
        0 | 1 => in_ipv6,
        4 | 5 => 2,
        6 => 9,
        7 => 8,
        8..=23 => 12,
        24..=39 => 16,
        _ => return None,
    })
}
