//! Packets that don't fit.

use serde_json::json;
use tenbin_forward::{DropReason, Request};
use tenbin_lab::plan::{Family, GATEWAY, RACK};
use tenbin_packets::{ACK, ETHERNET_LEN, Ip, Packet, SYN, Seen, reassemble, too_big};

use crate::case::{Case, each};

/// Checks an error about `offender`, and returns the MTU in it.
#[track_caller]
pub(crate) fn reported_mtu(error: &Seen, offender: &[u8]) -> usize {
    let (offender, (kind, mtu, quote)) = (Ip::parse(&offender[ETHERNET_LEN..]), error.ip.icmp());
    let v4 = offender.from.is_ipv4();
    assert_eq!(kind, if v4 { [3, 4] } else { [2, 0] });
    assert_eq!((error.ip.from, error.ip.to), (offender.to, offender.from));
    assert_eq!((error.ip.class, error.ip.hop_limit, error.ip.flow_label), (0, 64, 0));
    assert!(quote.len() >= 48 && offender.bytes.starts_with(quote));
    assert!(error.ip.len <= if v4 { 576 } else { 1280 });
    mtu as usize
}

#[test]
fn a_packet_that_may_not_be_split_is_answered_with_the_mtu_that_fits() {
    each(Case::keeps_family, |case, rig| {
        rig.set_mtu(1400);
        let (connection, room) = (rig.connect(1), 1400 - case.overhead());
        let packet = Packet { class: 0xb9, extras: 1, ..connection.client_packet(ACK) };
        assert_eq!(rig.forward(&packet.clone().sized(room)).frame.len(), ETHERNET_LEN + 1400);
        let mut offenders = vec![packet.clone().sized(room + 1), packet.sized(1500)];
        offenders.extend(case.is_nat().then(|| connection.backend_packet(ACK).sized(1401)));
        for frame in offenders.iter().map(Packet::frame) {
            assert_eq!(
                reported_mtu(&rig.refuse(&frame, DropReason::TooBig).unwrap(), &frame),
                room
            );
        }
    });
}

#[test]
fn too_big_errors_are_rate_limited() {
    each(Case::keeps_family, |case, rig| {
        let frame = case.udp(1).sized(1501).frame();
        assert_eq!((0..400).filter_map(|_| rig.refuse(&frame, DropReason::TooBig)).count(), 250);
        rig.wait(10);
        assert_eq!((0..40).filter_map(|_| rig.refuse(&frame, DropReason::TooBig)).count(), 10);
    });
}

#[test]
fn no_error_is_sent_about_an_error() {
    each(Case::keeps_family, |case, rig| {
        rig.connect(1);
        let reply = Packet::tcp(case.vip(), case.client(1), ACK).sized(1600).frame();
        let error = too_big(case.client(99).ip(), &reply, 1300, 1600);
        assert_eq!(rig.refuse(&error, DropReason::TooBig), None);
    });
}

#[test]
fn ipv4_without_df_is_fragmented_at_any_size() {
    each(Case::stays_in_v4, |case, rig| {
        rig.set_mtu(1400);
        let room = 1400 - case.overhead();
        for len in (room - 9..room + 18).chain(2 * room - 36..2 * room - 16).chain([9000]) {
            let packet = Packet { dont_fragment: false, ..case.udp(1) }.sized(len);
            let sent = rig.send(&packet.frame());
            assert_eq!(sent.len() > 1, len > room);
            assert!(sent.iter().all(|piece| piece.frame.len() <= ETHERNET_LEN + 1400));
            assert!(sent.iter().all(|piece| case.backend_of(piece) == case.backend_of(&sent[0])));
            assert!(
                sent.iter()
                    .flat_map(|piece| &piece.tunnel)
                    .all(|t| case.outer == Family::V6 || !t.outer.dont_fragment)
            );
            let whole = if len > room {
                Seen::new(&reassemble(sent.iter().map(|piece| &piece.ip)))
            } else {
                sent[0].clone()
            };
            assert_eq!(whole.ip.payload[8..], packet.payload);
        }
    });
}

