//! Builds each version of the tables from the one before, sharing whatever did not change.

use std::{
    collections::{BTreeMap, VecDeque},
    net::{IpAddr, SocketAddr},
    sync::{Arc, Weak},
};

use foldhash::{HashMap, HashSet};
use tenbin_slice::{Forwarding, Prefix, Slice, limits};

use super::{
    Delivery, Directory, Handle, Listener, Member, Network, Router, Service, Tables, Traffic,
    counters::Census, members::Roster, recipe::Recipe,
};
use crate::maglev;

/// A valid slice, with the chassis's settings for its label. No two labels may share a VIP.
#[derive(Clone, Debug)]
pub struct Label {
    pub slice: Arc<Slice>,
    pub vip_ranges: Vec<Prefix>,
    pub nat_addresses: Vec<IpAddr>,
    /// Whether ARP and NDP are answered for the VIPs and NAT addresses.
    pub answers_neighbours: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{count} {what} are past the limit of {limit} a chassis")]
pub struct TooLarge {
    what: &'static str,
    count: usize,
    limit: usize,
}

pub struct ListenerTraffic<'a> {
    pub label: &'a str,
    pub instance: &'a str,
    pub service: Service,
    /// Empty with direct return.
    pub nat_addresses: &'a [IpAddr],
    /// Includes what went to backends that have been removed.
    pub total: Traffic,
    pub backends: Vec<(SocketAddr, Traffic)>,
}

