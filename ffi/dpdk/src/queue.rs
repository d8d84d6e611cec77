//! One receive queue and its transmit twin.

use std::sync::Arc;

use arrayvec::ArrayVec;
use bytemuck::TransparentWrapper;

use crate::{Mbuf, port::Started};

/// The only handle to a pair of queues, since DPDK does not let threads share them.
pub struct Queue {
    pub(crate) port: u16,
    pub(crate) index: u16,
    pub(crate) restores_tags: bool,
    pub(crate) pads: bool,
    pub(crate) needs_idle_bursts: bool,
    /// The device stays open while any of its queues is in use.
    pub(crate) _started: Arc<Started>,
}

// SAFETY: a type is laid out as itself.
unsafe impl TransparentWrapper<Mbuf> for Mbuf {}

fn burst_len(len: usize) -> u16 {
    u16::try_from(len).unwrap_or(u16::MAX)
}

impl Queue {
    /// Appends what has arrived, as far as there is room.
    #[inline]
    pub fn receive<const N: usize>(&mut self, burst: &mut ArrayVec<Mbuf, N>) {
        self.receive_wrapped(burst);
    }

    /// The same for a caller's own type, which spares it a copy.
    #[inline]
    pub fn receive_wrapped<T: TransparentWrapper<Mbuf>, const N: usize>(
        &mut self,
        burst: &mut ArrayVec<T, N>,
    ) {
        let (len, room) = (burst.len(), burst_len(burst.remaining_capacity()));
        // SAFETY: the queue is started and ours alone. The driver writes at most `room` owned,
        // non-null pointers into the spare capacity, and an `Mbuf` or its wrapper is such a pointer.
        unsafe {
            let spare = burst.as_mut_ptr().add(len).cast();
            let received = dpdk_sys::tenbin_receive(self.port, self.index, spare, room);
            if self.restores_tags {
                dpdk_sys::tenbin_restore_tags(spare, received);
            }
            burst.set_len(len + usize::from(received));
        }
    }

    /// Offers the packets once. Those that the device did not take stay in `burst`, in order.
    #[inline]
    pub fn transmit<const N: usize>(&mut self, burst: &mut ArrayVec<Mbuf, N>) {
        self.transmit_wrapped(burst);
    }

    /// The same for a caller's own type.
    #[inline]
    pub fn transmit_wrapped<T: TransparentWrapper<Mbuf>, const N: usize>(
        &mut self,
        burst: &mut ArrayVec<T, N>,
    ) {
        let (len, packets) = (burst.len(), burst.as_mut_ptr());
        // SAFETY: the queue is started and ours alone. The driver owns the prefix that it took,
        // so those handles are overwritten without being dropped.
        unsafe {
            if self.pads {
                dpdk_sys::tenbin_pad(packets.cast(), burst_len(len));
            }
            let sent =
                dpdk_sys::tenbin_transmit(self.port, self.index, packets.cast(), burst_len(len));
            let sent = usize::from(sent).min(len);
            packets.copy_from(packets.add(sent), len - sent);
            burst.set_len(len - sent);
        }
    }

    /// Lets the driver send what it has of its own. Call it at least ten times a second.
    pub fn keep_alive(&mut self) {
        if self.needs_idle_bursts {
            self.transmit(&mut ArrayVec::<Mbuf, 1>::new());
        }
    }

    /// As [`Mbuf::offload_udp6_checksum`], for an untagged frame that will get a tag of `tag_len`.
    /// Returns `false`, with nothing changed, if the driver refuses.
    pub fn offload_udp6_checksum(&mut self, packet: &mut Mbuf, tag_len: u8) -> bool {
        // SAFETY: the queue is started and ours alone, and the buffer is borrowed exclusively.
        unsafe {
            dpdk_sys::tenbin_prepare_udp6_checksum(
                self.port,
                self.index,
                packet.0.as_ptr(),
                tag_len,
            )
        }
    }
}
