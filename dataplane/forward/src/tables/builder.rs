//! Builds each version of the tables from the one before, sharing whatever did not change.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    num::NonZeroU32,
    sync::Arc,
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use rpds::RedBlackTreeMapSync;
use tenbin_slice::{Changes, Instance, Prefix, Slice, limits};

use super::{
    Directory, Duty, Handle, Listener, ListenerTraffic, Listeners, Network, Plan, ProbeKey,
    ProbeRoute, ProbeSources, Router, Service, ShardedMap, Sharing, Tables, TooLarge, Traffic,
    UnhealthyBackends, Unserved,
    balancer::Balancer,
    cache::{TableCache, TableUse},
    counters::FlowCount,
    departed::Departures,
    drains::Drains,
    health::{HealthPolicy, Stale},
    installed::{
        Installed, InstalledBackend, InstalledLabel, Source, contenders, server_ids, services,
    },
    labels::LabelRegistry,
    listeners::Snapshot,
    members::MemberSlots,
    recipe::Recipe,
    retired::Retired,
    slow_start::{SlowStart, Steps},
    source_filter::SourceFilter,
    source_usage::SourceUsage,
    unserved::UnservedListeners,
};
use crate::{watch::Watch, wire::quic::ServerId};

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

/// Returns whether the value differs.
fn replace<T: PartialEq>(setting: &mut T, value: T) -> bool {
    std::mem::replace(setting, value) != *setting
}

pub struct Builder {
    workers: usize,
    pub(super) labels: Vec<InstalledLabel>,
    pub(super) installed: RedBlackTreeMapSync<Service, Installed>,
    pub(super) slots: MemberSlots,
    pub(super) maglev_tables: TableCache,
    pub(super) health: HashMap<Service, UnhealthyBackends>,
    pub(super) stale: Stale,
    pub(super) drains: Drains,
    unserved: UnservedListeners,
    steps: Steps,
    directory: Arc<Directory>,
    router: Arc<Router>,
    kernel_addresses: Arc<BTreeSet<IpAddr>>,
    probe_routes: Arc<ShardedMap<ProbeKey, ProbeRoute>>,
    registry: LabelRegistry,
    epoch: u64,
    /// Made for the first listener with `perSource`.
    source_usage: Option<Arc<SourceUsage>>,
    last_serial: NonZeroU32,
    pub(super) now: Duration,
    departures: Option<Departures>,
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
            slots: MemberSlots::new(workers),
            maglev_tables: TableCache::default(),
            health: HashMap::default(),
            stale: Stale::default(),
            drains: Drains::default(),
            unserved: UnservedListeners::default(),
            steps: Steps::default(),
            directory: Arc::default(),
            router: Arc::new(Router::new(Network::default())),
            kernel_addresses: Arc::default(),
            probe_routes: Arc::default(),
            registry: LabelRegistry::new(workers),
            epoch: 0,
            source_usage: None,
            last_serial: NonZeroU32::MIN,
            now: Duration::ZERO,
            departures: None,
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

    pub fn apply(&mut self, Plan { labels, mut counted, change, filled, .. }: Plan) {
        filled.into_iter().for_each(|(recipe, table)| self.maglev_tables.insert(recipe, table));
        match change {
            Some(change) => counted
                .get(change.label)
                .into_iter()
                .for_each(|label| self.apply_changes(label, &change.instances)),
            None => self.apply_all(&labels, &mut counted),
        }
        self.maglev_tables.forget_unused();
        self.labels = counted;
    }

    fn apply_all(&mut self, labels: &[Label], counted: &mut [InstalledLabel]) {
        self.registry.register(counted);
        let counted = &*counted;
        let mut gone: HashSet<_> = self.installed.keys().copied().collect();
        for (label, counted) in labels.iter().zip(counted) {
            label.slice.instances.iter().for_each(|new| self.add(counted, new, &mut gone));
        }
        gone.into_iter().for_each(|service| self.remove(service));
        Arc::make_mut(&mut self.directory).set_addresses(labels, counted);
    }

