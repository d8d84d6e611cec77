//! Builds each version of the tables from the one before, sharing whatever did not change.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use rpds::RedBlackTreeMapSync;
use tenbin_slice::{Changes, Forwarding, Instance, Prefix, Slice, limits};

use super::{
    Ailing, Awaiting, Detour, Directory, Handle, Listener, ListenerTraffic, Listeners, Network,
    Plan, ProbeKey, ProbeSources, Router, Service, ShardedMap, Sharing, Tables, TooLarge, Traffic,
    cache::{TableCache, TableUse},
    counters::Census,
    health::{Stale, Triage},
    installed::{Installed, InstalledLabel, Seat, Source, services},
    listeners::Snapshot,
    members::Roster,
    recipe::Recipe,
    retired::Retired,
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

pub struct Builder {
    workers: usize,
    pub(super) labels: Vec<InstalledLabel>,
    pub(super) installed: RedBlackTreeMapSync<Service, Installed>,
    pub(super) roster: Roster,
    pub(super) maglev_tables: TableCache,
    pub(super) health: HashMap<Service, Ailing>,
    stale: Stale,
    directory: Arc<Directory>,
    router: Arc<Router>,
    detours: Arc<ShardedMap<ProbeKey, Detour>>,
    awaiting: Arc<Awaiting>,
    pub sharing: Sharing,
    pub watch: Option<Watch>,
    /// Removed members whose counters a worker may still write.
    written: Retired<Tables, (Service, Handle)>,
    /// Those whose counts are final, but which a snapshot may still read from their slots.
    read: Retired<Snapshot, Handle>,
}

impl Builder {
    pub fn new(workers: usize) -> Self {
        Self {
            workers,
            labels: vec![],
            installed: RedBlackTreeMapSync::new_sync(),
            roster: Roster::new(workers),
            maglev_tables: TableCache::default(),
            health: HashMap::default(),
            stale: Stale::default(),
            directory: Arc::default(),
            router: Arc::new(Router::new(Network::default())),
            detours: Arc::default(),
            awaiting: Arc::default(),
            sharing: Sharing::default(),
            watch: None,
            written: Retired::new(),
            read: Retired::new(),
        }
    }

    /// Replaces every label, or on an error changes nothing.
    pub fn set_labels(&mut self, labels: &[Label]) -> Result<(), TooLarge> {
        self.release_retired();
        self.plan(labels.into()).map(|plan| self.apply(plan))
    }

    pub fn apply(&mut self, Plan { labels, counted, change, filled, .. }: Plan) {
        filled.into_iter().for_each(|(recipe, table)| self.maglev_tables.insert(recipe, table));
        match change {
            Some(change) => counted
                .get(change.label)
                .into_iter()
                .for_each(|label| self.apply_changes(label, &change.instances)),
            None => self.apply_all(&labels, &counted),
        }
        self.maglev_tables.forget_unused();
        self.labels = counted;
    }

    fn apply_all(&mut self, labels: &[Label], counted: &[InstalledLabel]) {
        let mut gone: HashSet<_> = self.installed.keys().copied().collect();
        for (label, counted) in labels.iter().zip(counted) {
            label.slice.instances.iter().for_each(|new| self.add(counted, new, &mut gone));
        }
        gone.into_iter().for_each(|service| self.remove(service));
        Arc::make_mut(&mut self.directory).set_addresses(labels);
        self.awaiting = Awaiting::new(self.awaiting.labels.clone(), counted).into();
    }

    fn apply_changes(&mut self, label: &InstalledLabel, changes: &Changes) {
        let Changes { removed, added } = changes;
        let mut gone = removed.iter().flat_map(|old| services(old)).map(|old| old.0).collect();
        added.iter().for_each(|new| self.add(label, new, &mut gone));
        gone.into_iter().for_each(|service| self.remove(service));
        let directory = Arc::make_mut(&mut self.directory);
        removed.iter().for_each(|old| directory.remove_vips(old));
        added.iter().for_each(|new| directory.add_vips(new, label.answers_neighbours));
    }

    /// Installs an instance's listeners, and strikes them from those that are `gone`.
    fn add(
        &mut self,
        label: &InstalledLabel,
        instance: &Arc<Instance>,
        gone: &mut HashSet<Service>,
    ) {
        for (service, index, spec) in services(instance) {
            gone.remove(&service);
            if !self.installed.get(&service).is_some_and(|old| old.is_current(label, instance)) {
                let source = Source {
                    label: label.name.clone(),
                    nat_addresses: label.nat_addresses.clone(),
                    instance: instance.clone(),
                    index,
                };
                self.update(service, source, spec);
            }
        }
    }

    fn remove(&mut self, service: Service) {
        self.uninstall(service);
        self.health.remove(&service);
        Arc::make_mut(&mut self.directory).set_listener(service, None);
    }

    fn uninstall(&mut self, service: Service) {
        let Some(old) = self.installed.get(&service).cloned() else { return };
        self.installed.remove_mut(&service);
        self.stale.remove(&old.source.label, &service);
        self.maglev_tables.release(&old.table);
        old.seats.into_values().for_each(|seat| self.retire(service, seat.handle));
    }

    fn update(&mut self, service: Service, source: Source, spec: &tenbin_slice::Listener) {
        let is_nat = spec.forwarding == Forwarding::Nat;
        match self.installed.get_mut(&service) {
            Some(old) if old.source.label == source.label && old.listener.is_nat() == is_nat => {
                let is_same = old.source.spec() == Some(spec)
                    && old.source.nat_addresses == source.nat_addresses;
                if is_same {
                    old.source = source;
                    return;
                }
            }
            // Flows can't cross between `nat` and direct return, or between labels.
            _ => self.uninstall(service),
        }
        self.install(service, source, spec);
    }

    /// Carries on the flows and counts of the listener that is there, if there is one.
    fn install(&mut self, service: Service, source: Source, spec: &tenbin_slice::Listener) {
        let previous = self.installed.get(&service).cloned();
        previous.iter().for_each(|old| self.maglev_tables.release(&old.table));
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
        let table = TableUse::new(recipe, spec, service.address);
        let maglev = (self.maglev_tables.acquire(&table), contenders);
        let usable = seats.iter().filter(|(_, seat)| !seat.has_lost_its_flows);
        let handles = usable.map(|(&endpoint, seat)| (endpoint, seat.handle)).collect();
        let listener = Listener::new(service, &source, spec, census, maglev, handles).into();
        let installed = Installed { source, listener, table, seats, departing, departed };
        installed.enrol(&mut self.roster, &self.router);
        self.stale.remove(&installed.source.label, &service);
        Arc::make_mut(&mut self.directory).set_listener(service, Some(installed.listener.clone()));
        self.installed.insert_mut(service, installed);
    }

    /// Takes effect when the listener changes, or through [`follow_health`](Self::follow_health).
    pub fn set_health(&mut self, service: Service, ailing: Ailing) {
        if self.health.get(&service).map_or(!ailing.is_empty(), |known| *known != ailing) {
            if let Some(installed) = self.installed.get(&service) {
                self.stale.insert(&installed.source.label, service);
            }
            self.health.remove(&service);
            self.health.extend((!ailing.is_empty()).then_some((service, ailing)));
        }
    }

    /// Brings at most `most` listeners into line with their health, since one dead backend can
    /// call for thousands of new tables. Returns whether there were any.
    pub fn follow_health(&mut self, most: usize) -> bool {
        let followed = (0..most).map_while(|_| self.follow_next()).count();
        self.maglev_tables.forget_unused();
        followed > 0
    }

    fn follow_next(&mut self) -> Option<()> {
        // A plan may be counting on the rest.
        let has_room = self.roster.vacancies() > limits::BACKENDS + limits::BACKENDS_PER_LISTENER;
        let service = has_room.then(|| self.stale.next())??;
        let source = self.installed.get(&service)?.source.clone();
        self.install(service, source.clone(), source.spec()?);
        Some(())
    }

    /// Whether a label has listeners that [`follow_health`](Self::follow_health) has yet to reach.
    pub fn lags_behind_health(&self, label: &str) -> bool {
        self.stale.has(label)
    }

    fn retire(&mut self, service: Service, handle: Handle) {
        self.roster.remove(handle);
        self.written.push((service, handle));
    }

    /// Frees the slots of removed members. A slot waits for the last tables with its member to be
    /// dropped, and then for every [snapshot](Self::listeners) from before the call that saw that.
    pub fn release_retired(&mut self) {
        for (service, handle) in self.written.take_unused() {
            if let Some(installed) = self.installed.get_mut(&service) {
                installed.bury(handle, self.roster.counters());
            }
            self.read.push(handle);
        }
        self.read.take_unused().for_each(|handle| self.roster.release(handle));
    }

    pub fn set_network(&mut self, network: Network) {
        self.router = Arc::new(Router::new(network));
        for installed in self.installed.values() {
            installed.enrol(&mut self.roster, &self.router);
        }
    }

    /// Sends a probe of a VIP to one backend; `None` forgets the probe.
    pub fn set_detour(&mut self, key: ProbeKey, detour: Option<Detour>) {
        Arc::make_mut(&mut self.detours).set(key, detour);
    }

    /// Like [`Sharing::awaits_flows`], but only for these labels. Returns whether that is a change.
    pub fn set_awaiting_flows(&mut self, labels: BTreeSet<String>) -> bool {
        let is_change = labels != self.awaiting.labels;
        if is_change {
            self.awaiting = Awaiting::new(labels, &self.labels).into();
        }
        is_change
    }

    pub fn probe_sources(&self) -> ProbeSources {
        ProbeSources(self.router.clone())
    }

    /// The next version. Whoever drops it last frees it, so keep a reference away from workers.
    pub fn build(&mut self) -> Arc<Tables> {
        self.written.publish(|version| Tables {
            version,
            members: self.roster.members().clone(),
            directory: self.directory.clone(),
            router: self.router.clone(),
            detours: self.detours.clone(),
            sharing: self.sharing,
            awaiting: self.awaiting.clone(),
            watch: self.watch,
        })
    }

    /// A snapshot, which shares all that it has with the builder.
    pub fn listeners(&mut self) -> Listeners {
        let (installed, counters) = (self.installed.clone(), self.roster.counters().clone());
        Listeners(self.read.publish(|_| Snapshot { installed, counters }))
    }

    /// Every listener's counters, summed over the workers.
    pub fn traffic(&self) -> impl Iterator<Item = ListenerTraffic<'_>> {
        self.installed.values().filter_map(|installed| installed.traffic(self.roster.counters()))
    }

    pub fn traffic_of(&self, service: &Service) -> Option<ListenerTraffic<'_>> {
        self.installed.get(service)?.traffic(self.roster.counters())
    }
}
