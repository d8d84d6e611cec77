use std::time::{Duration, Instant};

use Band::*;
use LabelState::*;
use tenbin_api::{Family, FamilyStatus};

use super::*;
use crate::health::Counts;

const READY: Facts = Facts {
    fault: None,
    is_leaving: false,
    is_drained: false,
    stage: Stage::Confirmed,
    unheard: None,
    impairment: None,
    is_shared: true,
    band: Some(Upper),
    route_trouble: None,
};
const NEW: Facts = Facts { band: None, ..READY };
const LOW: Facts = Facts { band: Some(Lower), ..READY };
const ALONE: Facts = Facts { is_shared: false, ..READY };
const WHY: Option<&str> = Some("why");

#[test]
fn each_set_of_facts_has_its_band_state_and_reason() {
    #[rustfmt::skip]
    let cases = [
        // The facts; the band wanted, whether at once, and the state and reason until then.
        (READY, Some(Upper), false, Announced, "ready"),
        (ALONE, Some(Upper), true, Announced, "ready"),
        (NEW, Some(Upper), false, Withdrawn, "about to be announced"),
        (LOW, Some(Upper), false, Unconfirmed, "taking its traffic back"),
        (Facts { fault: WHY, ..READY }, None, true, Withdrawn, "why"),
        (Facts { fault: WHY, is_drained: true, unheard: Some("no"), ..LOW }, None, true, Withdrawn, "why"),
        (Facts { unheard: WHY, ..READY }, Some(Lower), true, Withdrawn, "why"),
        (Facts { unheard: WHY, ..ALONE }, Some(Upper), true, Withdrawn, "why"),
        (Facts { unheard: WHY, is_drained: true, ..ALONE }, Some(Lower), true, Withdrawn, "why"),
        (Facts { route_trouble: WHY, ..READY }, Some(Upper), false, Withdrawn, "why"),
        (Facts { impairment: WHY, ..READY }, Some(Lower), false, Unconfirmed, "why"),
        (Facts { impairment: WHY, ..LOW }, Some(Lower), false, Unconfirmed, "why"),
        (Facts { is_drained: true, ..READY }, Some(Lower), false, Draining, "it has been drained"),
        (Facts { is_drained: true, impairment: WHY, ..LOW }, Some(Lower), false, Draining, "it has been drained"),
        (Facts { is_leaving: true, ..READY }, None, false, Draining, "it is leaving this chassis"),
        (Facts { is_leaving: true, ..NEW }, None, false, Withdrawn, "it is leaving this chassis"),
        (Facts { stage: Stage::AwaitingWorkers, ..NEW }, None, false, Withdrawn, "the workers are not ready"),
        (Facts { stage: Stage::AwaitingFirstProbes, ..NEW }, None, false, Withdrawn, "awaiting the first health probes"),
        (Facts { stage: Stage::CopyingFlows, ..NEW }, None, false, Withdrawn, "copying the peers' flows"),
        (Facts { stage: Stage::CopyingFlows, ..LOW }, Some(Lower), false, Unconfirmed, "copying the peers' flows"),
        (Facts { stage: Stage::Unvouched, ..LOW }, Some(Lower), false, Unconfirmed, "no push or peer has vouched for the slice"),
        (Facts { stage: Stage::AwaitingFlows, ..LOW }, Some(Lower), false, Unconfirmed, "awaiting the peers' flows"),
        (Facts { stage: Stage::AwaitingProbes, ..LOW }, Some(Lower), false, Unconfirmed, "awaiting health probes"),
    ];
    for (facts, band, is_urgent, state, reason) in cases {
        assert_eq!(assess(&facts), Readiness { band, is_urgent, state, reason }, "{facts:?}");
    }
}

#[test]
fn the_lower_band_keeps_the_order_and_never_meets_the_upper() {
    let best_first = [(Upper, 1000), (Upper, 1), (Lower, 1000), (Lower, 1)];
    assert_eq!(best_first.map(|(band, preference)| band.metric(preference)), [1, 1000, 1001, 2000]);
}

#[test]
fn a_label_is_announced_only_if_every_family_is() {
    let status = |family, state: LabelState| FamilyStatus {
        family,
        state,
        reason: state.to_string(),
        listeners_in_doubt: 0,
        answered_by: None,
    };
    for (ipv4, ipv6, state, reason) in [
        (Announced, Announced, Announced, "announced"),
        (Announced, Withdrawn, Unconfirmed, "IPv6: withdrawn"),
        (Unconfirmed, Announced, Unconfirmed, "IPv4: unconfirmed"),
        (Withdrawn, Draining, Draining, "IPv4: withdrawn; IPv6: draining"),
        (Withdrawn, Withdrawn, Withdrawn, "withdrawn"),
    ] {
        let families = [status(Family::Ipv4, ipv4), status(Family::Ipv6, ipv6)];
        assert_eq!(overall(&families), Some((state, reason.into())));
    }
}

