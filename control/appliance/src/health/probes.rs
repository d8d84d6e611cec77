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
    prober::{Command, Prober},
    verdict::Verdict,
};

/// Above Linux's ephemeral ports. Each probe of a VIP's port has one to itself.
const SOURCE_PORTS: RangeInclusive<u16> = 61_000..=65_535;

/// A listener, and the backend that the probe stands for there.
type User = (Service, SocketAddr);

struct Running {
    probe: Probe,
    key: Option<ProbeKey>,
    users: HashSet<User>,
}

pub(super) struct Probes {
    ids: HashMap<Probe, ProbeId>,
    running: HashMap<ProbeId, Running>,
    pub(super) verdicts: HashTrieMapSync<ProbeId, Verdict>,
    source_ports: HashSet<ProbeKey>,
    next_id: ProbeId,
    /// Held back until the workers have the tables that route these probes.
    unsent: Vec<Command>,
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
        user: User,
        (health, route): (Health, ProbeRoute),
        builder: &mut Builder,
    ) -> ProbeId {
        let id = self
            .ids
            .get(&probe)
            .copied()
            .unwrap_or_else(|| self.add(probe, health, route, builder));
        self.running.get_mut(&id).map(|running| running.users.insert(user));
        id
    }

    fn add(
        &mut self,
        probe: Probe,
        health: Health,
        route: ProbeRoute,
        builder: &mut Builder,
    ) -> ProbeId {
        let id = self.next_id;
        self.next_id += 1;
        let key = probe.via.and_then(|_| self.claim_source_port(probe.target));
        key.inspect(|&key| builder.set_probe_route(key, Some(route)));
        let verdict = if probe.via.is_some() && key.is_none() {
            let limit = SOURCE_PORTS.len();
            Verdict::given_up(format!(
                "past the limit of {limit} different probes of {}",
                probe.target
            ))
        } else {
            let source_port = key.map_or(0, |key| key.source_port);
            self.unsent.push(Command::Start { id, probe: probe.clone(), source_port, health });
            Verdict::pending(health)
        };
        self.ids.insert(probe.clone(), id);
        self.verdicts.insert_mut(id, verdict);
        self.running.insert(id, Running { probe, key, users: HashSet::default() });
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
            let Running { probe, key, .. } = running.remove();
            self.ids.remove(&probe);
            self.verdicts.remove_mut(&id);
            if let Some(key) = key {
                self.source_ports.remove(&key);
                builder.set_probe_route(key, None);
            }
            self.unsent.push(Command::Stop(id));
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
