//! Which addresses each DNS name has. Every replica works this out.

use std::{collections::BTreeMap, net::IpAddr};

use super::{Plan, Served, instances, owners};
use crate::{
    index::Link,
    kinds::{AddressClaim, Phase},
    names::Owner,
    state::{Host, Output, View},
};

pub(super) fn plan(view: &View, owner: &Owner) -> Plan {
    let state = view.untracked();
    let old = state.hosts.get(owner);
    let frozen = view.frozen_host(owner);
    let found = owners::find(view, owner);
    let published = found.map(|served| served.map(Served::published).unwrap_or_default()).ok();
    let is_over = frozen.is_none() && published.as_ref().is_some_and(Vec::is_empty);
    let vips =
        frozen.map_or_else(|| in_service(view, owner, published.as_deref()), |host| host.vips);

    let is_up = |(&vip, label): (&IpAddr, &String)| {
        view.label(label).announces(vip) && !view.is_withdrawn(vip)
    };
    let is_answered = |(vip, label): &(&IpAddr, &String)| {
        let is_kin = |other: &IpAddr| other.is_ipv4() == vip.is_ipv4();
        // With none up, all are better than no name. But a new name waits for the next poll, or it
        // would start with all of its VIPs and then shrink.
        let is_new = state.has_zone && !old.is_some_and(|old| old.answer.iter().any(is_kin));
        let none_is_up = !vips.iter().any(|other| is_kin(other.0) && is_up(other));
        let is_awaited = is_new && view.label(label).is_reachable() && !view.is_withdrawn(**vip);
        is_up((vip, label)) || (none_is_up && !is_awaited)
    };
    let answer = vips.iter().filter(is_answered).map(|(&vip, _)| vip).collect();
    let host = Host { vips, answer };
    Plan {
        is_over: is_over && host.vips.is_empty(),
        output: (*old.unwrap_or(&Host::default()) != host)
            .then(|| Output::Host(owner.clone(), host)),
        ..Plan::default()
    }
}

/// Every VIP that a chassis has announced and that is not retiring, with its label. `published` is
/// `None` if the owner can't be read.
fn in_service(
    view: &View,
    owner: &Owner,
    published: Option<&[IpAddr]>,
) -> BTreeMap<IpAddr, String> {
    let claims = view.readable::<AddressClaim>(&Link::Owner(owner.clone())).map(|c| &c.spec);
    let bound = claims.filter(|claim| {
        claim.phase == Phase::Bound
            && published.is_none_or(|all| instances::has_served(view, claim, all))
    });
    let bound = bound.map(|claim| (claim.address, claim.label.as_str()));
    // A claim that has been deleted is about to be made again.
    let is_unclaimed =
        |&&vip: &&IpAddr| view.readable::<AddressClaim>(&Link::Address(vip)).count() == 0;
    let unclaimed = published.into_iter().flatten().filter(is_unclaimed);
    let unclaimed = unclaimed.filter_map(|&vip| Some((vip, view.label_with(vip)?)));
    // Where a slice awaits adoption, its word counts and not a backup's.
    let ours = bound.chain(unclaimed).filter(|(_, label)| view.label(label).foreign.is_none());
    let foreign = view.stored(owner).into_iter().filter(|replica| replica.is_foreign);
    let inherited =
        foreign.flat_map(|r| r.instance.addresses().iter().map(move |&vip| (vip, r.label)));
    ours.chain(inherited).map(|(vip, label)| (vip, label.into())).collect()
}
