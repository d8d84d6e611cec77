//! Fragments in any order, and fragments that never add up.

use std::{collections::BTreeSet, ops::Range};

use tenbin_forward::{DropReason, HeapBuffer, Pipeline};
use tenbin_packets::{ACK, Packet, Seen, fragments, reassemble};

use crate::{
    case::{Case, each},
    rig::Rig,
};

const THIRDS: [Range<usize>; 3] = [0..1200, 1200..2400, 2400..3600];
const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

/// Checks that the pieces go just where a small packet of the same flow goes, and arrive whole.
fn assert_follows_flow(rig: &mut Rig, packet: &Packet, id: u32, order: [usize; 3]) {
    let large = packet.clone().sized(3000);
    let pieces = fragments(&large.frame(), id, &THIRDS);
    let sent: Vec<_> = order.iter().flat_map(|&index| rig.send(&pieces[index])).collect();
    let small = rig.forward(packet);
    assert_eq!(sent.len(), 3);
    assert!(
        sent.iter().all(|s| (s.next_hop(), s.addressee()) == (small.next_hop(), small.addressee()))
    );
    let whole = Seen::new(&reassemble(sent.iter().map(|piece| &piece.ip))).ip;
    assert_eq!((whole.source(), whole.destination()), (small.ip.source(), small.ip.destination()));
    assert!(whole.payload.ends_with(&large.payload));
}

#[test]
fn fragments_in_any_order_go_where_their_flow_goes() {
    each(Case::any, |case, rig| {
        for (client, order) in (0..).zip(ORDERS) {
            // A new UDP flow, whose first packet is in pieces, and an established TCP one.
            assert_follows_flow(rig, &case.udp(client), client, order);
            let connection = rig.connect(client);
            assert_follows_flow(rig, &connection.client_packet(ACK), 100 + client, order);
            if case.is_nat() {
                let request = rig.forward(&case.udp(client)).ip;
                assert_follows_flow(
                    rig,
                    &Packet::udp(request.destination(), request.source()),
                    client,
                    order,
                );
                assert_follows_flow(rig, &connection.backend_packet(ACK), 100 + client, order);
            }
        }
        assert_eq!(rig.held(), 0);
    });
}

#[test]
fn fragments_follow_the_pin_and_not_the_hash() {
    each(Case::any, |case, rig| {
        let pinned = rig.backend_for(&case.udp(1));
        rig.set_backends(&[(pinned, 0), (20, 1)]);
        assert_follows_flow(rig, &case.udp(1), 1, [2, 1, 0]);
        assert_eq!(rig.backend_for(&case.udp(1)), pinned);
    });
}

#[test]
fn nat_gives_clients_that_share_a_fragment_id_different_ones() {
    each(Case::is_nat, |case, rig| {
        let ids = (0..10).map(|client| {
            let sent = rig.send_raw(&fragments(&case.udp(client).sized(3000).frame(), 7, &THIRDS));
            Seen::new(&sent[0]).ip.fragment.unwrap().0
        });
        assert_eq!(ids.collect::<BTreeSet<_>>().len(), 10);
    });
}

#[test]
fn an_overlap_drops_the_whole_datagram_and_a_duplicate_only_itself() {
    each(Case::any, |case, rig| {
        let frame = case.udp(1).sized(3000).frame();
        for (id, ranges) in (0..).zip([
            [0..1200, 1192..2400, 1200..2400, 2400..3600],
            [1200..2400, 0..1208, 0..1200, 2400..3600],
            [0..1200, 0..600, 1200..2400, 2400..3600],
        ]) {
            assert!(fragments(&frame, id, &ranges).iter().all(|piece| rig.send(piece).is_empty()));
        }
        // A piece beyond the one that says it is the last.
        rig.send(&fragments(&case.udp(1).sized(1500).frame(), 3, &THIRDS[1..2])[0]);
        rig.send(&fragments(&frame, 3, &THIRDS[2..])[0]);
        assert_eq!((rig.dropped(DropReason::FragmentOverlap), rig.held()), (14, 0));

        let pieces = fragments(&frame, 9, &THIRDS);
        assert_eq!([0, 1, 1, 2].iter().flat_map(|&index| rig.send(&pieces[index])).count(), 3);
        assert_eq!(rig.dropped(DropReason::FragmentDuplicate), 1);
    });
}

#[test]
fn a_first_fragment_must_hold_the_whole_tcp_header() {
    each(Case::is_typical, |case, rig| {
        let tiny = fragments(&case.tcp(1, ACK).sized(200).frame(), 1, &[0..8, 8..200]);
        rig.refuse(&tiny[0], DropReason::Malformed);
        assert_eq!(rig.send(&tiny[1]), []);
        rig.wait(1999);
        assert_eq!(rig.held(), 1);
        rig.wait(1);
        assert_eq!((rig.held(), rig.dropped(DropReason::FragmentTimeout)), (0, 1));
    });
}

#[test]
fn a_flood_of_unfinished_datagrams_is_bounded_and_blocks_nothing() {
    each(Case::is_typical, |case, rig| {
        let frame = case.udp(1).sized(200).frame();
        for id in 0..12_000 {
            // Single pieces fill the datagrams first, and several at a time the packets.
            rig.send_raw(&fragments(
                &frame,
                id,
                &[8..16, 24..32, 40..48, 56..64][..if id < 6000 { 1 } else { 4 }],
            ));
            assert!(rig.held() <= rig.workers() * Pipeline::<HeapBuffer>::MAX_HELD);
            if id % 1000 == 999 {
                assert_follows_flow(rig, &case.udp(id), 60_000, [1, 2, 0]);
            }
        }
        assert!(rig.dropped(DropReason::FragmentLimit) > 20_000);
        rig.wait(2000);
        assert_eq!(rig.held(), 0);
    });
}
