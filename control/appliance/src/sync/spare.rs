//! Whether the peers that routers would choose next can serve a label.

use std::collections::BTreeSet;

use tenbin_api::{Family, FamilyStatus, LabelState, LabelStatus, LabelSync};

use super::peers::{Live, Peers};
use crate::config::advertised_name;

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
    // An earlier release doesn't say whom it reads, but any stream that no other peer owns is its.
    let reads_us = |(_, theirs): &(&Live, &LabelStatus)| {
        theirs.sync.as_ref().is_some_and(|sync| sync.flows_from.contains_key(own.name))
    };
    let has_unowned_stream = own.streams.0 > peers.holders(&ours.name).filter(reads_us).count();
    let served = ours.families.iter().filter(|status| status.state.has_routes());
    let served: Vec<_> = served.map(|status| status.family).collect();

    let answers =
        |family| ours.family(family).and_then(|it| it.answered_by.as_deref()) == Some(own.name);
    let mut names = BTreeSet::new();
    for &family in if served.is_empty() { &Family::ALL[..] } else { &served } {
        let announced =
            holders.clone().filter(|(_, theirs)| theirs.state_in(family) == LabelState::Announced);
        let Some(best) = announced.clone().map(|(_, theirs)| theirs.preference).max() else {
            let other = holders.clone().next().map_or(String::new(), |(live, theirs)| {
                format!(": {} is {} ({})", live.beat.chassis, theirs.state, theirs.reason)
            });
            let name = &ours.name;
            return Spare::NotReady(format!(
                "this is the last ready holder of label {name:?} that flow sync knows of{other}"
            ));
        };
        // Routers will choose these, however ready the others are.
        for (Live { beat, .. }, theirs) in announced.filter(|(_, theirs)| theirs.preference == best)
        {
            let (name, has_the_traffic) =
                (&beat.chassis, best > ours.preference && !answers(family));
            if theirs.sync.as_ref().is_some_and(|sync| sync.drain_pending) {
                return Spare::Contended {
                    name: name.clone(),
                    gives_way: beat.incarnation < own.incarnation,
                };
            }
            if let Some(why) =
                shortfall(own, theirs, has_unowned_stream).filter(|_| !has_the_traffic)
            {
                return Spare::NotReady(format!("{name} {why}"));
            }
            if let Some(why) = unserved(ours, theirs).filter(|_| !has_the_traffic) {
                return Spare::NotReady(format!("{name} finds no backend up for {why}"));
            }
            names.insert(name.as_str());
        }
    }
    Spare::Ready(format!("{} can take over", Vec::from_iter(names).join(" and ")))
}

/// What the peer would leave withdrawn, of the VIPs that this chassis serves.
fn unserved(ours: &LabelStatus, theirs: &LabelStatus) -> Option<String> {
    let (LabelSync { down_vips, down_vip_count, .. }, theirs) =
        (ours.sync.as_ref()?, theirs.sync.as_ref()?);
    // Each lists only its first, so of the rest only the counts can be compared.
    let last_known = down_vips.last().filter(|_| down_vips.len() < *down_vip_count);
    let mut known = theirs.down_vips.iter().filter(|&vip| last_known.is_none_or(|last| vip < last));
    let more = theirs.down_vip_count.saturating_sub(*down_vip_count);
    match known.find(|vip| down_vips.binary_search(vip).is_err()) {
        Some(vip) => Some(format!("{vip}, and has withdrawn it")),
        None => (more > 0).then(|| format!("{more} more VIPs, and has withdrawn them")),
    }
}

