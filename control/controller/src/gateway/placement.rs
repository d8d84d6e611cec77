//! The scheduler: which Targets a Gateway's replicas should be on, and with which VIPs.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
};

use super::{claims::by_replica, options::Options, pool::Pool};
use crate::{
    cluster::{Key, global},
    fleet::Label,
    kinds::{Claim, Family, Fault, Phase, gateway_api::Gateway},
    leader::View,
    names,
};

pub(super) struct Request<'a> {
    /// Those that its class may use.
    targets: Vec<&'a str>,
    options: &'a Options,
    addresses: Vec<IpAddr>,
}

impl<'a> Request<'a> {
    pub(super) fn new(
        gateway: &Gateway,
        options: &'a Options,
        targets: Vec<&'a str>,
    ) -> Result<Self, Fault> {
        let mut addresses = vec![];
        for address in &gateway.spec.addresses {
            let unsupported =
                || ("UnsupportedAddress", format!("{:?} is not an IPAddress", address.value));
            match (address.r#type.as_deref().unwrap_or("IPAddress"), address.value.as_str()) {
                // It asks for any address, which it gets anyway.
                ("IPAddress", "") => {}
                ("IPAddress", text) => addresses.push(text.parse().map_err(|_| unsupported())?),
                _ => return Err(unsupported()),
            }
        }
        Ok(Self { targets, options, addresses })
    }

    fn missing_feature(&self, site: &Site) -> Option<String> {
        let why = self.options.missing_feature(site.label)?;
        Some(format!("on Target {}, {why}", site.target))
    }
}

/// A Target, and its label.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub(super) target: &'a str,
    pub(super) name: &'a str,
    pub(super) label: &'a Label,
}

pub(super) struct Replica<'a> {
    pub(super) number: u32,
    pub(super) site: Site<'a>,
    pub(super) addresses: BTreeSet<IpAddr>,
}

#[derive(Default)]
pub(super) struct Placement<'a> {
    pub(super) replicas: Vec<Replica<'a>>,
    /// These are all that there can be, so the Gateway's other VIPs may retire.
    pub(super) is_whole: bool,
    pub(super) fault: Option<Fault>,
    pub(super) shortfall: Option<Fault>,
}

pub(super) struct Scheduler<'a> {
    view: &'a View<'a>,
    pool: Pool<'a>,
    /// Gateways that have instances in a slice which has yet to be adopted.
    awaiting_adoption: HashSet<Key>,
    instances_on: HashMap<&'a str, usize>,
}

/// A number that no claim has: an instance that is retiring keeps its own.
fn free_number(claims: &[&Claim], replicas: &[Replica]) -> u32 {
    let used = claims.iter().map(|c| c.replica).chain(replicas.iter().map(|r| r.number));
    (0..).find(|&number| used.clone().all(|used| used != number)).unwrap_or(0)
}

/// The replicas that may stay where they are: one to a label, with one VIP of a family. A label
/// that no chassis holds just now is an outage, and no reason to move.
fn staying<'a>(claims: &[&Claim], sites: &[Site<'a>]) -> Vec<Replica<'a>> {
    let mut replicas = Vec::<Replica>::new();
    for (number, mut held) in by_replica(claims) {
        let mut families = HashSet::new();
        held.retain(|c| c.phase == Phase::Bound && families.insert(Family::of(c.address)));
        let Some(Claim { target, label, .. }) = held.first() else { continue };
        let mut same_label = sites.iter().filter(|site| site.name == label);
        let site = same_label.clone().find(|site| site.target == target).or(same_label.next());
        if let Some(&site) = site.filter(|_| replicas.iter().all(|r| r.site.name != label)) {
            let addresses = held.iter().map(|claim| claim.address).collect();
            replicas.push(Replica { number, site, addresses });
        }
    }
    replicas
}

impl<'a> Scheduler<'a> {
    pub(super) fn new(view: &'a View) -> Self {
        let (mut replicas, mut instances_on) = (HashSet::new(), HashMap::new());
        for claim in view.snapshot.claims.values().map(|object| &object.spec) {
            let replica = (&claim.namespace, &claim.gateway, claim.replica);
            if claim.phase == Phase::Bound && replicas.insert(replica) {
                *instances_on.entry(claim.target.as_str()).or_default() += 1;
            }
        }
        let foreign = view.topology.labels.values().flat_map(|label| &label.foreign);
        let inherited = foreign.flat_map(|slice| &slice.instances);
        let awaiting_adoption =
            inherited.filter_map(|instance| Some(names::from_slice(&instance.name)?.0)).collect();
        Self { view, pool: Pool::new(view), awaiting_adoption, instances_on }
    }