    fn apply_changes(&mut self, label: &InstalledLabel, changes: &Changes) {
        let Changes { removed, added } = changes;
        let mut gone = removed.iter().flat_map(|old| services(old)).map(|old| old.0).collect();
        added.iter().for_each(|new| self.add(label, new, &mut gone));
        gone.into_iter().for_each(|service| self.remove(service));
        let directory = Arc::make_mut(&mut self.directory);
        removed.iter().for_each(|old| directory.remove_vips(old));
        added.iter().for_each(|new| directory.add_vips(new, label));
    }

    /// Installs an instance's listeners, and strikes them from those that are `gone`.
    fn add(
        &mut self,
        label: &InstalledLabel,
        instance: &Arc<Instance>,
        gone: &mut HashSet<Service>,
    ) {
        // A listener's lists may be long, so they are compiled and compared once for all the VIPs.
        let (mut filters, mut comparisons) = (HashMap::default(), HashMap::default());
        for (service, index, spec) in services(instance) {
            gone.remove(&service);
            let old = self.installed.get(&service);
            if old.is_some_and(|old| old.is_current(label, instance)) {
                continue;
            }
            let earlier = old.and_then(|old| Some((old.source.spec()?, &old.source.filter)));
            let is_same = earlier.is_some_and(|(old, _)| {
                *comparisons.entry((index, std::ptr::from_ref(old))).or_insert_with(|| old == spec)
            });
            let source = Source {
                label: label.name.clone(),
                label_id: label.id,
                nat_addresses: label.nat_addresses.clone(),
                instance: instance.clone(),
                index,
                filter: filters
                    .entry(index)
                    .or_insert_with(|| SourceFilter::new(spec, earlier))
                    .clone(),
            };
            self.update(service, source, spec, is_same);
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
        self.mark_current(&old.source.label, service, None);
        self.steps.set(service, None);
        self.maglev_tables.release(&old.table);
        old.backends.into_values().for_each(|backend| self.retire(service, backend.handle));
    }

    fn update(
        &mut self,
        service: Service,
        source: Source,
        spec: &tenbin_slice::Listener,
        is_same: bool,
    ) {
        match self.installed.get_mut(&service) {
            Some(old)
                if old.source.label == source.label
                    && old.source.spec().is_some_and(|old| old.keeps_flows_as(spec)) =>
            {
                if is_same && old.source.nat_addresses == source.nat_addresses {
                    old.source = Source { filter: old.source.filter.clone(), ..source };
                    return;
                }
            }
            _ => self.uninstall(service),
        }
        self.install(service, source, spec);
    }

    /// Carries on the flows and counts of the listener that is there, if there is one.
    fn install(&mut self, service: Service, source: Source, spec: &tenbin_slice::Listener) {
        let (previous, vip) = (self.installed.get(&service).cloned(), service.address);
        previous.iter().for_each(|old| self.maglev_tables.release(&old.table));
        let (flow_count, mut departing, mut departed) = match &previous {
            Some(old) => (old.listener.flow_count.clone(), old.departing.clone(), old.departed),
            None => (self.new_flow_count(), vec![], Traffic::default()),
        };
        let (earlier, already_departing) =
            (previous.as_ref().map(|old| &old.backends), departing.len());
        let policy =
            HealthPolicy::new(spec, vip, self.health.get(&service), &self.drains.addresses);
        let unserved = policy.why_unserved(vip);
        let slow_start = SlowStart { listener: spec, earlier, now: self.now };
        let install = |backend| {
            let (endpoint, loses) = (spec.endpoint_of(backend), policy.loses_its_flows(backend));
            let (handle, earlier) = match earlier.and_then(|all| all.get(&endpoint)) {
                Some(old) if old.has_lost_its_flows || !loses => (old.handle, old.earlier),
                Some(old) => {
                    departing.push((endpoint, old.handle));
                    (self.slots.reserve(), old.earlier)
                }
                None => (self.slots.reserve(), Traffic::default()),
            };
            let warmth = slow_start.warmth(backend, &policy);
            let installed = InstalledBackend {
                handle,
                takes_new_flows: policy.takes_new_flows(backend),
                is_drained: policy.is_drained(backend),
                is_healthy: policy.is_healthy(backend),
                has_lost_its_flows: loses,
                warmth,
                steps: slow_start.steps(warmth),
                server_id: backend.server_id.map_or(ServerId::NONE, ServerId::new),
                earlier,
            };
            (endpoint, installed)
        };
        let backends: BTreeMap<_, _> = spec.backends_for(vip).map(install).collect();
        let table = TableUse::new(Recipe::new(vip, &policy, &slow_start), spec, vip);
        self.steps
            .set(service, slow_start.next_step(backends.values().map(|backend| backend.warmth)));

        let removed = earlier.into_iter().flatten().filter(|(at, _)| !backends.contains_key(at));
        for (&endpoint, removed) in removed {
            departing.push((endpoint, removed.handle));
            departed = departed + removed.earlier;
        }
        departing.iter().skip(already_departing).for_each(|&(_, h)| self.retire(service, h));

        let maglev = (table.recipe.clone(), self.maglev_tables.acquire(&table));
        let contenders = contenders(&table.recipe, &backends);
        let balancer = Balancer::new(spec, maglev, contenders, server_ids(spec, vip, &backends));
        let usable = backends.iter().filter(|(_, backend)| !backend.has_lost_its_flows);
        let handles = usable.map(|(&endpoint, backend)| (endpoint, backend.handle)).collect();
        let mut listener = Listener::new(service, &source, spec, flow_count, balancer, handles);
        if let Some(Installed { listener: old, .. }) = &previous {
            let is_narrower = listener.is_narrower_than(old);
            self.epoch += u64::from(is_narrower);
            listener.narrowed_in = if is_narrower { self.epoch } else { old.narrowed_in };
        }
        if spec.per_source.is_some() {
            self.source_usage.get_or_insert_with(|| SourceUsage::new().into());
        }

        let listener = listener.into();
        let installed = Installed { source, listener, table, backends, departing, departed };
        installed.write_members(&mut self.slots, &self.router);
        self.mark_current(&installed.source.label, service, unserved);
        Arc::make_mut(&mut self.directory).set_listener(service, Some(installed.listener.clone()));
        self.installed.insert_mut(service, installed);
    }

    /// For a listener that has just been installed or removed.
    fn mark_current(&mut self, label: &Arc<str>, service: Service, unserved: Option<Unserved>) {
        self.stale.remove(label, &service);
        self.drains.pending.remove(&service);
        self.unserved.set(label, service, unserved);
    }

    fn new_flow_count(&mut self) -> Arc<FlowCount> {
        self.last_serial = self.last_serial.checked_add(1).unwrap_or(NonZeroU32::MIN);
        FlowCount::new(self.last_serial, self.workers).into()
    }

    /// Takes effect when the listener changes, or through [`follow_health`](Self::follow_health).
    pub fn set_health(&mut self, service: Service, unhealthy: UnhealthyBackends) {
        if self.health.get(&service).map_or(!unhealthy.is_empty(), |known| *known != unhealthy) {
            if let Some(installed) = self.installed.get(&service) {
                self.stale.insert(&installed.source.label, service);
            }
            self.health.remove(&service);
            self.health.extend((!unhealthy.is_empty()).then_some((service, unhealthy)));
        }
    }

    /// Brings at most `most` listeners into line with their health, and then with their slow starts,
    /// since one dead backend can call for thousands of new tables. Returns whether there were any.
    pub fn follow_health(&mut self, most: usize) -> bool {
        let followed = (0..most).map_while(|_| self.follow_next()).count();
        self.maglev_tables.forget_unused();
        followed > 0
    }

    fn follow_next(&mut self) -> Option<()> {
        // A plan may be counting on the rest.
        let has_room = self.slots.vacancies() > limits::BACKENDS + limits::BACKENDS_PER_LISTENER;
        let service =
            has_room.then(|| self.stale.next().or_else(|| self.steps.first_due(self.now)))??;
        let source = self.installed.get(&service)?.source.clone();
        self.install(service, source.clone(), source.spec()?);
        Some(())
    }

    /// Whether a label has listeners that [`follow_health`](Self::follow_health) has yet to reach.
    pub fn lags_behind_health(&self, label: &str) -> bool {
        self.stale.has(label)
    }

    /// For slow starts, on any clock that never goes back.
    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
        self.departures.iter_mut().for_each(|departures| departures.forget_old(now));
    }

