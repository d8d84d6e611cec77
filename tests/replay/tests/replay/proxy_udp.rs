//! A PROXY header in front of each of a client's datagrams.

use serde_json::json;
use tenbin_forward::DropReason;
use tenbin_lab::plan::{GATEWAY, NOWHERE};
use tenbin_packets::{ETHERNET_LEN, Ip, Packet, Seen, UDP, fragments, proxy, reassemble, too_big};

use crate::{
    case::{Case, DRAINED, ONE_BACKEND, each, each_quickly, each_with_spare},
    mtu::reported_mtu,
    proxy_tcp::{header_len, with_header},
    rig::Rig,
};

/// Checks that a backend gets the client's header, and then the datagram's own bytes.
#[track_caller]
fn assert_carries(sent: &Ip, datagram: &Packet) {
    let header = proxy::Header { protocol: UDP, client: datagram.from, destination: datagram.to };
    assert_eq!(proxy::split(sent.data()), (header, &datagram.payload[..]));
}

/// What the backend's kernel makes of all that these frames become.
fn delivered(rig: &mut Rig, frames: &[Vec<u8>]) -> Ip {
    let mut sent: Vec<_> = frames.iter().flat_map(|frame| rig.send(frame)).collect();
    assert!(sent.iter().all(|piece| piece.ip.len <= 1500), "too large");
    sent.sort_by_key(|piece| piece.ip.fragment);
    match &sent[..] {
        [whole] => whole.ip.clone(),
        pieces => Seen::new(&reassemble(pieces.iter().map(|piece| &piece.ip))).ip,
    }
}

#[test]
fn every_datagram_has_a_header_and_replies_have_none() {
    each(Case::is_nat_in_one_family, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let sized = [61, 200, 1500 - header_len(case)].map(|len| case.udp(1).sized(len));
        let odd = Packet { extras: 2, class: 0xb9, ..case.udp(1) }.sized(101);
        for datagram in [case.udp(1), odd].into_iter().chain(sized) {
            let padded = [datagram.frame(), vec![0xab; 5]].concat();
            let request = rig.forward_frame(&padded).ip;
            assert_carries(&request, &datagram);
            assert_eq!(request.data().len(), header_len(case) + datagram.payload.len());
            assert_eq!((request.class, request.hop_limit), (datagram.class, 63));

            let answer = Packet::udp(request.destination(), request.source()).sized(1500);
            let reply = rig.forward(&answer).ip;
            assert_eq!((reply.destination(), reply.data()), (case.client(1), &answer.payload[..]));
            rig.wait(600);
        }
        assert_eq!(rig.traffic().new_flows, 1);
    });
}

#[test]
fn a_header_that_the_client_wrote_is_only_data() {
    each_quickly(Case::is_nat_in_one_family, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let anothers = rig.forward(&case.udp(2)).ip.data().into();
        let datagram = Packet { payload: anothers, ..case.udp(1) };
        assert_carries(&rig.forward(&datagram).ip, &datagram);
    });
}

#[test]
fn an_absent_checksum_stays_absent_and_a_wrong_one_wrong() {
    each_quickly(Case::is_nat_in_one_family, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let mut frame = case.udp(1).sized(100).frame();
        let sound = rig.forward_frame(&frame).ip.udp_checksum();
        *frame.last_mut().unwrap() ^= 1;
        let damaged = rig.send_raw(&[frame.clone()]).remove(0);
        assert_eq!(Ip::parse(&damaged[ETHERNET_LEN..]).udp_checksum(), sound);
        if case.is_v4() {
            frame[ETHERNET_LEN + 26..][..2].fill(0);
            assert_eq!(rig.forward_frame(&frame).ip.udp_checksum(), 0);
        }
    });
}

#[test]
fn a_datagram_that_no_longer_fits_is_answered_with_the_mtu_that_leaves_room() {
    each(Case::is_nat_in_one_family, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let room = 1500 - header_len(case);
        for len in [room + 1, 1500, 1501] {
            let frame = case.udp(1).sized(len).frame();
            assert_eq!(
                reported_mtu(&rig.refuse(&frame, DropReason::TooBig).unwrap(), &frame),
                room
            );
        }
    });
}

#[test]
fn one_whose_sender_could_not_do_better_is_split() {
    each(Case::is_nat_in_one_family, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        // IPv4 without DF may be split on the way, and IPv6 never shrinks below 1,280 bytes.
        let (mtu, lens) = if case.is_v4() {
            (1500, [1473, 1500, 2950, 9000])
        } else {
            (1290, [1239, 1250, 1279, 1280])
        };
        rig.set_mtu(mtu);
        for len in lens {
            let datagram = Packet { dont_fragment: false, ..case.udp(1) }.sized(len);
            let sent = rig.send(&datagram.frame());
            assert!(sent.len() > 1 && sent.iter().all(|piece| piece.ip.len <= mtu.into()));
            assert_carries(
                &Seen::new(&reassemble(sent.iter().map(|piece| &piece.ip))).ip,
                &datagram,
            );
        }
    });
}

