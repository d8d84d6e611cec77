//! A listener's `allowedSources` and `deniedSources`.

use std::{net::IpAddr, sync::Arc};

use tenbin_slice::Listener;

use super::{prefix_set::PrefixSet, ranges::PrefixMap};
use crate::DropReason;

/// Its clones share the lists, so they cost memory once for all of an instance's VIPs.
#[derive(Clone)]
pub(crate) struct SourceFilter {
    allowed: Option<Arc<PrefixMap<()>>>,
    denied: Option<Arc<PrefixSet>>,
}

impl SourceFilter {
    /// Keeps an earlier version's long list, if that is the same.
    pub(super) fn new(spec: &Listener, earlier: Option<(&Listener, &Self)>) -> Self {
        let allowed = spec.allowed_sources.as_ref();
        let allowed = allowed.map(|all| PrefixMap::new(all.iter().map(|prefix| (prefix.0, ()))));
        let denied = match earlier {
            Some((old, filter)) if old.denied_sources == spec.denied_sources => {
                filter.denied.clone()
            }
            _ if spec.denied_sources.is_empty() => None,
            _ => Some(PrefixSet::new(&spec.denied_sources).into()),
        };
        Self { allowed: allowed.map(Arc::new), denied }
    }

    pub(super) fn may_deny_more_than(&self, earlier: &Self) -> bool {
        let is_kept = |new| earlier.denied.as_ref().is_some_and(|old| Arc::ptr_eq(old, new));
        self.denied.as_ref().is_some_and(|new| !is_kept(new))
    }

    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        self.allowed.is_none() && self.denied.is_none()
    }

    #[inline(always)]
    pub(super) fn denies(&self, client: IpAddr) -> bool {
        self.denied.as_ref().is_some_and(|denied| denied.contains(client))
    }

    #[inline(always)]
    pub(super) fn admits(&self, client: IpAddr) -> Result<(), DropReason> {
        match &self.allowed {
            _ if self.denies(client) => Err(DropReason::Denied),
            Some(allowed) => allowed.get(client).ok_or(DropReason::NotAllowed),
            None => Ok(()),
        }
    }
}