    /// Lets the tables [summarize](Tables::summarize) the flows of backends that are removed from now
    /// on, for five minutes of the builder's [time](Self::set_time).
    pub fn remember_removed_backends(&mut self) {
        self.departures.get_or_insert_default();
    }

    fn retire(&mut self, service: Service, handle: Handle) {
        if let Some((departures, member)) = self.departures.as_mut().zip(self.slots.get(handle)) {
            departures.add(member, self.now);
        }
        self.slots.remove(handle);
        self.written.push((service, handle));
    }

    /// Frees the slots of removed members. A slot waits for the last tables with its member to be
    /// dropped, and then for every [snapshot](Self::listeners) from before the call that saw that.
    pub fn release_retired(&mut self) {
        for (service, handle) in self.written.take_unused() {
            if let Some(installed) = self.installed.get_mut(&service) {
                installed.absorb_counts(handle, self.slots.counters());
            }
            self.read.push(handle);
        }
        self.read.take_unused().for_each(|handle| self.slots.release(handle));
    }

    pub fn set_network(&mut self, network: Network) {
        self.router = Arc::new(Router::new(network));
        for installed in self.installed.values() {
            installed.write_members(&mut self.slots, &self.router);
        }
    }

    /// Those of all the chassis's interfaces, which `preserveSource` must not take for clients'.
    /// Returns whether that was a change.
    pub fn set_kernel_addresses(&mut self, addresses: Arc<BTreeSet<IpAddr>>) -> bool {
        replace(&mut self.kernel_addresses, addresses)
    }

