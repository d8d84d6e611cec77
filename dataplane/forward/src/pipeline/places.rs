//! Places in a burst, and sets of them. A place indexes without a check and yet without `unsafe`,
//! since the compiler can see that it is in range.

use std::ops::{Index, IndexMut};

use super::BURST;

const _: () = assert!(BURST == u64::BITS as usize);

#[derive(Clone, Copy)]
pub(super) struct Place(usize);

impl Place {
    #[inline(always)]
    pub(super) fn new(index: usize) -> Self {
        Self(index)
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        self.0 % BURST
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "it is below the length of a burst")]
    pub(super) fn number(self) -> u16 {
        self.index() as u16
    }
}

#[derive(PartialEq, Eq)]
pub(super) struct ByPlace<T>(pub(super) [T; BURST]);

#[expect(clippy::indexing_slicing, reason = "the index is a remainder of the length")]
impl<T> Index<Place> for ByPlace<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, place: Place) -> &T {
        &self.0[place.index()]
    }
}

#[expect(clippy::indexing_slicing, reason = "the index is a remainder of the length")]
impl<T> IndexMut<Place> for ByPlace<T> {
    #[inline(always)]
    fn index_mut(&mut self, place: Place) -> &mut T {
        &mut self.0[place.index()]
    }
}

/// Iterates from the first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Places(u64);

impl Places {
    pub(super) const NONE: Self = Self(0);

    #[inline(always)]
    pub(super) fn first(count: usize) -> Self {
        Self(if count < BURST { (1 << count) - 1 } else { u64::MAX })
    }

    #[inline(always)]
    pub(super) fn contains(self, place: Place) -> bool {
        self.0 >> place.index() & 1 != 0
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, place: Place) {
        self.0 |= 1 << place.index();
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, place: Place) {
        self.0 &= !(1 << place.index());
    }

    #[inline(always)]
    pub(super) fn with(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    #[inline(always)]
    pub(super) fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }
}

impl Iterator for Places {
    type Item = Place;

    #[inline(always)]
    fn next(&mut self) -> Option<Place> {
        let place = (self.0 != 0).then(|| Place(self.0.trailing_zeros() as usize))?;
        self.0 &= self.0 - 1;
        Some(place)
    }
}
