//! Builds each version of the tables from the one before, sharing whatever did not change.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    net::{IpAddr, SocketAddr},
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use tenbin_slice::{Forwarding, Prefix, Slice, limits};

use super::{
    Ailing, Detour, Directory, Handle, Listener, ListenerTraffic, Network, Plan, ProbeKey,
    ProbeSources, Router, Service, Sharing, Tables, TooLarge, Traffic,
    counters::Census,
    health::Triage,
    installed::{Installed, Seat, Source},
    members::Roster,
    recipe::{Recipe, TableCache},
};
use crate::watch::Watch;

/// A valid slice, with the chassis's settings for its label. No two labels may share a VIP.
#[derive(Clone, Debug)]
pub struct Label {
    pub slice: Arc<Slice>,
    pub vip_ranges: Vec<Prefix>,
    pub nat_addresses: Vec<IpAddr>,
    /// Whether ARP and NDP are answered for the VIPs and NAT addresses.
    pub answers_neighbours: bool,
}

impl Label {
    /// With no addresses but the slice's VIPs and these.
    pub fn new(slice: Slice, nat_addresses: Vec<IpAddr>) -> Self {
        Self { slice: slice.into(), vip_ranges: vec![], nat_addresses, answers_neighbours: false }
    }
}

struct Retired {
    /// The last version that has the member.
    version: u64,
    handle: Handle,
    service: Service,
}

pub struct Builder {
    workers: usize,
    version: u64,
    pub(super) installed: HashMap<Service, Installed>,
    pub(super) roster: Roster,
    pub(super) maglev_tables: TableCache,
    pub(super) health: HashMap<Service, Ailing>,
    /// Listeners whose health has changed since they were installed.
    stale: BTreeSet<Service>,
    directory: Arc<Directory>,
    router: Arc<Router>,
    detours: Arc<HashMap<ProbeKey, Detour>>,
    pub sharing: Sharing,
    pub watch: Option<Watch>,
    retired: VecDeque<Retired>,
    built: VecDeque<(u64, Weak<Tables>)>,
}

impl Builder {
    pub fn new(workers: usize) -> Self {
        Self {
            workers,
            version: 0,
            installed: HashMap::default(),
            roster: Roster::new(workers),
            maglev_tables: TableCache::default(),
            health: HashMap::default(),
            stale: BTreeSet::new(),
            directory: Arc::new(Directory::new(&[], HashMap::default())),
            router: Arc::new(Router::new(Network::default())),
            detours: Arc::default(),
            sharing: Sharing::default(),
            watch: None,
            retired: VecDeque::new(),
            built: VecDeque::new(),
        }
    }

    /// Replaces every label, or on an error changes nothing.
    pub fn set_labels(&mut self, labels: &[Label]) -> Result<(), TooLarge> {
        self.release_retired();
        self.plan(labels.into()).map(|plan| self.apply(plan))
    }

    pub fn apply(&mut self, Plan { labels, filled, .. }: Plan) {
        filled.iter().for_each(|(recipe, table)| self.maglev_tables.insert(recipe.clone(), table));
        let mut previous = std::mem::take(&mut self.installed);
        self.installed.reserve(previous.len());
        for label in &labels {
            let name: Arc<str> = label.slice.label.as_str().into();
            let nat_addresses: Arc<[IpAddr]> = label.nat_addresses.as_slice().into();
            for instance in &label.slice.instances {
                for (index, spec) in instance.listeners.iter().enumerate() {
                    for &vip in &instance.addresses {
                        let service = Service::new(vip, spec);
                        let source = || Source {
                            label: name.clone(),
                            nat_addresses: nat_addresses.clone(),
                            instance: instance.clone(),
                            index,
                        };
                        let installed = match previous.remove(&service) {
                            Some(old) if old.is_current(label, instance) => old,
                            old => self.update(service, source(), spec, old),
                        };
                        self.installed.insert(service, installed);
                    }
                }
            }
        }
        for (service, installed) in previous {
            self.health.remove(&service);
            installed.seats.into_values().for_each(|seat| self.retire(service, seat.handle));
        }
        self.maglev_tables.forget_unused();
        let listeners = self.installed.iter().map(|(&service, i)| (service, i.listener.clone()));
        self.directory = Arc::new(Directory::new(&labels, listeners.collect()));
    }

