//! The last step of whatever leaves by a port: its next hop, and the wait for that hop's address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::TcpHeader;
use rand_chacha::{ChaCha8Rng, rand_core::Rng};

use super::{Context, Outcome, Verdict, budgets::Budgets, parking::Parking};
use crate::{
    Buffer, DropReason, Origin, PacketSink, PortId,
    tables::{Hop, Path, Routed},
    wire::{ETHERNET_LEN, Tuple, compose, set_ethernet, tunnel},
};

/// The way to one destination.
#[derive(Clone, Copy)]
pub(super) struct Exit<'a, A> {
    destination: A,
    pub(super) hop: &'a Hop<A>,
    pub(super) mtu: usize,
    pub(super) entropy: u32,
}

/// What an [`Egress`] keeps between calls.
pub(super) struct EgressState<B> {
    pub(super) parking: Parking<B>,
    pub(super) budgets: Budgets,
    /// The neighbour behind the latest [`Verdict::Park`].
    awaited: IpAddr,
    random: ChaCha8Rng,
    next_id: u16,
}

impl<B: Buffer> EgressState<B> {
    pub(super) fn new(mut random: ChaCha8Rng) -> Self {
        Self {
            parking: Parking::new(),
            budgets: Budgets::new(),
            awaited: Ipv4Addr::UNSPECIFIED.into(),
            next_id: (random.next_u32() & 0xffff) as u16,
            random,
        }
    }

    /// The first of `count` IDs for the outer IPv4 headers of tunnels.
    #[inline(always)]
    pub(super) fn take_ids(&mut self, count: u16) -> u16 {
        // They never wrap in the middle.
        let first = if self.next_id.checked_add(count).is_some() { self.next_id } else { 0 };
        self.next_id = first + count;
        first
    }

    pub(super) fn fragment_id(&mut self) -> u32 {
        self.random.next_u32()
    }
}

pub(super) struct Egress<'a, S: PacketSink> {
    pub(super) cx: Context<'a>,
    pub(super) sink: &'a mut S,
    pub(super) state: &'a mut EgressState<S::Buffer>,
}

impl<'a, S: PacketSink> Egress<'a, S> {
    #[inline(always)]
    pub(super) fn exit<A: Routed>(
        &self,
        destination: A,
        path: Path,
        entropy: u32,
    ) -> Result<Exit<'a, A>, DropReason> {
        let hop = A::routes(&self.cx.tables.router).hop(path, entropy)?;
        Ok(Exit { destination, hop, mtu: path.mtu_over(hop), entropy })
    }

    /// The same for a destination whose path no template has.
    #[inline(always)]
    pub(super) fn route<A: Routed>(&self, to: A, entropy: u32) -> Result<Exit<'a, A>, DropReason> {
        self.exit(to, A::routes(&self.cx.tables.router).path_to(to), entropy)
    }

    /// Cuts the frame to `len` bytes of IP, which drops any padding, and gives it its Ethernet
    /// header.
    #[inline(always)]
    pub(super) fn address<A: Routed>(
        &mut self,
        packet: &mut S::Buffer,
        len: usize,
        Exit { destination, hop, .. }: &Exit<A>,
    ) -> Outcome {
        let frame = packet.reframe(0, ETHERNET_LEN + len).ok_or(DropReason::NoBuffer)?;
        set_ethernet(frame, &hop.ethernet).ok_or(DropReason::Malformed)?;
        if hop.resolved {
            return Ok(Verdict::Transmit(hop.port));
        }
        self.state.awaited = hop.gateway.unwrap_or((*destination).into());
        Ok(Verdict::Park(hop.port))
    }

    /// For a packet in a UDP tunnel over IPv6, which leaves as it is.
    #[inline]
    pub(super) fn finish_udp6_checksum(&mut self, port: PortId, packet: &mut S::Buffer) {
        if !self.sink.offload_udp6_checksum(port, packet) {
            tunnel::finish_udp_checksum::<Ipv6Addr>(packet.data_mut());
        }
    }

    /// For a packet that has just been [addressed](Self::address).
    pub(super) fn send(&mut self, packet: S::Buffer, verdict: Verdict, origin: Origin) {
        match verdict {
            Verdict::Transmit(port) => self.sink.transmit(port, packet, origin),
            Verdict::Park(port) => {
                let neighbour = (port, self.state.awaited);
                self.state.parking.park(packet, neighbour, origin, self.cx.now, self.sink);
            }
            // Only a received packet gets any other verdict.
            _ => {}
        }
    }

    /// Routes a TCP segment of the pipeline's own.
    pub(super) fn send_tcp<A: Routed>(
        &mut self,
        tuple: &Tuple<A>,
        header: TcpHeader,
        payload: &[u8],
    ) -> Option<()> {
        self.originate(tuple.destination.address, |packet| {
            compose::tcp(packet, tuple, header, payload)
        })
    }

    /// Routes a small packet of the pipeline's own.
    pub(super) fn originate<A: Routed>(
        &mut self,
        destination: A,
        compose: impl FnOnce(&mut S::Buffer) -> Option<()>,
    ) -> Option<()> {
        let exit = self.route(destination, 0).ok()?;
        let mut packet = self.sink.allocate()?;
        compose(&mut packet)?;
        let len = packet.data().len().checked_sub(ETHERNET_LEN)?;
        let verdict = self.address(&mut packet, len, &exit).ok()?;
        self.send(packet, verdict, Origin::Generated);
        Some(())
    }
}