    /// Sends a probe of a VIP to one backend; `None` forgets the probe.
    pub fn set_probe_route(&mut self, key: ProbeKey, route: Option<ProbeRoute>) {
        Arc::make_mut(&mut self.probe_routes).set(key, route);
    }

    #[deprecated = "renamed to `set_probe_route`"]
    pub fn set_detour(&mut self, key: ProbeKey, route: Option<ProbeRoute>) {
        self.set_probe_route(key, route);
    }

    /// Like [`Sharing::awaits_flows`], but only for these labels. Returns whether that is a change.
    pub fn set_awaiting_flows(&mut self, labels: BTreeSet<String>) -> bool {
        replace(&mut self.registry.awaiting_flows, labels)
    }

    /// Weighs the labels' shares of the flow tables. A label that is left out has weight 1. Returns
    /// whether that is a change.
    pub fn set_flow_shares(&mut self, weights: BTreeMap<String, u32>) -> bool {
        replace(&mut self.registry.weights, weights)
    }

    /// A label that is left out is [shared](Duty::Shared). Returns whether that is a change.
    pub fn set_duties(&mut self, duties: BTreeMap<String, Duty>) -> bool {
        replace(&mut self.registry.duties, duties)
    }

    /// Labels that are added from now on answer no ARP or NDP until they are [elected](Tables::set_elected).
    pub fn hold_elections(&mut self) {
        self.registry.has_elections = true;
    }

    pub fn probe_sources(&self) -> ProbeSources {
        ProbeSources(self.router.clone())
    }

    /// The next version. Whoever drops it last frees it, so keep a reference away from workers.
    pub fn build(&mut self) -> Arc<Tables> {
        self.written.publish(|version| Tables {
            version,
            members: self.slots.snapshot(),
            departed: self.departures.as_ref().map(|all| all.by_handle.clone()).unwrap_or_default(),
            directory: self.directory.clone(),
            router: self.router.clone(),
            kernel_addresses: self.kernel_addresses.clone(),
            probe_routes: self.probe_routes.clone(),
            sharing: self.sharing,
            labels: self.registry.publish(&self.labels),
            epoch: self.epoch,
            source_usage: self.source_usage.clone(),
            watch: self.watch,
        })
    }

    /// A snapshot, which shares all that it has with the builder.
    pub fn listeners(&mut self) -> Listeners {
        let (installed, counters) = (self.installed.clone(), self.slots.counters().clone());
        let unserved = self.unserved.clone();
        Listeners(self.read.publish(|_| Snapshot { installed, counters, unserved }))
    }

    /// Every listener's counters, summed over the workers.
    pub fn traffic(&self) -> impl Iterator<Item = ListenerTraffic<'_>> {
        self.installed.values().filter_map(|installed| installed.traffic(self.slots.counters()))
    }

    pub fn traffic_of(&self, service: &Service) -> Option<ListenerTraffic<'_>> {
        self.installed.get(service)?.traffic(self.slots.counters())
    }
}
