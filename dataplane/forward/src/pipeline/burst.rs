//! The fast path. A burst goes through three stages, and each prefetches what the next will read:
//!
//! 1. parse and hash, and prefetch the bucket;
//! 2. match the bucket's tags, and prefetch the entry;
//! 3. compare the whole tuple, rewrite and send.

use std::net::{Ipv4Addr, Ipv6Addr};

use arrayvec::ArrayVec;

use super::{Arrival, BURST, Outcome, Pass, Stack, classify::Class};
use crate::{
    Buffer, Outlet, PortId,
    flow::{Hash, Side, Slot},
    wire::{
        ETHER_TYPE_AT, Family, Segment, ip_of, read_u16,
        tcp_flags::{FIN, RST, SYN},
    },
};

struct Staged<A, B> {
    packet: B,
    segment: Segment<A>,
    hash: Hash,
    guess: Slot,
}

type Stage<A, B> = ArrayVec<Staged<A, B>, BURST>;

impl<O: Outlet> Pass<'_, O> {
    #[inline(always)]
    pub(super) fn burst(&mut self, port: PortId, packets: impl IntoIterator<Item = O::Buffer>) {
        let arrival = Arrival { port, datagram: None };
        let (mut v4, mut v6) = (Stage::<Ipv4Addr, _>::new(), Stage::<Ipv6Addr, _>::new());
        for packet in packets {
            match read_u16(packet.data(), ETHER_TYPE_AT) {
                Some(Ipv4Addr::ETHER_TYPE) => self.stage(&mut v4, packet, arrival),
                Some(Ipv6Addr::ETHER_TYPE) => self.stage(&mut v6, packet, arrival),
                _ => self.single(packet, arrival),
            }
        }
        self.finish(&mut v4, arrival);
        self.finish(&mut v6, arrival);
    }

    #[inline(always)]
    fn stage<A: Stack>(
        &mut self,
        stage: &mut Stage<A, O::Buffer>,
        packet: O::Buffer,
        arrival: Arrival,
    ) {
        let Some(segment) = Segment::plain(ip_of(packet.data())) else {
            // What came earlier goes first, so that a flow's packets stay in order.
            self.finish(stage, arrival);
            return self.single(packet, arrival);
        };
        let table = &self.flows::<A>().table;
        let hash = table.hash(&segment.tuple);
        table.prefetch_bucket(hash);
        if stage.is_full() {
            self.finish(stage, arrival);
        }
        stage.push(Staged { packet, segment, hash, guess: Slot::NONE });
    }

    #[inline(never)]
    fn finish<A: Stack>(&mut self, stage: &mut Stage<A, O::Buffer>, arrival: Arrival) {
        let table = &self.flows::<A>().table;
        for staged in stage.iter_mut() {
            staged.guess = table.guess(staged.hash);
        }
        for Staged { mut packet, segment, hash, guess } in stage.drain(..) {
            let outcome =
                match self.forward_established(&mut packet, &segment, hash, guess, arrival) {
                    Some(outcome) => outcome,
                    None => self.track(&mut packet, &segment, hash, arrival.port),
                };
            self.dispose(packet, arrival, outcome);
        }
    }

    /// `None` unless the guess was right and the packet leaves its flow's state as it is.
    #[inline(always)]
    fn forward_established<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        segment: &Segment<A>,
        hash: Hash,
        guess: Slot,
        arrival: Arrival,
    ) -> Option<Outcome> {
        let (tables, now, worker) = (self.tables, self.now, self.pipeline.worker);
        let entry = self.flows::<A>().table.get_mut(guess)?;
        let target = tables.members.target(entry.member, worker)?;
        if entry.tuple(target.member)? != segment.tuple
            || segment.flags & (SYN | FIN | RST) != 0
            || entry.state.is_due(now)
        {
            return None;
        }
        if entry.side == Side::Backend
            && let Some(acknowledged) = segment.acknowledgement(ip_of(packet.data()))
        {
            entry.state.note_acknowledged(acknowledged);
        }
        let entry = *entry;
        Some(self.deliver(packet, segment, &entry, target, hash.entropy(), arrival.port))
    }

    /// Takes one packet of any kind all the way, without stages.
    #[inline(never)]
    pub(super) fn single(&mut self, mut packet: O::Buffer, arrival: Arrival) {
        let outcome = match read_u16(packet.data(), ETHER_TYPE_AT) {
            Some(Ipv4Addr::ETHER_TYPE) => self.single_ip::<Ipv4Addr>(&mut packet, arrival),
            Some(Ipv6Addr::ETHER_TYPE) => self.single_ip::<Ipv6Addr>(&mut packet, arrival),
            _ => self.classify_link(&packet, arrival.port),
        };
        self.dispose(packet, arrival, outcome);
    }

    fn single_ip<A: Stack>(&mut self, packet: &mut O::Buffer, arrival: Arrival) -> Outcome {
        match self.classify::<A>(packet, arrival)? {
            Class::Flow(segment) => {
                let hash = self.flows::<A>().table.hash(&segment.tuple);
                self.track(packet, &segment, hash, arrival.port)
            }
            Class::Settled(verdict) => Ok(verdict),
        }
    }
}
