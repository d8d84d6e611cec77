//! Health checks: which probes the labels call for, and what each has found.
//!
//! This side is on the control thread. The [`prober`] has a thread of its own.

mod attempt;
mod probe;
mod prober;
mod verdict;

use std::{
    collections::hash_map::Entry,
    net::SocketAddr,
    ops::RangeInclusive,
    sync::{Arc, mpsc},
};

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use tenbin_forward::{Builder, Detour, Health, Label, ProbeKey, Service};
use tenbin_slice::{Instance, Listener};
use tracing::info;

pub(crate) use self::verdict::Verdict;
use self::{
    probe::Probe,
    prober::{Order, Prober},
};

/// Above Linux's ephemeral ports. Each probe of a VIP's port has one to itself.
const SOURCE_PORTS: RangeInclusive<u16> = 61_000..=65_535;

type ProbeId = usize;

pub(crate) struct Checks {
    listeners: HashMap<Service, Checked>,
    ids: HashMap<Probe, ProbeId>,
    running: HashMap<ProbeId, Running>,
    source_ports: HashSet<ProbeKey>,
    next_id: ProbeId,
    /// Held back until the workers have the tables that route these probes.
    unsent: Vec<Order>,
    prober: Prober,
    verdicts: mpsc::Receiver<(ProbeId, Verdict)>,
}

/// A listener with a health check.
struct Checked {
    label: String,
    instance: Arc<Instance>,
    /// In order of backend.
    probes: Vec<(SocketAddr, ProbeId)>,
}

impl Checked {
    fn probe_of(&self, backend: SocketAddr) -> Option<ProbeId> {
        let index = self.probes.binary_search_by_key(&backend, |&(backend, _)| backend).ok()?;
        Some(self.probes[index].1)
    }
}

struct Running {
    probe: Probe,
    key: Option<ProbeKey>,
    verdict: Verdict,
    /// Each listener that shares the probe, with the backend that it stands for there.
    users: HashSet<(Service, SocketAddr)>,
}

impl Checks {
    pub(crate) fn start() -> Result<Self> {
        let (prober, verdicts) = Prober::start()?;
        Ok(Self {
            listeners: HashMap::default(),
            ids: HashMap::default(),
            running: HashMap::default(),
            source_ports: HashSet::default(),
            next_id: 0,
            unsent: vec![],
            prober,
            verdicts,
        })
    }

    /// Call this before the builder gets the labels, so that a new backend starts as unprobed.
    pub(crate) fn set_labels(&mut self, labels: &[Label], builder: &mut Builder) {
        let mut previous = std::mem::take(&mut self.listeners);
        self.listeners.reserve(previous.len());
        // Let go of last, so that a probe which passes from one listener to another keeps its verdict.
        let mut outdated = vec![];
        for Label { slice, .. } in labels {
            for (instance, vip, spec) in slice.listeners().filter(|l| l.2.health_check.is_some()) {
                let service = Service::new(vip, spec);
                match previous.remove(&service) {
                    Some(old) if Arc::ptr_eq(&old.instance, instance) => {
                        self.listeners.insert(service, old);
                    }
                    old => {
                        let probes = self.join_probes(service, spec, old.as_ref(), builder);
                        let (label, instance) = (slice.label.clone(), instance.clone());
                        self.listeners.insert(service, Checked { label, instance, probes });
                        outdated.push((service, old));
                    }
                }
            }
        }
        for (service, old) in
            outdated.into_iter().chain(previous.into_iter().map(|(s, l)| (s, Some(l))))
        {
            for (backend, id) in old.into_iter().flat_map(|old| old.probes) {
                if self.listeners.get(&service).and_then(|new| new.probe_of(backend)) != Some(id) {
                    self.leave_probe(id, (service, backend), builder);
                }
            }
            self.tell(service, builder);
        }
    }

    fn join_probes(
        &mut self,
        service: Service,
        spec: &Listener,
        old: Option<&Checked>,
        builder: &mut Builder,
    ) -> Vec<(SocketAddr, ProbeId)> {
        let join = |(backend, probe): (SocketAddr, Probe)| {
            let id = self.ids.get(&probe).copied().unwrap_or_else(|| {
                // Until a changed probe has an answer, its backend stays as it was.
                let earlier = old.and_then(|old| self.running.get(&old.probe_of(backend)?));
                let health = earlier.map_or(Health::Unprobed, |earlier| earlier.verdict.health);
                let detour = Detour::new(spec, service.address, backend.ip());
                self.start_probe(probe, health, detour, builder)
            });
            self.running.get_mut(&id).map(|running| running.users.insert((service, backend)));
            (backend, id)
        };
        let mut probes: Vec<_> = Probe::all_of(spec, service.address).map(join).collect();
        probes.sort_unstable();
        probes
    }

