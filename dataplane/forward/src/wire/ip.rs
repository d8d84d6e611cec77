//! The general IP parser, for options, extension headers, fragments and quoted packets.

use etherparse::{
    IpNumber, Ipv4HeaderSlice, Ipv6FragmentHeaderSlice, Ipv6HeaderSlice, Ipv6RawExtHeaderSlice,
    err::{ipv4, ipv6},
};

use super::{Family, IPV6_MIN_MTU};
use crate::DropReason::{self, Malformed, Truncated};

/// Bounds the work that one packet can ask for. RFC 8200 has no use for more than six.
const MAX_EXTENSION_HEADERS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ip<A> {
    pub(crate) source: A,
    pub(crate) destination: A,
    /// What starts at `payload_at`.
    pub(crate) protocol: u8,
    pub(crate) payload_at: usize,
    /// As the header states it; a quoted packet is shorter, and a padded one longer.
    pub(crate) len: usize,
    pub(crate) may_fragment: bool,
    pub(crate) fragment: Option<Fragment>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fragment {
    pub(crate) id: u32,
    /// In bytes.
    pub(crate) offset: usize,
    pub(crate) more: bool,
    /// Where this piece of the datagram starts in the packet.
    pub(crate) data_at: usize,
}

impl<A: Family> Ip<A> {
    /// Parses a whole packet.
    pub(crate) fn parse(packet: &[u8]) -> Result<Self, DropReason> {
        let ip = Self::parse_headers(packet)?;
        if ip.len > packet.len() { Err(Truncated) } else { Ok(ip) }
    }

    /// Parses as much of a packet as an ICMP error quotes.
    pub(crate) fn parse_headers(packet: &[u8]) -> Result<Self, DropReason> {
        let mut ip = Self {
            source: A::read(packet, A::SOURCE_AT).ok_or(Truncated)?,
            destination: A::read(packet, A::SOURCE_AT + A::LEN).ok_or(Truncated)?,
            protocol: 0,
            payload_at: A::HEADER_LEN,
            len: 0,
            may_fragment: false,
            fragment: None,
        };
        if A::IS_V6 { ip.parse_v6(packet) } else { ip.parse_v4(packet) }?;
        if ip.payload_at > ip.len { Err(Malformed) } else { Ok(ip) }
    }

    /// Whether the header of the protocol above is in this packet, not in an earlier fragment.
    pub(crate) fn starts_datagram(&self) -> bool {
        self.fragment.is_none_or(|fragment| fragment.offset == 0)
    }

    /// Whether it is IPv6 without extension headers, and no error would make its sender go lower.
    pub(crate) fn is_ipv6_minimum(&self) -> bool {
        A::IS_V6 && self.len <= IPV6_MIN_MTU && self.payload_at == A::HEADER_LEN
    }

    pub(crate) fn payload<'a>(&self, packet: &'a [u8]) -> &'a [u8] {
        packet.get(self.payload_at..self.len.min(packet.len())).unwrap_or_default()
    }

    fn parse_v4(&mut self, packet: &[u8]) -> Result<(), DropReason> {
        let header = Ipv4HeaderSlice::from_slice(packet).map_err(|error| match error {
            ipv4::HeaderSliceError::Len(_) => Truncated,
            ipv4::HeaderSliceError::Content(_) => Malformed,
        })?;
        self.protocol = header.protocol().0;
        self.payload_at = header.slice().len();
        self.len = header.total_len().into();
        self.may_fragment = !header.dont_fragment();
        self.fragment = header.is_fragmenting_payload().then(|| Fragment {
            id: header.identification().into(),
            offset: usize::from(header.fragments_offset().value()) * 8,
            more: header.more_fragments(),
            data_at: self.payload_at,
        });
        Ok(())
    }

    fn parse_v6(&mut self, packet: &[u8]) -> Result<(), DropReason> {
        let header = Ipv6HeaderSlice::from_slice(packet).map_err(|error| match error {
            ipv6::HeaderSliceError::Len(_) => Truncated,
            ipv6::HeaderSliceError::Content(_) => Malformed,
        })?;
        self.protocol = header.next_header().0;
        self.len = A::HEADER_LEN + usize::from(header.payload_length());
        let too_short = if self.len > packet.len() { Truncated } else { Malformed };

        for position in 0..=MAX_EXTENSION_HEADERS {
            let rest = self.payload(packet);
            match IpNumber(self.protocol) {
                _ if !self.starts_datagram() => return Ok(()),
                IpNumber::IPV6_HEADER_HOP_BY_HOP if position > 0 => return Err(Malformed),
                // With segments left, the packet's real destination is another host.
                IpNumber::IPV6_ROUTE_HEADER if rest.get(3).is_some_and(|&left| left > 0) => {
                    return Ok(());
                }
                IpNumber::IPV6_HEADER_HOP_BY_HOP
                | IpNumber::IPV6_ROUTE_HEADER
                | IpNumber::IPV6_DESTINATION_OPTIONS => {
                    let header = Ipv6RawExtHeaderSlice::from_slice(rest).or(Err(too_short))?;
                    self.protocol = header.next_header().0;
                    self.payload_at += header.slice().len();
                }
                IpNumber::IPV6_FRAGMENTATION_HEADER if self.fragment.is_some() => {
                    return Err(Malformed);
                }
                IpNumber::IPV6_FRAGMENTATION_HEADER => {
                    let header = Ipv6FragmentHeaderSlice::from_slice(rest).or(Err(too_short))?;
                    self.protocol = header.next_header().0;
                    self.payload_at += header.slice().len();
                    // An atomic fragment is a whole packet (RFC 6946).
                    self.fragment = header.is_fragmenting_payload().then(|| Fragment {
                        id: header.identification(),
                        offset: usize::from(header.fragment_offset().value()) * 8,
                        more: header.more_fragments(),
                        data_at: self.payload_at,
                    });
                }
                _ => return Ok(()),
            }
        }
        Err(Malformed)
    }
}
