//! What a label's other holders mean for it: for its readiness here, and for a drain.

use tenbin_api::{Family, LabelState, LabelStatus};

use super::peers::{Live, Peers};
use crate::readiness::{self, Rival};

#[derive(Clone, Copy)]
pub(crate) struct Holders {
    pub(crate) peers: readiness::Peers,
    pub(crate) is_shared: bool,
    /// For each family.
    pub(crate) rivals: [Option<Rival>; 2],
    /// These two are of the confirmed peers that have our slice.
    pub(crate) pushed_at: Option<u64>,
    pub(crate) is_freshly_pushed: bool,
}

pub(super) fn assess(peers: &Peers, label: &str, digest: &str) -> Holders {
    let holders = peers.holders(label);
    let current = holders.clone().filter(|(live, _)| live.is_current()).map(|(_, theirs)| theirs);
    let vouchers = current.clone().filter(|theirs| theirs.confirmed && theirs.digest == digest);
    let has_given_all = |live: &Live| {
        live.is_current() && (live.label(label).is_none() || live.shortfall_in(label).is_none())
    };
    let rival = |family| {
        let rivals = current.clone().filter_map(|theirs| {
            let announced =
                theirs.family(family).filter(|status| status.state == LabelState::Announced)?;
            Some(Rival {
                in_doubt: announced.listeners_in_doubt,
                has_same_slice: theirs.digest == digest,
            })
        });
        rivals.min_by_key(|rival| rival.in_doubt)
    };
    Holders {
        peers: readiness::Peers {
            exist: peers.others().next().is_some(),
            are_copying: peers.has_untried()
                || holders.clone().any(|(live, _)| !live.has_copied(label)),
            // A confirmed peer has everyone's flows. Without one, it takes all of them to be sure.
            have_given_flows: holders
                .clone()
                .any(|(live, theirs)| theirs.confirmed && has_given_all(live))
                || peers.others().all(|peer| peer.live().is_some_and(has_given_all)),
            vouch: vouchers.clone().next().is_some(),
        },
        is_shared: holders.clone().next().is_some(),
        rivals: Family::ALL.map(rival),
        pushed_at: vouchers.clone().filter_map(|theirs| theirs.pushed_at).max(),
        is_freshly_pushed: vouchers
            .filter_map(|theirs| theirs.sync.as_ref())
            .any(|sync| sync.freshly_pushed),
    }
}

/// Whether a label's traffic could leave this chassis with nothing lost.
#[derive(Debug, PartialEq)]
pub(crate) enum Spare {
    Ready(String),
    /// It is about to be drained too. Of two such, the one with the lower incarnation gives way.
    Contended {
        name: String,
        gives_way: bool,
    },
    NotReady(String),
}

/// This chassis's side of the comparison.
pub(super) struct Own<'a> {
    pub(super) name: &'a str,
    pub(super) incarnation: u64,
    pub(super) label: &'a LabelStatus,
    /// How many streams of ours have had all the label's flows, and whether any is being sent them again.
    pub(super) streams: (usize, bool),
}

pub(super) fn spare(peers: &Peers, own: &Own) -> Spare {
    let ours = own.label;
    let holders = peers.holders(&ours.name).filter(|(live, _)| live.is_current());
    let served = || {
        ours.families.iter().filter(|status| status.state.has_routes()).map(|status| status.family)
    };
    let is_announced = |theirs: &LabelStatus| {
        theirs.state == LabelState::Announced
            || (served().next().is_some()
                && served().all(|family| theirs.state_in(family) == LabelState::Announced))
    };
    let announced = holders.clone().filter(|(_, theirs)| is_announced(theirs));
    let Some(best) = announced.clone().map(|(_, theirs)| theirs.preference).max() else {
        let others = holders.map(|(live, theirs)| {
            format!(": {} is {} ({})", live.beat.chassis, theirs.state, theirs.reason)
        });
        let name = &ours.name;
        return Spare::NotReady(format!(
            "this is the last ready holder of label {name:?} that flow sync knows of{}",
            others.take(1).collect::<String>()
        ));
    };
    // An earlier release doesn't say whom it reads, but any stream that no other peer owns is its.
    let reads_us = |(_, theirs): &(&Live, &LabelStatus)| {
        theirs.sync.as_ref().is_some_and(|sync| sync.flows_from.contains_key(own.name))
    };
    let has_unowned_stream = own.streams.0 > peers.holders(&ours.name).filter(reads_us).count();

    // Routers will choose these, however ready the others are.
    let mut names = vec![];
    for (Live { beat, .. }, theirs) in announced.filter(|(_, theirs)| theirs.preference == best) {
        let name = &beat.chassis;
        if theirs.sync.as_ref().is_some_and(|sync| sync.drain_pending) {
            return Spare::Contended {
                name: name.clone(),
                gives_way: beat.incarnation < own.incarnation,
            };
        }
        let has_the_traffic = best > ours.preference;
        if let Some(why) = shortfall(own, theirs, has_unowned_stream).filter(|_| !has_the_traffic) {
            return Spare::NotReady(format!("{name} {why}"));
        }
        names.push(name.as_str());
    }
    Spare::Ready(format!("{} can take over", names.join(" and ")))
}

fn shortfall(own: &Own, theirs: &LabelStatus, has_unowned_stream: bool) -> Option<String> {
    const NO_STREAM: &str = "has no stream of flows from this chassis: is it in its sync.peers?";
    match theirs.sync.as_ref().map(|sync| sync.flows_from.get(own.name)) {
        Some(None) => Some(NO_STREAM.into()),
        None if !has_unowned_stream => Some(NO_STREAM.into()),
        _ if theirs.digest != own.label.digest => Some("has another slice".into()),
        _ if !own
            .label
            .nat_addresses
            .iter()
            .all(|address| theirs.nat_addresses.contains(address)) =>
        {
            Some("lacks some of the label's nat_addresses".into())
        }
        Some(Some(Some(why))) => Some(format!("says of this chassis: {why}")),
        _ => own.streams.1.then(|| "has yet to be sent all the flows".into()),
    }
}
