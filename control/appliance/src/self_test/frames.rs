//! The frames that the self-test sends, and what it makes of those that come back.

use std::net::{IpAddr, SocketAddr};

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, Icmpv4Type, Icmpv6Type, IpHeaders, LinkSlice, NetSlice,
    PacketBuilder, PacketBuilderStep, SlicedPacket, TransportSlice, checksum::Sum16BitWords,
};
use tenbin_forward::Mac;

const HOP_LIMIT: u8 = 255;
const UDP6_CHECKSUM_AT: usize = 14 + 40 + 6;
/// In each datagram.
const MARK: &[u8] = b"tenbind --self-test";

/// The chassis's end of a link.
#[derive(Clone, Copy)]
pub(super) struct Sender {
    pub(super) mac: Mac,
    pub(super) address: IpAddr,
}

impl Sender {
    fn ip(self, (mac, to): (Mac, IpAddr)) -> PacketBuilderStep<IpHeaders> {
        let ethernet = PacketBuilder::ethernet2(self.mac, mac);
        match (self.address, to) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                ethernet.ipv4(from.octets(), to.octets(), HOP_LIMIT)
            }
            (from, to) => {
                let [from, to] = [from, to].map(|address| match address {
                    IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                    IpAddr::V6(address) => address.octets(),
                });
                ethernet.ipv6(from, to, HOP_LIMIT)
            }
        }
    }

    /// By ARP or NDP. It also tells the neighbour of this end.
    pub(super) fn ask_for(self, neighbour: IpAddr) -> Option<Vec<u8>> {
        const SOLICITATION: u8 = 135;
        const SOURCE_LINK_ADDRESS: [u8; 2] = [1, 1];
        let mut frame = vec![];
        match (self.address, neighbour) {
            (IpAddr::V4(own), IpAddr::V4(target)) => {
                let request = ArpEthIpv4Packet {
                    operation: ArpOperation::REQUEST,
                    sender_mac: self.mac,
                    sender_ipv4: own.octets(),
                    target_mac: [0; 6],
                    target_ipv4: target.octets(),
                };
                PacketBuilder::ethernet2(self.mac, [0xff; 6]).arp(request.into()).write(&mut frame)
            }
            (_, IpAddr::V6(target)) => {
                let [.., x, y, z] = target.octets();
                let group = [0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, x, y, z];
                let body = [&target.octets()[..], &SOURCE_LINK_ADDRESS, &self.mac].concat();
                let packet = self.ip(([0x33, 0x33, 0xff, x, y, z], group.into()));
                packet.icmpv6_raw(SOLICITATION, 0, [0; 4]).write(&mut frame, &body)
            }
            _ => return None,
        }
        .ok()
        .map(|()| frame)
    }

    /// An IP packet of `len` bytes, which may not be fragmented.
    pub(super) fn ping(self, to: (Mac, IpAddr), len: u16) -> Option<Vec<u8>> {
        let (packet, mut frame) = (self.ip(to), vec![]);
        let payload = |headers| vec![0; usize::from(len).saturating_sub(headers)];
        let written = match self.address {
            IpAddr::V4(_) => packet.icmpv4_echo_request(1, len).write(&mut frame, &payload(28)),
            IpAddr::V6(_) => packet.icmpv6_echo_request(1, len).write(&mut frame, &payload(48)),
        };
        written.ok().map(|()| frame)
    }

    /// A datagram for this end itself, which a router sends straight back.
    pub(super) fn datagram(self, router: Mac, (from, to): (u16, u16)) -> Option<Vec<u8>> {
        let mut frame = vec![];
        self.ip((router, self.address)).udp(from, to).write(&mut frame, MARK).ok().map(|()| frame)
    }
}

/// Leaves only the pseudo-header's sum in the checksum of a datagram in IPv6.
pub(super) fn unfinish_checksum(frame: &mut [u8]) {
    let len = &frame[UDP6_CHECKSUM_AT - 2..UDP6_CHECKSUM_AT];
    let sum = Sum16BitWords::new().add_slice(&frame[22..54]).add_slice(len).add_2bytes([0, 17]);
    frame[UDP6_CHECKSUM_AT..][..2].copy_from_slice(&(!sum.ones_complement()).to_ne_bytes());
}

pub(super) enum Reply {
    Neighbour(IpAddr, Mac),
    /// With the length of the request.
    Echo(IpAddr, u16),
    Datagram {
        from: SocketAddr,
        to: SocketAddr,
        is_sound: bool,
    },
}

impl Reply {
    pub(super) fn read(frame: &[u8]) -> Option<Self> {
        let packet = SlicedPacket::from_ethernet(frame).ok()?;
        let LinkSlice::Ethernet2(ethernet) = packet.link? else { return None };
        let (from, to): (IpAddr, IpAddr) = match packet.net? {
            NetSlice::Arp(arp) => {
                let address = <[u8; 4]>::try_from(arp.sender_protocol_addr()).ok()?;
                return Some(Self::Neighbour(
                    address.into(),
                    arp.sender_hw_addr().try_into().ok()?,
                ));
            }
            NetSlice::Ipv4(ip) => (ip.header().source().into(), ip.header().destination().into()),
            NetSlice::Ipv6(ip) => (ip.header().source().into(), ip.header().destination().into()),
        };
        match packet.transport? {
            TransportSlice::Icmpv4(icmp) => match icmp.icmp_type() {
                Icmpv4Type::EchoReply(echo) => Some(Self::Echo(from, echo.seq)),
                _ => None,
            },
            TransportSlice::Icmpv6(icmp) => match icmp.icmp_type() {
                Icmpv6Type::EchoReply(echo) => Some(Self::Echo(from, echo.seq)),
                Icmpv6Type::NeighborAdvertisement(_) => Some(Self::Neighbour(
                    (*icmp.payload().first_chunk::<16>()?).into(),
                    ethernet.source(),
                )),
                _ => None,
            },
            TransportSlice::Udp(udp) if udp.payload() == MARK => {
                let ports = (udp.source_port(), udp.destination_port());
                let resent = Sender { mac: [0; 6], address: from }.datagram([0; 6], ports)?;
                let is_sound = resent.ends_with(udp.slice());
                Some(Self::Datagram {
                    from: (from, ports.0).into(),
                    to: (to, ports.1).into(),
                    is_sound,
                })
            }
            _ => None,
        }
    }
}
