//! `nat` and `l2` are a hop; a tunnel leaves the packet inside it alone.

use tenbin_forward::DropReason;
use tenbin_lab::plan::{GATEWAY, NOWHERE};
use tenbin_packets::{
    ACK, ETHERNET_LEN, Ip, PORT_MAC, Packet, SYN, fragments, set_hop_limit, too_big,
};

use crate::{
    case::{Case, each, each_quickly},
    rig::Rig,
    unreachable::kind_of_error,
};

fn is_a_hop(case: Case) -> bool {
    !case.is_tunnel()
}

/// Packets that open a flow, that take the fast path and that take the slow one, both ways.
fn specimens(case: Case, rig: &mut Rig, client: u32) -> Vec<Packet> {
    let connection = rig.connect(client);
    let mut all = vec![
        case.tcp(client + 1000, SYN),
        case.udp(client),
        case.udp(client),
        connection.client_packet(ACK),
        Packet { extras: 1, ..connection.client_packet(ACK) },
    ];
    if case.is_nat() {
        all.extend([0, 1].map(|extras| Packet { extras, ..connection.backend_packet(ACK) }));
    }
    all
}

#[test]
fn each_packet_loses_one() {
    each(is_a_hop, |case, rig| {
        for hop_limit in [2, 64, 128, 255] {
            for packet in specimens(case, rig, hop_limit.into()) {
                let sent = rig.forward(&Packet { hop_limit, ..packet });
                assert_eq!(sent.ip.hop_limit, hop_limit - 1);
            }
        }
    });
}

#[test]
fn so_do_fragments_pieces_of_a_split_packet_and_errors() {
    each(is_a_hop, |case, rig| {
        rig.connect(1);
        let large = Packet { dont_fragment: false, ..case.udp(1) }.sized(2000).frame();
        let reply = Packet::tcp(case.vip(), case.client(1), ACK).frame();
        let mut frames = fragments(&large, 1, &[0..1200, 1200..2400]);
        frames.push(too_big(NOWHERE.host(case.inner, GATEWAY), &reply, 1300, 100));
        frames.extend(case.is_v4().then_some(large));
        let sent = frames.iter().flat_map(|frame| rig.send(frame));
        let hop_limits: Vec<_> = sent.map(|seen| seen.ip.hop_limit).collect();
        assert_eq!(hop_limits, vec![63; if case.is_v4() { 5 } else { 3 }]);
    });
}

#[test]
fn a_packet_with_none_to_lose_is_dropped_and_its_sender_told() {
    each(is_a_hop, |case, rig| {
        for hop_limit in [1, 0] {
            for packet in specimens(case, rig, hop_limit.into()) {
                let frame = Packet { hop_limit, ..packet.clone() }.frame();
                let error = rig.refuse(&frame, DropReason::HopLimit).expect("an error");
                let time_exceeded = if packet.from.is_ipv4() { 11 } else { 3 };
                assert_eq!(kind_of_error(&error, &frame), [time_exceeded, 0]);
            }
        }
    });
}

#[test]
fn errors_keep_to_a_budget_and_none_is_about_an_error() {
    each_quickly(is_a_hop, |case, rig| {
        let connection = rig.connect(1);
        let reply = Packet::tcp(case.vip(), case.client(1), ACK).frame();
        let mut error = too_big(NOWHERE.host(case.inner, GATEWAY), &reply, 1300, 100);
        set_hop_limit(&mut error, 1);
        assert_eq!(rig.refuse(&error, DropReason::HopLimit), None);

        let frame = Packet { hop_limit: 1, ..connection.client_packet(ACK) }.frame();
        assert_eq!((0..400).filter_map(|_| rig.refuse(&frame, DropReason::HopLimit)).count(), 250);
    });
}

#[test]
fn a_loop_through_a_backend_that_routes_the_vip_back_ends() {
    each_quickly(
        |case| case.mode == "l2",
        |case, rig| {
            let (mut frame, mut rounds) = (case.udp(1).frame(), 0);
            while Ip::parse(&frame[ETHERNET_LEN..]).to == case.vip().ip() && rounds < 100 {
                frame[..6].copy_from_slice(&PORT_MAC);
                (frame, rounds) = (rig.send(&frame).remove(0).frame, rounds + 1);
            }
            assert_eq!((rounds, rig.dropped(DropReason::HopLimit)), (64, 1));
        },
    );
}

#[test]
fn a_tunnel_carries_a_packet_on_its_last_hop_unchanged() {
    each_quickly(Case::is_tunnel, |case, rig| {
        for packet in specimens(case, rig, 1) {
            let frame = Packet { hop_limit: 1, ..packet }.frame();
            assert_eq!(rig.forward_frame(&frame).ip.bytes, frame[ETHERNET_LEN..]);
        }
    });
}
