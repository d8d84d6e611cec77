//! What a pool's proxies should have, what one has, and the patch that is still due.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use tenbin_acme::Subject;
use tenbin_api::{Problem, proxy::Written};
use tenbin_site::{Digest, Patch, Pattern, Patterns, Site, limits::DOCUMENT_BYTES};

use super::{
    Desired,
    applied::{REFUSAL_MEMORY, blame},
};
use crate::{
    index::{Kind, Unknown},
    kinds::{Definition, Fault},
    names::{self, Key},
};

/// Half of what a push may hold, which leaves room for the names to remove.
const BATCH_BYTES: u64 = DOCUMENT_BYTES / 2;

#[derive(Clone)]
pub(crate) struct WantedSite {
    pub(crate) site: Arc<Site>,
    pub(crate) digest: Digest,
    /// As JSON.
    pub(crate) bytes: usize,
}

impl PartialEq for WantedSite {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for WantedSite {}

/// What has become of a route in one Gateway's site.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Verdict {
    /// The route's.
    pub(crate) generation: Option<i64>,
    /// Why it is left out.
    pub(crate) refusal: Option<Fault>,
    pub(crate) unresolved: Option<Fault>,
    /// Which of its rules are not served, and why.
    pub(crate) dropped: Option<String>,
}

/// Of a regular expression, the controller keeps only that it compiles.
#[derive(Clone, PartialEq)]
pub(crate) struct Usable;

impl From<Pattern> for Usable {
    fn from(_: Pattern) -> Self {
        Self
    }
}

/// By the namespace of their routes, so that none can use up another's.
pub(crate) type SitePatterns = BTreeMap<String, Patterns<Usable>>;

/// What has been worked out for one Gateway.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct SitePlan {
    /// The pools that should have it.
    pub(crate) pools: BTreeSet<String>,
    /// With none, those keep whatever they have.
    pub(crate) wanted: Option<WantedSite>,
    /// The pools that have it and should not.
    pub(crate) removals: BTreeSet<String>,
    /// Why `wanted` is only the last good version.
    pub(crate) doubt: Option<Unknown>,
    pub(crate) definitions: Vec<Definition>,
    /// Of every route that is attached.
    pub(crate) verdicts: BTreeMap<(Kind, Key), Verdict>,
    /// They are too slow to compile at every pass.
    pub(crate) patterns: SitePatterns,
    /// The IdentityPolicies that are in force.
    pub(crate) policies: BTreeMap<Key, PlannedPolicy>,
    /// Versions of the site that leave open what is guarded now.
    pub(crate) too_open: BTreeSet<Digest>,
    /// That its listeners want certificates for.
    pub(crate) names: Vec<WantedName>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct PlannedPolicy {
    pub(crate) generation: Option<i64>,
    /// So some of what it guards is closed.
    pub(crate) is_too_large: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) struct WantedName {
    pub(crate) subject: Subject,
    /// The namespace that has asked for it.
    pub(crate) payer: String,
    /// So it is not ordered.
    pub(crate) is_refused: bool,
}

/// What a pool should hold. A site that is in neither list is left as it is.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct PoolContents {
    pub(crate) sites: BTreeMap<String, WantedSite>,
    pub(crate) removals: BTreeSet<String>,
}

/// By pool.
pub(crate) type DesiredPools = BTreeMap<String, Desired<PoolContents>>;

#[derive(Clone, PartialEq)]
struct Refusal {
    digest: Digest,
    why: String,
    at: Instant,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct AppliedSites {
    /// As the proxy last said.
    pub(crate) written: Option<Written>,
    /// By name. `None` until they have been read.
    pub(crate) sites: Option<Arc<BTreeMap<String, Digest>>>,
    /// For each site, a part of it that the proxy can't use.
    pub(crate) faults: BTreeMap<String, String>,
    refusals: BTreeMap<String, Refusal>,
    /// Why the last push did not go through. The rest may then be out of date.
    pub(crate) trouble: Option<String>,
}

impl AppliedSites {
    pub(crate) fn digest_of(&self, name: &str) -> Option<Digest> {
        self.sites.as_ref()?.get(name).copied()
    }

    pub(crate) fn refusal_of(&self, wanted: &WantedSite) -> Option<&str> {
        let refusal = self.refusals.get(&wanted.site.name)?;
        (refusal.digest == wanted.digest).then_some(&refusal.why)
    }

    /// The sites of which `other` says something else, or nothing.
    pub(crate) fn beyond<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a String> {
        let sites = self.sites.iter().filter(|_| self.sites != other.sites).flat_map(|s| s.iter());
        let sites = sites.filter(|&(name, &digest)| other.digest_of(name) != Some(digest));
        let faults = self.faults.iter().filter(|&(name, it)| other.faults.get(name) != Some(it));
        let refusals = self.refusals.iter().filter(|&(n, it)| other.refusals.get(n) != Some(it));
        sites.map(|site| site.0).chain(faults.map(|f| f.0)).chain(refusals.map(|r| r.0))
    }

    /// As much as one push takes. A site that was refused keeps its last good version.
    pub(crate) fn patch_towards(&mut self, wanted: &PoolContents, now: Instant) -> Patch {
        let is_over = |name: &&String| {
            wanted.removals.contains(*name) || names::gateway_of_site(name).is_none()
        };
        let remove: Vec<_> =
            self.sites.iter().flat_map(|s| s.keys()).filter(is_over).cloned().collect();
        // A removal may free the address or the room that it lacked.
        self.refusals.retain(|name, refusal| {
            wanted.sites.get(name).is_some_and(|wanted| wanted.digest == refusal.digest)
                && remove.is_empty()
                && now <= refusal.at + REFUSAL_MEMORY
        });
        let due = wanted.sites.iter().filter(|&(name, wanted)| {
            self.digest_of(name) != Some(wanted.digest) && !self.refusals.contains_key(name)
        });
        let mut bytes = 0;
        let batch = due.take_while(|(_, wanted)| {
            bytes += wanted.bytes as u64;
            bytes <= BATCH_BYTES
        });
        let upsert = batch.map(|(_, wanted)| wanted.site.clone()).collect();
        Patch { upsert, remove, ..Patch::default() }
    }

    pub(crate) fn apply(&mut self, patch: &Patch, wanted: &PoolContents) {
        let sites = Arc::make_mut(self.sites.get_or_insert_default());
        patch.remove.iter().for_each(|name| _ = sites.remove(name));
        sites.extend(patch.upsert.iter().map(|s| (s.name.clone(), wanted.sites[&s.name].digest)));
    }

    /// Takes the site that is to blame out of the patch, and says whether there was one.
    pub(crate) fn leave_out(
        &mut self,
        (patch, wanted): (&mut Patch, &PoolContents),
        problem: &Problem,
        at: Instant,
    ) -> bool {
        let sizes: Vec<_> =
            patch.upsert.iter().map(|site| wanted.sites[&site.name].bytes).collect();
        let Some((index, why)) = blame(problem, &sizes) else { return false };
        let name = patch.upsert.remove(index).name.clone();
        let digest = wanted.sites[&name].digest;
        self.refusals.insert(name, Refusal { digest, why, at });
        true
    }
}