const LIMIT: Duration = Duration::from_secs(30);

fn alone() -> Observation {
    Observation {
        now: Instant::now(),
        is_vouched: false,
        is_connected: true,
        is_settled: true,
        is_probed: true,
        peers: Peers { have_given_flows: true, ..Peers::default() },
        limit: LIMIT,
    }
}

fn with_peer(vouch: bool, have_given_flows: bool) -> Observation {
    Observation {
        peers: Peers { exist: true, vouch, have_given_flows, are_copying: false },
        ..alone()
    }
}

#[test]
fn a_label_waits_for_the_tables_and_health_only_once() {
    let (mut confirmation, pushed) =
        (Confirmation::default(), Observation { is_vouched: true, ..alone() });
    let (unsettled, unprobed) =
        (Observation { is_settled: false, ..pushed }, Observation { is_probed: false, ..pushed });
    assert_eq!(
        [unsettled, unprobed, pushed, unsettled, unprobed].map(|seen| confirmation.advance(&seen)),
        [
            Stage::AwaitingWorkers,
            Stage::AwaitingFirstProbes,
            Stage::Confirmed,
            Stage::Confirmed,
            Stage::Confirmed
        ]
    );
}

#[test]
fn a_slice_from_the_disk_needs_a_voucher_and_the_flows_or_the_time_limit() {
    for (mut seen, stage) in [
        (with_peer(false, false), Stage::Unvouched),
        (with_peer(false, true), Stage::Unvouched),
        (with_peer(true, false), Stage::AwaitingFlows),
        (with_peer(true, true), Stage::Confirmed),
    ] {
        let mut confirmation = Confirmation::default();
        assert_eq!(confirmation.advance(&seen), stage);
        seen.now += LIMIT;
        assert_eq!(confirmation.advance(&seen), Stage::Confirmed);
    }
}

#[test]
fn a_bulk_copy_that_is_under_way_outlasts_the_limit_but_not_for_ever() {
    let (mut confirmation, mut seen) = (Confirmation::default(), with_peer(false, false));
    seen.peers.are_copying = true;
    for (seconds, stage) in
        [(0, Stage::CopyingFlows), (30, Stage::Unvouched), (60, Stage::Confirmed)]
    {
        seen.now += Duration::from_secs(seconds);
        assert_eq!(confirmation.advance(&seen), stage);
    }
}

#[test]
fn a_chassis_that_was_cut_off_must_be_confirmed_again() {
    let (mut confirmation, vouched) = (Confirmation::default(), with_peer(true, true));
    let cut_off = Observation { is_connected: false, ..vouched };
    assert_eq!(
        [vouched, cut_off, with_peer(false, true), vouched].map(|seen| confirmation.advance(&seen)),
        [Stage::Confirmed, Stage::Unvouched, Stage::Unvouched, Stage::Confirmed]
    );
}

#[test]
fn a_chassis_steps_down_only_for_a_peer_that_surely_does_better_and_returns_slowly() {
    let counts = |in_doubt, failing, unreached| Counts {
        checked: 2,
        untested: 0,
        in_doubt,
        failing,
        unreached,
    };
    let rival = |in_doubt| Some(Rival { in_doubt, has_same_slice: true, has_our_flows: true });
    let without_flows = Some(Rival { in_doubt: 0, has_same_slice: true, has_our_flows: false });
    let (well, failing, unreached) = (counts(0, 0, 0), counts(1, 1, 0), counts(1, 1, 1));
    let (mut step_down, mut now) = (StepDown::default(), Instant::now());
    // Seconds later, our counts, the peer, whether we are in the upper band, and the answer.
    for (index, (seconds, ours, theirs, is_upper, is_down)) in [
        (0, failing, rival(0), true, false),
        (0, unreached, rival(1), true, false),
        (0, unreached, None, true, false),
        (
            0,
            unreached,
            Some(Rival { in_doubt: 0, has_same_slice: false, has_our_flows: true }),
            true,
            false,
        ),
        (0, unreached, without_flows, true, false),
        (0, counts(2, 2, 2), without_flows, true, true),
        (0, well, None, false, false),
        (0, unreached, rival(0), true, true),
        (60, counts(1, 0, 0), rival(0), false, true),
        (9, well, rival(0), false, true),
        (1, well, rival(0), false, false),
        (0, failing, rival(0), false, true),
        (0, unreached, None, false, false),
    ]
    .into_iter()
    .enumerate()
    {
        now += Duration::from_secs(seconds);
        assert_eq!(step_down.advance(ours, theirs, is_upper, now), is_down, "step {index}");
    }
}
