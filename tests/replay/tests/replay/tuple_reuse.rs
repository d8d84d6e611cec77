//! A SYN on the tuple of an open flow: from a client that lost its connection, or forged.

use serde_json::json;
use tenbin_forward::{Health, Reports, Sharing};
use tenbin_packets::{ACK, FIN, RST, SYN};

use crate::{
    case::{Case, DRAINED, ONE_BACKEND, each, each_quickly, each_with_spare},
    rig::{CLIENT_ISN, Connection, Rig},
};

/// Far from the old stream, just ahead of it, as a client's clock gives, and just behind it.
const NEW_ISNS: [u32; 4] = [0x9000_0000, u32::MAX, CLIENT_ISN + 400_000, CLIENT_ISN - 400_000];

/// A connection for each of the new sequence numbers, on a backend that has since been drained.
fn drained(rig: &mut Rig) -> Vec<(Connection, u32)> {
    rig.set_backends(&ONE_BACKEND);
    let connections = (0..).zip(NEW_ISNS).map(|(client, isn)| (rig.connect(client), isn)).collect();
    rig.wait(5000);
    rig.set_backends(&DRAINED);
    connections
}

#[test]
fn a_client_that_lost_its_connection_leaves_a_drained_backend_and_stays_with_the_next() {
    each(Case::any, |case, rig| {
        let mut connections = vec![];
        for (lost, isn) in drained(rig) {
            let [new, repeated] = [(); 2].map(|()| rig.open(case, lost.client, isn));
            assert_eq!((new.backend, new.reply), (12, repeated.reply));
            rig.complete_in_place_of(&lost, &new);
            connections.push(new);
        }
        // Past the old flows' expiry, which must neither move nor reset the new.
        rig.set_backends(&[(11, 0), (12, 0), (13, 1)]);
        for _ in 0..6 {
            connections.iter_mut().for_each(|new| *new = new.after(30_000, 50_000));
            rig.assert_all_alive(&connections);
            let sent = rig.wait(300_000);
            assert!(sent.iter().all(|seen| seen.addressee() == case.backend(11)), "{sent:?}");
        }
        assert_eq!(rig.flows(), connections.len());
    });
}

#[test]
fn a_reset_flow_with_a_successor_is_not_revived_by_a_packet_that_was_under_way() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        let (old, isn) = drained(rig)[0];
        let others = rig.flows() - 1;
        rig.open(case, old.client, isn);
        rig.forward(&old.client_packet(ACK | RST));
        (0..2).for_each(|_| drop(rig.forward(&old.client_packet(ACK))));
        rig.wait(70_000);
        assert_eq!(rig.flows(), others);
    });
}

#[test]
fn it_leaves_a_backend_that_is_down_too() {
    each_quickly(Case::is_typical, |case, rig| {
        rig.set_options(&json!({"healthCheck": {}}));
        let lost = rig.connect(1);
        rig.set_health([(lost.backend, Health::Down)].into_iter());
        let new = rig.open(case, 1, NEW_ISNS[0]);
        assert_ne!(new.backend, lost.backend);
        rig.complete_in_place_of(&lost, &new);
    });
}

#[test]
fn it_may_give_up_and_try_again_with_other_numbers_or_lose_the_next_connection_too() {
    each_quickly(Case::is_typical, |case, rig| {
        let (lost, _) = drained(rig)[0];
        rig.open(case, 0, 0x3000_0000);
        let second = rig.open(case, 0, 0x5000_0000);
        rig.complete_in_place_of(&lost, &second);
        rig.use_later(&[second]);
        rig.set_backends(&[(11, 0), (12, 0), (13, 1)]);
        if case.is_direct() {
            // A tuple has room for two flows and neither is proven, so this try is spent on
            // finding that the second is over.
            let spent = rig.open(case, 0, 0x9000_0000);
            rig.forward(&spent.client_packet(ACK));
        }
        let third = rig.open(case, 0, 0xb000_0000);
        rig.complete_in_place_of(&second, &third);
        assert_eq!([second.backend, third.backend], [12, 13]);
    });
}

#[test]
fn a_long_upload_stays_with_the_new_backend_when_it_passes_the_old_flows_numbers() {
    each_quickly(Case::is_typical, |case, rig| {
        let (lost, _) = drained(rig)[0];
        let mut new = rig.open(case, 0, CLIENT_ISN - 3_000_000);
        rig.complete_in_place_of(&lost, &new);
        assert_eq!(new.backend, 12);
        for _ in 0..100 {
            new = new.after(60_000, 0);
            rig.assert_alive(&new);
            rig.wait(10);
        }
    });
}

#[test]
fn a_forged_syn_neither_moves_nor_ends_a_live_connection() {
    each(Case::is_typical, |case, rig| {
        for (live, isn) in drained(rig) {
            let forged = rig.open(case, live.client, isn);
            if case.is_nat() {
                // Its answer goes to the real client, and the old backend can still be heard.
                rig.forward(&forged.syn_ack());
                let download = rig.forward(&live.backend_packet(ACK).sized(200)).ip;
                assert_eq!(download.destination(), case.client(live.client));
            }
            rig.assert_alive(&live);
            assert_eq!(rig.run_for(25_000), []);
            rig.assert_alive(&live.after(100_000, 100_000));
        }
        assert_eq!(rig.flows(), NEW_ISNS.len());
    });
}

