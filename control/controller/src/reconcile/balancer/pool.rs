//! The VIPs that one Gateway or Service may take, and which of them it should.

use std::{cmp::Reverse, net::IpAddr};

use ipnet::IpNet;

use crate::{
    fleet::Label,
    index::{Kind, Link},
    kinds::{Claim, Family, Fault, Phase, Target},
    names::{Owner, global},
    reconcile::owners,
    state::View,
};

/// A bound for IPv6 ranges that the label's holders disagree on.
const MOST_SEARCHED: usize = 1 << 17;
/// What an owner may hold on a label beyond one VIP, or beyond those that it asks for. It is enough
/// to replace one of each family.
const SPARE_VIPS: usize = 3;
/// A namespace's VIPs that are not bound may take up one in this many of a range, or four.
const LEAVING_SHARE: usize = 4;

/// A Target, and its label.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub(super) target: &'a str,
    pub(super) name: &'a str,
    pub(super) label: &'a Label,
}

impl Site<'_> {
    fn ranges(&self, family: Family) -> impl Iterator<Item = IpNet> {
        let all = self.label.holders.iter().take(1).flat_map(|holder| &holder.vip_ranges);
        all.map(|range| range.0).filter(move |range| Family::of(range.addr()) == family)
    }

    fn size(&self, family: Family) -> usize {
        let size =
            |net: IpNet| 2_usize.saturating_pow((net.max_prefix_len() - net.prefix_len()).into());
        self.ranges(family).map(size).fold(0, usize::saturating_add)
    }
}

pub(super) struct Pool<'v, 'a> {
    pub(super) view: &'v View<'a>,
    pub(super) owner: &'v Owner,
    pub(super) claims: &'v [&'a Claim],
    pub(super) asked: &'v [IpAddr],
    /// Those in its status, such as one that another load balancer gave it.
    pub(super) familiar: Vec<IpAddr>,
    /// How many VIPs it should have.
    pub(super) needed: usize,
    /// Those taken in this run, with their labels.
    pub(super) taken: Vec<(&'a str, IpAddr)>,
    /// A label on which it has reached its own limit.
    pub(super) crowded: Option<&'a str>,
}

