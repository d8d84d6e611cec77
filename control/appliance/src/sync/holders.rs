//! What a label's other holders mean for its readiness here.

use std::net::IpAddr;

use tenbin_api::{Family, LabelState, LabelStatus};

use super::peers::{Live, Peers};
use crate::readiness::{self, Band, Rival};

/// The peer that routers prefer to the others, in one family.
pub(crate) struct BestPeer {
    pub(crate) metric: u32,
    pub(crate) down_vips: Vec<IpAddr>,
}

pub(crate) struct Holders {
    pub(crate) peers: readiness::Peers,
    pub(crate) is_shared: bool,
    /// For each family.
    pub(crate) rivals: [Option<Rival>; 2],
    pub(crate) best: [Option<BestPeer>; 2],
    /// These two are of the confirmed peers that have our slice.
    pub(crate) pushed_at: Option<u64>,
    pub(crate) is_freshly_pushed: bool,
}

pub(super) fn assess(peers: &Peers, chassis: &str, label: &str, digest: &str) -> Holders {
    let holders = peers.holders(label);
    let current = holders.clone().filter(|(live, _)| live.is_current()).map(|(_, theirs)| theirs);
    let vouchers = current.clone().filter(|theirs| theirs.confirmed && theirs.digest == digest);
    let has_given_all = |live: &Live| {
        live.is_current()
            && !live.beat.withheld.iter().any(|name| name == label)
            && (live.label(label).is_none() || live.shortfall_in(label).is_none())
    };
    let rival = |family| {
        let rivals = current.clone().filter_map(|theirs| {
            let announced =
                theirs.family(family).filter(|status| status.state == LabelState::Announced)?;
            Some(Rival {
                in_doubt: announced.listeners_in_doubt,
                has_same_slice: theirs.digest == digest,
                has_our_flows: theirs.sync.as_ref()?.flows_from.get(chassis) == Some(&None),
            })
        });
        rivals.min_by_key(|rival| rival.in_doubt)
    };
    let best = |family| {
        let metric = |theirs: &LabelStatus| {
            let is_upper = theirs.state_in(family) == LabelState::Announced;
            let band = if is_upper { Band::Upper } else { Band::Lower };
            band.metric(theirs.preference)
        };
        let routed = current.clone().filter(|theirs| theirs.state_in(family).has_routes());
        routed.min_by_key(|theirs| metric(theirs)).map(|theirs| {
            let down = theirs.sync.iter().flat_map(|sync| &sync.down_vips).copied();
            let down_vips = down.filter(|&vip| Family::of(vip) == family).collect();
            BestPeer { metric: metric(theirs), down_vips }
        })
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
        best: Family::ALL.map(best),
        pushed_at: vouchers.clone().filter_map(|theirs| theirs.pushed_at).max(),
        is_freshly_pushed: vouchers
            .filter_map(|theirs| theirs.sync.as_ref())
            .any(|sync| sync.freshly_pushed),
    }
}