#[test]
fn nor_does_a_whole_forged_connection_while_the_live_one_is_silent() {
    each_quickly(Case::is_typical, |case, rig| {
        for last in [ACK, FIN | ACK, RST] {
            rig.wait(2_000_000);
            let (live, isn) = drained(rig)[0];
            let forged = rig.open(case, live.client, isn);
            if case.is_nat() {
                rig.forward(&forged.syn_ack());
            }
            // It has not seen the SYN-ACK.
            for flags in [ACK, ACK, last] {
                rig.send(&forged.after(0, 77_777).client_packet(flags).frame());
                rig.wait(1500);
            }
            assert_eq!(rig.wait(800_000), []);
            rig.assert_alive(&live);
        }
    });
}

#[test]
fn a_busy_connection_survives_a_forged_syn_before_each_of_its_packets() {
    each_quickly(Case::is_typical, |case, rig| {
        let (mut live, _) = drained(rig)[0];
        for round in 1..200_u32 {
            rig.send(&case.tcp(0, SYN).numbers(round.wrapping_mul(0x9e37_79b9), 0).frame());
            live = live.after(1_000_000, 3_000_000);
            rig.assert_alive(&live);
            rig.wait(10);
        }
    });
}

#[test]
fn a_late_copy_of_the_first_syn_stays_with_its_backend() {
    each_quickly(Case::is_typical, |case, rig| {
        let (live, _) = drained(rig)[0];
        let copy = rig.open(case, live.client, CLIENT_ISN);
        assert_eq!((copy.backend, copy.reply), (11, live.reply));
        rig.assert_alive(&live);
    });
}

#[test]
fn a_forged_connection_takes_nothing_by_guessing_one_of_the_live_ones_two_numbers() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        rig.set_backends(&ONE_BACKEND);
        let begun = rig.connect(1);
        rig.use_later(&[begun]);
        // On the fast path, so the entry's numbers fall behind.
        let live = begun.after(20_000_000, 5000);
        rig.assert_alive(&live);
        rig.set_backends(&DRAINED);
        let forged = rig.open(case, 1, live.client_next - 1_000_000);
        rig.forward(&forged.after(0, 0x4000_0000).client_packet(ACK));
        rig.assert_alive(&live);
    });
}

#[test]
fn a_backend_that_takes_new_flows_gets_the_syn_itself() {
    each_quickly(Case::is_typical, |case, rig| {
        rig.set_backends(&ONE_BACKEND);
        let lost = rig.connect(1);
        rig.set_backends(&[(11, 1), (12, 1_000_000)]);
        let new = rig.open(case, 1, NEW_ISNS[0]);
        assert_eq!((new.backend, new.reply, rig.flows()), (11, lost.reply, 1));
        rig.complete(&new);
        rig.close(&new);
        assert_eq!((rig.wait(70_000), rig.flows()), (vec![], 0));
    });
}

#[test]
fn the_fin_of_a_lost_connection_does_not_help_to_close_the_next() {
    each_quickly(Case::is_nat, |case, rig| {
        let lost = rig.connect(1);
        rig.forward(&lost.backend_packet(FIN | ACK));
        let new = rig.open(case, 1, NEW_ISNS[0]);
        rig.complete_in_place_of(&lost, &new);
        rig.forward(&new.client_packet(FIN | ACK));
        rig.wait(800_000);
        rig.assert_alive(&new.after(1, 0));
    });
}

#[test]
fn the_second_flow_outlives_the_firsts_backend() {
    each_quickly(Case::is_typical, |case, rig| {
        let (lost, isn) = drained(rig)[0];
        let new = rig.open(case, lost.client, isn);
        rig.set_backends(&[(12, 0), (13, 1)]);
        rig.complete(&new);
        let sent = rig.run_for(25_000);
        assert!(sent.iter().all(|seen| seen.ip.destination() != case.client(lost.client)));
        rig.assert_alive(&new);
    });
}

#[test]
fn a_forged_syn_that_a_backend_refuses_proves_nothing() {
    each_quickly(Case::is_nat, |case, rig| {
        let (live, isn) = drained(rig)[0];
        let forged = rig.open(case, live.client, isn);
        rig.forward(&forged.backend_packet(RST | ACK).numbers(0, forged.client_next));
        rig.forward(&forged.client_packet(ACK).numbers(forged.client_next, 1));
        rig.assert_alive(&live);
    });
}

#[test]
fn a_spare_learns_that_a_second_connection_was_forged() {
    each_with_spare(Case::is_typical, |case, active, spare| {
        active.share(Sharing { reports: Reports::Established, ..Sharing::default() });
        spare.set_backends(&DRAINED);
        let (live, isn) = drained(active)[0];
        spare.wait(5000);
        active.assert_alive(&live);
        [&mut *active, spare].into_iter().for_each(|rig| drop(rig.wait(5000)));
        let forged = active.open(case, live.client, isn);
        active.forward(&forged.client_packet(ACK));
        active.assert_alive(&live);
        spare.adopt(&active.take_reports());
        spare.assert_alive(&live);
    });
}
