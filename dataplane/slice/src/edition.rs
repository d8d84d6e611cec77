//! A slice that changes an instance at a time, at the cost of what changed.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, OnceLock, Weak},
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Digest, Instance, Invalid, Slice,
    digest::Hashes,
    document::is_default,
    index::Index,
    limits, require,
    validate::{Size, check_instances, check_owner, check_size},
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

/// How two editions' instances differ. One that was replaced is in both lists.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub removed: Vec<Arc<Instance>>,
    pub added: Vec<Arc<Instance>>,
}

/// A valid slice with its digest. Instances that a change leaves alone keep their `Arc`, by which
/// everything downstream knows to skip them.
#[derive(Clone, Debug)]
pub struct Edition {
    slice: Arc<Slice>,
    index: Index,
    hashes: Arc<Hashes>,
    digest: OnceLock<Digest>,
    /// The slice that this one was patched from, and how.
    parent: Option<Arc<(Weak<Slice>, Changes)>>,
}

impl Edition {
    /// Takes a valid slice.
    pub fn new(slice: Slice) -> Self {
        let mut index = Index::default();
        let added: Vec<_> = slice.instances.iter().map(|new| index.insert(new)).collect();
        let hashes = Hashes::default().changed(&[], &added).into();
        Self { slice: slice.into(), index, hashes, digest: OnceLock::new(), parent: None }
    }

    pub fn slice(&self) -> &Arc<Slice> {
        &self.slice
    }

    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| self.hashes.digest(&self.slice.label))
    }

    /// Costs only what changed if this is `old`, [patched](Self::patched) once.
    pub fn changes_since(&self, old: &Self) -> Changes {
        match self.parent.as_deref() {
            _ if Arc::ptr_eq(&self.slice, &old.slice) => Changes::default(),
            Some((parent, changes)) if parent.as_ptr() == Arc::as_ptr(&old.slice) => {
                changes.clone()
            }
            _ => Changes {
                removed: self.lacks(&old.slice.instances),
                added: old.lacks(&self.slice.instances),
            },
        }
    }

    /// Those of the instances that this edition has no equal of.
    fn lacks(&self, instances: &[Arc<Instance>]) -> Vec<Arc<Instance>> {
        instances.iter().filter(|&i| self.index.get(&i.name) != Some(i)).cloned().collect()
    }

    /// Takes a valid slice in place of this one.
    pub fn replaced(&self, mut slice: Slice) -> Result<Self, Invalid> {
        let (mut kept, mut added) = (HashSet::new(), vec![]);
        for instance in &mut slice.instances {
            match self.index.get(&instance.name) {
                Some(same) if same == instance => {
                    kept.insert(Arc::as_ptr(same));
                    *instance = same.clone();
                }
                _ => added.push(instance.clone()),
            }
        }
        let removed = self.slice.instances.iter().filter(|old| !kept.contains(&Arc::as_ptr(old)));
        self.changed(slice, &Changes { removed: removed.cloned().collect(), added }, "instances")
    }

    pub fn patched(&self, patch: &Patch) -> Result<Self, Invalid> {
        self.check(patch)?;
        let (mut changes, mut appended) = (Changes::default(), vec![]);
        // By address, so that finding their places reads no other instance.
        let mut successors = BTreeMap::new();
        for old in patch.remove.iter().filter_map(|name| self.index.get(name)) {
            if successors.insert(Arc::as_ptr(old), None).is_none() {
                changes.removed.push(old.clone());
            }
        }
        for new in &patch.upsert {
            match self.index.get(&new.name) {
                Some(old) if old == new => continue,
                Some(old) => {
                    successors.insert(Arc::as_ptr(old), Some(new));
                    changes.removed.push(old.clone());
                }
                None => appended.push(new),
            }
            changes.added.push(new.clone());
        }
        let mut instances = Vec::with_capacity(self.slice.instances.len() + appended.len());
        let successor = |old| successors.get(&Arc::as_ptr(old)).copied().unwrap_or(Some(old));
        instances
            .extend(self.slice.instances.iter().filter_map(successor).chain(appended).cloned());

        let (owner, generation) = (patch.owner.clone(), patch.generation);
        let slice = Slice { owner, generation, instances, ..Slice::empty(&self.slice.label) };
        let edition = self.changed(slice, &changes, "upsert")?;
        Ok(Self { parent: Some((Arc::downgrade(&self.slice), changes).into()), ..edition })
    }

    fn check(&self, patch: &Patch) -> Result<(), Invalid> {
        check_owner(patch.owner.as_deref())?;
        let mut named: HashSet<_> = patch.upsert.iter().map(|new| new.name.as_str()).collect();
        for (index, name) in patch.remove.iter().enumerate() {
            let field = format_args!("remove[{index}]");
            require!(!named.contains(name.as_str()), field, "{name:?} is also in upsert");
        }
        named.extend(patch.remove.iter().map(String::as_str));
        let leaving = named.iter().filter_map(|name| self.index.get(name));
        let untouched = leaving.fold(self.index.size, |size, old| size - Size::of(old));
        check_size("upsert", &patch.upsert, untouched)?;
        check_instances("upsert", &patch.upsert, |claim| {
            self.index.holder(claim).filter(|name| !named.contains(name))
        })
    }

    /// The edition of a slice that differs from this one by `changes`.
    fn changed(&self, slice: Slice, changes: &Changes, field: &str) -> Result<Self, Invalid> {
        let mut index = self.index.clone();
        let removed: Vec<_> = changes.removed.iter().flat_map(|i| index.remove(&i.name)).collect();
        let added: Vec<_> = changes.added.iter().map(|new| index.insert(new)).collect();
        // Patches must not grow a slice past what one request could put back.
        let (bytes, limit) = (index.bytes, limits::SLICE_BYTES);
        require!(bytes <= limit, field, "the slice would be past the limit of {} MiB", limit >> 20);
        let hashes = self.hashes.changed(&removed, &added).into();
        Ok(Self { slice: slice.into(), index, hashes, digest: OnceLock::new(), parent: None })
    }
}
