//! NAT addresses and ports.

use std::collections::{BTreeSet, HashSet};

use serde_json::json;
use tenbin_forward::{DropReason, NAT_PORTS, Shortage};
use tenbin_lab::plan::{NAT, VIP, VIPS};
use tenbin_packets::{ACK, Packet, RST, SYN};

use crate::{
    case::{Case, PORT, each, each_quickly},
    rig::Flood,
};

#[test]
fn each_reply_carries_its_own_vip() {
    each(Case::is_nat, |case, rig| {
        let vips = [VIP, VIP + 1].map(|number| VIPS.host(case.inner, number));
        let mut slice = tenbin_lab::slice(case.listeners(&[(11, 1)], &json!({})));
        slice["instances"][0]["addresses"] = json!(vips);
        rig.set_slice(&slice);
        let requests =
            vips.map(|vip| rig.forward(&Packet::udp(case.client(1), (vip, PORT).into())).ip);
        for (vip, request) in vips.into_iter().zip(requests) {
            let reply = rig.forward(&Packet::udp(request.destination(), request.source())).ip;
            assert_eq!((reply.source(), reply.destination()), ((vip, PORT).into(), case.client(1)));
        }
    });
}

#[test]
fn one_address_carries_60_000_flows_to_each_backend() {
    each(Case::is_nat_in_v4, |case, rig| {
        rig.resize(280_000 / rig.workers());
        let mut taken = HashSet::new();
        for (backends, clients) in
            [([(11, 1), (12, 0)], 0..60_000), ([(11, 0), (12, 1)], 60_000..120_000)]
        {
            rig.set_backends(&backends);
            for client in clients {
                let sent = rig.forward(&case.udp(client)).ip;
                assert!(
                    NAT_PORTS.contains(&sent.source().port())
                        && taken.insert((sent.source(), sent.to))
                );
            }
        }
        assert_eq!(rig.flows(), 120_000);
    });
}

#[test]
fn half_open_flows_give_up_their_ports_and_established_ones_exhaust_them() {
    each(Case::is_nat_in_v4, |case, rig| {
        rig.resize(170_000 / rig.workers());
        rig.set_backends(&[(11, 1)]);
        let open: Vec<_> = (0..100).map(|client| rig.connect(client)).collect();
        (1000..80_000).for_each(|client| drop(rig.forward(&case.tcp(client, SYN))));
        assert!((60_000..=NAT_PORTS.len()).contains(&rig.flows()));
        let new: Vec<_> = (100..200).map(|client| rig.connect(client)).collect();
        open.iter().chain(&new).for_each(|connection| rig.assert_alive(connection));

        rig.wait(30_000);
        let refused = (100_000..170_000).find(|&client| {
            let refused = rig
                .send(&case.tcp(client, SYN).numbers(crate::rig::CLIENT_ISN, 0).frame())
                .is_empty();
            refused || rig.connect(client).backend != 11
        });
        assert!(refused.is_some() && rig.flows() > 60_000);
        assert_eq!(rig.tally().dropped, [(DropReason::NatPortsExhausted, 1)].into());
        open.iter().for_each(|connection| rig.assert_alive(connection));
    });
}

#[test]
fn ports_follow_no_pattern_and_use_every_address() {
    each(Case::has_nat_address, |case, rig| {
        rig.label.nat_addresses = (1..=3).flat_map(|number| NAT.hosts(number)).collect();
        rig.set_backends(&[(11, 1)]);
        let sources: Vec<_> =
            (0..300).map(|client| rig.forward(&case.udp(client)).ip.source()).collect();
        let steps = sources.windows(2).map(|pair| pair[1].port().wrapping_sub(pair[0].port()));
        assert!(steps.collect::<BTreeSet<_>>().len() > 290);
        let addresses: BTreeSet<_> = sources.iter().map(|source| source.ip()).collect();
        assert_eq!(addresses, (1..=3).map(|number| NAT.host(case.outer, number)).collect());
    });
}

#[test]
fn flows_end_with_their_nat_address() {
    each(Case::has_nat_address, |case, rig| {
        rig.connect(1);
        rig.label.nat_addresses = NAT.hosts(2).into();
        rig.publish();
        rig.wait(1000);
        assert_eq!(rig.flows(), 0);
        assert_eq!(rig.connect(1).reply.1.ip(), NAT.host(case.outer, 2));
    });
}

#[test]
fn a_removed_nat_address_is_out_of_use_at_once_and_the_others_flows_stay() {
    each(Case::has_nat_address, |case, rig| {
        let [removed, kept] = [1, 2].map(|number| NAT.host(case.outer, number));
        rig.label.nat_addresses = vec![removed, kept];
        rig.publish();
        let connections: Vec<_> = (0..20).map(|client| rig.connect(client)).collect();
        let sources: Vec<_> = (0..20).map(|n| rig.forward(&case.udp(n)).ip.source()).collect();
        rig.label.nat_addresses = vec![kept];
        rig.publish();

        // The clock stands still, so no sweep helps.
        for (client, before) in (0..).zip(sources) {
            let after = rig.forward(&case.udp(client)).ip.source();
            assert!(after.ip() == kept && (after == before || before.ip() == removed));
        }
        let (ended, alive): (Vec<_>, Vec<_>) =
            connections.into_iter().partition(|connection| connection.nat().ip() == removed);
        assert!(!ended.is_empty() && !alive.is_empty());
        let forwarded = rig.tally().forwarded;
        for connection in ended {
            rig.send(&connection.backend_packet(ACK).frame());
            let answers = rig.send(&connection.client_packet(ACK).frame());
            assert!(answers.iter().any(|answer| answer.ip.tcp().0 & RST != 0));
        }
        assert_eq!(rig.tally().forwarded, forwarded);
        alive.iter().for_each(|connection| rig.assert_alive(connection));
    });
}

#[test]
fn only_the_flows_own_backend_can_reply() {
    each(Case::has_nat_address, |case, rig| {
        let request = rig.forward(&case.udp(1)).ip;
        for from in [(case.backend(99), PORT), (request.to, PORT + 1)] {
            rig.refuse(&Packet::udp(from.into(), request.source()).frame(), DropReason::NoFlow);
        }
    });
}

#[test]
fn with_no_port_free_a_udp_flow_takes_that_of_another() {
    each_quickly(Case::is_nat_in_v4, |case, rig| {
        rig.resize_in_all(170_000);
        rig.set_backends(&[(11, 1)]);
        rig.flood(case, Flood::Udp, 0..66_000);
        let evictions = rig.label_usage(case).evictions(Shortage::NatPorts);
        assert_eq!((rig.flows() as u64 + evictions, rig.tally().forwarded), (66_000, 66_000));
    });
}
