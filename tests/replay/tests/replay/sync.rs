//! Flows between two chassis with different numbers of workers.

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use serde_json::json;
use tenbin_forward::{DropReason, Reports, Sharing, Wanted};
use tenbin_packets::{ACK, FIN, Packet, RST, SYN};

use crate::{
    case::{Case, each},
    rig::{CLIENT_ISN, Rig},
};

const IDLE_MILLIS: u32 = 900_000;
/// With these, the hash would send no flow where the first four backends had it.
const ONLY_A_FIFTH: [(u8, u32); 5] = [(11, 0), (12, 0), (13, 0), (14, 0), (15, 1)];

fn sharing(reports: Reports) -> Sharing {
    Sharing { reports, ..Sharing::default() }
}

fn in_pairs(applies: fn(Case) -> bool, test: impl Fn(Case, &mut Rig, &mut Rig)) {
    each(applies, |case, active| {
        let mut spare = Rig::new(if active.workers() == 1 { 4 } else { 2 }, case);
        spare.set_backends(&ONLY_A_FIFTH);
        [&mut *active, &mut spare]
            .into_iter()
            .for_each(|rig| rig.share(sharing(Reports::Established)));
        test(case, active, &mut spare);
        spare.finish();
    });
}

fn wait(rigs: [&mut Rig; 2], milliseconds: u32) {
    rigs.into_iter().for_each(|rig| drop(rig.wait(milliseconds)));
}

#[test]
fn reports_and_scans_each_carry_every_connection() {
    in_pairs(Case::any, |case, active, spare| {
        let connections: Vec<_> = (0..100).map(|client| active.connect(client)).collect();
        let reported = active.take_reports();
        spare.adopt(&reported);
        connections.iter().for_each(|connection| spare.assert_alive(connection));

        // A chassis that comes back gets them from copies too.
        let mut returned = Rig::new(3, case);
        returned.set_backends(&ONLY_A_FIFTH);
        returned.adopt(&spare.scan(Wanted::All));
        connections.iter().for_each(|connection| returned.assert_alive(connection));
        assert_eq!([reported.len(), spare.flows(), returned.flows()], [100; 3]);
    });
}

#[test]
fn half_open_flows_are_reported_only_in_a_move_and_a_handshake_may_span_both_chassis() {
    in_pairs(Case::is_typical, |case, active, spare| {
        for flags in [SYN, RST] {
            active.forward(&case.tcp(1, flags));
        }
        active.forward(&case.udp(1));
        assert_eq!((active.take_reports().len(), active.scan(Wanted::Unproven).len()), (0, 2));

        [&mut *active, &mut *spare]
            .into_iter()
            .for_each(|rig| rig.share(sharing(Reports::Everything)));
        let connection = active.open(case, 2, CLIENT_ISN);
        let opening = active.take_reports();
        spare.adopt(&opening);
        if case.is_nat() {
            spare.forward(&connection.syn_ack());
            active.adopt(&spare.take_reports());
        }
        active.assert_alive(&connection);
        spare.adopt(&active.take_reports());
        // A late copy of the first record must not take the handshake back.
        spare.adopt(&opening);
        wait([active, spare], 30_000);
        spare.assert_alive(&connection);
    });
}

#[test]
fn a_packet_that_outruns_its_record_is_dropped_and_not_reset() {
    in_pairs(Case::any, |case, active, spare| {
        let connection = active.connect(1);
        spare.share(Sharing { awaits_flows: true, ..Sharing::default() });
        let early = [connection.client_packet(ACK)].into_iter();
        for packet in early.chain(case.is_nat().then(|| connection.backend_packet(ACK))) {
            assert!(spare.refuse(&packet.frame(), DropReason::AwaitingSync).is_none());
        }
        assert_eq!(spare.connect(2).backend, 15);
        spare.adopt(&active.take_reports());
        spare.assert_alive(&connection);
    });
}

#[test]
fn only_the_labels_that_await_flows_drop_early_packets() {
    in_pairs(Case::any, |case, active, spare| {
        let connection = active.connect(1);
        let early = [connection.client_packet(ACK)].into_iter();
        let early: Vec<_> =
            early.chain(case.is_nat().then(|| connection.backend_packet(ACK))).collect();
        assert!(spare.await_flows(&["lab", "other"]) && !spare.await_flows(&["other", "lab"]));
        for packet in &early {
            assert!(spare.refuse(&packet.frame(), DropReason::AwaitingSync).is_none());
        }
        assert_eq!(spare.connect(2).backend, 15);

        assert!(spare.await_flows(&["other"]));
        for packet in &early {
            if case.is_nat() {
                spare.refuse(&packet.frame(), DropReason::NoFlow);
            } else {
                assert_eq!(spare.backend_for(packet), 15);
            }
        }
    });
}

