//! Sends into a tunnel a packet that may have to be split, or wait for its next hop.

use super::{Egress, Outcome, egress::Exit, oversize};
use crate::{
    Buffer,
    DropReason::{self, Malformed, NoBuffer},
    PacketSink, PortId,
    tables::{RewriteTemplate, Routed},
    wire::{
        IPV6_MIN_MTU,
        tunnel::{Format, Outer, OuterHeaders, finish_udp_checksum},
    },
};

/// Over the family `T`, for one flow.
#[derive(Clone, Copy)]
pub(super) struct Tunnel<'a, T> {
    format: Format,
    headers: &'a OuterHeaders,
    exit: Exit<'a, T>,
    /// Where the headers have none.
    source: Option<T>,
}

impl<'a, T: Routed> Tunnel<'a, T> {
    #[inline(always)]
    pub(super) fn new(
        template: &'a RewriteTemplate,
        format: Format,
        exit: Exit<'a, T>,
    ) -> Result<Self, DropReason> {
        let source = exit.hop.source.ok_or(DropReason::NoRoute)?;
        Ok(Self {
            format,
            headers: &template.headers,
            exit,
            source: template.shape().has_several_hops().then_some(source),
        })
    }

    /// `port` is where an error about the packet goes.
    #[inline(always)]
    pub(super) fn send<A: Routed, S: PacketSink>(
        self,
        egress: &mut Egress<S>,
        packet: &mut S::Buffer,
        len: usize,
        port: PortId,
    ) -> Outcome {
        if len + self.format.growth() > self.exit.mtu {
            return self.send_oversize::<A, S>(egress, packet, len, port);
        }
        self.send_whole::<A, S>(egress, packet, len)
    }

    #[inline(always)]
    fn send_whole<A: Routed, S: PacketSink>(
        &self,
        egress: &mut Egress<S>,
        packet: &mut S::Buffer,
        len: usize,
    ) -> Outcome {
        let len = self.wrap::<A>(packet, len, egress.state.take_ids(1)).ok_or(NoBuffer)?;
        if self.format.lacks_checksum() {
            egress.finish_udp6_checksum(self.exit.hop.port, packet);
        }
        egress.address(packet, len, &self.exit)
    }

    #[cold]
    fn send_oversize<A: Routed, S: PacketSink>(
        self,
        egress: &mut Egress<S>,
        packet: &mut S::Buffer,
        len: usize,
        port: PortId,
    ) -> Outcome {
        // An IPv6 sender never goes lower, so the tunnel must split its own packet (RFC 2473, 7.1).
        if A::IS_V6 && len <= IPV6_MIN_MTU {
            let len = self.wrap::<A>(packet, len, egress.state.take_ids(1)).ok_or(NoBuffer)?;
            if self.format.lacks_checksum() {
                finish_udp_checksum::<T>(packet.data_mut()).ok_or(Malformed)?;
            }
            return oversize::send_in_pieces(egress, packet, len, self.exit);
        }
        // The inner packet is split, so that the backend reassembles as it would without a tunnel.
        let room = self.exit.mtu.saturating_sub(self.format.growth());
        oversize::permit_splitting::<A, S>(egress, packet, room, port)?;
        oversize::split::<A, S>(egress, packet, len, room, |egress, piece, len| {
            self.send_whole::<A, S>(egress, piece, len)
        })
    }

    /// Returns the outer packet's length.
    #[inline(always)]
    fn wrap<A: Routed>(&self, packet: &mut impl Buffer, len: usize, id: u16) -> Option<usize> {
        let outer = Outer { entropy: self.exit.entropy, id: id.into() };
        self.headers.wrap::<A, T>(self.format, packet, len, self.source, outer)?;
        Some(self.format.growth() + len)
    }
}
