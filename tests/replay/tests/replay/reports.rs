//! A flood of forged flows fills no stream to a peer.

use tenbin_forward::{Reports, Sharing};

use crate::{
    case::{Case, ONE_BACKEND, each_quickly},
    rig::{Flood, Rig},
};

/// A quarter of a second's worth, for each label and worker.
const BUDGET: usize = 50_000;

/// Returns a listener of the same label in `nat`, and one of another label.
fn sharing_with_bystanders(case: Case, rig: &mut Rig, reports: Reports) -> [Case; 2] {
    let bystanders = [case.on_port(80, "nat"), case.in_label(1, case.mode)];
    bystanders.iter().for_each(|&other| rig.serve(other, &ONE_BACKEND));
    rig.share(Sharing { reports, ..Sharing::default() });
    bystanders
}

/// How many of 50 new connections a peer would hold as established.
fn connections_reported(case: Case, rig: &mut Rig) -> usize {
    rig.take_reports();
    (0..50).for_each(|client| _ = rig.connect_to(case, client));
    rig.take_reports().iter().filter(|flow| flow.state.is_shared(true)).count()
}

#[test]
fn forgeable_flows_keep_to_their_labels_budget_and_proven_ones_need_none() {
    each_quickly(
        |case| case.is_typical_direct() && case.is_v4(),
        |case, rig| {
            let bystanders = sharing_with_bystanders(case, rig, Reports::Everything);
            let (budget, syns) = (BUDGET * rig.workers(), 60_000 * rig.workers());
            rig.flood(case, Flood::Syn, (1000..).take(syns));
            assert_eq!(rig.take_reports().len(), budget);
            assert_eq!(connections_reported(case, rig), 0);
            assert_eq!(bystanders.map(|other| connections_reported(other, rig)), [50; 2]);
            assert!(rig.label_usage(case).withheld_reports >= (syns - budget) as u64);
            assert_eq!(rig.label_usage(bystanders[1]).withheld_reports, 0);
        },
    );
}

#[test]
fn a_listener_whose_open_flows_are_being_evicted_reports_no_new_ones_until_that_ends() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        rig.resize_in_all(2000);
        let bystanders = sharing_with_bystanders(case, rig, Reports::Established);
        rig.flood_twice(case, Flood::Ack, 1000..5000);
        let withheld = rig.label_usage(case).withheld_reports;
        rig.flood(case, Flood::Ack, 5000..9000);
        assert_eq!(bystanders.map(|other| connections_reported(other, rig)), [50; 2]);
        // Room for them, since a SYN evicts no open flow of its own listener.
        rig.flood(bystanders[0], Flood::Syn, 1000..1600);
        assert_eq!(connections_reported(case, rig), 0);
        assert!(rig.label_usage(case).withheld_reports > withheld);

        rig.wait(2_000_000);
        assert_eq!(connections_reported(case, rig), 50);
    });
}
