//! Of the chassis that have a `nat` flow, only the one that carries it tells its ends that it is over.

use tenbin_forward::{DropReason, Duty};
use tenbin_packets::{ACK, Seen};

use crate::{
    case::{Case, DRAINED, ONE_BACKEND, each_quickly, each_with_spare},
    resets::{SWEEP_MILLIS, assert_resets},
    rig::{Connection, Rig},
};

/// Connections that the spare has copied, and that have moved on since.
fn copied(active: &mut Rig, spare: &mut Rig) -> Vec<Connection> {
    active.set_backends(&ONE_BACKEND);
    spare.set_backends(&DRAINED);
    let connections: Vec<_> = (0..10).map(|client| active.connect(client)).collect();
    assert_eq!(spare.copy_flows_of(active), []);
    let connections: Vec<_> = connections.iter().map(|c| c.after(70_000, 900_000)).collect();
    active.assert_all_alive(&connections);
    connections
}

fn remove_backend(rig: &mut Rig) -> Vec<Seen> {
    rig.set_backends(&[(12, 1)]);
    rig.run_for(SWEEP_MILLIS)
}

fn expire(rig: &mut Rig) -> Vec<Seen> {
    [rig.wait(1_100_000), rig.run_for(SWEEP_MILLIS)].concat()
}

#[test]
fn a_spare_says_nothing_of_its_copies() {
    for end in [remove_backend, expire] {
        for duty in [Duty::Standby, Duty::Shared] {
            each_with_spare(Case::is_nat, |_, active, spare| {
                spare.set_duty(duty);
                let connections = copied(active, spare);
                assert_eq!((end(spare), spare.flows()), (vec![], 0));
                assert_resets(&end(active), &connections);
            });
        }
    }
}

#[test]
fn nor_does_a_chassis_of_flows_that_it_carried_before_it_stood_down() {
    for end in [remove_backend, expire] {
        each_quickly(Case::is_nat, |case, rig| {
            let other = case.in_label(1, "nat");
            [case, other].into_iter().for_each(|label| rig.serve(label, &ONE_BACKEND));
            let [_, carried] = [case, other].map(|label| rig.connect_to(label, 1));
            assert!(rig.set_duty(Duty::Standby) && !rig.set_duty(Duty::Standby));
            rig.serve(other, &[]);
            assert_resets(&end(rig), &[carried]);
            assert_eq!(rig.flows(), 0);
        });
    }
}

#[test]
fn a_chassis_that_took_over_and_saw_traffic_resets_with_the_latest_numbers() {
    for end in [remove_backend, expire] {
        for duty in [Duty::Sole, Duty::Shared] {
            each_with_spare(Case::is_nat, |_, active, spare| {
                let connections = copied(active, spare);
                spare.set_duty(duty);
                spare.assert_all_alive(&connections);
                assert_resets(&end(spare), &connections);
            });
        }
    }
}

#[test]
fn one_that_saw_none_draws_the_numbers_from_both_ends() {
    for end in [remove_backend, expire] {
        each_with_spare(Case::has_nat_address, |_, active, spare| {
            let connections = copied(active, spare);
            spare.set_duty(Duty::Sole);
            let sent = end(spare);
            assert_eq!((sent.len(), spare.flows()), (2 * connections.len(), 0));

            let mut resets = vec![];
            for connection in &connections {
                let (to_client, to_backend) =
                    (connection.client_packet(ACK), connection.backend_packet(ACK));
                for (answer, expected) in
                    [(to_client, connection.backend_next), (to_backend, connection.client_next)]
                {
                    let is_for_it = |seen: &&Seen| {
                        (seen.ip.source(), seen.ip.destination()) == (answer.to, answer.from)
                    };
                    // Only a segment that is outside its window makes an end answer (RFC 9293).
                    let (flags, sequence, _) = sent.iter().find(is_for_it).unwrap().ip.tcp();
                    assert!(flags == ACK && expected.wrapping_sub(sequence).cast_signed() > 0);
                    let dropped = spare.dropped(DropReason::NoFlow);
                    resets.extend(spare.send(&answer.frame()));
                    assert_eq!(spare.dropped(DropReason::NoFlow), dropped + 1);
                }
            }
            assert_resets(&resets, &connections);
        });
    }
}

#[test]
fn it_waits_to_ask_for_as_long_as_the_answers_would_be_dropped() {
    each_with_spare(Case::is_nat, |_, active, spare| {
        let connections = copied(active, spare);
        spare.set_duty(Duty::Sole);
        spare.await_flows(&["lab"]);
        assert_eq!(remove_backend(spare), []);
        spare.await_flows(&[]);
        assert_eq!((spare.run_for(SWEEP_MILLIS).len(), spare.flows()), (2 * connections.len(), 0));
    });
}

#[test]
fn each_answer_is_reset_though_there_are_thousands_and_their_listener_has_gone() {
    each_with_spare(Case::is_nat, |case, active, spare| {
        [&mut *active, spare].into_iter().for_each(|rig| rig.set_backends(&ONE_BACKEND));
        let connections: Vec<_> = (0..1000).map(|client| active.connect(client)).collect();
        spare.copy_flows_of(active);
        spare.set_duty(Duty::Sole);
        spare
            .set_listeners(case.on_port(80, "nat").listeners(&ONE_BACKEND, &serde_json::json!({})));
        assert_eq!(spare.wait(1000).len(), 2 * connections.len());

        let answers =
            connections.iter().flat_map(|c| [c.client_packet(ACK), c.backend_packet(ACK)]);
        let mut resets: Vec<_> = answers.flat_map(|answer| spare.send(&answer.frame())).collect();
        resets.extend(spare.run_for(SWEEP_MILLIS));
        assert_resets(&resets, &connections);
        assert_eq!(spare.share_usage(case)[0], 0);
    });
}
