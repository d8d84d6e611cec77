//! One worker's share of one device.

use arrayvec::ArrayVec;
use bytemuck::TransparentWrapper;
use dpdk::{Mbuf, Pool, Queue};
use tenbin_forward::{BURST, Buffer, DropReason, Millis, Origin};

use crate::{
    Stats,
    bond::{Member, MemberControl},
    queue::{QueueControl, WorkerQueue},
};

/// After that, what such a frame says may be untrue.
const URGENT_PATIENCE_MILLIS: u32 = 100;

#[derive(TransparentWrapper)]
#[repr(transparent)]
pub(crate) struct Packet(pub(crate) Mbuf);

impl Buffer for Packet {
    #[inline(always)]
    fn data(&self) -> &[u8] {
        self.0.data()
    }

    #[inline(always)]
    fn data_mut(&mut self) -> &mut [u8] {
        self.0.data_mut()
    }

    #[inline(always)]
    fn reframe(&mut self, shift: isize, len: usize) -> Option<&mut [u8]> {
        self.0.reframe(shift, len)
    }

    #[inline(always)]
    fn move_start(&mut self, shift: i16) -> Option<&mut [u8]> {
        self.0.move_start(shift)
    }
}

impl Packet {
    pub(crate) fn copy_of(pool: Pool, [first, second]: [&[u8]; 2]) -> Option<Self> {
        let mut packet = Self(pool.allocate()?);
        let frame = packet.reframe(0, first.len() + second.len())?;
        let (front, back) = frame.split_at_mut_checked(first.len())?;
        front.copy_from_slice(first);
        back.copy_from_slice(second);
        Some(packet)
    }
}

/// A link gives the pipeline a port for itself, and then one for each further VLAN. A bond's first
/// member does so for the whole bond.
pub struct Link {
    pub(crate) queue: WorkerQueue,
    pub(crate) pool: Pool,
    /// Of each port.
    pub(crate) vlans: Vec<Option<u16>>,
    pub(crate) member: Option<Member>,
    control: Option<QueueControl>,
    offloads_udp_checksum: bool,
    outgoing: ArrayVec<Mbuf, BURST>,
    /// A bit for each outgoing packet that was not received, and so is no drop if it fails.
    generated: u64,
    /// The chassis's own frames, such as BFD's and LACP's, that a full queue has refused. They go
    /// before any others.
    urgent: ArrayVec<Mbuf, BURST>,
    urgent_empty_at: Millis,
}

const _: () = assert!(BURST <= u64::BITS as usize);

impl Link {
    pub fn new(queue: Queue, pool: Pool, vlan: Option<u16>, offloads_udp_checksum: bool) -> Self {
        let (queue, control) = WorkerQueue::new(queue);
        Self {
            queue,
            pool,
            vlans: vec![vlan],
            member: None,
            control: Some(control),
            offloads_udp_checksum,
            outgoing: ArrayVec::new(),
            generated: 0,
            urgent: ArrayVec::new(),
            urgent_empty_at: Millis::default(),
        }
    }

    pub fn add_vlan(&mut self, id: u16) {
        self.vlans.push(Some(id));
    }

    /// It works once.
    pub fn take_control(&mut self) -> Option<QueueControl> {
        self.control.take()
    }

    /// Makes the links the members of a bond, with the first one's VLANs. They must stay together,
    /// and be at most [`MAX_MEMBERS`](crate::MAX_MEMBERS).
    pub fn bond(links: &mut [Self]) -> Vec<MemberControl> {
        links.iter_mut().skip(1).for_each(|link| link.vlans.clear());
        let join = |link: &mut Self| {
            let (member, control) = Member::new();
            link.member = Some(member);
            control
        };
        links.iter_mut().map(join).collect()
    }

