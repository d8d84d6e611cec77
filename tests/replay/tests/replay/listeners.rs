//! A listener's options for who goes where.

use std::collections::BTreeSet;

use serde_json::json;
use tenbin_forward::DropReason;
use tenbin_packets::{ACK, Packet, RST, SYN};
use tenbin_slice::Protocol;

use crate::case::{Case, each};

#[test]
fn source_affinity_keeps_all_of_a_clients_flows_together() {
    each(Case::is_typical, |case, rig| {
        rig.set_options(&json!({"affinity": "sourceAddress"}));
        let mut used = BTreeSet::new();
        for host in 0..30 {
            // Clients 100 apart share an address.
            let flows = (0..4)
                .flat_map(|port| [case.udp(host + 100 * port), case.tcp(host + 100 * port, SYN)]);
            let backends: BTreeSet<_> = flows.map(|packet| rig.backend_for(&packet)).collect();
            assert_eq!(backends.len(), 1);
            used.extend(backends);
        }
        assert_eq!(used.len(), 4);
    });
}

#[test]
fn other_sources_than_the_allowed_get_no_answer_at_all() {
    each(Case::is_typical, |case, rig| {
        let before = rig.connect(50);
        rig.set_options(&json!({"allowedSources": ["203.0.113.0/29", "2001:db8:c::/125", case.client(20).ip()]}));
        for client in 0..30 {
            for packet in [case.tcp(client, SYN), case.tcp(client, ACK), case.udp(client)] {
                if client < 7 || client == 20 {
                    rig.forward(&packet);
                } else {
                    assert_eq!(rig.refuse(&packet.frame(), DropReason::NotAllowed), None);
                }
            }
        }
        rig.assert_alive(&before);
    });
}

#[test]
fn reject_weight_refuses_its_share() {
    each(Case::is_typical, |case, rig| {
        rig.set_options(&json!({"rejectWeight": 1}));
        let is_reset = |sent: &tenbin_packets::Seen| sent.ip.tcp().0 == RST | ACK;
        let resets = (0..1000)
            .filter(|&client| is_reset(&rig.send(&case.tcp(client, SYN).frame())[0]))
            .count();
        let errors = (0..1000)
            .filter(|&client| rig.send(&case.udp(client).frame())[0].ip.from == case.vip().ip())
            .count();
        assert!([resets, errors].iter().all(|count| (160..240).contains(count)));
        assert_eq!(rig.dropped(DropReason::Rejected), resets + errors);
    });
}

#[test]
fn the_table_has_the_size_asked_for_and_explain_agrees_with_the_pipeline() {
    each(Case::is_typical, |case, rig| {
        rig.set_options(&json!({"tableSize": 13}));
        let slots = (0..300).map(|client| {
            let choice =
                rig.tables().explain(Protocol::Udp, case.client(client), case.vip()).unwrap();
            assert_eq!(case.backend(rig.backend_for(&case.udp(client))), choice.backend.ip());
            choice.slot
        });
        assert_eq!(slots.collect::<BTreeSet<_>>(), (0..13).collect());
    });
}

#[test]
fn a_burst_keeps_each_flows_order_and_opens_a_flow_once() {
    each(Case::is_typical, |case, rig| {
        // More than one burst, with some that leave the fast path for their options.
        let packet = |index: u8| Packet {
            payload: vec![index],
            extras: (index % 50 == 49).into(),
            ..case.udp((index % 3).into())
        };
        let sent = rig.send_raw(&(0..200).map(|index| packet(index).frame()).collect::<Vec<_>>());
        for flow in 0..3 {
            let order: Vec<_> =
                sent.iter().map(|frame| *frame.last().unwrap()).filter(|i| i % 3 == flow).collect();
            assert_eq!(order, (flow..200).step_by(3).collect::<Vec<_>>());
        }
        assert_eq!((rig.flows(), rig.traffic().new_flows, rig.traffic().packets_in), (3, 3, 200));
    });
}
