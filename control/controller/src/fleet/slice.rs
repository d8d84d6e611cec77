//! What a chassis has under a label, and what it should have.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use serde::Deserialize;
use serde_json::value::RawValue;
use tenbin_slice::Instance;

use crate::names::Owner;

/// A slice as a chassis has it. One instance with a field of a later release must not hide the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Document")]
pub(crate) struct StoredSlice {
    pub(crate) owner: Option<String>,
    pub(crate) generation: u64,
    /// By name.
    pub(crate) instances: Arc<BTreeMap<String, StoredInstance>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum StoredInstance {
    Readable(Arc<Instance>),
    Unreadable { addresses: Vec<IpAddr> },
}

#[derive(Deserialize)]
struct Document {
    owner: Option<String>,
    #[serde(default)]
    generation: u64,
    instances: Vec<Box<RawValue>>,
}

impl TryFrom<Document> for StoredSlice {
    type Error = serde_json::Error;

    fn try_from(Document { owner, generation, instances }: Document) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            name: String,
            addresses: Vec<IpAddr>,
        }
        let read = |json: &str| match serde_json::from_str::<Instance>(json) {
            Ok(instance) => Ok((instance.name.clone(), StoredInstance::Readable(instance.into()))),
            Err(_) => serde_json::from_str(json)
                .map(|Head { name, addresses }| (name, StoredInstance::Unreadable { addresses })),
        };
        let instances = instances.iter().map(|raw| read(raw.get())).collect::<Result<_, _>>()?;
        Ok(Self { owner, generation, instances: Arc::new(instances) })
    }
}

impl StoredInstance {
    pub(crate) fn readable(&self) -> Option<&Arc<Instance>> {
        if let Self::Readable(instance) = self { Some(instance) } else { None }
    }

    pub(crate) fn addresses(&self) -> &[IpAddr] {
        match self {
            Self::Readable(instance) => &instance.addresses,
            Self::Unreadable { addresses } => addresses,
        }
    }
}

impl StoredSlice {
    /// With each replica's number.
    pub(crate) fn instances_of(
        &self,
        owner: &Owner,
    ) -> impl Iterator<Item = (u32, &StoredInstance)> {
        let prefix = owner.slice_prefix();
        let rest = self.instances.range(prefix.clone()..);
        let under = rest.map_while(move |(name, found)| Some((name.strip_prefix(&prefix)?, found)));
        under.filter_map(|(number, found)| Some((number.parse().ok()?, found)))
    }

    /// The instances that `other` lacks, or has in another version.
    pub(crate) fn beyond<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (&'a String, &'a StoredInstance)> {
        let differs = !Arc::ptr_eq(&self.instances, &other.instances);
        let mut theirs = other.instances.iter().peekable();
        self.instances.iter().take_while(move |_| differs).filter(move |ours| {
            while theirs.next_if(|theirs| theirs.0 < ours.0).is_some() {}
            theirs.peek() != Some(ours)
        })
    }
}

/// What a label should hold. An instance that is in none of the lists is left as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Contents {
    pub(crate) instances: Vec<Arc<Instance>>,
    /// Known only from some chassis, and given to those that lack them.
    pub(crate) orphans: Vec<Arc<Instance>>,
    pub(crate) removals: BTreeSet<String>,
    /// Some holder's slice has yet to be read. Until then slices are read and not written.
    pub(crate) is_partial: bool,
}

impl Contents {
    /// Whether it differs from `old` only in which instances have a GatewayInstance.
    pub(crate) fn restates(&self, old: &Self) -> bool {
        fn by_name(contents: &Contents) -> BTreeMap<&String, &Arc<Instance>> {
            contents.instances.iter().chain(&contents.orphans).map(|i| (&i.name, i)).collect()
        }
        !(self.orphans.is_empty() && old.orphans.is_empty())
            && self.is_partial == old.is_partial
            && self.removals.is_subset(&old.removals)
            && by_name(self) == by_name(old)
    }
}

/// Its generation is in the ledger before any chassis or proxy has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Desired<C> {
    pub(crate) owner: String,
    pub(crate) generation: u64,
    pub(crate) contents: Arc<C>,
}

pub(crate) type DesiredSlice = Desired<Contents>;

/// By label.
pub(crate) type DesiredSlices = BTreeMap<String, DesiredSlice>;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_instance_of_a_later_release_hides_neither_its_vips_nor_the_others() {
        let slice = json!({"label": "l", "instances": [
            {"name": "n/a/0", "addresses": ["192.0.2.1"], "listeners": [], "later": true},
            {"name": "n/a/1", "addresses": ["192.0.2.2"], "listeners": []},
            {"name": "n/ab/0", "addresses": ["192.0.2.3"], "listeners": []},
        ]});
        let slice: StoredSlice = serde_json::from_str(&slice.to_string()).unwrap();
        let owner = Owner::new("n", "a");
        let found = slice.instances_of(&owner).map(|(number, instance)| {
            format!("{number} {:?} {}", instance.addresses(), instance.readable().is_some())
        });
        assert_eq!(found.collect::<Vec<_>>(), ["0 [192.0.2.1] false", "1 [192.0.2.2] true"]);
    }
}
