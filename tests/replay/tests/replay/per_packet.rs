//! `balance: perPacket`.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tenbin_forward::Health;
use tenbin_lab::plan::{GATEWAY, NOWHERE};
use tenbin_packets::{Packet, Seen, fragments, too_big};

use crate::{
    case::{Case, FOUR_BACKENDS, each, each_quickly, each_with_spare},
    rig::Rig,
};

fn per_packet() -> Value {
    json!({"balance": "perPacket", "healthCheck": {}})
}

/// From one sender, on one queue.
fn deal(case: Case, rig: &mut Rig, count: usize) -> Vec<Seen> {
    let sent = rig.chassis().receive(0, &vec![case.udp(1).frame(); count]);
    sent.iter().map(|(_, frame)| Seen::new(frame)).collect()
}

fn counts(case: Case, sent: &[Seen]) -> [usize; 4] {
    FOUR_BACKENDS
        .map(|(number, _)| sent.iter().filter(|seen| case.backend_of(seen) == number).count())
}

#[track_caller]
fn assert_replies_return(case: Case, rig: &mut Rig, sent: &[Seen]) {
    for seen in sent.iter().filter(|_| case.is_nat()) {
        let back = rig.forward(&Packet::udp(seen.ip.destination(), seen.ip.source())).ip;
        assert_eq!((back.source(), back.destination()), (case.vip(), case.client(1)));
    }
}

#[test]
fn one_senders_datagrams_go_round_the_backends_by_weight_with_no_state_but_nats() {
    each_quickly(Case::any, |case, rig| {
        rig.set_listeners(case.listeners(&[(11, 1), (12, 1), (13, 2), (14, 0)], &per_packet()));
        for count in [4, 4, 200, 8] {
            let sent = deal(case, rig, count);
            assert_eq!(counts(case, &sent), [count / 4, count / 4, count / 2, 0]);
            assert_replies_return(case, rig, &sent);
            rig.wait(20_000);
        }
        assert_eq!(rig.flows(), if case.is_nat() { 3 } else { 0 });
        rig.wait(100_000);
        assert_eq!(rig.flows(), 0);
    });
}

#[test]
fn it_takes_over_a_pinned_sender_and_follows_health_at_once() {
    each_quickly(Case::is_typical, |case, rig| {
        deal(case, rig, 1);
        rig.set_options(&per_packet());
        assert_eq!(counts(case, &deal(case, rig, 8)), [2; 4]);
        rig.set_health([(12, Health::Down)].into_iter());
        assert_eq!(counts(case, &deal(case, rig, 9)), [3, 0, 3, 3]);
    });
}

#[test]
fn a_datagrams_fragments_stay_together_and_datagrams_spread() {
    each(Case::any, |case, rig| {
        rig.set_options(&per_packet());
        let datagram = Packet { dont_fragment: false, ..case.udp(1) }.sized(2500).frame();
        let backend_of_all = |id| {
            let sent = rig.send_raw(&fragments(&datagram, id, &[0..1000, 1000..2000, 2000..3000]));
            let backends =
                Vec::from_iter(sent.iter().map(|frame| case.backend_of(&Seen::new(frame))));
            assert_eq!(backends, [backends[0]; 3]);
            backends[0]
        };
        assert_eq!(BTreeSet::from_iter((1..25).map(backend_of_all)).len(), 4);
        rig.forget_output();
    });
}

#[test]
fn every_backend_comes_to_hear_of_a_narrow_path() {
    each_quickly(Case::is_typical, |case, rig| {
        rig.set_options(&per_packet());
        deal(case, rig, 4);
        let reply = Packet::udp(case.vip(), case.client(1)).sized(1400).frame();
        let error = too_big(NOWHERE.host(case.inner, GATEWAY), &reply, 1300, 100);
        let told = (0..4).map(|_| case.backend_of(&rig.forward_frame(&error)));
        assert_eq!(BTreeSet::from_iter(told).len(), 4);
    });
}

#[test]
fn a_spare_delivers_the_replies_that_are_still_to_come_and_keeps_the_ports() {
    each_with_spare(Case::is_nat, |case, active, spare| {
        active.set_options(&per_packet());
        spare.set_options(&per_packet());
        let before = deal(case, active, 4);
        spare.copy_flows_of(active);
        assert_replies_return(case, spare, &before);
        let ends = |sent: &[Seen]| {
            BTreeSet::from_iter(sent.iter().map(|it| (it.ip.source(), it.ip.destination())))
        };
        assert_eq!((ends(&deal(case, spare, 8)), spare.flows()), (ends(&before), 4));
    });
}
