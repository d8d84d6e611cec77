//! A packet must leave alike whether it opens its flow, takes the fast path or takes the slow path.

use tenbin_lab::plan::{CHASSIS, GATEWAY, LAN, SECOND_UPLINK};
use tenbin_packets::{ACK, ETHERNET_LEN, Packet, SYN};

use crate::{
    case::{Case, each},
    rig::{Rig, for_the_slow_path, route},
};

/// The port that it leaves by, and its bytes without an outer IPv4 header's ID and checksum.
fn way_of(case: Case, rig: &mut Rig, frame: &[u8]) -> (u8, Vec<u8>) {
    let sent = case.without_outer_id(&rig.forward_frame(frame).frame);
    (*rig.tally().ports.last().unwrap(), sent)
}

/// For a flow's first packet. Returns its port.
fn each_way(case: Case, rig: &mut Rig, frame: &[u8]) -> u8 {
    let first = way_of(case, rig, frame);
    assert_eq!(first, way_of(case, rig, frame));
    assert_eq!(first, way_of(case, rig, &for_the_slow_path(frame)));
    first.0
}

fn compare(case: Case, rig: &mut Rig) {
    for (client, len) in (0..40).zip([60, 61, 200, 1281, 1400].into_iter().cycle()) {
        let class = (client * 37 % 256).try_into().unwrap();
        let packet = Packet { class, dont_fragment: client % 2 == 0, ..case.udp(client) };
        let padded = [packet.sized(len).frame(), vec![0xab; 9]].concat();
        each_way(case, rig, &padded);

        let connection = rig.connect(client);
        let data = connection.client_packet(ACK).sized(len).frame();
        let fast = way_of(case, rig, &data);
        // Later the flow is due to be renewed, which is the slow path's work.
        rig.wait(if case.is_nat() { 200_000 } else { 1000 });
        assert_eq!(fast, way_of(case, rig, &data));
    }
}

#[test]
fn over_one_hop() {
    each(Case::keeps_family, compare);
}

#[test]
fn over_two_ports_with_their_own_addresses() {
    each(Case::is_tunnel, |case, rig| {
        let mut second = rig.network.ports[0].clone();
        (second.mac[5], second.addresses) = (0xcc, SECOND_UPLINK.hosts(CHASSIS).into());
        rig.network.ports.push(second);
        for (index, subnet) in LAN.prefixed(0).iter().enumerate() {
            let gateways = [LAN, SECOND_UPLINK].map(|net| net.hosts(GATEWAY)[index]);
            rig.network.routes.retain(|route| route.prefix.to_string() != *subnet);
            rig.network
                .routes
                .push(route(subnet, &[(0, Some(gateways[0])), (1, Some(gateways[1]))]));
            rig.network.neighbours.insert((1, gateways[1]), [2, 1, 0, 0, 0, 1]);
        }
        rig.publish();
        let ports = (0..40).map(|client| each_way(case, rig, &case.udp(client).frame()));
        assert_eq!(ports.collect::<std::collections::BTreeSet<_>>(), [0, 1].into());
    });
}

#[test]
fn a_burst_keeps_its_order_whichever_way_each_packet_takes() {
    each(Case::is_typical, |case, rig| {
        if rig.workers() > 1 {
            return;
        }
        let connection = rig.connect(1);
        let numbered = |len: usize| {
            let packet = match len % 4 {
                0 => Packet { extras: 1, ..connection.client_packet(ACK) },
                1 => case.tcp(len.try_into().unwrap(), SYN),
                _ => connection.client_packet(ACK),
            };
            packet.sized(len).frame()
        };
        let sent = rig.send_raw(&Vec::from_iter((100..200).map(numbered)));
        let lens = sent.iter().map(|frame| frame.len() - ETHERNET_LEN - case.overhead());
        assert_eq!(Vec::from_iter(lens), Vec::from_iter(100..200));
    });
}
