//! How a member's packets are rewritten, worked out when the tables are built. The fast path and
//! the slow path both apply it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tenbin_slice::Protocol;

use super::{Delivery, Handle, Hop, Listener, Member, Path, PortId, Routed, Router, Translation};
use crate::{
    Buffer,
    wire::{
        ETHERNET_LEN, Family, ip_of_mut, rewrite, set_ethernet,
        tunnel::{Format, Outer, OuterHeaders},
    },
};

/// Its first cache line has all that `l2`, `nat` in IPv4, and any tunnel over IPv4 but VXLAN need.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, align(64))]
pub(crate) struct RewriteTemplate {
    /// The member's handle and the [`Shape`], so that the fast path checks both in one compare.
    identity: u64,
    pub(crate) path: Path,
    /// The longest IP packet that the fast path may send to the backend. It is 0 while a packet
    /// would have to wait or be dropped.
    pub(crate) room: u16,
    /// Outside tunnels, only an Ethernet header. In `nat` the [`Translation`] follows that.
    pub(crate) headers: OuterHeaders,
}

const _: () = assert!(size_of::<RewriteTemplate>() == 128);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Tunnel(Format),
    /// Only the Ethernet header and the hop limit change.
    Link,
    Nat,
    /// `nat` to a backend of the other family.
    Translate,
}

/// What the packets in one loop of the fast path have in common, in the high half of a word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape(u64);

impl Shape {
    const TRANSLATE: u8 = 0x7d;
    const LINK: u8 = 0x7e;
    const NAT: u8 = 0x7f;
    const SEVERAL_HOPS: u8 = 0x80;

    const fn new(action: Action, has_several_hops: bool, port: PortId) -> Self {
        let action = match action {
            Action::Tunnel(format) => format as u8,
            Action::Link => Self::LINK,
            Action::Nat => Self::NAT,
            Action::Translate => Self::TRANSLATE,
        };
        let kind = if has_several_hops { action | Self::SEVERAL_HOPS } else { action };
        Self(u64::from_le_bytes([0, 0, 0, 0, kind, port, 0, 0]))
    }

    fn with_checks_of(self, listener: &Listener) -> Self {
        let id_len = listener.balancer.server_ids.as_ref().map_or(0, |ids| ids.len);
        let is_narrowed = (listener.narrowed_in > 0).into();
        Self(self.0 | u64::from_le_bytes([0, 0, 0, 0, 0, 0, is_narrowed, id_len]))
    }

    /// Whether an entry alone doesn't say that its packets may go to its backend.
    #[inline(always)]
    pub(crate) fn has_checks(self) -> bool {
        self.0 >> 48 != 0
    }

    /// Whether its listener has ever been [narrowed](Listener::narrowed_in).
    #[inline(always)]
    pub(crate) fn is_narrowed(self) -> bool {
        self.0.to_le_bytes()[6] != 0
    }

    /// 0 without `quic`.
    #[inline(always)]
    pub(crate) fn server_id_len(self) -> u8 {
        self.0.to_le_bytes()[7]
    }

    /// The action, and whether there are several hops.
    #[inline(always)]
    pub(crate) fn kind(self) -> u8 {
        self.0.to_le_bytes()[4]
    }

    #[inline(always)]
    pub(crate) fn action(self) -> Action {
        match self.kind() & !Self::SEVERAL_HOPS {
            Self::NAT => Action::Nat,
            Self::TRANSLATE => Action::Translate,
            number => Format::from_repr(number).map_or(Action::Link, Action::Tunnel),
        }
    }

    /// Then one is chosen for each flow, and gives the port, the Ethernet header and a tunnel's source.
    #[inline(always)]
    pub(crate) fn has_several_hops(self) -> bool {
        self.kind() & Self::SEVERAL_HOPS != 0
    }

    /// Of the only hop.
    #[inline(always)]
    pub(crate) fn port(self) -> PortId {
        self.0.to_le_bytes()[5]
    }

    #[inline(always)]
    pub(super) const fn of(self, handle: Handle) -> u64 {
        self.0 | handle.bits() as u64
    }
}

impl RewriteTemplate {
    pub(crate) const NONE: Self = Self {
        identity: Shape::new(Action::Link, false, 0).of(Handle::NONE),
        path: Path::NONE,
        room: 0,
        headers: OuterHeaders::BLANK,
    };

    pub(super) fn new(member: &Member, router: &Router) -> Self {
        let listener = &member.listener;
        let mut template = Self::toward(member.address, member.path, &listener.delivery, router);
        let mut shape = template.shape();
        if listener.is_nat() {
            let (backend, vip) = (member.endpoint(), listener.service.endpoint());
            template.headers.set_spare(Translation::bytes(backend, vip));
            if backend.is_ipv4() != vip.is_ipv4() {
                shape = Shape::new(Action::Translate, shape.has_several_hops(), shape.port());
            }
        }
        template.identity = shape.with_checks_of(listener).of(member.handle);
        if listener.sends_proxy_header && listener.service.protocol == Protocol::Udp {
            // Every datagram gets a header, which only the slow path adds.
            template.room = 0;
        }
        template
    }

    /// For direct return, with no handle.
    pub(crate) fn toward(backend: IpAddr, path: Path, how: &Delivery, router: &Router) -> Self {
        match backend {
            IpAddr::V4(backend) => Self::over(backend, path, how, router),
            IpAddr::V6(backend) => Self::over(backend, path, how, router),
        }
    }

