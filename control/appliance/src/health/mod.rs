//! Health checks: which probes the labels call for, and what each has found.
//!
//! [`Checks`] is driven by the tables' thread, so that a new backend and its health reach the
//! workers in one swap. The [`prober`] has threads of its own.

mod attempt;
mod closed_ports;
mod exchange;
mod fair_queue;
mod probe;
mod prober;
mod probes;
mod reach;
mod runner;
mod schedule;
mod sockets;
mod tenant;
mod verdict;

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use foldhash::HashMap;
use rpds::HashTrieMapSync;
use tenbin_api::Family;
use tenbin_forward::{Builder, Health, ProbeRoute, Service};
use tenbin_server::Supervisor;
use tenbin_slice::{Changes, Instance, Listener};

use self::{
    probe::{Probe, ProbeId},
    probes::Probes,
    reach::Reach,
    tenant::Tenant,
};
pub(crate) use self::{reach::Counts, verdict::Verdict};

/// A listener with a health check.
struct Checked {
    label: String,
    longest_gap: Duration,
    /// In order of backend.
    probes: Vec<(SocketAddr, ProbeId)>,
}

impl Checked {
    fn probe_of(&self, backend: SocketAddr) -> Option<ProbeId> {
        let index = self.probes.binary_search_by_key(&backend, |&(backend, _)| backend).ok()?;
        Some(self.probes[index].1)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    listeners: HashTrieMapSync<Service, Arc<Checked>>,
    verdicts: HashTrieMapSync<ProbeId, Verdict>,
    /// By label, and then by family.
    counts: HashTrieMapSync<String, [Counts; 2]>,
    pub(crate) attempts: u64,
}

impl Snapshot {
    /// `None` where the listener has no check.
    pub(crate) fn verdict(&self, service: &Service, backend: SocketAddr) -> Option<&Verdict> {
        self.verdicts.get(&self.listeners.get(service)?.probe_of(backend)?)
    }

    pub(crate) fn counts(&self, label: &str) -> [Counts; 2] {
        self.counts.get(label).copied().unwrap_or_default()
    }

    pub(crate) fn probes(&self) -> usize {
        self.verdicts.size()
    }
}

pub(crate) struct Checks {
    probes: Probes,
    listeners: HashTrieMapSync<Service, Arc<Checked>>,
    reaches: HashMap<Service, Reach>,
    counts: HashTrieMapSync<String, [Counts; 2]>,
    /// When each listener's reach must be looked at again.
    timers: BTreeSet<(Instant, Service)>,
    /// The VIPs whose verdicts may have changed, until the tables' thread takes them.
    pub(crate) reviewed: BTreeSet<IpAddr>,
}

fn checked_listeners(
    instances: &[Arc<Instance>],
) -> impl Iterator<Item = (&str, IpAddr, &Listener)> {
    instances.iter().flat_map(|instance| {
        let checked = instance.listeners.iter().filter(|listener| listener.health_check.is_some());
        checked.flat_map(move |listener| {
            instance.addresses.iter().map(move |&vip| (&*instance.name, vip, listener))
        })
    })
}

impl Checks {
    pub(crate) fn start(supervisor: &Supervisor) -> Result<Self> {
        let (listeners, reaches, counts, timers, reviewed) = Default::default();
        Ok(Self {
            probes: Probes::start(supervisor)?,
            listeners,
            reaches,
            counts,
            timers,
            reviewed,
        })
    }

    /// Call this before the builder gets the changes, so that a new backend starts as unprobed.
    pub(crate) fn apply(&mut self, changes: &[(String, Changes)], builder: &mut Builder) {
        let (before, reaches) = (self.listeners.clone(), &mut HashMap::default());
        let mut concerned = BTreeSet::new();
        for (_, vip, spec) in
            changes.iter().flat_map(|(_, changes)| checked_listeners(&changes.removed))
        {
            let service = Service::new(vip, spec);
            reaches.extend(self.set_reach(service, None).map(|reach| (service, reach)));
            self.listeners.remove_mut(&service);
            concerned.insert(service);
        }
        for (label, changes) in changes {
            for (instance, vip, spec) in checked_listeners(&changes.added) {
                let (service, owner) = (Service::new(vip, spec), (&**label, instance));
                let checked =
                    self.join_probes(owner, (service, spec), before.get(&service), builder);
                self.listeners.insert_mut(service, checked.into());
                self.set_reach(service, reaches.remove(&service));
                concerned.insert(service);
            }
        }
        // Let go of last, so that a probe which passes from one listener to another keeps its verdict.
        for service in concerned {
            for &(backend, id) in before.get(&service).into_iter().flat_map(|old| &old.probes) {
                if self.listeners.get(&service).and_then(|new| new.probe_of(backend)) != Some(id) {
                    self.probes.leave(id, (service, backend), builder);
                }
            }
            self.review(service, builder);
        }
    }

