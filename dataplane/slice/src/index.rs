//! What a patch must know of the instances that it leaves alone, without reading them.

use std::sync::Arc;

use rpds::HashTrieMapSync;

use crate::{
    Instance,
    digest::Fingerprint,
    validate::{Claim, Size},
};

/// Its clones share whatever they have in common.
#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    names: HashTrieMapSync<String, (Arc<Instance>, Fingerprint)>,
    claims: HashTrieMapSync<Claim, Arc<Instance>>,
    pub(crate) size: Size,
    /// Of the instances' canonical JSON.
    pub(crate) bytes: u64,
}

impl Index {
    pub(crate) fn get(&self, name: &str) -> Option<&Arc<Instance>> {
        self.names.get(name).map(|(instance, _)| instance)
    }

    /// The name of the instance that listens there.
    pub(crate) fn holder(&self, claim: &Claim) -> Option<&str> {
        self.claims.get(claim).map(|instance| instance.name.as_str())
    }

    pub(crate) fn insert(&mut self, instance: &Arc<Instance>) -> Fingerprint {
        let fingerprint = Fingerprint::of(instance);
        self.names.insert_mut(instance.name.clone(), (instance.clone(), fingerprint));
        instance.claims().for_each(|(_, claim)| self.claims.insert_mut(claim, instance.clone()));
        self.size = self.size + Size::of(instance);
        self.bytes += fingerprint.bytes;
        fingerprint
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<Fingerprint> {
        let (instance, fingerprint) = self.names.get(name)?.clone();
        self.names.remove_mut(name);
        for (_, claim) in instance.claims() {
            self.claims.remove_mut(&claim);
        }
        self.size = self.size - Size::of(&instance);
        self.bytes -= fingerprint.bytes;
        Some(fingerprint)
    }
}
