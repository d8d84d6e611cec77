//! An array that is read as a plain one, and copied on write a part at a time.
//!
//! A version that nobody reads any more becomes the next, so only the parts that have changed since
//! then are copied.

use std::sync::Arc;

use crate::cpu;

const PART: usize = 64;
/// One that the workers may still have, and one for a slow reader.
const SPARES: usize = 2;

struct Version<T> {
    items: Arc<Vec<T>>,
    /// How often each part had been written.
    writes: Vec<u64>,
}

pub(super) struct VersionedArray<T> {
    latest: Version<T>,
    /// Oldest first.
    spares: Vec<Version<T>>,
    blank: T,
}

impl<T: Copy + PartialEq> VersionedArray<T> {
    pub(super) fn new(blank: T) -> Self {
        Self { latest: Version { items: Arc::default(), writes: vec![] }, spares: vec![], blank }
    }

    /// It never changes.
    pub(super) fn snapshot(&self) -> Arc<Vec<T>> {
        self.latest.items.clone()
    }

    /// Grows the array if need be. Its length is a power of two, or 0.
    pub(super) fn set(&mut self, index: usize, item: T) -> Option<()> {
        if *self.latest.items.get(index).unwrap_or(&self.blank) == item {
            return Some(());
        }
        if !self.latest.is_unread() {
            self.begin_version();
        }
        let items = self.latest.grow((index / PART + 1).next_power_of_two(), self.blank)?;
        *items.get_mut(index)? = item;
        self.latest.writes.get_mut(index / PART).map(|writes| *writes += 1)
    }

    fn begin_version(&mut self) -> Option<()> {
        let mut next = match self.spares.iter().rposition(Version::is_unread) {
            Some(spare) => self.spares.remove(spare),
            None => Version { items: Arc::default(), writes: vec![] },
        };
        next.grow(self.latest.writes.len(), self.blank);
        let old_parts = Arc::get_mut(&mut next.items)?.chunks_mut(PART).zip(&mut next.writes);
        let new_parts = self.latest.items.chunks(PART).zip(&self.latest.writes);
        for ((old, old_writes), (new, &writes)) in old_parts.zip(new_parts) {
            if std::mem::replace(old_writes, writes) != writes {
                old.copy_from_slice(new);
            }
        }
        self.spares.push(std::mem::replace(&mut self.latest, next));
        self.spares.drain(..self.spares.len().saturating_sub(SPARES));
        Some(())
    }
}

impl<T: Copy> Version<T> {
    fn is_unread(&self) -> bool {
        Arc::strong_count(&self.items) == 1
    }

    /// To at least this many parts.
    fn grow(&mut self, parts: usize, blank: T) -> Option<&mut [T]> {
        let (items, parts) = (Arc::get_mut(&mut self.items)?, parts.max(self.writes.len()));
        if parts * PART > items.capacity() {
            let mut larger = cpu::huge_vec(parts * PART);
            larger.extend_from_slice(items);
            *items = larger;
        }
        items.resize(parts * PART, blank);
        self.writes.resize(parts, 0);
        Some(items)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn a_snapshot_has_every_write_before_it_and_none_after() {
        let mut random = StdRng::seed_from_u64(3);
        let (mut array, mut model, mut held) = (VersionedArray::new(0), [0_u8; 1000], vec![]);
        for step in 1..1000 {
            for _ in 0..random.random_range(0..4) {
                let (index, item) = (random.random_range(0..step), random.random_range(0..3));
                array.set(index, item);
                model[index] = item;
            }
            held.push((array.snapshot(), model));
            held.retain(|(snapshot, model)| {
                let padded = snapshot.iter().chain(std::iter::repeat(&0));
                assert!(padded.take(model.len()).eq(model));
                random.random_bool(0.7)
            });
        }
    }

    #[test]
    fn versions_that_readers_have_left_are_used_again() {
        let mut array = VersionedArray::new(0);
        array.set(0, 1);
        let (_slow_reader, mut read) = (array.snapshot(), vec![]);
        let mut places = BTreeSet::new();
        for item in 2..100 {
            array.set(0, item);
            read = vec![array.snapshot()];
            places.insert(Arc::as_ptr(&read[0]));
            assert!(item < 4 || array.spares.iter().any(Version::is_unread));
        }
        assert_eq!((places.len(), read[0][0]), (2, 99));
    }
}