#[test]
fn later_fragments_carry_only_the_options_that_must_be_copied() {
    each(
        |case| case.is_v4() && case.is_typical(),
        |case, rig| {
            let mut frame =
                Packet { dont_fragment: false, extras: 3, ..case.udp(1) }.sized(2000).frame();
            let header = &mut frame[ETHERNET_LEN..][..32];
            // Record route, which is not copied, then router alert, which is.
            header[20..].copy_from_slice(&[7, 7, 4, 0, 0, 0, 0, 1, 0x94, 4, 0, 0]);
            header[10..12].fill(0);
            let sum = tenbin_packets::checksum(header);
            header[10..12].copy_from_slice(&sum);
            let sent = rig.send(&frame);
            assert_eq!(sent[0].ip.bytes[20..32], frame[ETHERNET_LEN + 20..][..12]);
            assert_eq!(sent[1].ip.bytes[20..32], [1, 1, 1, 1, 1, 1, 1, 1, 0x94, 4, 0, 0]);
        },
    );
}

#[test]
fn a_tunnel_carries_ipv6s_minimum_over_a_path_that_is_too_narrow_for_it() {
    each(
        |case| case.is_tunnel() && !case.is_v4(),
        |case, rig| {
            rig.set_mtu(1290);
            let frame = case.udp(1).sized(1281).frame();
            assert_eq!(
                reported_mtu(&rig.refuse(&frame, DropReason::TooBig).unwrap(), &frame),
                1280
            );

            let frame = case.udp(1).sized(1280).frame();
            let pieces = rig.send(&frame);
            assert!(pieces.len() == 2 && pieces.iter().all(|piece| piece.ip.len <= 1290));
            let whole = Seen::new(&reassemble(pieces.iter().map(|piece| &piece.ip)));
            assert_eq!(
                (whole.tunnel.unwrap().mode, &whole.ip.bytes[..]),
                (case.mode, &frame[ETHERNET_LEN..])
            );
        },
    );
}

#[test]
fn a_routers_error_about_a_tunnel_reaches_the_client_and_is_remembered() {
    each(Case::is_tunnel, |case, rig| {
        let frame = case.udp(1).sized(1420).frame();
        let sent = rig.forward_frame(&frame);
        let (router, backend) = (RACK.host(case.outer, GATEWAY), sent.addressee());
        let relayed = rig.send(&too_big(router, &sent.frame, 1400, 500));
        assert_eq!(reported_mtu(&relayed[0], &frame), 1400 - case.overhead());

        // The shortest quote that a router may give names only the backend.
        let least = if case.outer == Family::V4 { 28 } else { 48 };
        assert_eq!(rig.send(&too_big(router, &sent.frame, 1380, least)), []);
        // Nonsense: the packet would have fitted.
        assert_eq!(rig.send(&too_big(router, &sent.frame, 1500, 500)), []);
        assert_eq!(
            rig.tally().requests,
            [1400, 1380].map(|mtu| Request::LowerPathMtu { backend, mtu })
        );

        rig.network.path_mtus.insert(backend, 1380);
        rig.set_mtu(1500);
        assert_eq!(
            reported_mtu(&rig.refuse(&frame, DropReason::TooBig).unwrap(), &frame),
            1380 - case.overhead()
        );
    });
}

#[test]
fn the_segment_size_is_clamped_wherever_the_option_sits() {
    each(Case::keeps_family, |case, rig| {
        rig.set_listeners(
            case.listeners(&[(11, 1)], &json!({"maxSegmentSize": 1200})).into_iter().take(1),
        );
        for (client, (before, after)) in (0..).zip([
            (vec![2, 4, 0x05, 0xb4], vec![2, 4, 0x04, 0xb0]),
            (vec![3, 3, 7, 2, 4, 0x23, 0x00, 0], vec![3, 3, 7, 2, 4, 0x04, 0xb0, 0]),
            (vec![2, 4, 0x02, 0x18], vec![2, 4, 0x02, 0x18]),
            (vec![1, 1, 4, 2], vec![1, 1, 4, 2]),
        ]) {
            let syn =
                rig.forward(&Packet { tcp_options: before.clone(), ..case.tcp(client, SYN) }).ip;
            assert_eq!(syn.payload[20..], after);
            if case.is_nat() {
                let answer = Packet::tcp(syn.destination(), syn.source(), SYN | ACK);
                assert_eq!(
                    rig.forward(&Packet { tcp_options: before, ..answer }).ip.payload[20..],
                    after
                );
            }
        }
    });
}
