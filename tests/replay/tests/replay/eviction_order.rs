//! Which of a listener's own flows give way to a flood on it.

use serde_json::json;
use tenbin_forward::Shortage;

use crate::{
    case::{Case, DRAINED, FOUR_BACKENDS, ONE_BACKEND, each_quickly},
    rig::Flood,
};

#[test]
fn a_connection_that_went_idle_at_once_outlasts_a_syn_flood() {
    each_quickly(Case::is_plain, |case, rig| {
        rig.resize_in_all(2000);
        rig.set_backends(&FOUR_BACKENDS[..1]);
        let connections: Vec<_> = (0..40).map(|client| rig.connect(client)).collect();
        rig.wait(5000);
        rig.flood(case, Flood::Syn, 1000..9000);
        rig.set_backends(&FOUR_BACKENDS[..2]);
        rig.assert_all_alive(&connections);
    });
}

#[test]
fn open_flows_outlast_half_open_and_closed_ones_in_a_full_table_and_at_max_flows() {
    each_quickly(Case::is_typical, |case, rig| {
        rig.resize_in_all(2000);
        for options in [json!({}), json!({"maxFlows": 600})] {
            for kind in [Flood::Syn, Flood::Closing] {
                eprintln!("{kind:?} with {options}");
                rig.wait(2_000_000);
                rig.serve_with(case, &ONE_BACKEND, &options);
                let connections: Vec<_> = (0..300).map(|client| rig.connect(client)).collect();
                (0..100).for_each(|client| drop(rig.forward(&case.udp(client))));
                rig.serve_with(case, &DRAINED, &options);
                rig.flood_twice(case, kind, 1000..6000);
                rig.assert_all_alive(&connections);
                assert!((0..100).all(|client| rig.backend_for(&case.udp(client)) == 11));
            }
        }
    });
}

#[test]
fn flows_with_later_traffic_outlast_a_flood_of_single_packets() {
    each_quickly(Case::is_typical, |case, rig| {
        rig.resize_in_all(2000);
        rig.set_backends(&ONE_BACKEND);
        rig.flood_twice(case, Flood::Udp, 0..300);
        rig.set_backends(&DRAINED);
        rig.wait(5000);
        rig.flood(case, Flood::Udp, 1000..9000);
        assert!((0..300).all(|client| rig.backend_for(&case.udp(client)) == 11));
    });
}

#[test]
fn a_new_connection_gets_an_entry_in_a_table_full_of_its_listeners_forged_flows() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        rig.resize_in_all(2000);
        rig.set_backends(&ONE_BACKEND);
        for part in 1..=12 {
            rig.flood(case, Flood::Ack, 1000..1000 + 500 * part);
            rig.wait(1000);
        }
        let connections: Vec<_> = (0..40).map(|client| rig.connect(client)).collect();
        rig.set_backends(&DRAINED);
        rig.assert_all_alive(&connections);
    });
}

#[test]
fn of_lasting_flows_those_that_have_been_idle_longest_go_first() {
    each_quickly(Case::is_typical, |case, rig| {
        rig.resize_in_all(1200 * case.entries());
        rig.set_backends(&ONE_BACKEND);
        rig.flood_twice(case, Flood::Udp, 0..900);
        rig.wait(20_000);
        rig.flood(case, Flood::Udp, (0..900).step_by(3));
        rig.set_backends(&DRAINED);
        for part in 0..6 {
            rig.flood_twice(case, Flood::Udp, 1000 + 100 * part..1100 + 100 * part);
        }
        assert!(rig.label_usage(case).evictions(Shortage::Table) >= 300);
        assert!((0..900).step_by(3).all(|client| rig.backend_for(&case.udp(client)) == 11));
    });
}
