//! A slice that changes an instance at a time, at the cost of what changed.

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock, Weak},
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Digest, Instance, Invalid, Slice,
    digest::Hashes,
    fields::{is_default, unquoted},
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
    #[serde(skip_serializing_if = "is_default", deserialize_with = "unquoted")]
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

#[derive(Debug)]
struct Document {
    /// With no instances.
    head: Slice,
    /// After a patch the list is made only when it is asked for, since that reads every instance.
    whole: OnceLock<Arc<Slice>>,
}

impl Document {
    fn of(slice: Slice) -> Arc<Self> {
        let Slice { version, label, owner, generation, .. } = &slice;
        let head = Slice {
            version: *version,
            owner: owner.clone(),
            generation: *generation,
            ..Slice::empty(label)
        };
        Self { head, whole: Arc::new(slice).into() }.into()
    }
}

/// A valid slice with its digest. Instances that a change leaves alone keep their `Arc`, by which
/// everything downstream knows to skip them.
#[derive(Clone, Debug)]
pub struct Edition {
    document: Arc<Document>,
    index: Index,
    hashes: Arc<Hashes>,
    digest: OnceLock<Digest>,
    /// The edition that this one was patched from, and how.
    parent: Option<Arc<(Weak<Document>, Changes)>>,
}

impl Edition {
    /// Takes a valid slice.
    pub fn new(slice: Slice) -> Self {
        let mut index = Index::default();
        let added: Vec<_> = slice.instances.iter().map(|new| index.insert(new, None)).collect();
        let hashes = Hashes::default().changed(&[], &added).into();
        Self { document: Document::of(slice), index, hashes, digest: OnceLock::new(), parent: None }
    }

    /// The first call after a patch reads every instance.
    pub fn slice(&self) -> &Arc<Slice> {
        let Document { head, whole } = &*self.document;
        whole.get_or_init(|| Slice { instances: self.index.in_order(), ..head.clone() }.into())
    }

    pub fn owner(&self) -> &Option<String> {
        &self.document.head.owner
    }

    pub fn generation(&self) -> u64 {
        self.document.head.generation
    }

    pub fn instance_count(&self) -> usize {
        self.index.len()
    }

    /// Whether one is a clone of the other.
    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.document, &other.document)
    }

    /// Whether the label, the owner, the generation and the digest are the same. It needs no digest.
    pub fn is_equivalent_to(&self, other: &Self) -> bool {
        self.document.head == other.document.head && self.hashes == other.hashes
    }

    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| self.hashes.digest(&self.document.head.label))
    }

    /// Costs only what changed if this is `old`, [patched](Self::patched) once.
    pub fn changes_since(&self, old: &Self) -> Changes {
        match self.parent.as_deref() {
            _ if self.is_same_as(old) => Changes::default(),
            Some((parent, changes)) if parent.as_ptr() == Arc::as_ptr(&old.document) => {
                changes.clone()
            }
            _ => Changes {
                removed: self.lacks(&old.slice().instances),
                added: old.lacks(&self.slice().instances),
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
        let removed = self.slice().instances.iter().filter(|old| !kept.contains(&Arc::as_ptr(old)));
        let changes = Changes { removed: removed.cloned().collect(), added };
        let mut edition = self.changed(Document::of(slice), &changes, "instances")?;
        let slice = edition.slice().clone();
        edition.index.set_order(&slice.instances);
        Ok(edition)
    }

    pub fn patched(&self, patch: &Patch) -> Result<Self, Invalid> {
        self.check(patch)?;
        let (mut changes, mut named) = (Changes::default(), HashSet::new());
        let removed = patch.remove.iter().filter(|&name| named.insert(name));
        changes.removed.extend(removed.filter_map(|name| self.index.get(name)).cloned());
        for new in patch.upsert.iter().filter(|&new| self.index.get(&new.name) != Some(new)) {
            changes.removed.extend(self.index.get(&new.name).cloned());
            changes.added.push(new.clone());
        }
        let (owner, generation) = (patch.owner.clone(), patch.generation);
        let head = Slice { owner, generation, ..Slice::empty(&self.document.head.label) };
        let edition =
            self.changed(Document { head, whole: OnceLock::new() }.into(), &changes, "upsert")?;
        Ok(Self { parent: Some((Arc::downgrade(&self.document), changes).into()), ..edition })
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
            self.index.rivals(claim).find(|(name, _)| !named.contains(name))
        })
    }

    /// The edition of a slice that differs from this one by `changes`.
    fn changed(
        &self,
        document: Arc<Document>,
        changes: &Changes,
        field: &str,
    ) -> Result<Self, Invalid> {
        let mut index = self.index.clone();
        let removed: Vec<_> = changes.removed.iter().flat_map(|i| index.remove(&i.name)).collect();
        let added: Vec<_> = changes
            .added
            .iter()
            .map(|new| index.insert(new, self.index.position(&new.name)))
            .collect();
        // Patches must not grow a slice past what one request could put back.
        let (bytes, limit) = (index.bytes, limits::SLICE_BYTES);
        require!(bytes <= limit, field, "the slice would be past the limit of {} MiB", limit >> 20);
        let hashes = self.hashes.changed(&removed, &added).into();
        Ok(Self { document, index, hashes, digest: OnceLock::new(), parent: None })
    }
}