    fn update(
        &mut self,
        service: Service,
        source: Source,
        spec: &tenbin_slice::Listener,
        previous: Option<Installed>,
    ) -> Installed {
        let is_nat = spec.forwarding == Forwarding::Nat;
        match previous {
            Some(old) if old.source.label == source.label && old.listener.is_nat() == is_nat => {
                let is_same = old.source.spec() == Some(spec)
                    && old.source.nat_addresses == source.nat_addresses;
                if is_same {
                    return Installed { source, ..old };
                }
                self.install(service, source, spec, Some(old))
            }
            // Flows can't cross between `nat` and direct return, or between labels.
            old => {
                let seats = old.into_iter().flat_map(|old| old.seats.into_values());
                seats.for_each(|seat| self.retire(service, seat.handle));
                self.install(service, source, spec, None)
            }
        }
    }

    fn install(
        &mut self,
        service: Service,
        source: Source,
        spec: &tenbin_slice::Listener,
        previous: Option<Installed>,
    ) -> Installed {
        let (mut old_seats, census, mut departing, mut departed) = match previous {
            Some(old) => (old.seats, old.listener.census.clone(), old.departing, old.departed),
            None => (BTreeMap::new(), Census::new(self.workers).into(), vec![], Traffic::default()),
        };
        let already_departing = departing.len();
        let triage = Triage::new(spec, service.address, self.health.get(&service));
        let seat = |backend| {
            let (endpoint, loses) = (spec.endpoint_of(backend), triage.loses_its_flows(backend));
            let (handle, earlier) = match old_seats.remove(&endpoint) {
                Some(old) if old.has_lost_its_flows || !loses => (old.handle, old.earlier),
                Some(old) => {
                    departing.push((endpoint, old.handle));
                    (self.roster.reserve(), old.earlier)
                }
                None => (self.roster.reserve(), Traffic::default()),
            };
            let takes_new_flows = triage.takes_new_flows(backend);
            (endpoint, Seat { handle, takes_new_flows, has_lost_its_flows: loses, earlier })
        };
        let seats: BTreeMap<_, _> = spec.backends_for(service.address).map(seat).collect();
        let recipe = Recipe::new(spec, service.address, &triage);
        for (endpoint, removed) in old_seats {
            departing.push((endpoint, removed.handle));
            departed = departed + removed.earlier;
        }
        departing.iter().skip(already_departing).for_each(|&(_, h)| self.retire(service, h));

        let contenders = recipe.shares.iter().map(|&(backend, _)| {
            let port = if spec.forwarding == Forwarding::Nat { backend?.port() } else { spec.port };
            Some(seats.get(&SocketAddr::new(backend?.ip(), port))?.handle)
        });
        let contenders = contenders.collect();
        let maglev = (self.maglev_tables.get_or_fill(recipe), contenders);
        let usable = seats.iter().filter(|(_, seat)| !seat.has_lost_its_flows);
        let handles = usable.map(|(&endpoint, seat)| (endpoint, seat.handle)).collect();
        let listener = Listener::new(service, &source, spec, census, maglev, handles).into();
        let table_bytes = Recipe::most_bytes(spec, service.address);
        let installed = Installed { source, listener, table_bytes, seats, departing, departed };
        installed.enrol(&mut self.roster, &self.router);
        self.stale.remove(&service);
        installed
    }