fn shortfall(own: &Own, theirs: &LabelStatus, has_unowned_stream: bool) -> Option<String> {
    let name = own.name;
    let no_stream = || {
        format!(
            "has no stream of the label's flows from {name}: see its sync.peers, and its credential's labels on {name}"
        )
    };
    let answerer = |status: &FamilyStatus| status.answered_by.as_deref().map(advertised_name);
    let is_unheard = |ours: &FamilyStatus| {
        ours.answered_by.is_some()
            && theirs.family(ours.family).and_then(answerer) != answerer(ours)
    };
    match theirs.sync.as_ref().map(|sync| sync.flows_from.get(own.name)) {
        Some(None) => Some(no_stream()),
        None if !has_unowned_stream => Some(no_stream()),
        _ if theirs.digest != own.label.digest => Some("has another slice".into()),
        _ if !own
            .label
            .nat_addresses
            .iter()
            .all(|address| theirs.nat_addresses.contains(address)) =>
        {
            Some("lacks some of the label's nat_addresses".into())
        }
        _ if own.label.families.iter().any(is_unheard) => {
            Some(format!("hears no adverts from {name}: see its answer_neighbours and its VLANs"))
        }
        Some(Some(Some(why))) => Some(format!("says of {name}: {why}")),
        _ => own.streams.1.then(|| "has yet to be sent all the flows".into()),
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::Arc,
        time::{Duration, Instant},
    };

    use serde_json::{Value, json};
    use tenbin_sync::Beat;

    use super::*;
    use crate::sync::peers::{Link, Peer};

    fn label(preference: u16, ipv6: &str, sync: &Value) -> LabelStatus {
        let family = |family, state| json!({"family": family, "state": state, "reason": "", "listenersInDoubt": 0});
        serde_json::from_value(json!({
            "name": "a", "preference": preference, "vipRanges": [], "natAddresses": [], "digest": "",
            "generation": 0, "instances": 0, "fileOwned": false, "confirmed": true,
            "state": if ipv6 == "announced" { ipv6 } else { "unconfirmed" }, "reason": "why",
            "families": [family("ipv4", "announced"), family("ipv6", ipv6)], "sync": sync,
        }))
        .unwrap()
    }

    /// For a chassis named `us` at 200, with this many streams. Peers are named by their preference.
    fn verdict(streams: usize, holders: &[LabelStatus]) -> String {
        let peer = |theirs: &LabelStatus| {
            let beat = Beat {
                chassis: theirs.preference.to_string(),
                labels: vec![theirs.clone()],
                ..Beat::default()
            };
            let (sent, (followed, gaps)) =
                (Instant::now() + Duration::from_secs(3600), Default::default());
            let live = Live { beat, sent, is_copying: false, followed, gaps };
            Peer { link: Link::Up(Arc::new(live)), ..Peer::new(String::new()) }
        };
        let (mut peers, ours) = (Peers::default(), label(200, "announced", &Value::Null));
        peers.list = holders.iter().map(peer).collect();
        format!(
            "{:?}",
            spare(
                &peers,
                &Own { name: "us", incarnation: 1, label: &ours, streams: (streams, false) }
            )
        )
    }

    #[test]
    fn a_spare_must_serve_each_vip_that_we_do() {
        let down = |hosts: &[u8], count: usize| {
            let vips: Vec<_> = hosts.iter().map(|host| format!("192.0.2.{host}")).collect();
            label(1, "announced", &json!({"downVips": vips, "downVipCount": count}))
        };
        for (ours, theirs, expected) in [
            (down(&[1, 2], 2), down(&[2], 1), None),
            (down(&[1, 2], 2), down(&[3], 1), Some("192.0.2.3, and has withdrawn it")),
            (down(&[1, 2], 9), down(&[2, 3], 8), None),
            (down(&[1, 2], 9), down(&[1, 2], 11), Some("2 more VIPs, and has withdrawn them")),
        ] {
            assert_eq!(unserved(&ours, &theirs).as_deref(), expected);
        }
    }

    #[test]
    fn the_holder_that_each_family_would_go_to_must_have_our_flows() {
        let (synced, unsynced, earlier) =
            (json!({"flowsFrom": {"us": null}}), json!({}), Value::Null);
        let at = |preference, sync| label(preference, "announced", sync);
        let (full, draining) =
            (json!({"flowsFrom": {"us": "no room"}}), json!({"drainPending": true}));
        for (streams, holders, expected) in [
            (0, vec![], "last ready holder"),
            (1, vec![at(100, &synced), at(50, &unsynced)], "Ready(\"100 can"),
            (1, vec![at(100, &synced), at(150, &unsynced)], "150 has no stream"),
            (1, vec![at(100, &synced), label(150, "withdrawn", &unsynced)], "150 has no stream"),
            (1, vec![label(100, "withdrawn", &synced)], "100 is unconfirmed (why)"),
            (1, vec![at(100, &full)], "no room"),
            (1, vec![at(100, &draining)], "gives_way: true"),
            (0, vec![at(300, &unsynced)], "Ready(\"300 can"),
            (1, vec![at(100, &earlier)], "Ready(\"100 can"),
            (1, vec![at(100, &earlier), at(50, &synced)], "100 has no stream"),
        ] {
            let verdict = verdict(streams, &holders);
            assert!(verdict.contains(expected), "{verdict}, and not {expected}");
        }
    }
}