/// What the builder remembers of a listener on one VIP.
struct Installed {
    label: String,
    instance: String,
    spec: tenbin_slice::Listener,
    nat_addresses: Vec<IpAddr>,
    listener: Arc<Listener>,
    members: BTreeMap<SocketAddr, Handle>,
    /// Removed members whose counters a worker may still write.
    departing: Vec<Handle>,
    departed: Traffic,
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
    installed: HashMap<Service, Installed>,
    roster: Roster,
    maglev_tables: HashMap<Recipe, Arc<maglev::Table>>,
    directory: Arc<Directory>,
    router: Arc<Router>,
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
            maglev_tables: HashMap::default(),
            directory: Arc::new(Directory::new(&[], HashMap::default())),
            router: Arc::new(Router::new(Network::default())),
            retired: VecDeque::new(),
            built: VecDeque::new(),
        }
    }

    /// Says quickly whether these labels fit in one chassis.
    pub fn check(labels: &[Label]) -> Result<(), TooLarge> {
        Self::plan(labels).map(drop)
    }

    /// Each listener's recipe, in order, and the number of members.
    fn plan(labels: &[Label]) -> Result<(Vec<Recipe>, usize), TooLarge> {
        let listeners = || labels.iter().flat_map(|label| label.slice.listeners());
        within("labels", labels.len(), limits::LABELS)?;
        within("listeners", listeners().count(), limits::LISTENERS)?;
        let members = listeners().map(|(_, vip, spec)| spec.backends_for(vip).count()).sum();
        within("backends", members, limits::BACKENDS)?;
        let recipes: Vec<_> = listeners().map(|(_, vip, spec)| Recipe::new(spec, vip)).collect();
        let bytes = recipes.iter().collect::<HashSet<_>>().into_iter().map(Recipe::bytes).sum();
        within("bytes of Maglev tables", bytes, limits::TABLE_BYTES)?;
        Ok((recipes, members))
    }

    /// Replaces every label, or on an error changes nothing.
    pub fn set_labels(&mut self, labels: &[Label]) -> Result<(), TooLarge> {
        let (recipes, members) = Self::plan(labels)?;
        self.release_retired();
        within("backends added while old tables are in use", members, self.roster.vacancies())?;

        let mut previous = std::mem::take(&mut self.installed);
        let listeners =
            labels.iter().flat_map(|label| label.slice.listeners().map(move |l| (label, l)));
        for ((label, (instance, address, spec)), recipe) in listeners.zip(&recipes) {
            let service = Service { address, protocol: spec.protocol, port: spec.port };
            let mut installed =
                self.install(service, label, spec, recipe, previous.remove(&service));
            installed.instance.clone_from(&instance.name);
            self.installed.insert(service, installed);
        }
        for (service, installed) in previous {
            installed.members.into_values().for_each(|handle| self.retire(service, handle));
        }

        let in_use: HashSet<_> = recipes.iter().collect();
        self.maglev_tables.retain(|recipe, _| in_use.contains(recipe));
        let listeners = self.installed.iter().map(|(&service, i)| (service, i.listener.clone()));
        self.directory = Arc::new(Directory::new(labels, listeners.collect()));
        Ok(())
    }

    fn install(
        &mut self,
        service: Service,
        label: &Label,
        spec: &tenbin_slice::Listener,
        recipe: &Recipe,
        previous: Option<Installed>,
    ) -> Installed {
        let (name, nat_addresses) = (&label.slice.label, &label.nat_addresses);
        let is_nat = spec.forwarding == Forwarding::Nat;
        let (mut old_members, census, mut departing, departed) = match previous {
            Some(old) if old.label == *name && old.listener.is_nat() == is_nat => {
                if old.spec == *spec && old.nat_addresses == *nat_addresses {
                    return old;
                }
                (old.members, old.listener.census.clone(), old.departing, old.departed)
            }
            // Flows can't cross between `nat` and direct return, or between labels.
            old => {
                let handles = old.into_iter().flat_map(|old| old.members.into_values());
                handles.for_each(|handle| self.retire(service, handle));
                (BTreeMap::new(), Arc::new(Census::new(self.workers)), vec![], Traffic::default())
            }
        };

        let members: BTreeMap<_, _> = spec
            .backends_for(service.address)
            .map(|backend| SocketAddr::new(backend.address, spec.port_of(backend)))
            .map(|key| (key, old_members.remove(&key).unwrap_or_else(|| self.roster.reserve())))
            .collect();
        for handle in old_members.into_values() {
            self.retire(service, handle);
            departing.push(handle);
        }

        let table =
            self.maglev_tables.entry(recipe.clone()).or_insert_with(|| recipe.table().into());
        let contenders = recipe.shares.iter().map(|&(backend, _)| {
            let (address, port) = (backend?.ip(), if is_nat { backend?.port() } else { spec.port });
            members.get(&SocketAddr::new(address, port)).copied()
        });
        let maglev = (table.clone(), contenders.collect());
        let installed = Installed {
            label: name.clone(),
            instance: String::new(),
            spec: spec.clone(),
            nat_addresses: nat_addresses.clone(),
            listener: Arc::new(Listener::new(service, spec, nat_addresses, census, maglev)),
            members,
            departing,
            departed,
        };
        installed.enrol(&mut self.roster, &self.router);
        installed
    }

    fn retire(&mut self, service: Service, handle: Handle) {
        self.roster.set(handle, None);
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
            if let Some(installed) = self.installed.get_mut(&service)
                && let Some(position) = installed.departing.iter().position(|&h| h == handle)
            {
                let traffic = self.roster.traffic(installed.departing.swap_remove(position));
                installed.listener.census.orphaned.add(traffic.flows);
                installed.departed = installed.departed + traffic;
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

    /// The next version. Whoever drops it last frees it, so keep a reference away from workers.
    pub fn build(&mut self) -> Arc<Tables> {
        self.version += 1;
        let tables = Arc::new(Tables {
            version: self.version,
            members: self.roster.members().clone(),
            directory: self.directory.clone(),
            router: self.router.clone(),
        });
        self.built.push_back((self.version, Arc::downgrade(&tables)));
        tables
    }

    /// Every listener's counters, summed over the workers.
    pub fn traffic(&self) -> impl Iterator<Item = ListenerTraffic<'_>> {
        self.installed.iter().map(|(&service, installed)| {
            let Installed { label, instance, listener, members, departing, departed, .. } =
                installed;
            let backends: Vec<_> =
                members.iter().map(|(&key, &handle)| (key, self.roster.traffic(handle))).collect();
            let departing = departing.iter().map(|&handle| self.roster.traffic(handle));
            let gone = Traffic { flows: 0, ..departing.fold(*departed, |a, b| a + b) };
            let total = backends.iter().fold(gone, |total, &(_, traffic)| total + traffic);
            let nat_addresses = if listener.is_nat() { &listener.nat_addresses[..] } else { &[] };
            ListenerTraffic { label, instance, service, nat_addresses, total, backends }
        })
    }
}

impl Installed {
    /// Writes the members that differ, so that untouched chunks stay shared.
    fn enrol(&self, roster: &mut Roster, router: &Router) {
        let tunnelled = matches!(self.listener.delivery, Delivery::Tunnel(_));
        for (backend, &handle) in &self.members {
            let (address, port) = (backend.ip(), backend.port());
            let path = router.path_to_backend(address, tunnelled);
            let is_current =
                |old: &Member| old.path == path && Arc::ptr_eq(&old.listener, &self.listener);
            if !roster.members().get(handle).is_some_and(is_current) {
                let (service, listener) = (self.listener.service, self.listener.clone());
                roster.set(handle, Some(Member { handle, address, port, path, service, listener }));
            }
        }
    }
}

fn within(what: &'static str, count: usize, limit: usize) -> Result<(), TooLarge> {
    if count > limit { Err(TooLarge { what, count, limit }) } else { Ok(()) }
}
