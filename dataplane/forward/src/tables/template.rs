//! How a member's packets are rewritten, worked out when the tables are built. The fast path and
//! the slow path both apply it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tenbin_slice::Protocol;

use super::{Delivery, Handle, Member, Path, PortId, Routed, Router, Service};
use crate::{
    WINDOW_FRONT, Window,
    flow::Mode,
    wire::{
        ETHERNET_LEN, Endpoint, Family, Tuple, ip_of_mut, rewrite, set_ethernet,
        tunnel::{Outer, OuterHeaders},
    },
};

/// Laid out so that IPv4 over one hop reads only the first cache line, unless it is in VXLAN.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, align(64))]
pub(crate) struct RewriteTemplate {
    pub(crate) handle: Handle,
    /// The longest IP packet that the fast path may send to the backend. It is 0 while a packet
    /// would have to wait or be dropped.
    pub(crate) room: u16,
    /// Then the hop is chosen for each flow, and gives the port, the Ethernet header and a tunnel's
    /// source.
    pub(crate) has_several_hops: bool,
    pub(crate) port: PortId,
    pub(crate) ethernet: [u8; ETHERNET_LEN],
    pub(crate) action: Action,
    pub(crate) path: Path,
}

const _: () = assert!(size_of::<RewriteTemplate>() == 128);

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Action {
    /// Only the Ethernet header and the hop limit change.
    Link,
    TunnelOverIpv4(OuterHeaders),
    TunnelOverIpv6(OuterHeaders),
    Nat(Translation),
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Translation {
    /// From the VIP's port to the backend's. The port itself comes from each packet.
    port_shift: u16,
    /// The backend's address and the VIP.
    ipv4: [[u8; 4]; 2],
    ipv6: [[u8; 16]; 2],
}

impl Translation {
    fn new(backend: IpAddr, port: u16, service: Service) -> Self {
        let ends = [backend, service.address];
        Self {
            port_shift: port.wrapping_sub(service.port),
            ipv4: ends.map(|end| Ipv4Addr::from_ip(end).map_or([0; 4], |end| end.octets())),
            ipv6: ends.map(|end| Ipv6Addr::from_ip(end).map_or([0; 16], |end| end.octets())),
        }
    }

    /// The tuple with which a packet leaves. `mode` and `mapped` are its entry's.
    #[inline(always)]
    pub(crate) fn of<A: Family>(
        &self,
        tuple: &Tuple<A>,
        mode: Mode,
        mapped: Endpoint<A>,
    ) -> Tuple<A> {
        let ends = if A::IS_V6 { self.ipv6.as_flattened() } else { self.ipv4.as_flattened() };
        let address = |at| A::read(ends, at).unwrap_or(A::UNSPECIFIED);
        let (source, destination) = if mode == Mode::NatReverse {
            let port = tuple.source.port.wrapping_sub(self.port_shift);
            (Endpoint { address: address(A::LEN), port }, mapped)
        } else {
            let port = tuple.destination.port.wrapping_add(self.port_shift);
            (mapped, Endpoint { address: address(0), port })
        };
        Tuple { source, destination, protocol: tuple.protocol }
    }
}

impl RewriteTemplate {
    pub(super) const NONE: Self = Self {
        handle: Handle::NONE,
        room: 0,
        has_several_hops: false,
        port: 0,
        ethernet: [0; ETHERNET_LEN],
        action: Action::Link,
        path: Path::NONE,
    };

    pub(super) fn new(member: &Member, router: &Router) -> Self {
        let listener = &member.listener;
        let mut template = Self::toward(member.address, member.path, &listener.delivery, router);
        template.handle = member.handle;
        if listener.is_nat() {
            let translation = Translation::new(member.address, member.port, listener.service);
            template.action = Action::Nat(translation);
        }
        if listener.sends_proxy_header && listener.service.protocol == Protocol::Udp {
            // Every datagram gets a header, which only the slow path adds.
            template.room = 0;
        }
        template
    }

    /// For direct return, with no handle.
    pub(crate) fn toward(backend: IpAddr, path: Path, how: &Delivery, router: &Router) -> Self {
        match backend {
            IpAddr::V4(backend) => Self::over(backend, path, how, router, Action::TunnelOverIpv4),
            IpAddr::V6(backend) => Self::over(backend, path, how, router, Action::TunnelOverIpv6),
        }
    }

    fn over<T: Routed>(
        backend: T,
        path: Path,
        delivery: &Delivery,
        router: &Router,
        tunnel: fn(OuterHeaders) -> Action,
    ) -> Self {
        let hops = T::routes(router).hops(path).unwrap_or_default();
        let mut template = Self { path, has_several_hops: hops.len() > 1, ..Self::NONE };
        let only_hop = hops.first().filter(|_| hops.len() == 1);
        if let Some(hop) = only_hop {
            (template.port, template.ethernet) = (hop.port, hop.ethernet);
        }
        let (growth, is_usable) = match delivery {
            Delivery::Tunnel(encapsulation) => {
                let source = only_hop.and_then(|hop| hop.source).unwrap_or(T::UNSPECIFIED);
                let headers = encapsulation.outer_headers(source, backend);
                template.action = tunnel(headers);
                (headers.len(), hops.iter().all(|hop| hop.source.is_some()))
            }
            Delivery::Link => (0, hops.iter().all(|hop| hop.gateway.is_none())),
            Delivery::Nat => (0, true),
        };
        if is_usable && hops.iter().all(|hop| hop.resolved) {
            let mtu = hops.iter().map(|hop| path.mtu_over(hop)).min().unwrap_or(0);
            template.room = mtu.saturating_sub(growth).try_into().unwrap_or(0);
        }
        template
    }

    /// Rewrites a direct-return packet that is within the template's [room](Self::room), and returns
    /// the bytes added in front and the port. After `None` the packet is unchanged.
    /// `lacks_checksum` is called if a UDP checksum over IPv6 is left to the caller.
    #[inline(always)]
    pub(crate) fn apply<A: Family>(
        &self,
        window: &mut Window,
        len: usize,
        router: &Router,
        outer: Outer,
        lacks_checksum: impl FnOnce(),
    ) -> Option<(usize, PortId)> {
        match &self.action {
            Action::TunnelOverIpv4(headers) => {
                self.wrap::<A, Ipv4Addr>(headers, window, len, router, outer)
            }
            Action::TunnelOverIpv6(headers) => {
                headers.is_udp.then(lacks_checksum);
                self.wrap::<A, Ipv6Addr>(headers, window, len, router, outer)
            }
            Action::Link if !self.has_several_hops => {
                let frame = window.get_mut(WINDOW_FRONT..)?;
                rewrite::lower_hop_limit::<A>(ip_of_mut(frame))?;
                set_ethernet(frame, &self.ethernet).map(|()| (0, self.port))
            }
            Action::Link | Action::Nat(_) => None,
        }
    }

    /// A template has room only if each of its hops is of use, so this never gives `None`.
    #[inline(always)]
    fn wrap<A: Family, T: Routed>(
        &self,
        headers: &OuterHeaders,
        window: &mut Window,
        len: usize,
        router: &Router,
        outer: Outer,
    ) -> Option<(usize, PortId)> {
        let growth = headers.len();
        if self.has_several_hops {
            let hop = T::routes(router).hop(self.path, outer.entropy).ok()?;
            set_ethernet(headers.wrap::<A, T>(window, len, hop.source, outer)?, &hop.ethernet)?;
            return Some((growth, hop.port));
        }
        set_ethernet(headers.wrap::<A, T>(window, len, None, outer)?, &self.ethernet)?;
        Some((growth, self.port))
    }

    #[inline(always)]
    pub(crate) fn translation(&self) -> Option<&Translation> {
        if let Action::Nat(translation) = &self.action { Some(translation) } else { None }
    }
}