    /// Takes effect when the listener changes, or through [`follow_health`](Self::follow_health).
    pub fn set_health(&mut self, service: Service, ailing: Ailing) {
        if self.health.get(&service).map_or(!ailing.is_empty(), |known| *known != ailing) {
            self.stale.insert(service);
            self.health.remove(&service);
            self.health.extend((!ailing.is_empty()).then_some((service, ailing)));
        }
    }

    /// Brings at most `most` listeners into line with their health, since one dead backend can
    /// call for thousands of new tables. Returns whether there were any.
    pub fn follow_health(&mut self, most: usize) -> bool {
        let mut changed = false;
        for _ in 0..most {
            // A plan may be counting on the rest.
            let has_room =
                self.roster.vacancies() > limits::BACKENDS + limits::BACKENDS_PER_LISTENER;
            let Some(service) = has_room.then(|| self.stale.pop_first()).flatten() else { break };
            let Some(old) = self.installed.remove(&service) else { continue };
            let source = old.source.clone();
            let Some(spec) = source.spec() else { continue };
            let installed = self.install(service, source.clone(), spec, Some(old));
            Arc::make_mut(&mut self.directory).replace(installed.listener.clone());
            self.installed.insert(service, installed);
            changed = true;
        }
        if changed {
            self.maglev_tables.forget_unused();
        }
        changed
    }

    /// Whether a label has listeners that [`follow_health`](Self::follow_health) has yet to reach.
    pub fn lags_behind_health(&self, label: &str) -> bool {
        let mut stale = self.stale.iter().filter_map(|service| self.installed.get(service));
        stale.any(|installed| *installed.source.label == *label)
    }

    fn retire(&mut self, service: Service, handle: Handle) {
        self.roster.remove(handle);
        self.retired.push_back(Retired { version: self.version, handle, service });
    }

    /// Frees the slots of removed members whose last tables have been dropped.
    pub fn release_retired(&mut self) {
        self.built.retain(|(_, tables)| tables.strong_count() > 0);
        // Pairs with the release in the last holder's drop, after which its counts are final.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        let oldest_alive = self.built.front().map_or(u64::MAX, |&(version, _)| version);
        let ready = self.retired.partition_point(|retired| retired.version < oldest_alive);
        for Retired { handle, service, .. } in self.retired.drain(..ready) {
            if let Some(installed) = self.installed.get_mut(&service) {
                installed.bury(handle, &self.roster);
            }
            self.roster.release(handle);
        }
    }

    pub fn set_network(&mut self, network: Network) {
        self.router = Arc::new(Router::new(network));
        for installed in self.installed.values() {
            installed.enrol(&mut self.roster, &self.router);
        }
    }

    /// Sends a probe of a VIP to one backend; `None` forgets the probe.
    pub fn set_detour(&mut self, key: ProbeKey, detour: Option<Detour>) {
        let detours = Arc::make_mut(&mut self.detours);
        match detour {
            Some(detour) => detours.insert(key, detour),
            None => detours.remove(&key),
        };
    }

    pub fn probe_sources(&self) -> ProbeSources {
        ProbeSources(self.router.clone())
    }

    /// The next version. Whoever drops it last frees it, so keep a reference away from workers.
    pub fn build(&mut self) -> Arc<Tables> {
        self.version += 1;
        let tables = Arc::new(Tables {
            version: self.version,
            members: self.roster.members().clone(),
            directory: self.directory.clone(),
            router: self.router.clone(),
            detours: self.detours.clone(),
            sharing: self.sharing,
            watch: self.watch,
        });
        self.built.push_back((self.version, Arc::downgrade(&tables)));
        tables
    }

    /// Every listener's counters, summed over the workers.
    pub fn traffic(&self) -> impl Iterator<Item = ListenerTraffic<'_>> {
        self.installed.values().filter_map(|installed| installed.traffic(&self.roster))
    }

    pub fn traffic_of(&self, service: &Service) -> Option<ListenerTraffic<'_>> {
        self.installed.get(service)?.traffic(&self.roster)
    }
}
