//! The fast path. A burst goes through the stages together, so that its cache misses overlap:
//!
//! 1. parse and hash;
//! 2. prefetch the bucket, in a loop tight enough for page walks to overlap too;
//! 3. match the bucket's tags, and prefetch the entry;
//! 4. follow the entry to its backend, and compare the whole tuple;
//! 5. rewrite and send.

use std::net::{Ipv4Addr, Ipv6Addr};

use arrayvec::ArrayVec;

use super::{Arrival, Outcome, Pass, Stack, classify::Class};
use crate::{
    Buffer, Millis, Outlet, PortId,
    flow::{Entry, Hash, Side, Slot},
    tables::{Member, Target},
    wire::{
        ETHER_TYPE_AT, Family, Segment, ip_of, read_u16,
        tcp_flags::{FIN, RST, SYN},
    },
};

/// More packets than this would push each other's lines out of the first-level cache.
const STAGE: usize = 32;

struct Staged<'a, A> {
    segment: Segment<A>,
    hash: Hash,
    guess: Slot,
    /// Set if the guess was right and the packet is routine.
    target: Option<Target<'a>>,
}

/// One family's share of a burst. The packets are apart, so that only they need to move.
struct Stage<'a, A, B> {
    packets: ArrayVec<B, STAGE>,
    staged: ArrayVec<Staged<'a, A>, STAGE>,
}

impl<A, B> Stage<'_, A, B> {
    #[inline(always)]
    fn new() -> Self {
        Self { packets: ArrayVec::new(), staged: ArrayVec::new() }
    }
}

/// Whether the packet is this entry's, and leaves its flow's state as it is.
#[inline(always)]
fn is_routine<A: Family>(
    segment: &Segment<A>,
    entry: &Entry<A>,
    member: &Member,
    now: Millis,
) -> bool {
    entry.matches(member, &segment.tuple)
        && segment.flags & (SYN | FIN | RST) == 0
        && !entry.state.is_due(now)
}

impl<'a, O: Outlet> Pass<'a, O> {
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
        stage: &mut Stage<'a, A, O::Buffer>,
        packet: O::Buffer,
        arrival: Arrival,
    ) {
        match Segment::plain(ip_of(packet.data())) {
            Some(segment) => self.push(stage, packet, segment, arrival),
            None => self.stage_unusual(stage, packet, arrival),
        }
    }

    /// Leaves the stage as it is, so that a flood of odd packets costs the others no batching.
    #[inline(never)]
    fn stage_unusual<A: Stack>(
        &mut self,
        stage: &mut Stage<'a, A, O::Buffer>,
        mut packet: O::Buffer,
        arrival: Arrival,
    ) {
        match self.classify::<A>(&mut packet, arrival) {
            Ok(Class::Flow(segment)) => self.push(stage, packet, segment, arrival),
            Ok(Class::Settled(verdict)) => self.dispose(packet, arrival, Ok(verdict)),
            Err(reason) => self.dispose(packet, arrival, Err(reason)),
        }
    }

    #[inline(always)]
    fn push<A: Stack>(
        &mut self,
        stage: &mut Stage<'a, A, O::Buffer>,
        packet: O::Buffer,
        segment: Segment<A>,
        arrival: Arrival,
    ) {
        let hash = self.flows::<A>().table.hash(&segment.tuple);
        if stage.packets.is_full() {
            self.finish(stage, arrival);
        }
        stage.packets.push(packet);
        stage.staged.push(Staged { segment, hash, guess: Slot::NONE, target: None });
    }

    #[inline(never)]
    fn finish<A: Stack>(&mut self, stage: &mut Stage<'a, A, O::Buffer>, arrival: Arrival) {
        if stage.packets.is_empty() {
            return;
        }
        let (members, now, worker) = (&self.tables.members, self.now, self.pipeline.worker);
        let table = &self.flows::<A>().table;
        stage.staged.iter().for_each(|staged| table.prefetch_bucket(staged.hash));
        for staged in &mut stage.staged {
            staged.guess = table.guess(staged.hash);
        }
        for staged in &mut stage.staged {
            if let Some(entry) = table.get(staged.guess)
                && let Some(target) = members.target(entry.member, worker)
                && is_routine(&staged.segment, entry, target.member, now)
            {
                staged.target = Some(target);
            }
        }
        for (mut packet, staged) in stage.packets.drain(..).zip(&stage.staged) {
            let (segment, hash, port) = (&staged.segment, staged.hash, arrival.port);
            let outcome = match staged.target {
                Some(target) if !target.member.listener.is_nat() => self.deliver_directly::<A>(
                    &mut packet,
                    segment.len(),
                    target,
                    hash.entropy(),
                    port,
                ),
                Some(target) => {
                    self.translate_routine(&mut packet, segment, (hash, staged.guess), target, port)
                }
                None => self.track(&mut packet, segment, hash, port),
            };
            self.dispose(packet, arrival, outcome);
        }
        stage.staged.clear();
    }

    /// Out of line, so that the loop above keeps its values in registers.
    #[inline(never)]
    fn translate_routine<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        segment: &Segment<A>,
        (hash, slot): (Hash, Slot),
        target: Target,
        port: PortId,
    ) -> Outcome {
        let now = self.now;
        // An earlier packet of this burst may have changed the entry, or evicted it.
        let entry = self.flows::<A>().table.get_mut(slot).filter(|entry| {
            entry.member == target.member.handle && is_routine(segment, entry, target.member, now)
        });
        let Some(entry) = entry else { return self.track(packet, segment, hash, port) };
        if entry.side == Side::Backend
            && let Some(acknowledged) = segment.acknowledgement(ip_of(packet.data()))
        {
            entry.state.note_acknowledged(acknowledged);
        }
        let entry = *entry;
        self.deliver_through_nat(packet, segment, &entry, target, hash.entropy(), port)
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