#[test]
fn a_nat_address_that_an_awaiting_label_gains_awaits_flows_too() {
    in_pairs(
        |case| case.is_typical() && case.is_nat(),
        |_, active, spare| {
            let reply = active.connect(1).backend_packet(ACK).frame();
            let nat_addresses = std::mem::take(&mut spare.label.nat_addresses);
            spare.publish();
            spare.await_flows(&["lab"]);
            spare.label.nat_addresses = nat_addresses;
            spare.publish();
            spare.refuse(&reply, DropReason::AwaitingSync);
        },
    );
}

#[test]
fn adoptions_are_counted_as_refused_only_for_lack_of_room() {
    in_pairs(Case::is_typical, |_, active, spare| {
        let connections: Vec<_> = (0..2000).map(|client| active.connect(client)).collect();
        active.use_later(&connections);
        let flows = active.scan(Wanted::All);
        spare.wait(1000);
        // The second time, they are no news.
        (0..2).for_each(|_| spare.adopt(&flows));
        assert_eq!((spare.flows(), spare.refused_adoptions()), (2000, 0));

        spare.set_backends(&[(99, 1)]);
        spare.set_backends(&ONLY_A_FIFTH);
        spare.resize(64);
        spare.adopt(&flows);
        let refused = spare.refused_adoptions();
        assert!(refused > 0 && refused + spare.flows() == 2000, "{refused} refused");

        spare.wait(2 * IDLE_MILLIS);
        spare.adopt(&flows);
        assert_eq!(spare.refused_adoptions(), refused);
    });
}

#[test]
fn a_copy_that_pushes_out_another_counts_as_refused_unless_that_was_half_open() {
    in_pairs(
        |case| case.is_typical() && case.is_direct(),
        |case, active, spare| {
            spare.resize(64);
            for client in 0..2000 {
                active.forward(&case.tcp(client, SYN).numbers(CLIENT_ISN, 0));
            }
            spare.adopt(&active.scan(Wanted::All));
            assert!(spare.flows() < 2000 && spare.refused_adoptions() == 0);

            active.wait(60_000);
            spare.wait(60_000);
            for client in 0..2000 {
                active.connect(client);
            }
            let unproven = active.scan(Wanted::Unproven);
            spare.adopt(&unproven);
            assert_eq!([unproven.len(), spare.refused_adoptions() + spare.flows()], [2000; 2]);
        },
    );
}

#[test]
fn a_guess_never_outranks_a_pin() {
    in_pairs(Case::is_typical, |case, active, spare| {
        let guessable: Vec<Packet> =
            [case.udp(1)].into_iter().chain(case.is_direct().then(|| case.tcp(1, ACK))).collect();
        active.connect(1);
        let backends = |rig: &mut Rig| {
            guessable.iter().map(|packet| rig.backend_for(packet)).collect::<Vec<_>>()
        };
        backends(active);
        wait([active, spare], 1000);
        let pinned = backends(active);

        // The guesses are the newer, and have been established.
        for awaits_flows in [true, false, false] {
            spare.share(Sharing { awaits_flows, ..sharing(Reports::Established) });
            guessable
                .iter()
                .take(if awaits_flows { 1 } else { 2 })
                .for_each(|p| assert_eq!(spare.backend_for(p), 15));
            wait([active, spare], 1000);
        }
        let guesses = spare.take_reports();
        assert_eq!(guesses.len(), guessable.len());
        active.set_backends(&ONLY_A_FIFTH);
        active.adopt(&guesses);
        spare.adopt(&active.take_reports());
        assert_eq!([backends(active), backends(spare)], [pinned.clone(), pinned]);
    });
}

#[test]
fn a_copy_is_a_lease_that_the_chassis_with_the_traffic_renews() {
    in_pairs(Case::is_typical, |_, active, spare| {
        let [busy, _silent] = [1, 2].map(|client| active.connect(client));
        for _ in 0..40 {
            spare.adopt(&active.take_reports());
            wait([active, spare], IDLE_MILLIS / 10);
            (0..10).for_each(|_| active.assert_alive(&busy));
        }
        assert_eq!([active.flows(), spare.flows()], [1, 1]);
        assert!(active.take_reports().len() <= 1);

        // The other's expiry says nothing.
        for _ in 0..40 {
            spare.assert_alive(&busy);
            wait([active, spare], IDLE_MILLIS / 10);
            spare.adopt(&active.take_reports());
        }
        assert_eq!([active.flows(), spare.flows()], [0, 1]);
    });
}

