//! A hash map that is copied on write a part at a time, and read as fast as a plain one.

use std::{
    array,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

const SHARDS: usize = 128;

#[derive(Clone)]
pub(crate) struct ShardedMap<K, V> {
    hasher: RandomState,
    shards: [Arc<HashTable<(K, V)>>; SHARDS],
}

impl<K, V> Default for ShardedMap<K, V> {
    fn default() -> Self {
        Self { hasher: RandomState::default(), shards: array::from_fn(|_| Arc::default()) }
    }
}

impl<K: Clone + Eq + Hash, V: Clone> ShardedMap<K, V> {
    /// The hash, and the shard from bits that a table uses for neither its buckets nor its tags.
    #[inline(always)]
    fn locate(&self, key: &K) -> (u64, usize) {
        let hash = self.hasher.hash_one(key);
        (hash, (hash >> 32) as usize % SHARDS)
    }

    #[inline(always)]
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        let (hash, shard) = self.locate(key);
        self.shards.get(shard)?.find(hash, |(other, _)| other == key).map(|(_, value)| value)
    }

    /// `None` removes the key.
    pub(super) fn set(&mut self, key: K, value: Option<V>) {
        let (hash, shard) = self.locate(&key);
        let Some(shard) = self.shards.get_mut(shard).map(Arc::make_mut) else { return };
        if let Ok(old) = shard.find_entry(hash, |(other, _)| *other == key) {
            old.remove();
        }
        if let Some(value) = value {
            shard.insert_unique(hash, (key, value), |(key, _)| self.hasher.hash_one(key));
        }
    }
}