    /// Fills an empty `burst`, and reads none of its packets yet. Returns how many arrived.
    #[inline(always)]
    pub(crate) fn receive(&mut self, burst: &mut ArrayVec<Packet, BURST>, stats: &Stats) -> usize {
        self.queue.get().into_iter().for_each(|queue| queue.receive_wrapped(burst));
        stats.received.add(burst.len() as u64);
        burst.len()
    }

    /// Drops the packets that are not for the pipeline.
    #[inline(always)]
    pub(crate) fn admit(&mut self, burst: &mut ArrayVec<Packet, BURST>, stats: &Stats) {
        if burst.iter().any(|packet| packet.0.is_chained()) {
            std::hint::cold_path();
            let count = burst.len();
            burst.retain(|packet| !packet.0.is_chained());
            stats.count_drops(DropReason::Chained, (count - burst.len()) as u64);
        }
        self.member.iter_mut().for_each(|member| member.sift(burst, stats));
    }

    #[inline(always)]
    pub(crate) fn send(&mut self, packet: Packet, origin: Origin, stats: &Stats) {
        if self.outgoing.is_full() {
            self.flush(stats);
        }
        self.generated |= u64::from(origin == Origin::Generated) << self.outgoing.len();
        self.outgoing.push(packet.0);
    }

    /// Offers received packets at once, from where they are, after any that wait.
    #[inline(always)]
    pub(crate) fn send_burst(&mut self, packets: &mut ArrayVec<Packet, BURST>, stats: &Stats) {
        self.flush(stats);
        stats.forwarded.add(self.queue.transmit(packets));
        stats.count_drops(DropReason::TransmitFull, packets.len() as u64);
        packets.clear();
    }

    pub(crate) fn outgoing(&self) -> impl Iterator<Item = &[u8]> {
        self.outgoing.iter().map(Mbuf::data)
    }

    /// Sends a frame of the kernel's or the control side's.
    pub(crate) fn send_urgently(&mut self, packet: Packet) -> Option<()> {
        self.urgent.try_push(packet.0).ok()?;
        self.queue.transmit(&mut self.urgent);
        Some(())
    }

    /// Returns whether the device will finish the checksum, once a tag of `tag_len` has been added.
    pub(crate) fn offload_udp6_checksum(&mut self, packet: &mut Packet, tag_len: u8) -> bool {
        let queue = self.queue.get().filter(|_| self.offloads_udp_checksum);
        queue.is_some_and(|queue| queue.offload_udp6_checksum(&mut packet.0, tag_len))
    }

    /// Call this every millisecond.
    pub(crate) fn maintain(&mut self, now: Millis) {
        self.queue.follow_control();
        self.queue.get().into_iter().for_each(Queue::keep_alive);
        if self.urgent.is_empty() || now.since(self.urgent_empty_at) > URGENT_PATIENCE_MILLIS {
            self.urgent.clear();
            self.urgent_empty_at = now;
        }
        let (pool, mut pdu) = (self.pool, None);
        if let Some(member) = &mut self.member {
            member.to_send.pop(|_, parts| pdu = Packet::copy_of(pool, parts));
        }
        pdu.and_then(|pdu| self.send_urgently(pdu));
    }

    /// Offers the packets once, and drops what the device leaves: a stuck queue stalls nothing.
    #[inline(never)]
    pub(crate) fn flush(&mut self, stats: &Stats) {
        if !self.urgent.is_empty() {
            self.queue.transmit(&mut self.urgent);
        }
        if self.outgoing.is_empty() {
            return;
        }
        let sent = self.queue.transmit(&mut self.outgoing);
        let unsent = self.outgoing.len() as u64;
        let generated = std::mem::take(&mut self.generated);
        let generated_unsent =
            if unsent == 0 { 0 } else { (generated >> sent).count_ones().into() };
        let generated_sent = u64::from(generated.count_ones()) - generated_unsent;
        stats.forwarded.add(sent - generated_sent);
        stats.generated.add(generated_sent);
        stats.count_drops(DropReason::TransmitFull, unsent - generated_unsent);
        self.outgoing.clear();
    }
}
