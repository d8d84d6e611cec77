//! The calls of the packet path. DPDK gives each a queue that `operations` made, and `count` slots.

use std::{ffi::c_void, slice};

use crate::{card::tag_of, probe::Device, sys::*};

pub(crate) struct Queue {
    pub(crate) device: &'static Device,
    pub(crate) index: usize,
    pub(crate) pool: *mut dpdk_sys::rte_mempool,
}

fn start_of(mbuf: &rte_mbuf) -> *mut u8 {
    mbuf.buf_addr.cast::<u8>().wrapping_add(mbuf.data_off.into())
}

fn wants_checksum(mbuf: &rte_mbuf) -> bool {
    mbuf.ol_flags & FLAG_UDP_CHECKSUM != 0
}

pub(crate) unsafe extern "C" fn receive(
    queue: *mut c_void,
    into: *mut *mut rte_mbuf,
    count: u16,
) -> u16 {
    // SAFETY: see the module.
    let Queue { device, index, pool } = unsafe { &*queue.cast() };
    let mut card = device.card();
    for taken in 0..count {
        let Some(mut frame) = card.receive(*index) else { return taken };
        // SAFETY: the pool is never freed, and the buffer is ours alone.
        let Some(mbuf) =
            (unsafe { dpdk_sys::tenbin_mbuf_alloc(*pool).cast::<rte_mbuf>().as_mut() })
        else {
            return taken;
        };
        if let Some(id) = tag_of(&frame).filter(|_| card.model.strips_tags) {
            (mbuf.vlan_tci, mbuf.ol_flags) = (id, FLAGS_STRIPPED);
            frame.drain(12..16);
        }
        let len = u16::try_from(frame.len()).expect("a frame");
        assert!(len <= mbuf.buf_len - mbuf.data_off, "the buffers are too small for the MTU");
        (mbuf.data_len, mbuf.pkt_len) = (len, len.into());
        // SAFETY: the frame fits the buffer, and there is a slot for it.
        unsafe {
            start_of(mbuf).copy_from(frame.as_ptr(), frame.len());
            into.add(taken.into()).write(mbuf);
        }
    }
    count
}

pub(crate) unsafe extern "C" fn transmit(
    queue: *mut c_void,
    from: *mut *mut rte_mbuf,
    count: u16,
) -> u16 {
    // SAFETY: see the module.
    let mut card = unsafe { &*queue.cast::<Queue>() }.device.card();
    for taken in 0..count {
        if !card.has_room(taken) {
            return taken;
        }
        // SAFETY: the slot has a buffer, which is now ours to read and to free.
        unsafe {
            let mbuf = *from.add(taken.into());
            let lengths = (*mbuf).__bindgen_anon_3.__bindgen_anon_1;
            let sum_from = usize::try_from(lengths.l2_len() + lengths.l3_len()).ok();
            let frame = slice::from_raw_parts_mut(start_of(&*mbuf), (*mbuf).data_len.into());
            card.transmit(frame, sum_from.filter(|_| wants_checksum(&*mbuf)));
            dpdk_sys::tenbin_mbuf_free(mbuf.cast());
        }
    }
    count
}

pub(crate) unsafe extern "C" fn prepare(
    queue: *mut c_void,
    from: *mut *mut rte_mbuf,
    count: u16,
) -> u16 {
    // SAFETY: see the module.
    let sums_ipv6 = unsafe { &*queue.cast::<Queue>() }.device.card().model.sums_ipv6;
    // SAFETY: each slot has a buffer.
    let is_refused = |&at: &u16| !sums_ipv6 && wants_checksum(unsafe { &**from.add(at.into()) });
    (0..count).find(is_refused).unwrap_or(count)
}