    fn over<T: Routed>(backend: T, path: Path, delivery: &Delivery, router: &Router) -> Self {
        let hops = T::routes(router).hops(path).unwrap_or_default();
        let only_hop = hops.first().filter(|_| hops.len() == 1);
        let mut headers = OuterHeaders::BLANK;
        let (action, growth, is_usable) = match delivery {
            Delivery::Tunnel(encapsulation) => {
                let source = only_hop.and_then(|hop| hop.source).unwrap_or(T::UNSPECIFIED);
                headers = encapsulation.outer_headers(source, backend);
                let format = encapsulation.format::<T>();
                (
                    Action::Tunnel(format),
                    format.growth(),
                    hops.iter().all(|hop| hop.source.is_some()),
                )
            }
            Delivery::Link => (Action::Link, 0, only_hop.is_some_and(|hop| hop.gateway.is_none())),
            Delivery::Nat => (Action::Nat, 0, true),
        };
        let (port, ethernet) = only_hop.map(|hop| (hop.port, hop.ethernet)).unwrap_or_default();
        headers.set_ethernet(ethernet);
        let mtu = hops.iter().map(|hop| path.mtu_over(hop)).min();
        let mtu = mtu.filter(|_| is_usable && hops.iter().all(|hop| hop.resolved)).unwrap_or(0);
        let room = mtu.saturating_sub(growth).try_into().unwrap_or(0);
        Self {
            identity: Shape::new(action, hops.len() > 1, port).of(Handle::NONE),
            path,
            room,
            headers,
        }
    }

    #[inline(always)]
    pub(crate) fn shape(&self) -> Shape {
        Shape(self.identity >> 32 << 32)
    }

    /// Whether it is still this member's.
    #[inline(always)]
    pub(crate) fn is_of(&self, member: Handle) -> bool {
        self.identity & u64::from(u32::MAX) == u64::from(member.bits())
    }

    /// The same, and whether it has this shape.
    #[inline(always)]
    pub(super) fn is(&self, identity: u64) -> bool {
        self.identity == identity
    }

    /// The flow's, of several. A template has room only if each is of use.
    #[inline(always)]
    pub(crate) fn hop<'a, T: Routed>(
        &self,
        router: &'a Router,
        entropy: u32,
    ) -> Option<&'a Hop<T>> {
        T::routes(router).hop(self.path, entropy).ok()
    }

    /// Rewrites a packet for a direct-return backend, and returns its port. After `None` the packet
    /// is unchanged. The fast path calls the parts itself.
    #[inline(always)]
    pub(crate) fn apply<A: Family>(
        &self,
        packet: &mut impl Buffer,
        len: usize,
        router: &Router,
        outer: Outer,
    ) -> Option<PortId> {
        let shape = self.shape();
        match shape.action() {
            Action::Tunnel(format) if shape.has_several_hops() && format.is_over_ipv6() => {
                self.wrap_by_hop::<A, Ipv6Addr>(format, packet, len, router, outer)
            }
            Action::Tunnel(format) if shape.has_several_hops() => {
                self.wrap_by_hop::<A, Ipv4Addr>(format, packet, len, router, outer)
            }
            Action::Tunnel(format) if format.is_over_ipv6() => {
                self.wrap::<A, Ipv6Addr>(format, packet, len, outer).map(|()| shape.port())
            }
            Action::Tunnel(format) => {
                self.wrap::<A, Ipv4Addr>(format, packet, len, outer).map(|()| shape.port())
            }
            Action::Link => self.relink::<A>(packet, len).map(|()| shape.port()),
            Action::Nat | Action::Translate => None,
        }
    }

    #[inline(always)]
    pub(crate) fn relink<A: Family>(&self, packet: &mut impl Buffer, len: usize) -> Option<()> {
        let may_go = rewrite::has_hops_left::<A>(ip_of_mut(packet.data_mut()));
        (may_go && len <= self.room.into()).then_some(())?;
        let frame = packet.reframe(0, ETHERNET_LEN + len)?;
        rewrite::lower_hop_limit::<A>(ip_of_mut(frame))?;
        set_ethernet(frame, self.headers.ethernet())
    }

    /// Over the only hop, in the family `T`.
    #[inline(always)]
    pub(crate) fn wrap<A: Family, T: Routed>(
        &self,
        format: Format,
        packet: &mut impl Buffer,
        len: usize,
        outer: Outer,
    ) -> Option<()> {
        (len <= self.room.into()).then_some(())?;
        self.headers.wrap::<A, T>(format, packet, len, None, outer).map(drop)
    }

    /// The same over the flow's hop, whose port it returns.
    #[inline(always)]
    pub(crate) fn wrap_by_hop<A: Family, T: Routed>(
        &self,
        format: Format,
        packet: &mut impl Buffer,
        len: usize,
        router: &Router,
        outer: Outer,
    ) -> Option<PortId> {
        let hop = self.hop::<T>(router, outer.entropy).filter(|_| len <= self.room.into())?;
        let headers = self.headers.wrap::<A, T>(format, packet, len, Some(hop.source?), outer)?;
        set_ethernet(headers, &hop.ethernet).map(|()| hop.port)
    }

    /// See [`Format::lacks_checksum`].
    #[inline(always)]
    pub(crate) fn leaves_checksum(&self) -> bool {
        matches!(self.shape().action(), Action::Tunnel(format) if format.lacks_checksum())
    }

    #[inline(always)]
    pub(crate) fn translation(&self) -> Option<Translation<'_>> {
        matches!(self.shape().action(), Action::Nat | Action::Translate)
            .then(|| self.nat_translation())
    }

    /// For a template that is known to be `nat`'s.
    #[inline(always)]
    pub(crate) fn nat_translation(&self) -> Translation<'_> {
        Translation(self.headers.spare())
    }
}
