//! The scheduler: which Targets the replicas should be on, and with which VIPs.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    net::IpAddr,
};

use super::pool::{Pool, Site};
use crate::{
    kinds::{Claim, Family, Fault, Phase},
    reconcile::policies::{self, Options},
    state::View,
};

/// The Targets that a class may use.
pub(super) struct Sites<'a> {
    pub(super) all: Vec<Site<'a>>,
    /// One of its names leads to no chassis, and may be a slip for any Target at all.
    is_doubtful: bool,
}

impl<'a> Sites<'a> {
    pub(super) fn of(view: &View<'a>, class: &str) -> Self {
        let site = |target: Option<&str>| {
            let (target, name) = view.targets().get_key_value(target?)?;
            Some(Site { target, name, label: view.label(name) })
        };
        let sites: Vec<_> = policies::targets_of(view, class).into_iter().map(site).collect();
        let is_doubtful = sites.iter().any(|site| site.is_none_or(|s| s.label.holders.is_empty()));
        Self { all: sites.into_iter().flatten().collect(), is_doubtful }
    }
}

pub(super) struct Replica<'a> {
    pub(super) number: u32,
    pub(super) site: Site<'a>,
    pub(super) addresses: BTreeSet<IpAddr>,
}

#[derive(Default)]
pub(super) struct Placement<'a> {
    pub(super) replicas: Vec<Replica<'a>>,
    /// These are all that there can be, so the other VIPs may retire.
    pub(super) is_whole: bool,
    pub(super) fault: Option<Fault>,
    pub(super) shortfall: Option<Fault>,
    /// A label on which it can take no VIP until one of its own has gone.
    pub(super) crowded: Option<&'a str>,
}

/// The claims that each replica's instance is made of. If two leaders have given one number to two
/// labels, the first in the list stands.
pub(super) fn by_replica<'a>(claims: &[&'a Claim]) -> BTreeMap<u32, Vec<&'a Claim>> {
    let mut replicas = BTreeMap::<_, Vec<&Claim>>::new();
    for claim in claims.iter().filter(|claim| claim.phase != Phase::Released) {
        let held = replicas.entry(claim.replica).or_default();
        if held.first().is_none_or(|first| first.label == claim.label) {
            held.push(claim);
        }
    }
    replicas
}

pub(super) struct Scheduler<'v, 'a> {
    pub(super) pool: Pool<'v, 'a>,
    pub(super) sites: &'v Sites<'a>,
    pub(super) options: &'v Options,
    pub(super) optional_family: Option<Family>,
}

