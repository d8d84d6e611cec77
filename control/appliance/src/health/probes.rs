//! The probes that are running. Listeners that call for equal ones share them.

use std::{collections::hash_map::Entry, net::SocketAddr, ops::RangeInclusive, sync::mpsc};

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use rpds::HashTrieMapSync;
use tenbin_forward::{Builder, Health, ProbeKey, ProbeRoute, Service};
use tenbin_server::Supervisor;
use tracing::info;

use super::{
    probe::{Probe, ProbeId},
    prober::{Lane, Prober},
    runner::NewProbe,
    schedule::Command,
    tenant::Tenant,
    verdict::Verdict,
};

/// Above Linux's ephemeral ports. Each probe of a VIP's port has one to itself.
const SOURCE_PORTS: RangeInclusive<u16> = 61_000..=65_535;

/// A listener, and the backend that the probe stands for there.
type User = (Service, SocketAddr);

struct Running {
    probe: Probe,
    tenant: Tenant,
    keys: Vec<ProbeKey>,
    users: HashSet<User>,
}

pub(super) struct Probes {
    ids: HashMap<Probe, ProbeId>,
    running: HashMap<ProbeId, Running>,
    pub(super) verdicts: HashTrieMapSync<ProbeId, Verdict>,
    source_ports: HashSet<ProbeKey>,
    next_id: ProbeId,
    /// Held back until the workers have the tables that route these probes.
    unsent: Vec<(Lane, Command)>,
    pub(super) prober: Prober,
    news: mpsc::Receiver<(ProbeId, Verdict)>,
}

impl Probes {
    pub(super) fn start(supervisor: &Supervisor) -> Result<Self> {
        let (prober, news) = Prober::start(supervisor)?;
        Ok(Self {
            ids: HashMap::default(),
            running: HashMap::default(),
            verdicts: HashTrieMapSync::default(),
            source_ports: HashSet::default(),
            next_id: 0,
            unsent: vec![],
            prober,
            news,
        })
    }

    /// A probe that is new starts with `health`, and gets to its backend by `route`.
    pub(super) fn join(
        &mut self,
        probe: Probe,
        (user, tenant): (User, Tenant),
        (health, route): (Health, ProbeRoute),
        builder: &mut Builder,
    ) -> ProbeId {
        let known = self.ids.get(&probe).copied();
        let id = known.unwrap_or_else(|| self.add(probe, tenant, (health, route), builder));
        if let Some(running) = self.running.get_mut(&id) {
            running.users.insert(user);
            if ![tenant, Tenant::SHARED].contains(&running.tenant) {
                running.tenant = Tenant::SHARED;
                self.unsent.push((Lane::of(&running.probe), Command::Share(id)));
            }
        }
        id
    }

    fn add(
        &mut self,
        probe: Probe,
        tenant: Tenant,
        (health, route): (Health, ProbeRoute),
        builder: &mut Builder,
    ) -> ProbeId {
        let id = self.next_id;
        self.next_id += 1;
        let routed = probe.targets().filter(|_| probe.via.is_some());
        let claims: Vec<_> = routed.map(|t| self.claim_source_port(t).ok_or(t)).collect();
        let keys: Vec<ProbeKey> = claims.iter().flatten().copied().collect();
        keys.iter().for_each(|&key| builder.set_probe_route(key, Some(route)));
        let verdict = if let Some(full) = claims.iter().find_map(|claim| claim.err()) {
            let limit = SOURCE_PORTS.len();
            Verdict::given_up(format!("past the limit of {limit} different probes of {full}"))
        } else {
            let source_ports = keys.iter().map(|k| (k.target.protocol, k.source_port)).collect();
            let new = NewProbe { id, probe: probe.clone(), source_ports, health };
            self.unsent.push((Lane::of(&probe), Command::Start(new, tenant)));
            Verdict::pending(health)
        };
        self.ids.insert(probe.clone(), id);
        self.verdicts.insert_mut(id, verdict);
        self.running.insert(id, Running { probe, tenant, keys, users: HashSet::default() });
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

    pub(super) fn leave(&mut self, id: ProbeId, user: User, builder: &mut Builder) {
        let Entry::Occupied(mut running) = self.running.entry(id) else { return };
        running.get_mut().users.remove(&user);
        if running.get().users.is_empty() {
            let Running { probe, keys, .. } = running.remove();
            self.ids.remove(&probe);
            self.verdicts.remove_mut(&id);
            for key in keys {
                self.source_ports.remove(&key);
                builder.set_probe_route(key, None);
            }
            self.unsent.push((Lane::of(&probe), Command::Stop(id)));
        }
    }

    pub(super) fn send_changes(&mut self) {
        if !self.unsent.is_empty() {
            self.prober.send(std::mem::take(&mut self.unsent));
        }
    }

    /// Takes the prober's new verdicts, and returns the listeners that they concern.
    pub(super) fn collect(&mut self) -> HashSet<Service> {
        let mut concerned = HashSet::default();
        for (id, verdict) in self.news.try_iter() {
            let Some((running, old)) = self.running.get(&id).zip(self.verdicts.get_mut(&id)) else {
                continue;
            };
            let (was, is) = (old.health, verdict.health);
            if (was, old.steady()) != (is, verdict.steady()) {
                concerned.extend(running.users.iter().map(|&(service, _)| service));
            }
            // Thousands of backends may come up at a start, and that is no news.
            if was != is && (was == Health::Down || is == Health::Down) {
                let (backend, target) = (running.probe.backend(), running.probe.target);
                let state = if is == Health::Up { "up" } else { "down" };
                info!(%backend, %target, reason = &*verdict.reason, "a backend is {state}");
            }
            *old = verdict;
        }
        concerned
    }
}