impl<'a> Pool<'_, 'a> {
    fn count(&self, kind: Kind, link: &Link) -> usize {
        self.view.untracked().index.table(kind).linked(link).len()
    }

    /// Those that the index lacks. A reservation lasts until its job's last write, and so may
    /// outlive its claim's creation.
    fn pending_claims(&self) -> impl Iterator<Item = &Claim> {
        let reserved = self.view.untracked().reservations.values();
        reserved.filter(|claim| self.count(Kind::AddressClaim, &Link::Address(claim.address)) == 0)
    }

    /// The VIPs that are bound on a Target, or are about to be.
    pub(super) fn load(&self, target: &str) -> usize {
        let reserved = self.pending_claims().filter(|claim| claim.target == target);
        self.count(Kind::AddressClaim, &Link::BoundOn(target.into())) + reserved.count()
    }

    /// An instance or a chassis may have an address whose claim has been lost, and a Service one
    /// that another load balancer gave it.
    fn is_free(&self, site: Site, address: IpAddr) -> bool {
        let (state, link) = (self.view.untracked(), Link::Address(address));
        self.count(Kind::AddressClaim, &link) == 0
            && self.count(Kind::GatewayInstance, &link) == 0
            && (self.count(Kind::Service, &Link::Ingress(address)) == 0
                || self.familiar.contains(&address))
            && !state.fleet.has_vip(address)
            && !state.reservations.contains_key(&address)
            && !self.taken.iter().any(|&(_, taken)| taken == address)
            && site.label.gives_out_vips()
            && site.label.has_vip(address)
    }

    /// Whether a Gateway or a Service of ours names it.
    fn is_asked_for(&self, address: IpAddr) -> bool {
        let askers = |kind| self.view.untracked().index.table(kind).linked(&Link::Address(address));
        let gateways = askers(Kind::Gateway).iter().map(|e| Owner::Gateway(e.key.clone()));
        let services = askers(Kind::Service).iter().map(|e| Owner::Service(e.key.clone()));
        gateways.chain(services).any(|asker| matches!(owners::find(self.view, &asker), Ok(Some(_))))
    }

    fn check_limits(&mut self, site: Site<'a>, family: Family) -> Result<(), String> {
        let (target, namespace) = (site.target, self.owner.namespace());
        let asked = self.asked.iter().filter(|&&address| site.label.has_vip(address)).count();
        let held = self.claims.iter().filter(|claim| claim.label == site.name).count()
            + self.taken.iter().filter(|(label, _)| *label == site.name).count();
        if held >= asked.max(1) + SPARE_VIPS {
            self.crowded = Some(site.name);
            return Err(format!(
                "it holds {held} VIPs on Target {target}, and must wait for one to retire and rest"
            ));
        }
        let leaving = Link::Leaving(namespace.into(), site.name.into(), family);
        let leaving = self.count(Kind::AddressClaim, &leaving);
        if leaving >= (site.size(family) / LEAVING_SHARE).max(LEAVING_SHARE) {
            return Err(format!(
                "its namespace has {leaving} VIPs retiring or resting on Target {target}, and must \
                 wait for one"
            ));
        }
        let reserved = self.pending_claims().filter(|claim| claim.namespace == namespace);
        let all = self.count(Kind::AddressClaim, &Link::Namespace(namespace.into()))
            + reserved.count()
            + self.taken.len();
        // A replacement comes before what it replaces goes.
        let bound = self.claims.iter().filter(|claim| claim.phase == Phase::Bound).count();
        let is_replacing =
            bound >= self.needed && self.claims.len() + self.taken.len() < 2 * self.needed;
        match self.view.settings.vips_per_namespace {
            Some(most) if all >= most.get() && !is_replacing => {
                Err(format!("its namespace is at the limit of {most} VIPs"))
            }
            _ => Ok(()),
        }
    }

    fn grant(
        &mut self,
        site: Site<'a>,
        family: Family,
        address: Result<IpAddr, Fault>,
    ) -> Result<IpAddr, Fault> {
        let allowed = self.check_limits(site, family).map_err(|why| ("AddressNotAssigned", why));
        let granted = address.and_then(|address| allowed.map(|()| address));
        match granted {
            Ok(address) => self.taken.push((site.name, address)),
            Err(_) => self.view.await_pool(),
        }
        granted
    }

    /// An address that it asks for, and has no claim on.
    pub(super) fn take(&mut self, site: Site<'a>, address: IpAddr) -> Result<IpAddr, Fault> {
        let taken = || ("AddressNotUsable", format!("{address} is taken"));
        let free = self.is_free(site, address).then_some(address).ok_or_else(taken);
        self.grant(site, Family::of(address), free)
    }

    /// Its own claims on a label that are not bound, the most recently bound first.
    pub(super) fn leaving(&self, site: Site) -> Vec<&'a Claim> {
        let own = self.claims.iter().filter(|c| c.label == site.name && c.phase != Phase::Bound);
        let mut own: Vec<_> =
            own.copied().filter(|claim| site.label.has_vip(claim.address)).collect();
        own.sort_by_key(|claim| (claim.phase, Reverse(claim.since)));
        own
    }

    /// Whether it would get back an address there that it has had.
    pub(super) fn has_history_on(&self, site: Site) -> bool {
        !self.leaving(site).is_empty() || self.familiar.iter().any(|&vip| self.is_free(site, vip))
    }

    /// One of its own if it has one left, and otherwise the one that has rested longest.
    pub(super) fn take_any(&mut self, site: Site<'a>, family: Family) -> Result<IpAddr, Fault> {
        if let Some(own) = self.leaving(site).iter().find(|c| Family::of(c.address) == family) {
            return Ok(own.address);
        }
        let none = || {
            ("AddressNotAssigned", format!("Target {} has no free {family:?} address", site.target))
        };
        let best = self.longest_rested(site, family).ok_or_else(none);
        self.grant(site, family, best)
    }

    fn longest_rested(&self, site: Site, family: Family) -> Option<IpAddr> {
        let target = self.view.untracked().index.table(Kind::Target).get(&global(site.target));
        let status = target.and_then(|entry| entry.object::<Target>().ok()?.status.as_ref());
        let released = status.map_or(&[][..], |status| &status.tenbin.released);
        // It passes over each range's first address, and IPv4's last.
        let hosts = site.ranges(family).flat_map(|range| {
            range.hosts().skip(usize::from(family == Family::IPv6 && range.prefix_len() < 127))
        });
        let is_free =
            |&address: &IpAddr| Family::of(address) == family && self.is_free(site, address);
        let unused = hosts.take(MOST_SEARCHED).filter(is_free).filter(|a| !released.contains(a));
        let familiar = self.familiar.iter().copied().filter(is_free);
        let mut free =
            familiar.chain(unused).chain(released.iter().copied().filter(is_free)).peekable();
        // What another asks for goes last. To keep it back would let asking use up a range.
        let first = free.peek().copied();
        free.find(|&address| !self.is_asked_for(address)).or(first)
    }
}
