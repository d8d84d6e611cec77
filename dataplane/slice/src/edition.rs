//! A slice that changes an instance at a time, at the cost of what changed.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Digest, Instance, Invalid, Slice,
    digest::Fingerprint,
    document::is_default,
    limits, require,
    validate::{check_instances, check_owner, check_size},
};

/// A change to a slice, which is made whole or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Patch {
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub generation: u64,
    /// Instances to add, or to replace by name.
    #[serde(skip_serializing_if = "is_default")]
    pub upsert: Vec<Arc<Instance>>,
    /// Names of instances. One that is already gone is no error.
    #[serde(skip_serializing_if = "is_default")]
    pub remove: Vec<String>,
}

/// A valid slice with its digest. Instances that a change leaves alone keep their `Arc`, by which
/// everything downstream knows to skip them.
#[derive(Clone, Debug)]
pub struct Edition {
    slice: Arc<Slice>,
    /// One for each instance.
    fingerprints: Arc<[Fingerprint]>,
    digest: OnceLock<Digest>,
}

impl Edition {
    /// Takes a valid slice.
    pub fn new(slice: Slice) -> Self {
        let fingerprints = slice.instances.iter().map(|i| Fingerprint::of(i)).collect();
        Self { slice: slice.into(), fingerprints, digest: OnceLock::new() }
    }

    pub fn slice(&self) -> &Arc<Slice> {
        &self.slice
    }

    pub fn digest(&self) -> Digest {
        *self
            .digest
            .get_or_init(|| Digest::of(&self.slice.label, self.fingerprints.iter().copied()))
    }

    fn entries(&self) -> impl Iterator<Item = (&Arc<Instance>, Fingerprint)> {
        self.slice.instances.iter().zip(self.fingerprints.iter().copied())
    }

    /// Takes a valid slice in place of this one.
    pub fn replaced(&self, mut slice: Slice) -> Result<Self, Invalid> {
        let old: HashMap<_, _> = self.entries().map(|entry| (&entry.0.name, entry)).collect();
        let fingerprints =
            slice.instances.iter_mut().map(|instance| match old.get(&instance.name) {
                Some(&(same, fingerprint)) if same == instance => {
                    *instance = same.clone();
                    fingerprint
                }
                _ => Fingerprint::of(instance),
            });
        let fingerprints = fingerprints.collect();
        Self::within_limit(slice, fingerprints, "instances")
    }

    pub fn patched(&self, patch: &Patch) -> Result<Self, Invalid> {
        check_owner(patch.owner.as_deref())?;
        let mut upserts: HashMap<_, _> = patch.upsert.iter().map(|i| (&i.name, i)).collect();
        for (index, name) in patch.remove.iter().enumerate() {
            let field = format_args!("remove[{index}]");
            require!(!upserts.contains_key(name), field, "{name:?} is also in upsert");
        }
        let removed: HashSet<_> = patch.remove.iter().collect();
        let remaining = || self.entries().filter(|(old, _)| !removed.contains(&old.name));
        let untouched = remaining().map(|(old, _)| old).filter(|i| !upserts.contains_key(&i.name));
        let untouched: Vec<_> = untouched.collect();
        check_size("upsert", untouched.iter().copied().chain(&patch.upsert))?;
        check_instances("upsert", &patch.upsert, &untouched)?;

        let entry = |new: &Arc<Instance>| (new.clone(), Fingerprint::of(new));
        let mut entries: Vec<_> = remaining()
            .map(|(old, fingerprint)| match upserts.remove(&old.name) {
                Some(new) if new != old => entry(new),
                _ => (old.clone(), fingerprint),
            })
            .collect();
        entries.extend(patch.upsert.iter().filter(|i| upserts.contains_key(&i.name)).map(entry));
        let (instances, fingerprints) = entries.into_iter().unzip();
        let (owner, generation) = (patch.owner.clone(), patch.generation);
        let slice = Slice { owner, generation, instances, ..Slice::empty(&self.slice.label) };
        Self::within_limit(slice, fingerprints, "upsert")
    }

    /// Patches must not grow a slice past what one request could put back.
    fn within_limit(
        slice: Slice,
        fingerprints: Vec<Fingerprint>,
        field: &str,
    ) -> Result<Self, Invalid> {
        let (bytes, limit) =
            (fingerprints.iter().map(|f| f.bytes).sum::<u64>(), limits::SLICE_BYTES);
        require!(bytes <= limit, field, "the slice would be past the limit of {} MiB", limit >> 20);
        Ok(Self { slice: slice.into(), fingerprints: fingerprints.into(), digest: OnceLock::new() })
    }
}
