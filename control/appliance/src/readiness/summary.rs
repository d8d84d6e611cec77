//! A label's readiness over both families, as the other parts read it.

use std::{collections::BTreeMap, sync::Arc};

use tenbin_api::{FamilyStatus, LabelState};

use crate::tables::OutagesByVip;

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    /// The revision of the labels that it accounts for.
    pub(crate) revision: u64,
    /// Those with a slice. It keeps its `Arc` while it stays the same.
    pub(crate) labels: Arc<BTreeMap<String, LabelReadiness>>,
}

#[derive(PartialEq)]
pub(crate) struct LabelReadiness {
    pub(crate) state: LabelState,
    pub(crate) reason: String,
    /// Those in which the label has VIPs.
    pub(crate) families: Vec<FamilyStatus>,
    pub(crate) is_confirmed: bool,
    pub(crate) is_vouched: bool,
    pub(crate) is_freshly_pushed: bool,
    pub(crate) pushed_at: Option<u64>,
    /// Routers hear of it, even if some of its routes are missing.
    pub(crate) may_have_traffic: bool,
    pub(crate) is_drained: bool,
    pub(crate) is_leaving: bool,
    /// A change of band is waiting for its hand-over.
    pub(crate) is_moving: bool,
    /// The kernel has the routes that were asked for, or has refused them.
    pub(crate) is_written: bool,
    /// For each family: whether this chassis answers ARP or NDP for it.
    pub(crate) answers: [bool; 2],
    /// Those with `withdrawWhenDown` for which this chassis finds no backend up.
    pub(crate) down_vips: OutagesByVip,
    /// The same, and those that are withdrawn on a peer's word.
    pub(crate) withdrawn_vips: OutagesByVip,
}

impl LabelReadiness {
    pub(crate) fn set_answerers(&mut self, answers: [bool; 2], mut names: [Option<String>; 2]) {
        self.answers = answers;
        self.families.iter_mut().for_each(|it| it.answered_by = names[it.family as usize].take());
    }
}

/// A label that is served in one family alone is not `announced`, but it still has routes.
pub(crate) fn overall(families: &[FamilyStatus]) -> Option<(LabelState, String)> {
    use LabelState::*;
    let badness = |status: &&FamilyStatus| {
        [Announced, Unconfirmed, Draining].iter().position(|&s| s == status.state).unwrap_or(3)
    };
    let (best, worst) =
        (families.iter().min_by_key(badness)?, families.iter().max_by_key(badness)?);
    if (best.state, &best.reason) == (worst.state, &worst.reason) {
        return Some((best.state, best.reason.clone()));
    }
    let unready = families.iter().filter(|status| status.state != Announced);
    let reasons: Vec<_> =
        unready.map(|status| format!("{}: {}", status.family, status.reason)).collect();
    Some((if best.state == Announced { Unconfirmed } else { best.state }, reasons.join("; ")))
}
