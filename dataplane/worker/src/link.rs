//! One worker's share of one port.

use arrayvec::ArrayVec;
use bytemuck::TransparentWrapper;
use dpdk::{Mbuf, Pool, Queue};
use tenbin_forward::{BURST, Buffer, DropReason, Origin, vlan};

use crate::Stats;

const ETHERNET_LEN: u8 = 14;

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
}

pub struct Link {
    pub(crate) queue: Queue,
    pub(crate) pool: Pool,
    pub(crate) vlan: Option<u16>,
    offloads_udp_checksum: bool,
    outgoing: ArrayVec<Mbuf, BURST>,
    /// A bit for each outgoing packet that was not received, and so is no drop if it fails.
    generated: u64,
}

const _: () = assert!(BURST <= u64::BITS as usize);

impl Link {
    pub fn new(queue: Queue, pool: Pool, vlan: Option<u16>, offloads_udp_checksum: bool) -> Self {
        Self { queue, pool, vlan, offloads_udp_checksum, outgoing: ArrayVec::new(), generated: 0 }
    }

    /// Fills an empty `burst`, and reads none of its packets yet. Returns how many arrived.
    #[inline(always)]
    pub(crate) fn receive(&mut self, burst: &mut ArrayVec<Packet, BURST>, stats: &Stats) -> usize {
        self.queue.receive_wrapped(burst);
        stats.received.add(burst.len() as u64);
        burst.len()
    }

    /// Drops the packets that are not for the pipeline, and untags the rest.
    #[inline(always)]
    pub(crate) fn admit(&self, burst: &mut ArrayVec<Packet, BURST>, stats: &Stats) {
        if self.vlan.is_some() || burst.iter().any(|packet| packet.0.is_chained()) {
            burst.retain(|packet| {
                self.untag(packet).inspect_err(|&reason| stats.count_drops(reason, 1)).is_ok()
            });
        }
    }

    #[inline(always)]
    fn untag(&self, packet: &mut Packet) -> Result<(), DropReason> {
        match self.vlan {
            _ if packet.0.is_chained() => Err(DropReason::Chained),
            Some(id) => vlan::strip(packet, id).ok_or(DropReason::WrongVlan),
            None => Ok(()),
        }
    }

    #[inline(always)]
    pub(crate) fn send(&mut self, mut packet: Packet, origin: Origin, stats: &Stats) {
        if self.vlan.is_some_and(|id| vlan::insert(&mut packet, id).is_none()) {
            return stats.count_drops(DropReason::NoBuffer, (origin == Origin::Forwarded).into());
        }
        if self.outgoing.is_full() {
            self.flush(stats);
        }
        self.generated |= u64::from(origin == Origin::Generated) << self.outgoing.len();
        self.outgoing.push(packet.0);
    }

    /// Offers received packets at once, from where they are, after any that wait.
    #[inline(always)]
    pub(crate) fn send_burst(&mut self, packets: &mut ArrayVec<Packet, BURST>, stats: &Stats) {
        if self.vlan.is_some() {
            packets.retain(|packet| {
                let tagged = self.vlan.and_then(|id| vlan::insert(packet, id));
                stats.count_drops(DropReason::NoBuffer, tagged.is_none().into());
                tagged.is_some()
            });
        }
        self.flush(stats);
        let offered = packets.len() as u64;
        self.queue.transmit_wrapped(packets);
        stats.forwarded.add(offered - packets.len() as u64);
        stats.count_drops(DropReason::TransmitFull, packets.len() as u64);
        packets.clear();
    }

    pub(crate) fn outgoing(&self) -> impl Iterator<Item = &[u8]> {
        self.outgoing.iter().map(Mbuf::data)
    }

    pub(crate) fn copy_in(&self, [first, second]: [&[u8]; 2]) -> Option<Packet> {
        let mut packet = Packet(self.pool.allocate()?);
        let frame = packet.reframe(0, first.len() + second.len())?;
        let (front, back) = frame.split_at_mut_checked(first.len())?;
        front.copy_from_slice(first);
        back.copy_from_slice(second);
        Some(packet)
    }

    /// Sends a frame of the kernel's as it is.
    pub(crate) fn inject(&mut self, mut packet: Packet) -> Option<()> {
        self.vlan.map_or(Some(()), |id| vlan::insert(&mut packet, id))?;
        let mut burst = ArrayVec::from([packet.0]);
        self.queue.transmit(&mut burst);
        burst.is_empty().then_some(())
    }

    pub(crate) fn offload_udp6_checksum(&self, packet: &mut Packet) -> bool {
        if self.offloads_udp_checksum {
            packet.0.offload_udp6_checksum(ETHERNET_LEN + self.vlan.map_or(0, |_| vlan::TAG_LEN));
        }
        self.offloads_udp_checksum
    }

    /// Offers the packets once, and drops what the device leaves: a stuck queue stalls nothing.
    #[inline(never)]
    pub(crate) fn flush(&mut self, stats: &Stats) {
        let offered = self.outgoing.len() as u64;
        if offered == 0 {
            return;
        }
        self.queue.transmit(&mut self.outgoing);
        let unsent = self.outgoing.len() as u64;
        let sent = offered - unsent;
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
