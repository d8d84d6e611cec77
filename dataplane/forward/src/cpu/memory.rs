//! Large tables, on transparent huge pages where the kernel has them. On small pages nearly every
//! lookup in one would also miss the TLB.

use std::{alloc::Layout, ops::Deref, ptr::NonNull};

use crate::tables::{HandshakeCounters, MemberCounters};

const HUGE_PAGE: usize = 2 << 20;

/// For the whole huge pages from `skip` bytes into an allocation of `bytes`.
fn advise_huge_pages(start: *mut u8, skip: usize, bytes: usize) {
    let skip = skip + start.wrapping_add(skip).align_offset(HUGE_PAGE);
    if let Some(bytes) = bytes.checked_sub(skip) {
        // SAFETY: the range lies inside the allocation, and the advice changes no content.
        unsafe { libc::madvise(start.add(skip).cast(), bytes, libc::MADV_HUGEPAGE) };
    }
}

pub(crate) fn huge_vec<T>(capacity: usize) -> Vec<T> {
    let mut table = Vec::<T>::with_capacity(capacity);
    advise_huge_pages(table.as_mut_ptr().cast(), 0, capacity * size_of::<T>());
    table
}

pub(crate) fn huge_table<T: Clone>(len: usize, fill: T) -> Box<[T]> {
    let mut table = huge_vec(len);
    table.resize(len, fill);
    table.into_boxed_slice()
}

/// Zeroes, which take memory only as far as they are written.
pub(crate) fn lazy_table(len: usize) -> Box<[u128]> {
    let mut table = vec![0; len].into_boxed_slice();
    advise_huge_pages(table.as_mut_ptr().cast(), 0, size_of_val(&*table));
    table
}

/// Two items that start a cache line.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct Pair<T>(pub(crate) [T; 2]);

/// Indexing by pair and then by half costs a new flow 10 instructions more.
impl<T> Pair<T> {
    #[inline(always)]
    pub(crate) fn flatten(pairs: &[Self]) -> &[T] {
        const { assert!(size_of::<Self>() == 2 * size_of::<T>()) };
        // SAFETY: a pair is two items with no padding.
        unsafe { std::slice::from_raw_parts(pairs.as_ptr().cast(), 2 * pairs.len()) }
    }

    #[inline(always)]
    pub(crate) fn flatten_mut(pairs: &mut [Self]) -> &mut [T] {
        const { assert!(size_of::<Self>() == 2 * size_of::<T>()) };
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(pairs.as_mut_ptr().cast(), 2 * pairs.len()) }
    }
}

/// # Safety
///
/// All zeroes must be a valid value, and it must need no drop.
pub(crate) unsafe trait Counters: Sync {}

// SAFETY: it has only atomic integers.
unsafe impl Counters for MemberCounters {}
// SAFETY: as above.
unsafe impl Counters for HandshakeCounters {}

/// Counters that take memory only as far as they have been written. So there can be one for every
/// slot from the start: they never move, and a slot needs no check.
pub(crate) struct CounterArray<T: Counters, const LEN: usize>(NonNull<[T; LEN]>);

// SAFETY: it owns its counters, as a `Box` would, and they are atomics.
unsafe impl<T: Counters, const LEN: usize> Send for CounterArray<T, LEN> {}
// SAFETY: as above.
unsafe impl<T: Counters, const LEN: usize> Sync for CounterArray<T, LEN> {}

impl<T: Counters, const LEN: usize> CounterArray<T, LEN> {
    const LAYOUT: Layout = Layout::new::<[T; LEN]>();

    pub(crate) fn new() -> Self {
        let (bytes, access) = (Self::LAYOUT.size(), libc::PROT_READ | libc::PROT_WRITE);
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping touches nothing else.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0) };
        let Some(counters) = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)
        else {
            std::alloc::handle_alloc_error(Self::LAYOUT)
        };
        // A few backends shouldn't cost a huge page.
        advise_huge_pages(start.cast(), HUGE_PAGE / 16, bytes);
        Self(counters)
    }
}

impl<T: Counters, const LEN: usize> Deref for CounterArray<T, LEN> {
    type Target = [T; LEN];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        // SAFETY: the mapping is live and aligned to a page. It began as zeroes, which the
        // counters, being only integers, may be.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Counters, const LEN: usize> Drop for CounterArray<T, LEN> {
    fn drop(&mut self) {
        // SAFETY: this is the mapping's only owner.
        unsafe { libc::munmap(self.0.as_ptr().cast(), Self::LAYOUT.size()) };
    }
}