    fn site(&self, target: &str) -> Option<Site<'a>> {
        let ((_, target), object) = self.view.snapshot.targets.get_key_value(&global(target))?;
        let name = &object.spec.target_label;
        Some(Site { target, name, label: self.view.topology.label(name) })
    }

    pub(super) fn place(
        &mut self,
        key: &Key,
        claims: &[&Claim],
        request: &Request,
    ) -> Placement<'a> {
        let stuck = |fault| Placement { fault: Some(fault), ..Placement::default() };
        if self.awaiting_adoption.contains(key) {
            let message = "a chassis has its old instance; see the Targets about adopting it";
            return stuck(("Pending", message.into()));
        }
        let sites: Vec<_> = request.targets.iter().filter_map(|target| self.site(target)).collect();
        let mut replicas = staying(claims, &sites);
        if let Err(fault) = self.grant_addresses(&mut replicas, claims, &sites, request) {
            return stuck(fault);
        }
        let is_optional = |r: &Replica| r.addresses.iter().all(|a| !request.addresses.contains(a));
        replicas.sort_by_key(|replica| (is_optional(replica), replica.number));
        replicas
            .truncate(request.options.replicas.max(replicas.partition_point(|r| !is_optional(r))));
        let mut fault = None;
        for replica in &mut replicas {
            fault = fault.or(self.complete(replica, request).err());
        }
        self.add_replicas(&mut replicas, claims, &sites, request);

        let (placed, wanted) = (replicas.len(), request.options.replicas);
        let shortfall = (placed < wanted).then(|| {
            let outdated = sites.iter().find_map(|site| request.missing_feature(site));
            let message = format!(
                "{placed} of {wanted} replicas fit on the {} Targets of its class: each needs its \
                 own that is ready, is not busy or full, and has VIPs left{}",
                sites.len(),
                outdated.map_or(String::new(), |why| format!("; {why}"))
            );
            ("NoResources", message)
        });
        let labels: HashSet<_> = sites.iter().map(|site| site.name).collect();
        let is_whole = fault.is_none() && placed >= wanted.min(labels.len()).max(1);
        Placement { replicas, is_whole, fault, shortfall }
    }

    /// Puts each address that is asked for on the label that has it, in place of one that was not.
    fn grant_addresses(
        &mut self,
        replicas: &mut Vec<Replica<'a>>,
        claims: &[&Claim],
        sites: &[Site<'a>],
        request: &Request,
    ) -> Result<(), Fault> {
        for &address in &request.addresses {
            let own = claims.iter().find(|claim| claim.address == address);
            let has_it = |site: &&Site| {
                own.map_or_else(|| site.label.has_vip(address), |claim| claim.label == site.name)
            };
            let site = sites.iter().find(has_it);
            if let Some(why) =
                site.filter(|_| own.is_none()).and_then(|s| request.missing_feature(s))
            {
                return Err(("AddressNotUsable", format!("{address} is {why}")));
            }
            let Some(&site) = site.filter(|&&site| own.is_some() || self.pool.take(site, address))
            else {
                let message =
                    format!("{address} is taken, or no Target of its class has it to give");
                return Err(("AddressNotUsable", message));
            };
            let index = replicas.iter().position(|replica| replica.site.name == site.name);
            let index = index.unwrap_or_else(|| {
                let number = own.map_or_else(|| free_number(claims, replicas), |c| c.replica);
                replicas.push(Replica { number, site, addresses: BTreeSet::new() });
                replicas.len() - 1
            });
            let addresses = &mut replicas[index].addresses;
            addresses.retain(|a| request.addresses.contains(a) || a.is_ipv4() != address.is_ipv4());
            addresses.insert(address);
        }
        Ok(())
    }

    /// Prefers a Target that another chassis leads than the Gateway's others, and then the emptiest.
    fn add_replicas(
        &mut self,
        replicas: &mut Vec<Replica<'a>>,
        claims: &[&Claim],
        sites: &[Site<'a>],
        request: &Request,
    ) {
        let leader = |site: &Site<'a>| site.label.leader().map(|holder| &holder.chassis);
        let mut candidates = sites.to_vec();
        while replicas.len() < request.options.replicas {
            candidates.retain(|site| {
                site.label.takes_new_instances()
                    && request.missing_feature(site).is_none()
                    && replicas.iter().all(|r| r.site.name != site.name)
            });
            let cost = |site: &Site<'a>| {
                let shares_leader = replicas.iter().any(|r| leader(&r.site) == leader(site));
                (shares_leader, self.instances_on.get(site.target).copied().unwrap_or(0))
            };
            let Some(best) = (0..candidates.len()).min_by_key(|&i| cost(&candidates[i])) else {
                break;
            };
            let (number, site) = (free_number(claims, replicas), candidates.remove(best));
            let mut replica = Replica { number, site, addresses: BTreeSet::new() };
            if self.complete(&mut replica, request).is_ok() {
                *self.instances_on.entry(site.target).or_default() += 1;
                replicas.push(replica);
            }
        }
    }

    /// Gives a replica one address of each family that it should have, and none of another.
    fn complete(&mut self, replica: &mut Replica<'a>, request: &Request) -> Result<(), Fault> {
        let Replica { site, addresses, .. } = replica;
        let ranges = site.label.holders.iter().flat_map(|holder| &holder.vip_ranges);
        let lowest = addresses.first().copied().or(ranges.map(|range| range.0.addr()).min());
        let natural = [lowest.map_or(Family::IPv4, Family::of)];
        let families = request.options.families.as_deref().unwrap_or(&natural);
        for &family in families {
            if addresses.iter().all(|&address| Family::of(address) != family) {
                let message = || format!("Target {} has no free {family:?} address", site.target);
                let address = self.pool.take_any(*site, family);
                addresses.insert(address.ok_or_else(|| ("AddressNotAssigned", message()))?);
            }
        }
        addresses.retain(|&a| families.contains(&Family::of(a)) || request.addresses.contains(&a));
        Ok(())
    }
}
