//! The chassis and the proxies: what each says of itself, what it holds, and what that makes of each
//! label and pool. It has no I/O.

mod applied;
mod observation;
mod pools;
mod services;
mod sites;
mod slice;
mod topology;

pub(crate) use self::{
    applied::{AppliedSlice, AppliedSlices},
    observation::{Observation, Observations, summarize},
    pools::{Membership, ProxyAddresses, ResolvedPool, resolve_pools},
    services::AcmeSettings,
    sites::{
        AppliedSites, DesiredPools, PlannedPolicy, PoolContents, SitePatterns, SitePlan, Usable,
        Verdict, WantedName, WantedSite,
    },
    slice::{Contents, Desired, DesiredSlice, DesiredSlices, StoredInstance, StoredSlice},
    topology::{Holder, Label, Reserved, SliceState, Topology},
};
