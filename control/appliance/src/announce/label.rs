//! Takes one label from the facts of the moment to its routes, through a hand-over where one is due.

use std::time::{Duration, Instant};

use tenbin_api::{Family, FamilyStatus};

use super::{
    routes::{Announcement, Progress},
    withdrawals::Withdrawals,
};
use crate::{
    health::Counts,
    kernel,
    labels::Held,
    readiness::{
        Band, Confirmation, Facts, LabelReadiness, Observation, Stage, StepDown, assess, overall,
    },
    routing::Hearing,
    sync::{Ask, Holders, Moves},
    tables::Outages,
    workers::Vitals,
};

/// How long the routing daemon may take to export a family's first route, once a VIP is back.
const EXPORT_PATIENCE: Duration = Duration::from_secs(3);

/// What is the same for every label.
pub(super) struct ChassisFacts {
    pub(super) now: Instant,
    /// For each family.
    pub(super) faults: [Option<String>; 2],
    pub(super) lacks_gateway: [bool; 2],
    pub(super) hearing: [Hearing; 2],
    pub(super) confirm_limit: Duration,
    /// The process has stood still, so it may have missed pushes.
    pub(super) was_paused: bool,
}

/// Why each family can't be forwarded.
pub(super) fn faults(
    kernel: &kernel::Snapshot,
    Vitals { links, port_trouble, stuck_worker, .. }: &Vitals,
) -> [Option<String>; 2] {
    // The links are read apart from the kernel, so that a withdrawal never waits for netlink.
    let ports =
        || kernel.network.ports.iter().zip(links).map(|(port, &link)| (port, port.up && link));
    let all_down = || match kernel.disabled.iter().flatten().next() {
        Some(tap) => format!("the tap {tap} is down"),
        None => port_trouble.clone().unwrap_or("every link is down".into()),
    };
    let common = stuck_worker.map(|index| format!("worker {index} is stuck"));
    let common = common.or_else(|| ports().all(|(_, up)| !up).then(all_down));
    Family::ALL.map(|family| {
        let own =
            ports().filter(|(port, _)| port.addresses.iter().any(|&at| Family::of(at) == family));
        let is_down = own.map(|(_, up)| up).reduce(|any, up| any || up) == Some(false);
        let down = || is_down.then(|| format!("every port with an {family} address is down"));
        common.clone().or_else(down).or_else(|| kernel.faults[family as usize].clone())
    })
}

pub(super) struct LabelFacts<'a> {
    pub(super) held: &'a Held,
    /// As every worker has it, if they have it at all.
    pub(super) settled: Option<&'a Held>,
    pub(super) is_probed: bool,
    /// Of `settled`.
    pub(super) outages: Option<&'a Outages>,
    pub(super) counts: [Counts; 2],
    pub(super) holders: Holders,
    /// For each family: why another holder should answer ARP or NDP.
    pub(super) layer2_impairments: [Option<&'static str>; 2],
    pub(super) is_drained: bool,
    pub(super) is_leaving: bool,
    pub(super) progress: Option<&'a Progress>,
}

#[derive(Default)]
struct FamilyTracker {
    confirmation: Confirmation,
    step_down: StepDown,
    band: Option<Band>,
    /// When it was last in service with every VIP withdrawn.
    was_bare_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Tracker {
    families: [FamilyTracker; 2],
    withdrawals: Withdrawals,
    /// As it is announced now. A reload's change waits for a hand-over.
    preference: Option<u16>,
    ask: Option<Ask>,
    pushes: u64,
    pushed_at: Option<u64>,
    is_freshly_pushed: bool,
}

impl FamilyTracker {
    fn facts<'a>(
        &mut self,
        family: Family,
        chassis: &'a ChassisFacts,
        label: &LabelFacts<'a>,
        is_pushed: bool,
        is_bare: bool,
    ) -> Facts<'a> {
        let (LabelFacts { held, holders, .. }, index, now) = (label, family as usize, chassis.now);
        if is_bare && self.band.is_some() {
            self.was_bare_at = Some(now);
        }
        let owes_exports = held.has_vips(family)
            && !is_bare
            && self.was_bare_at.is_none_or(|at| now - at > EXPORT_PATIENCE);
        let mut needed = held.families_behind(family).map(|family| family as usize);
        let fault = needed.clone().find_map(|index| chassis.faults[index].as_deref());
        let (has_session, unheard) = match &chassis.hearing[index] {
            Hearing::Heard => (true, None),
            Hearing::NoExports(why) => (true, owes_exports.then_some(why.as_str())),
            Hearing::NoSession(why) => (false, Some(why.as_str())),
        };
        let stage = self.confirmation.advance(&Observation {
            now,
            is_vouched: is_pushed || held.settings.slice.is_some(),
            is_connected: fault.is_none() && has_session,
            is_settled: label
                .settled
                .is_some_and(|settled| settled.edition.is_same_as(&held.edition)),
            is_probed: label.is_probed,
            peers: holders.peers,
            limit: chassis.confirm_limit,
        });
        let is_upper = self.band == Some(Band::Upper);
        let steps_down =
            self.step_down.advance(label.counts[index], holders.rivals[index], is_upper, now);
        let why_down = match label.counts[index].failing {
            0 => "its backends must go on answering for a while first",
            _ => "backends that answer a peer don't answer this chassis",
        };
        let no_gateway =
            needed.any(|index| chassis.lacks_gateway[index]).then_some("no gateway answers");
        let is_whole = label.progress.is_some_and(|progress| progress.is_whole[index]);
        let error = label.progress.and_then(|progress| progress.errors[index].as_deref());
        Facts {
            fault,
            is_leaving: label.is_leaving,
            is_drained: label.is_drained,
            stage,
            unheard,
            impairment: no_gateway
                .or(label.layer2_impairments[index])
                .or(steps_down.then_some(why_down)),
            is_shared: holders.is_shared,
            band: self.band,
            route_trouble: error.or((!is_whole).then_some("adding its routes")),
        }
    }
}

