//! Packets that don't fit their path: they are split, or their senders are told.

use rand_chacha::rand_core::Rng;

use super::{Outcome, Pass, Stack, deliver::Way};
use crate::{
    Buffer,
    DropReason::{self, Malformed, NoBuffer},
    Origin, Outlet, PortId,
    wire::{ETHERNET_LEN, IPV6_MIN_MTU, Ip, fragment, ip_of, tunnel::Encapsulation},
};

impl<O: Outlet> Pass<'_, O> {
    /// Fails, and tells the sender that only `room` bytes fit, unless the packet may be split.
    #[cold]
    pub(super) fn permit_splitting<A: Stack>(
        &mut self,
        packet: &O::Buffer,
        room: usize,
        port: PortId,
    ) -> Result<(), DropReason> {
        let ip = Ip::<A>::parse(ip_of(packet.data()))?;
        if ip.may_fragment {
            return Ok(());
        }
        self.answer_too_big(packet, &ip, room, port);
        Err(DropReason::TooBig)
    }

    #[cold]
    pub(super) fn send_in_pieces<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        len: usize,
        way: Way<A>,
    ) -> Outcome {
        self.split::<A>(packet, len, way.mtu, |pass, piece, len| pass.send_whole(piece, len, &way))
    }

    #[cold]
    pub(super) fn tunnel_oversize<A: Stack, T: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        len: usize,
        encapsulation: &Encapsulation,
        way: Way<T>,
        port: PortId,
    ) -> Outcome {
        // An IPv6 sender never goes lower, so the tunnel must split its own packet (RFC 2473, 7.1).
        if A::IS_V6 && len <= IPV6_MIN_MTU {
            self.wrap::<A, T>(packet, len, encapsulation, &way, false)?;
            if T::IS_V6 {
                fragment::add_ipv6_header(packet, self.pipeline.random.next_u32())
                    .ok_or(NoBuffer)?;
            }
            return self.send_in_pieces(packet, ip_of(packet.data()).len(), way);
        }
        // The inner packet is split, so that the backend reassembles as it would without a tunnel.
        let room = way.mtu.saturating_sub(encapsulation.overhead::<T>());
        self.permit_splitting::<A>(packet, room, port)?;
        self.split::<A>(packet, len, room, |pass, piece, len| {
            pass.wrap::<A, T>(piece, len, encapsulation, &way, true)?;
            pass.address(piece.data_mut(), &way)
        })
    }

    /// Sends pieces off the front of the packet until the rest fits, and finishes that last.
    fn split<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        len: usize,
        room: usize,
        finish: impl Fn(&mut Self, &mut O::Buffer, usize) -> Outcome,
    ) -> Outcome {
        let len_of = |frame: &O::Buffer| ip_of(frame.data()).len();
        packet.reframe(0, ETHERNET_LEN + len).ok_or(NoBuffer)?;
        while len_of(packet) > room {
            let mut piece = self.outlet.allocate().ok_or(NoBuffer)?;
            fragment::cut_front::<A, _>(packet, &mut piece, room).ok_or(Malformed)?;
            let len = len_of(&piece);
            let verdict = finish(self, &mut piece, len)?;
            self.send(piece, verdict, Origin::Generated);
        }
        finish(self, packet, len_of(packet))
    }
}