    fn start_probe(
        &mut self,
        probe: Probe,
        health: Health,
        detour: Detour,
        builder: &mut Builder,
    ) -> ProbeId {
        let id = self.next_id;
        self.next_id += 1;
        let key = probe.via.and_then(|_| self.claim_source_port(probe.target));
        key.inspect(|&key| builder.set_detour(key, Some(detour)));
        let verdict = if probe.via.is_some() && key.is_none() {
            let limit = SOURCE_PORTS.len();
            Verdict::given_up(format!(
                "past the limit of {limit} different probes of {}",
                probe.target
            ))
        } else {
            let source_port = key.map_or(0, |key| key.source_port);
            self.unsent.push(Order::Start { id, probe: probe.clone(), source_port, health });
            Verdict::pending(health)
        };
        self.ids.insert(probe.clone(), id);
        self.running.insert(id, Running { probe, key, verdict, users: HashSet::default() });
        id
    }

    /// From a random start, so that a port seldom passes straight from one backend to another.
    fn claim_source_port(&mut self, target: Service) -> Option<ProbeKey> {
        let first = rand::random_range(SOURCE_PORTS);
        let ports = (first..=*SOURCE_PORTS.end()).chain(*SOURCE_PORTS.start()..first);
        ports
            .map(|source_port| ProbeKey { target, source_port })
            .find(|&k| self.source_ports.insert(k))
    }

    fn leave_probe(&mut self, id: ProbeId, user: (Service, SocketAddr), builder: &mut Builder) {
        let Entry::Occupied(mut running) = self.running.entry(id) else { return };
        running.get_mut().users.remove(&user);
        if running.get().users.is_empty() {
            let Running { probe, key, .. } = running.remove();
            self.ids.remove(&probe);
            if let Some(key) = key {
                self.source_ports.remove(&key);
                builder.set_detour(key, None);
            }
            self.unsent.push(Order::Stop(id));
        }
    }

    fn verdicts_of<'a>(
        &'a self,
        of: &'a Checked,
    ) -> impl Iterator<Item = (SocketAddr, &'a Verdict)> {
        of.probes
            .iter()
            .filter_map(|(backend, id)| Some((*backend, &self.running.get(id)?.verdict)))
    }

    fn tell(&self, service: Service, builder: &mut Builder) {
        let verdicts = self.listeners.get(&service).into_iter().flat_map(|l| self.verdicts_of(l));
        let health = verdicts.map(|(backend, verdict)| (backend, verdict.health));
        builder.set_health(service, health.filter(|&(_, health)| health != Health::Up).collect());
    }

    pub(crate) fn follow_network(&self, builder: &Builder) {
        self.prober.send([Order::Sources(builder.probe_sources())]);
    }

    /// Call this when every worker has the latest tables.
    pub(crate) fn begin_probing(&mut self) {
        if !self.unsent.is_empty() {
            self.prober.send(std::mem::take(&mut self.unsent));
        }
    }

    /// Passes the prober's news on to the builder.
    pub(crate) fn collect(&mut self, builder: &mut Builder) {
        let mut affected = HashSet::default();
        for (id, verdict) in self.verdicts.try_iter() {
            let Some(running) = self.running.get_mut(&id) else { continue };
            let (was, is) = (running.verdict.health, verdict.health);
            if was != is {
                affected.extend(running.users.iter().map(|&(service, _)| service));
                // Thousands of backends may come up at a start, and that is no news.
                if was == Health::Down || is == Health::Down {
                    let (backend, target) = (running.probe.backend(), running.probe.target);
                    let state = if is == Health::Up { "up" } else { "down" };
                    info!(%backend, %target, reason = &*verdict.reason, "a backend is {state}");
                }
            }
            running.verdict = verdict;
        }
        affected.into_iter().for_each(|service| self.tell(service, builder));
    }

    /// `None` where the listener has no check.
    pub(crate) fn verdict(&self, service: &Service, backend: SocketAddr) -> Option<&Verdict> {
        Some(&self.running.get(&self.listeners.get(service)?.probe_of(backend)?)?.verdict)
    }

    pub(crate) fn with_a_backend_down(&self) -> HashSet<Service> {
        let down = self.running.values().filter(|running| running.verdict.health == Health::Down);
        down.flat_map(|running| &running.users).map(|&(service, _)| service).collect()
    }

    /// Whether each of the label's probes has had an answer, or has timed out.
    pub(crate) fn are_complete_for(&self, label: &str) -> bool {
        let listeners = self.listeners.values().filter(|listener| listener.label == label);
        listeners.flat_map(|listener| self.verdicts_of(listener)).all(|(_, v)| v.is_tested)
    }

    pub(crate) fn probes(&self) -> usize {
        self.running.len()
    }

    pub(crate) fn attempts(&self) -> u64 {
        self.prober.attempts()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.prober.is_running()
    }
}