impl Tracker {
    pub(super) fn review(
        &mut self,
        chassis: &ChassisFacts,
        label: &LabelFacts,
        moves: &Moves,
    ) -> (Announcement, LabelReadiness) {
        let (held, holders) = (label.held, &label.holders);
        let is_pushed = std::mem::replace(&mut self.pushes, held.pushes.0) != held.pushes.0;
        self.withdraw(label, chassis.now);
        let mut facts = Family::ALL.map(|family| {
            let is_bare =
                label.settled.is_some_and(|it| self.withdrawals.are_all_of(family, &it.vips));
            self.families[family as usize].facts(family, chassis, label, is_pushed, is_bare)
        });
        self.move_bands(&mut facts, held, moves);

        let status = |family: Family| {
            let (readiness, counts) =
                (assess(&facts[family as usize]), label.counts[family as usize]);
            FamilyStatus {
                family,
                state: readiness.state,
                reason: readiness.reason.into(),
                listeners_in_doubt: counts.in_doubt,
                answered_by: None,
            }
        };
        let families: Vec<_> =
            Family::ALL.into_iter().filter(|&family| held.has_vips(family)).map(status).collect();
        // A label with no VIP is as ready as it would be for the first.
        let best =
            || Family::ALL.map(status).into_iter().min_by_key(|status| !status.state.has_routes());
        let counted = if families.is_empty() { Vec::from_iter(best()) } else { families.clone() };
        let (state, reason) = overall(&counted).expect("there is a family");
        let any = |holds: &dyn Fn(usize) -> bool| {
            counted.iter().any(|status| holds(status.family as usize))
        };
        let is_vouched = any(&|index| self.families[index].confirmation.is_vouched);
        self.pushed_at = self.pushed_at.max(held.pushes.1).max(holders.pushed_at);
        self.is_freshly_pushed = is_vouched
            && (is_pushed
                || holders.is_freshly_pushed
                || (self.is_freshly_pushed && !chassis.was_paused));

        // A new address waits until every worker has it.
        let announcement =
            label.settled.map_or_else(Announcement::default, |settled| Announcement {
                vips: settled.vips.clone(),
                withdrawn: self.withdrawals.all.clone(),
                nat_addresses: settled.settings.nat_addresses.clone(),
                metrics: facts.map(|facts| Some(facts.band?.metric(self.preference?))),
            });
        let readiness = LabelReadiness {
            state,
            reason,
            families,
            is_confirmed: any(&|index| facts[index].stage == Stage::Confirmed),
            is_vouched,
            is_freshly_pushed: self.is_freshly_pushed,
            pushed_at: self.pushed_at,
            may_have_traffic: any(&|index| {
                facts[index].band.is_some() && facts[index].unheard.is_none()
            }),
            is_drained: label.is_drained,
            is_leaving: label.is_leaving,
            is_moving: self.ask.is_some(),
            is_written: label.progress.map_or(announcement.is_withdrawal(), |progress| {
                progress.written.as_ref() == Some(&announcement)
            }),
            answers: [false; 2],
            down_vips: self.withdrawals.own.clone(),
            withdrawn_vips: self.withdrawals.all.clone(),
        };
        (announcement, readiness)
    }

    fn withdraw(&mut self, label: &LabelFacts, now: Instant) {
        let Some((settled, outages)) = label.settled.zip(label.outages) else { return };
        let down_there = Family::ALL.into_iter().flat_map(|family| {
            let own = self.families[family as usize].band.zip(self.preference);
            let own = own.map_or(u32::MAX, |(band, preference)| band.metric(preference));
            let best = label.holders.best[family as usize].iter();
            best.filter(move |best| best.metric < own).flat_map(|best| &best.down_vips)
        });
        let in_nat =
            down_there.filter_map(|&vip| Some((vip, outages.nat_instance(vip, &settled.vips)?)));
        self.withdrawals.advance(settled.name(), &outages.by_vip, in_nat, now);
    }

    /// Changes the bands and the preference that can change now, and asks the peers for the rest.
    fn move_bands(&mut self, facts: &mut [Facts; 2], held: &Held, moves: &Moves) {
        let wanted = facts.each_ref().map(assess);
        let is_reordered =
            *self.preference.get_or_insert(held.settings.preference) != held.settings.preference;
        let must_ask = facts.iter().zip(&wanted).any(|(facts, wanted)| {
            !wanted.is_urgent
                && (wanted.band != facts.band || (is_reordered && facts.band.is_some()))
        });
        let may_move = !must_ask || {
            moves.extend([held.name()]);
            moves.is_granted(self.ask.get_or_insert_with(|| moves.ask()), held.name())
        };
        for ((tracker, facts), wanted) in self.families.iter_mut().zip(facts).zip(wanted) {
            if may_move || wanted.is_urgent {
                (tracker.band, facts.band) = (wanted.band, wanted.band);
            }
        }
        if may_move {
            (self.ask, self.preference) = (None, Some(held.settings.preference));
        }
    }
}
