//! Sends a packet on to its backend, or in `nat` back to its client.

use std::net::IpAddr;

use super::{Outcome, Pass, Stack, Verdict};
use crate::{
    Buffer,
    DropReason::{self, Malformed, NoBuffer, NoRoute},
    Outlet, PortId,
    flow::{Entry, Side},
    tables::{Delivery, Hop, Path, Target},
    wire::{
        ETHERNET_LEN, Segment, ip_of_mut, rewrite,
        tunnel::{self, Encapsulation, Outer},
        write,
    },
};

/// The way to one destination.
#[derive(Clone, Copy)]
pub(super) struct Way<'a, A> {
    pub(super) destination: A,
    pub(super) hop: &'a Hop<A>,
    pub(super) mtu: usize,
    pub(super) entropy: u32,
}

impl<'a, O: Outlet> Pass<'a, O> {
    /// `port` is where the packet arrived, and where an error about it goes.
    #[inline(always)]
    pub(super) fn deliver<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        segment: &Segment<A>,
        entry: &Entry<A>,
        target: Target,
        entropy: u32,
        port: PortId,
    ) -> Outcome {
        if target.member.listener.is_nat() {
            self.deliver_through_nat(packet, segment, entry, target, entropy, port)
        } else {
            self.deliver_directly::<A>(packet, segment.len(), target, entropy, port)
        }
    }

    #[inline(always)]
    pub(super) fn deliver_through_nat<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        segment: &Segment<A>,
        entry: &Entry<A>,
        target: Target,
        entropy: u32,
        port: PortId,
    ) -> Outcome {
        let tuple = entry.translated(target.member).ok_or(Malformed)?;
        let way = self.way_through_nat(
            entry.side,
            tuple.destination.address,
            target,
            entropy,
            segment.len(),
        )?;
        if segment.len() > way.mtu {
            // An error must quote the packet as its sender knows it.
            self.permit_splitting::<A>(packet, way.mtu, port)?;
        }
        rewrite::translate(ip_of_mut(packet.data_mut()), segment, tuple).ok_or(Malformed)?;
        self.send_within_mtu(packet, segment.len(), &way)
    }

    /// The way on for `len` bytes from one side of a NAT flow, which it counts.
    #[inline(always)]
    pub(super) fn way_through_nat<A: Stack>(
        &self,
        from: Side,
        destination: A,
        Target { member, counters }: Target,
        entropy: u32,
        len: usize,
    ) -> Result<Way<'a, A>, DropReason> {
        let (path, volume) = match from {
            Side::Client => (member.path, &counters.inbound),
            Side::Backend => {
                (A::routes(&self.tables.router).path_to(destination), &counters.outbound)
            }
        };
        volume.count(len);
        self.way(destination, path, entropy)
    }

    /// Sends `len` bytes of IP, unchanged, to a direct-return backend.
    #[inline(always)]
    pub(super) fn deliver_directly<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        len: usize,
        Target { member, counters }: Target,
        entropy: u32,
        port: PortId,
    ) -> Outcome {
        counters.inbound.count(len);
        let (delivery, to) = (&member.listener.delivery, (&member.address, &member.path));
        self.send_directly::<A>(packet, len, delivery, to, entropy, port)
    }

    #[inline(always)]
    pub(super) fn send_directly<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        len: usize,
        delivery: &Delivery,
        (backend, path): (&IpAddr, &Path),
        entropy: u32,
        port: PortId,
    ) -> Outcome {
        match (delivery, *backend) {
            (Delivery::Tunnel(encapsulation), IpAddr::V4(backend)) => {
                let way = self.way(backend, *path, entropy)?;
                self.tunnel::<A, _>(packet, len, encapsulation, &way, port)
            }
            (Delivery::Tunnel(encapsulation), IpAddr::V6(backend)) => {
                let way = self.way(backend, *path, entropy)?;
                self.tunnel::<A, _>(packet, len, encapsulation, &way, port)
            }
            (_, backend) => {
                let way = self.way(A::from_ip(backend).ok_or(NoRoute)?, *path, entropy)?;
                // A router would send a packet for the VIP straight back.
                if way.hop.gateway.is_some() {
                    return Err(DropReason::NotOnLink);
                }
                if len > way.mtu {
                    self.permit_splitting::<A>(packet, way.mtu, port)?;
                }
                self.send_within_mtu(packet, len, &way)
            }
        }
    }

    #[inline(always)]
    pub(super) fn way<A: Stack>(
        &self,
        destination: A,
        path: Path,
        entropy: u32,
    ) -> Result<Way<'a, A>, DropReason> {
        let hop = A::routes(&self.tables.router).hop(path, entropy)?;
        Ok(Way { destination, hop, mtu: path.mtu_over(hop), entropy })
    }

    #[inline(always)]
    fn send_within_mtu<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        len: usize,
        way: &Way<A>,
    ) -> Outcome {
        if len > way.mtu {
            self.send_in_pieces(packet, len, *way)
        } else {
            self.send_whole(packet, len, way)
        }
    }

    #[inline(always)]
    fn tunnel<A: Stack, T: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        len: usize,
        encapsulation: &Encapsulation,
        way: &Way<T>,
        port: PortId,
    ) -> Outcome {
        if len + encapsulation.overhead::<T>() > way.mtu {
            return self.tunnel_oversize::<A, T>(packet, len, encapsulation, *way, port);
        }
        self.wrap::<A, T>(packet, len, encapsulation, way, true)?;
        self.address(packet.data_mut(), way)
    }

    /// `leaves_whole` says that the port will see the packet as it is, and so may finish it.
    #[inline(always)]
    pub(super) fn wrap<A: Stack, T: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        len: usize,
        encapsulation: &Encapsulation,
        &Way { destination, hop, entropy, .. }: &Way<T>,
        leaves_whole: bool,
    ) -> Result<(), DropReason> {
        let id = self.pipeline.next_id;
        self.pipeline.next_id = id.wrapping_add(1);
        let ends = (hop.source.ok_or(NoRoute)?, destination);
        encapsulation.wrap::<A, T>(packet, len, ends, Outer { entropy, id }).ok_or(NoBuffer)?;
        if T::IS_V6
            && encapsulation.is_udp()
            && !(leaves_whole && self.outlet.offload_udp6_checksum(hop.port, packet))
        {
            tunnel::finish_udp_checksum::<T>(packet.data_mut()).ok_or(Malformed)?;
        }
        Ok(())
    }

    /// Cuts the frame to `len` bytes of IP, which drops any padding, and addresses it.
    #[inline(always)]
    pub(super) fn send_whole<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        len: usize,
        way: &Way<A>,
    ) -> Outcome {
        self.address(packet.reframe(0, ETHERNET_LEN + len).ok_or(NoBuffer)?, way)
    }

    #[inline(always)]
    pub(super) fn address<A: Stack>(&mut self, frame: &mut [u8], way: &Way<A>) -> Outcome {
        let hop = way.hop;
        write(frame, 0, hop.ethernet).ok_or(Malformed)?;
        if hop.resolved {
            return Ok(Verdict::Transmit(hop.port));
        }
        self.awaited = hop.gateway.unwrap_or(way.destination.into());
        Ok(Verdict::Park(hop.port))
    }
}