    fn join_probes(
        &mut self,
        (label, instance): (&str, &str),
        (service, spec): (Service, &Listener),
        old: Option<&Arc<Checked>>,
        builder: &mut Builder,
    ) -> Checked {
        let (mut longest_gap, tenant) = (Duration::ZERO, Tenant::of(label, instance));
        let join = |(backend, probe): (SocketAddr, Probe)| {
            // Until a changed probe has an answer, its backend stays as it was.
            let earlier = old.and_then(|old| self.probes.verdicts.get(&old.probe_of(backend)?));
            let health = earlier.map_or(Health::Unprobed, |earlier| earlier.health);
            let route = ProbeRoute::new(spec, service.address, backend.ip());
            longest_gap = probe.longest_gap();
            (
                backend,
                self.probes.join(probe, ((service, backend), tenant), (health, route), builder),
            )
        };
        let mut probes: Vec<_> = Probe::all_of(spec, service.address).map(join).collect();
        probes.sort_unstable();
        Checked { label: label.into(), longest_gap, probes }
    }

    /// Keeps the counts and the timers in step, and returns the reach that the listener had.
    fn set_reach(&mut self, service: Service, new: Option<Reach>) -> Option<Reach> {
        let label = &self.listeners.get(&service)?.label;
        let old = self.reaches.remove(&service);
        self.reaches.extend(new.map(|new| (service, new)));
        old.and_then(|old| old.certain_at).map(|at| self.timers.remove(&(at, service)));
        self.timers.extend(new.and_then(|new| new.certain_at).map(|at| (at, service)));

        let mut counts = self.counts.get(label).copied().unwrap_or_default();
        let [before, after] = [old, new].map(|reach| reach.map(Reach::counts).unwrap_or_default());
        counts[Family::of(service.address) as usize].replace(before, after);
        if counts == <[Counts; 2]>::default() {
            self.counts.remove_mut(label);
        } else {
            self.counts.insert_mut(label.clone(), counts);
        }
        old
    }

    /// Passes a listener's verdicts on to the builder and to the counts.
    fn review(&mut self, service: Service, builder: &mut Builder) {
        self.reviewed.insert(service.address);
        let listener = self.listeners.get(&service);
        let probes = listener.into_iter().flat_map(|listener| &listener.probes);
        let verdicts =
            probes.filter_map(|(backend, id)| Some((*backend, self.probes.verdicts.get(id)?)));
        let health = verdicts.clone().map(|(backend, verdict)| (backend, verdict.health));
        builder.set_health(service, health.filter(|&(_, health)| health != Health::Up).collect());

        let old = self.reaches.get(&service).copied().unwrap_or_default();
        let reach = listener.filter(|listener| !listener.probes.is_empty()).map(|listener| {
            old.after(verdicts.map(|(_, verdict)| verdict), listener.longest_gap, Instant::now())
        });
        self.set_reach(service, reach);
    }

    pub(crate) fn follow_network(&self, builder: &Builder) {
        self.probes.prober.set_sources(&builder.probe_sources());
    }

    /// Call this when every worker has the latest tables.
    pub(crate) fn begin_probing(&mut self) {
        self.probes.send_changes();
    }

    /// Passes the prober's news on to the builder.
    pub(crate) fn collect(&mut self, builder: &mut Builder) {
        let (mut concerned, now) = (self.probes.collect(), Instant::now());
        concerned.extend(
            self.timers.iter().take_while(|(at, _)| *at <= now).map(|&(_, service)| service),
        );
        concerned.into_iter().for_each(|service| self.review(service, builder));
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot {
            listeners: self.listeners.clone(),
            verdicts: self.probes.verdicts.clone(),
            counts: self.counts.clone(),
            attempts: self.probes.prober.attempts(),
        }
    }
}