#[test]
fn losing_a_peer_gives_its_flows_one_full_timeout() {
    in_pairs(Case::is_typical, |_, active, spare| {
        let [used, _unused] = [1, 2].map(|client| active.connect(client));
        spare.adopt(&active.take_reports());
        for (round, flows) in [2, 1].into_iter().enumerate() {
            spare.wait(if round == 0 { IDLE_MILLIS - 1000 } else { 0 });
            spare.share(Sharing { peer_lost_at: Some(spare.now()), ..Sharing::default() });
            spare.wait(IDLE_MILLIS - 1000);
            spare.assert_alive(&used);
            assert_eq!(spare.flows(), flows);
        }
    });
}

#[test]
fn however_peers_flap_and_copy_from_each_other_a_flow_ends_within_two_timeouts() {
    // The renewal's eighth, and a round of the sweep after each timeout.
    const MOST_MILLIS: u32 = 2 * IDLE_MILLIS + IDLE_MILLIS / 8 + 2 * STEP_MILLIS;
    const STEP_MILLIS: u32 = 10_000;
    in_pairs(Case::is_typical, |case, active, spare| {
        let mut third = Rig::new(3, case);
        let (mut rigs, mut random) = ([active, spare, &mut third], SmallRng::seed_from_u64(8));
        let mut outlived_one = false;
        for step in 0..50 + MOST_MILLIS / STEP_MILLIS {
            let [from, to] = [0; 2].map(|_| random.random_range(0..rigs.len()));
            if step < 50 {
                let connection = rigs[0].connect(step);
                rigs[0]
                    .forward(&connection.client_packet([ACK, FIN | ACK, RST][step as usize % 3]));
            }
            let (all, now) = (rigs[from].scan(Wanted::All), rigs[to].now());
            rigs[to].share(Sharing { peer_lost_at: Some(now), ..Sharing::default() });
            rigs[to].adopt(&all);
            rigs.iter_mut().for_each(|rig| drop(rig.wait(STEP_MILLIS)));
            outlived_one |= step > 50 + 3 * IDLE_MILLIS / 2 / STEP_MILLIS && rigs[1].flows() > 0;
        }
        assert_eq!((rigs.map(|rig| rig.entries()), outlived_one), ([0; 3], true));
    });
}

#[test]
fn a_close_and_a_new_connection_on_the_same_tuple_reach_the_peer_whatever_comes_late() {
    in_pairs(Case::is_typical, |_, active, spare| {
        let old = active.connect(1);
        wait([active, spare], 10);
        active.forward(&old.client_packet(RST));
        wait([active, spare], 10);
        let stale = active.take_reports();
        assert_eq!(stale.len(), 2);
        active.set_backends(&ONLY_A_FIFTH);
        let new = active.connect(1);
        for records in [&stale, &active.take_reports(), &stale] {
            spare.adopt(records);
        }
        spare.assert_alive(&new);
        assert_eq!(spare.flows(), 1);
    });
}

#[test]
fn a_half_closed_download_stays_with_the_peer() {
    in_pairs(
        |case| case.is_typical() && case.is_direct(),
        |_, active, spare| {
            let connection = active.connect(1);
            active.forward(&connection.client_packet(FIN | ACK));
            for _ in 0..300 {
                wait([active, spare], 1000);
                active.assert_alive(&connection);
                spare.adopt(&active.take_reports());
            }
            spare.assert_alive(&connection);
        },
    );
}

#[test]
fn a_flow_has_no_place_without_its_label_backend_mode_and_nat_address() {
    in_pairs(Case::is_typical, |case, active, spare| {
        let connection = active.connect(1);
        let flow = active.take_reports()[0];
        assert!(
            spare.try_adopt("lab", &flow).is_some() && spare.try_adopt("other", &flow).is_none()
        );
        let elsewhere = Some((case.backend(99), 2000).into());
        assert!(spare.try_adopt("lab", &tenbin_forward::Flow { nat: elsewhere, ..flow }).is_none());
        spare.set_options(&json!({"forwarding": if case.is_nat() { "gre" } else { "nat" }}));
        assert!(spare.try_adopt("lab", &flow).is_none());
        spare.set_backends(&[(connection.backend + 10, 1)]);
        assert!(spare.try_adopt("lab", &flow).is_none());
    });
}
