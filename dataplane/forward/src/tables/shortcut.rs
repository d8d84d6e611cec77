//! All that a direct-return member's routine packets need, worked out when the tables are built.

use std::net::IpAddr;

use super::{Delivery, Handle, Hop, Member, Path, PortId, Router, Routes};
use crate::{
    buffer::{WINDOW_FRONT, Window},
    wire::{ETHERNET_LEN, Family, tunnel::Encapsulation, write},
};

/// Ethernet, IPv6 and VXLAN.
const HEADERS_LEN: usize = 84;
/// Ethernet, IPv4 and GRE, rounded up.
const SHORT_LEN: usize = 40;
/// In a window: where the client's packet starts.
const HEADERS_END: usize = WINDOW_FRONT + ETHERNET_LEN;

/// The family of the outer header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wrapping {
    Ipv4,
    Ipv6,
    None,
}

/// Laid out so that IPv4 in `gre`, `ipip` or `l2` over one hop reads only the second cache line.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, align(64))]
pub(crate) struct Shortcut {
    pub(crate) path: Path,
    ipv6_vip: [u8; 16],
    /// Aligned to their end. With several hops, the Ethernet header and the source are blank.
    headers: [u8; HEADERS_LEN],
    pub(crate) handle: Handle,
    ipv4_vip: [u8; 4],
    pub(crate) vip_port: [u8; 2],
    /// The longest IP packet that can leave by every hop.
    pub(crate) room: u16,
    /// What the unchanging fields add to the outer checksum.
    pub(crate) constants: u16,
    pub(crate) protocol: u8,
    pub(crate) wrapping: Wrapping,
    pub(crate) is_udp: bool,
    pub(crate) has_several_hops: bool,
    growth: u8,
    /// With one hop.
    pub(crate) port: PortId,
}

const _: () = assert!(size_of::<Shortcut>() == 128);

impl Shortcut {
    /// Has no room for any packet.
    pub(super) const NONE: Self = Self {
        path: Path::NONE,
        ipv6_vip: [0; 16],
        headers: [0; HEADERS_LEN],
        handle: Handle::NONE,
        ipv4_vip: [0; 4],
        vip_port: [0; 2],
        room: 0,
        constants: 0,
        protocol: 0,
        wrapping: Wrapping::None,
        is_udp: false,
        has_several_hops: false,
        growth: 0,
        port: 0,
    };

    /// [`NONE`](Self::NONE) for `nat`, and while a packet would have to wait or be dropped.
    pub(super) fn new(member: &Member, router: &Router) -> Self {
        let shortcut = match member.address {
            IpAddr::V4(backend) => Self::over(member, backend, &router.v4),
            IpAddr::V6(backend) => Self::over(member, backend, &router.v6),
        };
        shortcut.unwrap_or(Self::NONE)
    }

    fn over<T: Family>(member: &Member, backend: T, routes: &Routes<T>) -> Option<Self> {
        let Member { handle, path, service, .. } = *member;
        let hops = routes.hops(path).filter(|hops| hops.iter().all(|hop| hop.resolved))?;
        let (hop, has_several_hops) = (hops.first()?, hops.len() > 1);
        let mut shortcut = Self {
            handle,
            path,
            vip_port: service.port.to_be_bytes(),
            protocol: service.protocol as u8,
            room: hops.iter().map(|hop| path.mtu_over(hop)).min()?.try_into().ok()?,
            has_several_hops,
            port: hop.port,
            ..Self::NONE
        };
        match service.address {
            IpAddr::V4(vip) => shortcut.ipv4_vip = vip.octets(),
            IpAddr::V6(vip) => shortcut.ipv6_vip = vip.octets(),
        }
        match &member.listener.delivery {
            Delivery::Tunnel(encapsulation) => shortcut.add_tunnel(encapsulation, hops, backend)?,
            Delivery::Link if hop.gateway.is_none() && !has_several_hops => {}
            Delivery::Link | Delivery::Nat => return None,
        }
        let start = HEADERS_LEN - ETHERNET_LEN - shortcut.growth();
        write(&mut shortcut.headers, start, hop.ethernet).map(|()| shortcut)
    }

    fn add_tunnel<T: Family>(&mut self, how: &Encapsulation, hops: &[Hop<T>], to: T) -> Option<()> {
        let source = hops.iter().try_fold(T::UNSPECIFIED, |_, hop| hop.source)?;
        let source = if self.has_several_hops { T::UNSPECIFIED } else { source };
        self.growth = how.overhead::<T>().try_into().ok()?;
        self.room = self.room.checked_sub(self.growth.into())?;
        (self.wrapping, self.is_udp) =
            (if T::IS_V6 { Wrapping::Ipv6 } else { Wrapping::Ipv4 }, how.is_udp());
        let frame = self.headers.get_mut(HEADERS_LEN - ETHERNET_LEN - how.overhead::<T>()..)?;
        self.constants = how.write_constants(frame, source, to)?.fold();
        Some(())
    }

    #[inline(always)]
    pub(crate) fn vip<A: Family>(&self) -> Option<A> {
        A::read(if A::IS_V6 { &self.ipv6_vip } else { &self.ipv4_vip }, 0)
    }

    /// The bytes that the headers add to a frame. The limit only shows the compiler a bound.
    #[inline(always)]
    pub(crate) fn growth(&self) -> usize {
        usize::from(self.growth).min(HEADERS_LEN - ETHERNET_LEN)
    }

    /// Copies the headers in front of the client's packet, with some bytes of no meaning before them.
    #[inline(always)]
    pub(crate) fn stamp(&self, window: &mut Window) -> Option<()> {
        let (long, short) = self.headers.split_last_chunk::<SHORT_LEN>()?;
        if ETHERNET_LEN + self.growth() > SHORT_LEN {
            write(window, HEADERS_END - HEADERS_LEN, long)?;
        }
        write(window, HEADERS_END - SHORT_LEN, short)
    }
}
