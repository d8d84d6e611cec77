//! What a chassis has under one label, and the patch that would bring it into line. It has no I/O.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use tenbin_api::{Problem, features};
use tenbin_slice::{Instance, Patch, Slice};

use crate::kinds::SyncState;

/// A refusal may have been for want of room, or of a setting that has been mended since.
const REFUSAL_MEMORY: Duration = Duration::from_secs(10);

/// By name.
pub(super) type Instances = Arc<BTreeMap<String, Arc<Instance>>>;

/// By chassis, and then by label.
pub(crate) type AppliedSlices = BTreeMap<String, BTreeMap<String, AppliedSlice>>;

#[derive(Clone, PartialEq)]
struct Refusal {
    instance: Arc<Instance>,
    why: String,
    /// `None` if it was never sent, so that there is nothing to wait for.
    at: Option<Instant>,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct AppliedSlice {
    pub(super) digest: String,
    instances: Instances,
    refusals: BTreeMap<String, Refusal>,
    /// Why the last push did not go through. The rest may then be out of date.
    pub(super) trouble: Option<String>,
}

impl AppliedSlice {
    pub(super) fn lacks(&self, address: IpAddr) -> bool {
        self.trouble.is_none() && self.instances.values().all(|i| !i.addresses.contains(&address))
    }

    fn refusal_of(&self, instance: &Arc<Instance>) -> Option<&Refusal> {
        self.refusals.get(&instance.name).filter(|refusal| refusal.instance == *instance)
    }

    pub(super) fn state_of(&self, instance: &Arc<Instance>) -> (SyncState, &str) {
        match (self.refusal_of(instance), &self.trouble) {
            _ if self.instances.get(&instance.name) == Some(instance) => (SyncState::Synced, ""),
            (Some(refusal), _) => (SyncState::Refused, &refusal.why),
            (None, Some(trouble)) => (SyncState::Failing, trouble),
            (None, None) => (SyncState::Pending, ""),
        }
    }

    pub(crate) fn read(&mut self, slice: Slice, digest: String) {
        let named = slice.instances.into_iter().map(|instance| (instance.name.clone(), instance));
        (self.instances, self.digest) = (Arc::new(named.collect()), digest);
    }

    /// An instance that was refused keeps its last good version. One that needs a feature which is
    /// not `offered` counts as refused, and is never sent.
    pub(super) fn patch_towards(
        &mut self,
        wanted: &Instances,
        offered: &[String],
        now: Instant,
    ) -> Patch {
        self.refusals.retain(|name, refusal| wanted.get(name) == Some(&refusal.instance));
        let is_due = |instance: &&Arc<Instance>| {
            self.instances.get(&instance.name) != Some(instance)
                && self
                    .refusal_of(instance)
                    .and_then(|r| r.at)
                    .is_none_or(|at| now > at + REFUSAL_MEMORY)
        };
        let unwanted = self.instances.keys().filter(|name| !wanted.contains_key(*name));
        let mut upsert: Vec<_> = wanted.values().filter(is_due).cloned().collect();
        upsert.retain(|instance| {
            let lacking = instance.listeners.iter().find_map(|l| features::lacking(l, offered));
            if let Some(feature) = lacking {
                let why = format!("it must be upgraded before it can take `{feature}`");
                let refusal = Refusal { instance: instance.clone(), why, at: None };
                self.refusals.insert(instance.name.clone(), refusal);
            }
            lacking.is_none()
        });
        Patch { upsert, remove: unwanted.cloned().collect(), ..Patch::default() }
    }

    pub(super) fn apply(&mut self, patch: Patch, digest: String) {
        let instances = Arc::make_mut(&mut self.instances);
        patch.remove.iter().for_each(|name| drop(instances.remove(name)));
        for instance in patch.upsert {
            self.refusals.remove(&instance.name);
            instances.insert(instance.name.clone(), instance);
        }
        self.digest = digest;
    }

    /// Takes the instance that is to blame out of the patch, and says whether there was one. Past a
    /// limit of the whole chassis, it is the largest.
    pub(super) fn leave_out(&mut self, patch: &mut Patch, problem: &Problem, now: Instant) -> bool {
        let size = |instance: &Instance| {
            instance.listeners.iter().map(|listener| 1 + listener.backends.len()).sum::<usize>()
        };
        // Its place in the batch would change the message from one try to the next.
        let named = problem.detail.strip_prefix("upsert[").and_then(|rest| {
            let (index, why) = rest.split_once("].")?;
            Some((index.parse().ok().filter(|&index| index < patch.upsert.len())?, why))
        });
        let largest = (0..patch.upsert.len()).max_by_key(|&index| size(&patch.upsert[index]));
        let culprit = named.or(largest.map(|index| (index, &*problem.detail)));
        let Some((index, why)) = culprit.filter(|_| [413, 422].contains(&problem.status)) else {
            return false;
        };
        let instance = patch.upsert.remove(index);
        self.refusals
            .insert(instance.name.clone(), Refusal { instance, why: why.into(), at: Some(now) });
        true
    }
}
