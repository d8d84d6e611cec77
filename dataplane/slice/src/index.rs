//! What a patch must know of the instances that it leaves alone, without reading them.

use std::sync::Arc;

use rpds::HashTrieMapSync;

use crate::{
    Instance,
    claims::{Claim, Claims},
    digest::Fingerprint,
    validate::Size,
};

#[derive(Clone, Debug)]
struct Entry {
    instance: Arc<Instance>,
    fingerprint: Fingerprint,
    /// Orders the slice's list, and may have gaps.
    position: u64,
}

/// Its clones share whatever they have in common.
#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    names: HashTrieMapSync<String, Entry>,
    claims: Claims<Arc<Instance>>,
    /// Past every position.
    end: u64,
    pub(crate) size: Size,
    /// Of the instances' canonical JSON.
    pub(crate) bytes: u64,
}

impl Index {
    pub(crate) fn get(&self, name: &str) -> Option<&Arc<Instance>> {
        self.names.get(name).map(|entry| &entry.instance)
    }

    pub(crate) fn position(&self, name: &str) -> Option<u64> {
        self.names.get(name).map(|entry| entry.position)
    }

    pub(crate) fn len(&self) -> usize {
        self.names.size()
    }

    pub(crate) fn in_order(&self) -> Vec<Arc<Instance>> {
        let mut entries: Vec<_> = self.names.values().map(|e| (e.position, &e.instance)).collect();
        entries.sort_unstable_by_key(|&(position, _)| position);
        entries.into_iter().map(|(_, instance)| instance.clone()).collect()
    }

    /// Takes all its instances, and moves those that are out of this order.
    pub(crate) fn set_order(&mut self, instances: &[Arc<Instance>]) {
        self.end = 0;
        for instance in instances {
            let position = self.position(&instance.name).unwrap_or_default();
            if position < self.end
                && let Some(entry) = self.names.get_mut(&instance.name)
            {
                entry.position = self.end;
            }
            self.end = self.end.max(position) + 1;
        }
    }

    /// The names of the instances that listen on any of its ports, each with its listener's claim.
    pub(crate) fn rivals(&self, claim: &Claim) -> impl Iterator<Item = (&str, Claim)> + use<'_> {
        self.claims.rivals(claim).map(|(instance, held)| (instance.name.as_str(), held))
    }

    /// At the end, unless it takes the position of one that was removed.
    pub(crate) fn insert(
        &mut self,
        instance: &Arc<Instance>,
        position: Option<u64>,
    ) -> Fingerprint {
        let fingerprint = Fingerprint::of(instance);
        let position = position.unwrap_or(self.end);
        self.end = self.end.max(position + 1);
        self.names.insert_mut(
            instance.name.clone(),
            Entry { instance: instance.clone(), fingerprint, position },
        );
        instance.claims().for_each(|(_, claim)| self.claims.insert(claim, instance.clone()));
        self.size = self.size + Size::of(instance);
        self.bytes += fingerprint.bytes;
        fingerprint
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<Fingerprint> {
        let Entry { instance, fingerprint, .. } = self.names.get(name)?.clone();
        self.names.remove_mut(name);
        for (_, claim) in instance.claims() {
            self.claims.remove(claim);
        }
        self.size = self.size - Size::of(&instance);
        self.bytes -= fingerprint.bytes;
        Some(fingerprint)
    }
}
