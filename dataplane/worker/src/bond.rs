//! A worker's part in a bond. LACP runs on the control side, which says what each member may do.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use arrayvec::ArrayVec;
use tenbin_forward::{Buffer, DropReason};

use crate::{
    Stats,
    frames::{self, FrameReader, FrameWriter},
    link::Packet,
};

/// The most members that a bond may have.
pub const MAX_MEMBERS: usize = 8;
const SLOW_PROTOCOLS: [u8; 2] = [0x88, 0x09];
/// Some thirty LACPDUs.
const RING_BYTES: usize = 4096;
const LONGEST_PDU: usize = 128;

#[derive(Default)]
struct Duties {
    collects: AtomicBool,
    distributes: AtomicBool,
}

/// The control side's end, for one worker's share of one member.
pub struct MemberControl {
    duties: Arc<Duties>,
    received: FrameReader,
    to_send: FrameWriter,
}

impl MemberControl {
    /// It takes effect within a millisecond, and before any frame that is sent after it.
    pub fn set(&self, collects: bool, distributes: bool) {
        self.duties.collects.store(collects, Relaxed);
        self.duties.distributes.store(distributes, Relaxed);
    }

    /// A frame of LACP or the Marker protocol.
    pub fn receive(&mut self) -> Option<Vec<u8>> {
        self.received.take().map(|(_, frame)| frame)
    }

    pub fn send(&mut self, frame: &[u8]) {
        self.to_send.push(0, &[frame]);
    }
}

/// A worker's end.
pub(crate) struct Member {
    duties: Arc<Duties>,
    received: FrameWriter,
    pub(crate) to_send: FrameReader,
}

impl Member {
    pub(crate) fn new() -> (Self, MemberControl) {
        let (duties, [inward, outward]) =
            (Arc::<Duties>::default(), [RING_BYTES; 2].map(frames::ring));
        (
            Self { duties: duties.clone(), received: inward.0, to_send: outward.1 },
            MemberControl { duties, received: inward.1, to_send: outward.0 },
        )
    }

    pub(crate) fn distributes(&self) -> bool {
        self.duties.distributes.load(Relaxed)
    }

    /// Takes LACP's frames out of a burst, and all others too unless the member collects.
    #[inline(never)]
    pub(crate) fn sift<const N: usize>(&mut self, burst: &mut ArrayVec<Packet, N>, stats: &Stats) {
        let is_lacp = |packet: &Packet| packet.data().get(12..14) == Some(&SLOW_PROTOCOLS);
        let collects = self.duties.collects.load(Relaxed);
        if collects && !burst.iter().any(is_lacp) {
            return;
        }
        burst.retain(|packet| {
            if is_lacp(packet) {
                self.received.push(0, &[packet.data().get(..LONGEST_PDU).unwrap_or(packet.data())]);
                stats.count_drops(DropReason::Lacp, 1);
                return false;
            }
            stats.count_drops(DropReason::NotAggregated, (!collects).into());
            collects
        });
    }
}

/// The member for each value of a [flow's hash](tenbin_forward::link::flow_hash).
pub(crate) struct Distribution {
    distributing: ArrayVec<bool, MAX_MEMBERS>,
    by_hash: [Option<u8>; 256],
}

impl Distribution {
    pub(crate) const fn new() -> Self {
        Self { distributing: ArrayVec::new_const(), by_hash: [None; _] }
    }

    /// Flows keep to their own member while that distributes, so only a lost one's are reordered.
    pub(crate) fn follow(&mut self, distributing: impl Iterator<Item = bool>) {
        let distributing: ArrayVec<_, MAX_MEMBERS> = distributing.take(MAX_MEMBERS).collect();
        if distributing == self.distributing {
            return;
        }
        let members = (0..).zip(distributing.iter().copied());
        let mut stand_ins = members.clone().filter(|&(_, is_up)| is_up).cycle();
        for (choice, own) in self.by_hash.iter_mut().zip(members.cycle()) {
            *choice = if own.1 { Some(own) } else { stand_ins.next() }.map(|(member, _)| member);
        }
        self.distributing = distributing;
    }

    #[inline(always)]
    pub(crate) fn member(&self, hash: u8) -> Option<usize> {
        self.by_hash.get(usize::from(hash)).copied().flatten().map(usize::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lost_members_flows_move_and_they_are_spread_evenly() {
        let mut distribution = Distribution::new();
        let mut with = |members: [bool; 4]| {
            distribution.follow(members.into_iter());
            Vec::from_iter((0..=u8::MAX).map(|hash| distribution.member(hash)))
        };
        let (all, three) = (with([true; 4]), with([true, false, true, true]));
        assert!(all.iter().zip(&three).all(|(old, new)| (old == new) == (*old != Some(1))));
        let shares =
            [0, 1, 2, 3].map(|member| three.iter().filter(|&&it| it == Some(member)).count());
        assert_eq!((shares, with([false; 4])), ([86, 0, 85, 85], vec![None; 256]));
    }
}
