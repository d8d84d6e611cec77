//! The objects of one kind, kept current by a watch and by our own writes.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use super::{Entry, Identity, Link};
use crate::names::Key;

/// What a watch or a write has found.
pub(crate) enum Event {
    /// `definition` is the UID of the kind's CRD.
    Listed {
        round: u64,
        definition: Option<String>,
        entries: Vec<Entry>,
    },
    /// Its CRD is missing or is being deleted. Its objects stay as they were last seen, since
    /// nobody has said that they should go.
    Uninstalled {
        round: u64,
    },
    /// The watch has failed.
    Lost,
    Applied(Entry),
    Deleted(Identity),
    /// The answer to our own write.
    Written(Entry),
    /// We have deleted the object with this UID.
    Removed(Key, String),
}

#[derive(Default)]
pub(crate) struct Table {
    entries: BTreeMap<Key, Arc<Entry>>,
    /// Each list is in the order of the keys.
    by_link: HashMap<Link, Vec<Arc<Entry>>>,
    /// The round of listing that it has completed, and has been watching since.
    pub(super) round: Option<u64>,
    pub(crate) is_installed: bool,
    /// The UID of the CRD that its objects are of.
    pub(crate) definition: Option<String>,
    /// The version of the last thing that the watch brought.
    watched: u64,
    /// The UIDs of what we have deleted, until the watch has seen that too.
    tombstones: HashSet<String>,
}

impl Table {
    pub(crate) fn get(&self, key: &Key) -> Option<&Arc<Entry>> {
        self.entries.get(key)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.values()
    }

    pub(crate) fn linked(&self, link: &Link) -> &[Arc<Entry>] {
        self.by_link.get(link).map_or(&[], Vec::as_slice)
    }

    /// Returns the old and the new version of whatever has changed.
    ///
    /// Our own writes come twice, as answers and through the watch, in either order. Whichever is
    /// late must not bring back an older version, nor an object that has since been deleted.
    pub(super) fn update(&mut self, event: Event) -> Vec<Arc<Entry>> {
        match event {
            Event::Listed { round, definition, entries } => {
                (self.round, self.is_installed, self.definition) = (Some(round), true, definition);
                (self.watched, self.tombstones) = (0, HashSet::new());
                self.replace_all(entries)
            }
            Event::Uninstalled { round } => {
                (self.round, self.is_installed) = (Some(round), false);
                vec![]
            }
            Event::Lost => {
                self.round = None;
                vec![]
            }
            Event::Applied(entry) => {
                let version = entry.version;
                let changed = self.put_if_newer(entry);
                self.watched = version;
                changed
            }
            Event::Written(entry) => self.put_if_newer(entry),
            Event::Deleted(identity) => {
                self.watched = identity.version();
                self.tombstones.remove(&identity.uid);
                self.remove_if_same(&(identity.namespace, identity.name), &identity.uid)
            }
            Event::Removed(key, uid) => {
                let removed = self.remove_if_same(&key, &uid);
                self.tombstones.extend((!removed.is_empty()).then_some(uid));
                removed
            }
        }
    }

    fn replace_all(&mut self, entries: Vec<Entry>) -> Vec<Arc<Entry>> {
        let listed: HashSet<_> = entries.iter().map(|entry| &entry.key).collect();
        let gone: Vec<_> = self.entries.keys().filter(|k| !listed.contains(k)).cloned().collect();
        let mut changed: Vec<_> = gone.iter().filter_map(|key| self.remove(key)).collect();
        changed.extend(entries.into_iter().flat_map(|entry| self.put(entry)));
        changed
    }

    fn put_if_newer(&mut self, entry: Entry) -> Vec<Arc<Entry>> {
        let known = self.entries.get(&entry.key).map_or(self.watched, |known| known.version);
        let is_news = entry.version > known && !self.tombstones.contains(&entry.uid);
        if is_news { self.put(entry) } else { vec![] }
    }

    fn put(&mut self, entry: Entry) -> Vec<Arc<Entry>> {
        let (old, new) = (self.remove(&entry.key), Arc::new(entry));
        for link in &new.links {
            let group = self.by_link.entry(link.clone()).or_default();
            group.insert(group.partition_point(|other| other.key < new.key), new.clone());
        }
        self.entries.insert(new.key.clone(), new.clone());
        match old {
            Some(old) if old.hash == new.hash => vec![],
            old => old.into_iter().chain([new]).collect(),
        }
    }

    fn remove_if_same(&mut self, key: &Key, uid: &str) -> Vec<Arc<Entry>> {
        let is_same = self.entries.get(key).is_some_and(|known| known.uid == uid);
        is_same.then(|| self.remove(key)).flatten().into_iter().collect()
    }

    fn remove(&mut self, key: &Key) -> Option<Arc<Entry>> {
        let entry = self.entries.remove(key)?;
        for link in &entry.links {
            let group = self.by_link.get_mut(link).expect("every link is indexed");
            group.remove(group.partition_point(|other| other.key < *key));
            if group.is_empty() {
                self.by_link.remove(link);
            }
        }
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::index::Kind;

    fn json(version: u64) -> String {
        let metadata = json!({"name": "a", "uid": "u", "resourceVersion": version.to_string()});
        json!({"metadata": metadata, "data": {"version": version.to_string()}}).to_string()
    }

    fn entry(version: u64) -> Entry {
        Entry::new(Kind::ConfigMap, Identity::of(&json(version)).unwrap(), &json(version))
    }

    #[test]
    fn our_own_writes_are_read_at_once_and_their_echoes_undo_nothing() {
        use Event::*;
        let (mut table, key) = (Table::default(), entry(0).key);
        for (event, version) in [
            (Written(entry(2)), Some(2)),
            (Applied(entry(1)), Some(2)),
            (Removed(key.clone(), "u".into()), None),
            (Applied(entry(2)), None),
            (Deleted(Identity::of(&json(4)).unwrap()), None),
            (Written(entry(3)), None),
            (Applied(entry(5)), Some(5)),
            (Uninstalled { round: 0 }, Some(5)),
            // A restored etcd has lower versions.
            (Listed { round: 0, definition: None, entries: vec![entry(1)] }, Some(1)),
        ] {
            table.update(event);
            assert_eq!(table.get(&key).map(|entry| entry.version), version);
        }
    }
}
