use LabelState::*;

use super::*;

const LIMIT: Duration = Duration::from_secs(30);

fn alone() -> Situation<'static> {
    Situation {
        now: Instant::now(),
        preference: 100,
        is_file_owned: false,
        fault: None,
        silence: None,
        is_settled: true,
        knows_health: &|| true,
        company: Company { has_flows: true, ..Company::default() },
        confirm_limit: LIMIT,
    }
}

fn with_peer() -> Situation<'static> {
    let company = Company { has_peers: true, is_shared: true, ..Company::default() };
    Situation { company, ..alone() }
}

/// Grants the wish at once.
fn step(standing: &mut Standing, situation: &Situation) -> (LabelState, Option<u32>) {
    standing.rank = standing.wish(situation).rank;
    (standing.state().0, standing.rank.map(Rank::metric))
}

#[test]
fn the_lower_band_keeps_the_order_and_never_meets_the_upper() {
    let metric = |is_lower_band, preference| Rank { is_lower_band, preference }.metric();
    let best_first = [(false, 1000), (false, 1), (true, 1000), (true, 1)];
    assert_eq!(
        best_first.map(|(lower, preference)| metric(lower, preference)),
        [1, 1000, 1001, 2000]
    );
}

#[test]
fn nothing_is_announced_before_the_tables_and_health_are_there_and_only_that_once() {
    let standing = &mut Standing { is_vouched: true, ..Standing::default() };
    let unsettled = Situation { is_settled: false, ..alone() };
    let unprobed = Situation { knows_health: &|| false, ..alone() };
    assert_eq!([&unsettled, &unprobed].map(|s| step(standing, s)), [(Withdrawn, None); 2]);
    assert_eq!(
        [&alone(), &unsettled, &unprobed].map(|s| step(standing, s)),
        [(Announced, Some(901)); 3]
    );
}

#[test]
fn a_slice_from_the_disk_needs_a_voucher_and_the_flows_or_the_time_limit() {
    for (vouches, has_flows) in [(false, false), (true, false), (false, true), (true, true)] {
        let (standing, mut situation) = (&mut Standing::default(), with_peer());
        situation.company = Company { vouches, has_flows, ..situation.company };
        let expected =
            if vouches && has_flows { (Announced, Some(901)) } else { (Unconfirmed, Some(1901)) };
        assert_eq!(step(standing, &situation), expected);
        situation.now += LIMIT;
        assert_eq!(step(standing, &situation), (Announced, Some(901)));
    }
}

#[test]
fn a_bulk_copy_that_is_under_way_outlasts_the_limit_but_not_for_ever() {
    let (standing, mut situation) = (&mut Standing::default(), with_peer());
    situation.company.is_awaited = true;
    for (wait, expected) in
        [(Duration::ZERO, Withdrawn), (LIMIT, Unconfirmed), (COPY_PATIENCE, Announced)]
    {
        situation.now += wait;
        assert_eq!(step(standing, &situation).0, expected);
    }
}

#[test]
fn a_chassis_that_was_cut_off_comes_back_in_the_lower_band() {
    let mut confirmed = with_peer();
    confirmed.company = Company { vouches: true, has_flows: true, ..confirmed.company };
    for (fault, silence, metric) in
        [(Some("stuck"), None, None), (None, Some("no BIRD"), Some(1901))]
    {
        let (standing, cut_off) =
            (&mut Standing::default(), Situation { fault, silence, ..confirmed });
        assert_eq!(step(standing, &confirmed), (Announced, Some(901)));
        assert!(standing.wish(&cut_off).is_urgent);
        assert_eq!(step(standing, &cut_off), (Withdrawn, metric));
        assert_eq!(Some(standing.state().1), fault.or(silence));
        assert_eq!(step(standing, &with_peer()), (Unconfirmed, Some(1901)));
        assert!(!standing.wish(&confirmed).is_urgent);
    }
}