#[test]
fn a_datagram_in_fragments_gets_one_header_in_any_order() {
    each(Case::is_nat_in_one_family, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        for (id, ranges) in (0..).zip([
            [0..1200, 1200..2400, 2400..3600],
            [2400..3600, 1200..2400, 0..1200],
            [8..1400, 0..8, 1400..2800],
        ]) {
            let datagram = case.udp(id).sized(2801);
            assert_carries(&delivered(rig, &fragments(&datagram.frame(), id, &ranges)), &datagram);
        }
    });
}

/// A sender's fragments are as large as its MTU allows, so the first has no room for the header.
#[test]
fn also_when_its_first_fragment_fills_the_mtu() {
    each(Case::is_nat_in_one_family, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let (datagram, most) = (case.udp(1).sized(4000), if case.is_v4() { 1480 } else { 1448 });
        let pieces = fragments(&datagram.frame(), 1, &[0..most, most..2 * most, 2 * most..4000]);
        assert_carries(&delivered(rig, &pieces), &datagram);
    });
}

#[test]
fn a_datagram_that_would_pass_the_largest_size_is_never_delivered_whole() {
    each_quickly(Case::is_nat_in_one_family, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let longest = if case.is_v4() { 65_535 } else { 65_535 + 40 };
        let ranges: Vec<_> = (0..55).map(|index| 1200 * index..1200 * (index + 1)).collect();
        let fitting = case.udp(1).sized(longest - header_len(case) - 4);
        assert_carries(&delivered(rig, &fragments(&fitting.frame(), 1, &ranges)), &fitting);

        for (id, short) in (2..).zip([0, header_len(case)]) {
            let pieces = fragments(&case.udp(1).sized(longest - short).frame(), id, &ranges);
            assert!(pieces.iter().flat_map(|piece| rig.send(piece)).count() < pieces.len());
        }
    });
}

#[test]
fn a_routers_error_reaches_the_client_with_its_own_datagram_and_an_mtu_that_leaves_room() {
    each(Case::is_nat_in_one_family, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let (router, frame) = (NOWHERE.host(case.inner, GATEWAY), case.udp(1).sized(1420).frame());
        let sent = rig.forward_frame(&frame).frame;
        let shortest = if case.is_v4() { 28 } else { 48 };
        for quoted in [500, shortest + header_len(case), shortest + 10, shortest] {
            let error = rig.forward_frame(&too_big(router, &sent, 1400, quoted)).ip;
            let (_, mtu, quote) = error.icmp();
            assert_eq!((error.to, mtu as usize), (case.client(1).ip(), 1400 - header_len(case)));
            // QUIC believes an error only if it quotes a packet of its own.
            let (quoted, original) = (Ip::parse(quote), Ip::parse(&frame[ETHERNET_LEN..]));
            assert_eq!((quoted.source(), quoted.destination()), (case.client(1), case.vip()));
            assert!(original.data().starts_with(quoted.data()), "{:02x?}", quoted.data());
        }
    });
}

#[test]
fn an_error_about_a_reply_keeps_its_mtu() {
    each(Case::is_nat_in_one_family, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let request = rig.forward(&case.udp(1)).ip;
        let reply = Packet::udp(request.destination(), request.source()).sized(1450).frame();
        let sent = rig.forward_frame(&reply).frame;
        let error =
            rig.forward_frame(&too_big(NOWHERE.host(case.inner, GATEWAY), &sent, 1400, 300)).ip;
        let (_, mtu, quote) = error.icmp();
        assert_eq!(
            (error.to, mtu, Ip::parse(quote).data()),
            (request.to, 1400, Ip::parse(&reply[ETHERNET_LEN..][..300]).data())
        );
    });
}

#[test]
fn open_flows_follow_the_listeners_setting_at_once() {
    each_quickly(Case::is_nat_in_one_family, |case, rig| {
        let datagram = case.udp(1).sized(100);
        rig.set_backends(&ONE_BACKEND);
        let plain = rig.forward(&datagram).ip;
        with_header(case, rig, &DRAINED);
        let proxied = rig.forward(&datagram).ip;
        assert_carries(&proxied, &datagram);
        rig.serve_with(case, &DRAINED, &json!({}));
        assert_eq!((proxied.source(), rig.forward(&datagram).ip), (plain.source(), plain));
    });
}

#[test]
fn a_spare_sends_the_same_bytes() {
    each_with_spare(Case::is_nat_in_one_family, |case, active, spare| {
        with_header(case, active, &ONE_BACKEND);
        with_header(case, spare, &DRAINED);
        let datagram = case.udp(1).sized(100);
        let before = active.forward(&datagram);
        spare.copy_flows_of(active);
        assert_eq!(spare.forward(&datagram), before);
    });
}