impl<'a> Scheduler<'_, 'a> {
    pub(super) fn place(mut self) -> Placement<'a> {
        let placement = self.try_to_place();
        let placement =
            placement.unwrap_or_else(|f| Placement { fault: Some(f), ..Placement::default() });
        Placement { crowded: self.pool.crowded, ..placement }
    }

    fn try_to_place(&mut self) -> Result<Placement<'a>, Fault> {
        if self.pool.view.stored(self.pool.owner).iter().any(|replica| replica.is_foreign) {
            let message = "a chassis has its old instance; see the Targets about adopting it";
            return Err(("Pending", message.into()));
        }
        let (asked, wanted, sites) = (self.pool.asked, self.options.replicas, &self.sites.all);
        let mut replicas = self.staying();
        asked.iter().try_for_each(|&address| self.grant_address(&mut replicas, address))?;
        let is_optional = |r: &Replica| r.addresses.iter().all(|a| !asked.contains(a));
        replicas.sort_by_key(|replica| (is_optional(replica), replica.number));
        replicas.truncate(wanted.max(replicas.partition_point(|r| !is_optional(r))));
        let mut fault = None;
        for replica in &mut replicas {
            if sites.iter().any(|site| site.name == replica.site.name) {
                fault = fault.or(self.complete(replica).err());
            }
        }
        let hindrance = self.add_replicas(&mut replicas);

        let placed = replicas.len();
        let shortfall = (placed < wanted).then(|| {
            let why =
                hindrance.or_else(|| sites.iter().find_map(|site| self.missing_feature(site)));
            let why =
                why.unwrap_or("each needs its own that is ready, and is not busy or full".into());
            let count = sites.len();
            (
                "NoResources",
                format!(
                    "{placed} of {wanted} replicas fit on the {count} Targets of its class: {why}"
                ),
            )
        });
        let labels: HashSet<_> = sites.iter().map(|site| site.name).collect();
        let is_whole = fault.is_none() && placed >= wanted.min(labels.len()).max(1);
        Ok(Placement { replicas, is_whole, fault, shortfall, crowded: None })
    }

    fn missing_feature(&self, site: &Site) -> Option<String> {
        let why = self.options.missing_feature(site.label)?;
        Some(format!("on Target {}, {why}", site.target))
    }

    /// The replicas that may stay where they are: one to a label, with one VIP of a family. A label
    /// that no chassis holds just now is an outage, and no reason to move.
    fn staying(&self) -> Vec<Replica<'a>> {
        let mut replicas = Vec::<Replica>::new();
        for (number, mut held) in by_replica(self.pool.claims) {
            let mut families = HashSet::new();
            held.retain(|c| c.phase == Phase::Bound && families.insert(Family::of(c.address)));
            let Some(&Claim { target, label: name, .. }) = held.first() else { continue };
            let mut same_label = self.sites.all.iter().filter(|site| site.name == name);
            let listed =
                same_label.clone().find(|site| site.target == target).or(same_label.next());
            let unlisted = || Site { target, name, label: self.pool.view.label(name) };
            let site = listed.copied().or_else(|| self.sites.is_doubtful.then(unlisted));
            if let Some(site) = site.filter(|_| replicas.iter().all(|r| r.site.name != name)) {
                let addresses = held.iter().map(|claim| claim.address).collect();
                replicas.push(Replica { number, site, addresses });
            }
        }
        replicas
    }

    /// It has the number that it had there before, unless an instance elsewhere has that now.
    fn new_replica(&self, site: Site<'a>, others: &[Replica]) -> Replica<'a> {
        let claims = self.pool.claims;
        let is_free = |&number: &u32| {
            let is_elsewhere = |c: &&Claim| c.label != site.name && c.phase != Phase::Released;
            others.iter().all(|replica| replica.number != number)
                && !claims.iter().any(|claim| claim.replica == number && is_elsewhere(claim))
        };
        let earlier = claims.iter().filter(|claim| claim.label == site.name).map(|c| c.replica);
        let unused = (0..).filter(|&number| claims.iter().all(|claim| claim.replica != number));
        let number = earlier.chain(unused).find(is_free).unwrap_or(0);
        Replica { number, site, addresses: BTreeSet::new() }
    }

    /// Puts an address that is asked for on the label that has it, in place of one that was not.
    fn grant_address(
        &mut self,
        replicas: &mut Vec<Replica<'a>>,
        address: IpAddr,
    ) -> Result<(), Fault> {
        if replicas.iter().any(|replica| replica.addresses.contains(&address)) {
            return Ok(());
        }
        let unusable = |why| ("AddressNotUsable", format!("{address} is {why}"));
        let own = self.pool.claims.iter().find(|claim| claim.address == address);
        let has_it = |site: &&Site| {
            own.map_or_else(|| site.label.has_vip(address), |claim| claim.label == site.name)
        };
        let site = self.sites.all.iter().find(has_it);
        let &site = site.ok_or_else(|| unusable("on no Target of its class".into()))?;
        if own.is_none() {
            self.missing_feature(&site).map_or(Ok(()), |why| Err(unusable(why)))?;
            self.pool.take(site, address)?;
        }
        let index = replicas.iter().position(|replica| replica.site.name == site.name);
        let index = index.unwrap_or_else(|| {
            replicas.push(self.new_replica(site, replicas));
            replicas.len() - 1
        });
        let addresses = &mut replicas[index].addresses;
        addresses.retain(|a| self.pool.asked.contains(a) || a.is_ipv4() != address.is_ipv4());
        addresses.insert(address);
        Ok(())
    }

    /// Prefers a Target that it was on, then one that another chassis leads than its other replicas,
    /// and then the emptiest. Returns why a Target gave it no VIP.
    fn add_replicas(&mut self, replicas: &mut Vec<Replica<'a>>) -> Option<String> {
        let leader = |site: &Site<'a>| site.label.leader().map(|holder| &holder.chassis);
        let (mut candidates, mut hindrance) = (self.sites.all.clone(), None);
        while replicas.len() < self.options.replicas {
            candidates.retain(|site| {
                let is_returning =
                    site.label.gives_out_vips() && !self.pool.leaving(*site).is_empty();
                (site.label.takes_new_instances() || is_returning)
                    && self.missing_feature(site).is_none()
                    && replicas.iter().all(|r| r.site.name != site.name)
            });
            let cost = |site: &Site<'a>| {
                let shares_leader = replicas.iter().any(|r| leader(&r.site) == leader(site));
                (!self.pool.has_history_on(*site), shares_leader, self.pool.load(site.target))
            };
            let Some(best) = (0..candidates.len()).min_by_key(|&i| cost(&candidates[i])) else {
                break;
            };
            let mut replica = self.new_replica(candidates.remove(best), replicas);
            let taken = self.pool.taken.len();
            match self.complete(&mut replica) {
                Ok(()) => replicas.push(replica),
                Err((_, why)) => {
                    self.pool.taken.truncate(taken);
                    hindrance.get_or_insert(why);
                }
            }
        }
        hindrance
    }

    /// Gives a replica one address of each family that it should have, and none of another.
    fn complete(&mut self, replica: &mut Replica<'a>) -> Result<(), Fault> {
        let Replica { site, addresses, .. } = replica;
        let ranges = site.label.holders.iter().flat_map(|holder| &holder.vip_ranges);
        let lowest = addresses.first().copied().or(ranges.map(|range| range.0.addr()).min());
        let natural = [lowest.map_or(Family::IPv4, Family::of)];
        let families = self.options.families.as_deref().unwrap_or(&natural);
        for &family in families {
            if addresses.iter().all(|&address| Family::of(address) != family) {
                match self.pool.take_any(*site, family) {
                    Err(_) if self.optional_family == Some(family) && !addresses.is_empty() => {}
                    taken => drop(addresses.insert(taken?)),
                }
            }
        }
        addresses.retain(|&a| families.contains(&Family::of(a)) || self.pool.asked.contains(&a));
        Ok(())
    }
}
