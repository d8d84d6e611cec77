//! Packet buffers and their pools.

use std::{ffi::CString, ptr::NonNull, slice};

use dpdk_sys::{RTE_PKTMBUF_HEADROOM, rte_mempool, tenbin_mbuf};

use crate::{Eal, Error};

/// The most that DPDK allows; a smaller cache spills to the shared ring more often.
const CACHED_PER_THREAD: u32 = 512;

/// A pool of packet buffers, which is never freed.
#[derive(Clone, Copy)]
pub struct Pool(pub(crate) NonNull<rte_mempool>);

// SAFETY: a pool made with the default flags takes any number of producers and consumers.
unsafe impl Send for Pool {}
// SAFETY: as above.
unsafe impl Sync for Pool {}

impl Pool {
    /// Makes `count` buffers for frames of `frame_len` bytes, with headroom on top.
    pub fn new(_: Eal, name: &str, count: u32, frame_len: u16, socket: i32) -> Result<Self, Error> {
        let action = format!("allocate {count} packet buffers of {frame_len} bytes");
        let name = CString::new(name).map_err(|error| Error::new(&action, error))?;
        let room = u16::try_from(u32::from(frame_len) + RTE_PKTMBUF_HEADROOM)
            .map_err(|error| Error::new(&action, error))?;
        let cache = CACHED_PER_THREAD.min(count / 2);
        // SAFETY: the environment has started, and DPDK copies the name.
        let pool = unsafe {
            dpdk_sys::rte_pktmbuf_pool_create(name.as_ptr(), count, cache, 0, room, socket)
        };
        NonNull::new(pool).map(Self).ok_or_else(|| Error::last(action))
    }

    /// An empty buffer, unless the pool has run out.
    #[inline]
    pub fn allocate(self) -> Option<Mbuf> {
        // SAFETY: the pool is never freed.
        NonNull::new(unsafe { dpdk_sys::tenbin_mbuf_alloc(self.0.as_ptr()) }).map(Mbuf)
    }

    /// Buffers that the application or a driver holds.
    pub fn in_use(self) -> u32 {
        // SAFETY: the pool is never freed.
        unsafe { dpdk_sys::rte_mempool_in_use_count(self.0.as_ptr()) }
    }
}

/// The only handle to one packet; dropping it frees the buffer.
///
/// `data_off + data_len <= buf_len` always holds. Pool memory is mapped zeroed, so every byte of
/// a buffer is initialised, though it may be left from an earlier packet.
#[repr(transparent)]
pub struct Mbuf(pub(crate) NonNull<tenbin_mbuf>);

// SAFETY: the handle is the buffer's only owner, and any thread may return it to its pool.
unsafe impl Send for Mbuf {}

impl Mbuf {
    #[inline]
    fn header(&self) -> &tenbin_mbuf {
        // SAFETY: the handle owns a live buffer.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn start(&self) -> *mut u8 {
        self.header().buf_addr.wrapping_add(self.header().data_off.into())
    }

    /// The packet, or only its first segment if it [is chained](Self::is_chained).
    #[inline]
    pub fn data(&self) -> &[u8] {
        // SAFETY: the range lies inside the buffer, as the type's invariant says.
        unsafe { slice::from_raw_parts(self.start(), self.header().data_len.into()) }
    }

    #[inline]
    pub fn data_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `data`, and the handle is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start(), self.header().data_len.into()) }
    }

    /// `N` bytes of the buffer, starting `front` before the packet, if it has them.
    #[inline(always)]
    pub fn window<const N: usize>(&mut self, front: usize) -> Option<&mut [u8; N]> {
        let header = self.header();
        let start = usize::from(header.data_off).checked_sub(front)?;
        // SAFETY: the range lies inside the buffer, which is initialised and borrowed exclusively.
        (start + N <= header.buf_len.into())
            .then(|| unsafe { NonNull::new_unchecked(header.buf_addr).add(start).cast().as_mut() })
    }

    #[inline]
    pub fn is_chained(&self) -> bool {
        self.header().nb_segs != 1
    }

    /// Moves the packet's start `shift` bytes on, or back if negative, and gives it `len` bytes.
    /// Returns `None`, with nothing changed, if that would leave the buffer.
    #[inline(always)]
    pub fn reframe(&mut self, shift: isize, len: usize) -> Option<&mut [u8]> {
        // SAFETY: the handle owns a live buffer and is borrowed exclusively.
        let header = unsafe { self.0.as_mut() };
        let offset = usize::from(header.data_off).wrapping_add_signed(shift);
        if len > usize::from(header.buf_len).checked_sub(offset)? {
            return None;
        }
        #[expect(clippy::cast_possible_truncation, reason = "both are at most `buf_len`")]
        let (offset, len) = (offset as u16, len as u16);
        header.data_off = offset;
        header.data_len = len;
        header.pkt_len = len.into();
        Some(self.data_mut())
    }

    /// As [`reframe`](Self::reframe) with the packet's end left where it is, which takes one check.
    #[inline(always)]
    pub fn move_start(&mut self, shift: i16) -> Option<&mut [u8]> {
        // SAFETY: the handle owns a live buffer and is borrowed exclusively.
        let header = unsafe { self.0.as_mut() };
        let room = if shift < 0 { header.data_off } else { header.data_len };
        if room < shift.unsigned_abs() {
            return None;
        }
        let offset = usize::from(header.data_off).wrapping_add_signed(shift.into());
        let len = usize::from(header.data_len).wrapping_add_signed(-isize::from(shift));
        #[expect(clippy::cast_possible_truncation, reason = "both are at most `buf_len`")]
        {
            (header.data_off, header.data_len, header.pkt_len) =
                (offset as u16, len as u16, len as u32);
        }
        // SAFETY: the range ends where it did, and starts inside the buffer.
        Some(unsafe {
            NonNull::slice_from_raw_parts(NonNull::new_unchecked(header.buf_addr).add(offset), len)
                .as_mut()
        })
    }

    /// Has the device finish the checksum of a UDP datagram that directly follows an IPv6 header.
    /// The checksum field must hold the sum of the pseudo-header.
    pub fn offload_udp6_checksum(&mut self, link_header_len: u8) {
        // SAFETY: the handle owns a live buffer; the call only sets fields in its header.
        unsafe { dpdk_sys::tenbin_mbuf_offload_udp6_checksum(self.0.as_ptr(), link_header_len) }
    }
}

impl Drop for Mbuf {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the handle is the buffer's only owner.
        unsafe { dpdk_sys::tenbin_mbuf_free(self.0.as_ptr()) }
    }
}
