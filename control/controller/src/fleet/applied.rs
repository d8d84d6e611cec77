//! How far a chassis has followed one label's desired slice, and the patch that is still due.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tenbin_api::{Problem, features};
use tenbin_slice::{Instance, Listener, Patch};

use super::{Contents, StoredInstance, StoredSlice};
use crate::kinds::SyncState;

/// A refusal may have been for want of room, or of a setting that has been mended since.
pub(super) const REFUSAL_MEMORY: Duration = Duration::from_secs(10);

/// By chassis and label.
pub(crate) type AppliedSlices = BTreeMap<(String, String), AppliedSlice>;

#[derive(Clone, PartialEq)]
struct Refusal {
    instance: Arc<Instance>,
    why: String,
    /// `None` if there is nothing to wait for.
    at: Option<Instant>,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct AppliedSlice {
    /// Empty until the slice has been read.
    pub(crate) digest: String,
    pub(crate) slice: StoredSlice,
    refusals: BTreeMap<String, Refusal>,
    /// Why the last push did not go through. The rest may then be out of date.
    pub(crate) trouble: Option<String>,
}

impl AppliedSlice {
    fn has(&self, instance: &Arc<Instance>) -> bool {
        self.slice.instances.get(&instance.name).and_then(StoredInstance::readable)
            == Some(instance)
    }

    fn refusal_of(&self, instance: &Arc<Instance>) -> Option<&Refusal> {
        self.refusals.get(&instance.name).filter(|refusal| refusal.instance == *instance)
    }

    /// The names of the instances that have been refused.
    pub(crate) fn refused(&self) -> impl Iterator<Item = &String> {
        self.refusals.keys()
    }

    pub(crate) fn state_of(&self, instance: &Arc<Instance>) -> (SyncState, &str) {
        match (self.refusal_of(instance), &self.trouble) {
            _ if self.has(instance) => (SyncState::Synced, ""),
            (Some(refusal), _) => (SyncState::Refused, &refusal.why),
            (None, Some(trouble)) => (SyncState::Failing, trouble),
            (None, None) => (SyncState::Pending, ""),
        }
    }

    /// An instance that was refused keeps its last good version. One that needs a feature which is
    /// not `offered` counts as refused, and is never sent.
    pub(crate) fn patch_towards(
        &mut self,
        wanted: &Contents,
        offered: &[String],
        now: Instant,
    ) -> Patch {
        let is_there = |name: &String| self.slice.instances.contains_key(name);
        let remove: Vec<_> = wanted.removals.iter().filter(|n| is_there(n)).cloned().collect();
        let outdated = wanted.instances.iter().filter(|instance| !self.has(instance));
        let missing = wanted.orphans.iter().filter(|instance| !is_there(&instance.name));
        let due: Vec<_> = outdated.chain(missing).collect();

        let (mut earlier, mut upsert) = (std::mem::take(&mut self.refusals), vec![]);
        for instance in due {
            // A removal may make the room that it lacked.
            let recent = earlier.remove(&instance.name).filter(|refusal| {
                refusal.instance == *instance
                    && remove.is_empty()
                    && refusal.at.is_some_and(|at| now <= at + REFUSAL_MEMORY)
            });
            let lacking = features::lacking_in(instance, offered).map(|feature| Refusal {
                instance: instance.clone(),
                why: format!("it must be upgraded before it can take `{feature}`"),
                at: None,
            });
            match lacking.or(recent) {
                Some(refusal) => drop(self.refusals.insert(instance.name.clone(), refusal)),
                None => upsert.push(instance.clone()),
            }
        }
        Patch { upsert, remove, ..Patch::default() }
    }

    pub(crate) fn apply(&mut self, patch: Patch, digest: String) {
        let instances = Arc::make_mut(&mut self.slice.instances);
        patch.remove.iter().for_each(|name| drop(instances.remove(name)));
        for instance in patch.upsert {
            instances.insert(instance.name.clone(), StoredInstance::Readable(instance));
        }
        (self.slice.owner, self.slice.generation) = (patch.owner, patch.generation);
        self.digest = digest;
    }

    /// Takes the instance that is to blame out of the patch, and says whether there was one. Past a
    /// limit of the whole chassis, it is the largest.
    pub(crate) fn leave_out(&mut self, patch: &mut Patch, problem: &Problem, now: Instant) -> bool {
        let size = |instance: &Instance| {
            let items = |it: &Listener| 1 + it.backends.len() + it.denied_sources.len();
            instance.listeners.iter().map(items).sum::<usize>()
        };
        let sizes: Vec<_> = patch.upsert.iter().map(|instance| size(instance)).collect();
        let Some((index, why)) = blame(problem, &sizes) else { return false };
        let instance = patch.upsert.remove(index);
        self.refusals.insert(instance.name.clone(), Refusal { instance, why, at: Some(now) });
        true
    }
}

/// Which of a patch's upserts, of these sizes, a refusal is for, and why.
pub(super) fn blame(problem: &Problem, sizes: &[usize]) -> Option<(usize, String)> {
    let named = problem.field.as_ref().and_then(|field| {
        let (index, _) = field.strip_prefix("upsert[")?.split_once(']')?;
        index.parse().ok().filter(|&index| index < sizes.len())
    });
    let largest = || (0..sizes.len()).max_by_key(|&index| sizes[index]);
    let index = named.or_else(largest).filter(|_| [413, 422].contains(&problem.status))?;
    // Its place in the batch would change the message from one try to the next.
    Some((index, problem.detail.replace(&format!("upsert[{index}]."), "")))
}
