//! `translateFamily`, against RFC 7915. The tests of `nat`'s flows run with it too.

use std::collections::BTreeSet;

use serde_json::json;
use tenbin_forward::DropReason;
use tenbin_lab::plan::{GATEWAY, NOWHERE};
use tenbin_packets::{
    ACK, ETHERNET_LEN, Ip, Packet, SYN, Seen, UDP, checksum, fragments, icmp, proxy, reassemble,
    too_big,
};

use crate::{
    case::{Case, ONE_BACKEND, each, each_quickly},
    rig::{Rig, for_the_slow_path},
};

/// A UDP flow's packet in each direction. Between them they go from either family into the other.
fn both_ways(case: Case, rig: &mut Rig) -> [Packet; 2] {
    let there = rig.forward(&case.udp(1)).ip;
    [case.udp(1), Packet::udp(there.destination(), there.source())]
}

fn from_each_family(case: Case, rig: &mut Rig) -> [Packet; 2] {
    let mut packets = both_ways(case, rig);
    packets.sort_by_key(|packet| packet.from.is_ipv6());
    packets
}

fn ips(frames: &[Vec<u8>]) -> Vec<Ip> {
    frames.iter().map(|frame| Seen::new(frame).ip).collect()
}

#[test]
fn either_path_gives_a_packet_the_other_familys_header_and_keeps_the_rest() {
    each(Case::translates, |case, rig| {
        let connection = rig.connect(1);
        assert_eq!(connection.nat().ip(), case.nat_address());
        let [there, back] = both_ways(case, rig);
        for packet in [there, back, connection.client_packet(ACK), connection.backend_packet(ACK)] {
            for (len, class) in [(61, 0), (1280, 0xb9), (1281, 3), (1480, 0xff)] {
                let packet = Packet { class, hop_limit: 9, ..packet.clone() }.sized(len);
                let padded = [packet.frame(), vec![0xab; 5]].concat();
                let [fast, slow] =
                    [padded.clone(), for_the_slow_path(&padded)].map(|it| rig.forward_frame(&it));
                assert_eq!(case.without_outer_id(&fast.frame), case.without_outer_id(&slow.frame));
                let (ip, is_v4) = (fast.ip, packet.from.is_ipv6());
                assert_eq!(
                    (ip.from.is_ipv4(), ip.class, ip.hop_limit, ip.flow_label),
                    (is_v4, class, 8, 0)
                );
                assert_eq!(
                    (ip.len, ip.data()),
                    (if is_v4 { len - 20 } else { len + 20 }, &packet.payload[..])
                );
                assert_eq!((ip.dont_fragment, ip.fragment), (!is_v4 || len > 1280, None));
            }
            let with_extras = Packet { extras: 2, payload: vec![7; 9], ..packet.clone() };
            let ip = rig.forward(&with_extras).ip;
            assert_eq!(
                (ip.data(), ip.len - ip.payload.len()),
                (&[7; 9][..], if ip.from.is_ipv4() { 20 } else { 40 })
            );
            let error = rig
                .refuse(&Packet { hop_limit: 1, ..packet.clone() }.frame(), DropReason::HopLimit);
            assert_eq!(error.unwrap().ip.to, packet.from.ip());
        }
    });
}

#[test]
fn a_listener_may_have_backends_of_both_families_and_share_them_with_one_that_does_not_translate() {
    each_quickly(Case::translates, |case, rig| {
        let [near, plain] =
            [Case { outer: case.inner, ..case }, Case { inner: case.outer, ..case }];
        let mut listeners = case.listeners(&ONE_BACKEND, &json!({}));
        listeners[0]["backends"] =
            json!([{"address": case.backend(11)}, {"address": near.backend(11)}]);
        rig.set_listeners(listeners);
        let mut ends = BTreeSet::new();
        for (from, client) in
            [case, plain].into_iter().flat_map(|from| (0..200).map(move |client| (from, client)))
        {
            let there = rig.forward(&from.tcp(client, SYN)).ip;
            assert!(ends.insert((there.source(), there.destination())), "a NAT port is used twice");
            let back = rig.forward(&Packet::tcp(there.destination(), there.source(), SYN | ACK)).ip;
            assert_eq!((back.source(), back.destination()), (from.vip(), from.client(client)));
        }
        assert_eq!(BTreeSet::from_iter(ends.iter().map(|(_, backend)| backend)).len(), 2);
    });
}

#[test]
fn what_does_not_fit_is_split_if_its_sender_could_not_help_and_else_answered() {
    each(Case::translates, |case, rig| {
        let [v4, v6] = from_each_family(case, rig);
        let mtu_for = |rig: &mut Rig, packet: &Packet, len| {
            rig.refuse(&packet.clone().sized(len).frame(), DropReason::TooBig).unwrap().ip.icmp().1
        };
        let split = |rig: &mut Rig, packet: Packet, most| {
            let pieces = ips(&rig.send_raw(&[packet.frame()]));
            assert!(pieces.len() == 2 && pieces.iter().all(|piece| piece.len <= most));
            assert_eq!(Seen::new(&reassemble(&pieces)).ip.data(), packet.payload);
        };
        assert_eq!([mtu_for(rig, &v4, 1481), mtu_for(rig, &v6, 1521)], [1480, 1520]);
        rig.forward(&v6.clone().sized(1520));
        let may_split = Packet { dont_fragment: false, ..v4 };
        rig.forward(&may_split.clone().sized(1260));
        split(rig, may_split.sized(1261), 1280);

        rig.network
            .routes
            .iter_mut()
            .filter(|it| it.prefix.addr().is_ipv4())
            .for_each(|it| it.mtu = Some(1000));
        rig.publish();
        assert_eq!(mtu_for(rig, &v6, 1281), 1280);
        split(rig, v6.sized(1280), 1000);
    });
}

#[test]
fn fragments_are_translated_one_by_one_and_a_missing_udp_checksum_is_supplied() {
    each(Case::translates, |case, rig| {
        for packet in both_ways(case, rig) {
            let large = Packet { dont_fragment: false, ..packet }.sized(4000);
            let small = large.clone().sized(101);
            for (packet, has_checksum) in [(&large, true), (&large, false), (&small, false)] {
                let mut frame = packet.frame();
                if !has_checksum && packet.from.is_ipv4() {
                    frame[ETHERNET_LEN + 26..][..2].fill(0);
                }
                // Parsing checks every checksum, and that IPv6 has one.
                let whole = if frame.len() < 1000 {
                    rig.forward_frame(&frame)
                } else {
                    let pieces = fragments(&frame, 7, &[2896..4000, 0..1448, 1448..2896]);
                    Seen::new(&reassemble(&ips(&rig.send_raw(&pieces))))
                };
                assert_eq!((whole.ip.protocol, whole.ip.data()), (UDP, &packet.payload[..]));
            }
        }
    });
}

#[test]
fn a_source_route_is_not_translated() {
    each_quickly(Case::translates, |case, rig| {
        let [v4, _] = from_each_family(case, rig);
        let with_route = |pointer| {
            let mut frame = Packet { extras: 2, ..v4.clone() }.frame();
            let header = &mut frame[ETHERNET_LEN..][..28];
            header[20..].copy_from_slice(&[1, 131, 7, pointer, 203, 0, 113, 9]);
            header[10..12].fill(0);
            let sum = checksum(header);
            header[10..12].copy_from_slice(&sum);
            frame
        };
        rig.refuse(&with_route(4), DropReason::Untranslatable);
        rig.forward_frame(&with_route(8));
    });
}

type Error = ([u8; 2], u32);

/// From sections 4.2 and 5.2: each error's type, code and second word, and what it becomes.
const FROM_IPV4: [(Error, Option<Error>); 12] = [
    (([3, 0], 0), Some(([1, 0], 0))),
    (([3, 2], 0), Some(([4, 1], 6))),
    (([3, 3], 0), Some(([1, 4], 0))),
    (([3, 4], 1400), Some(([2, 0], 1420))),
    (([3, 4], 576), Some(([2, 0], 1280))),
    (([3, 4], 0), Some(([2, 0], 1280))),
    (([3, 13], 0), Some(([1, 1], 0))),
    (([3, 14], 0), None),
    (([11, 1], 0), Some(([3, 1], 0))),
    (([12, 0], 17 << 24), Some(([4, 0], 24))),
    (([12, 0], 4 << 24), None),
    (([12, 1], 0), None),
];
const FROM_IPV6: [(Error, Option<Error>); 9] = [
    (([1, 0], 0), Some(([3, 1], 0))),
    (([1, 1], 0), Some(([3, 10], 0))),
    (([1, 4], 0), Some(([3, 3], 0))),
    (([2, 0], 1400), Some(([3, 4], 1380))),
    (([3, 0], 0), Some(([11, 0], 0))),
    (([4, 0], 7), Some(([12, 0], 8 << 24))),
    (([4, 0], 2), None),
    (([4, 1], 6), Some(([3, 2], 0))),
    (([4, 2], 40), None),
];

#[test]
fn an_error_and_its_quote_reach_the_sender_as_it_would_have_had_them_in_its_own_family() {
    each(Case::translates, |case, rig| {
        for packet in both_ways(case, rig).map(|packet| packet.sized(1450)) {
            let sent = rig.forward(&packet).ip;
            let (errors, router) = match sent.from.is_ipv4() {
                true => (&FROM_IPV4[..], NOWHERE.hosts(GATEWAY)[0]),
                false => (&FROM_IPV6[..], NOWHERE.hosts(GATEWAY)[1]),
            };
            let least = sent.len - sent.payload.len() + 8;
            for (&((kind, word), expected), quoted) in
                errors.iter().zip([least, 500, 1232].into_iter().cycle())
            {
                let frame = icmp(router, sent.from, kind, word, &sent.bytes[..quoted]);
                let Some(expected) = expected else {
                    assert_eq!(rig.refuse(&frame, DropReason::Untranslatable), None);
                    continue;
                };
                let error = rig.forward_frame(&frame).ip;
                let ((kind, word, quote), original) =
                    (error.icmp(), packet.frame().split_off(ETHERNET_LEN));
                assert_eq!(
                    ((kind, word), error.from, error.to),
                    (expected, packet.to.ip(), packet.from.ip())
                );
                assert!(error.len <= if error.to.is_ipv4() { 576 } else { 1280 });
                let (quote, original) = (Ip::parse(quote), Ip::parse(&original));
                assert_eq!(
                    (quote.from, quote.to, quote.len),
                    (original.from, original.to, original.len)
                );
                assert!(quote.payload.len() >= 8 && original.payload.starts_with(&quote.payload));
            }
        }
    });
}

#[test]
fn an_errors_extensions_are_left_out_and_a_quoted_fragment_stays_one() {
    each_quickly(Case::translates, |case, rig| {
        let [v4, v6] = from_each_family(case, rig);
        let router = NOWHERE.hosts(GATEWAY);
        let sent = rig.forward(&v6.sized(300)).ip;
        let body = [&sent.bytes[..128], &[0x20; 12]].concat();
        let error = rig.forward_frame(&icmp(router[0], sent.from, [11, 0], 32 << 16, &body)).ip;
        assert_eq!((error.icmp().1, error.icmp().2.len()), (0, 148));

        let first =
            rig.send_raw(&[Packet { dont_fragment: false, ..v4 }.sized(1400).frame()]).remove(0);
        let error = rig.forward_frame(&too_big(router[1], &first, 1300, 200)).ip;
        assert!(matches!(
            (error.icmp().1, Ip::parse(error.icmp().2).fragment),
            (1272, Some((_, 0, true)))
        ));
    });
}

#[test]
fn a_proxy_header_is_in_the_clients_family_and_errors_leave_room_for_it() {
    each(Case::translates, |case, rig| {
        rig.set_options(&json!({"proxyProtocol": "v2"}));
        let (packet, added) =
            (case.udp(1).sized(1400), if case.is_v4() { 28 + 20 } else { 52 - 20 });
        let sent = rig.forward(&packet);
        let header =
            proxy::Header { protocol: UDP, client: case.client(1), destination: case.vip() };
        assert_eq!(
            (proxy::split(sent.ip.data()), sent.ip.len),
            ((header, &packet.payload[..]), 1400 + added)
        );

        let ours = rig.refuse(&case.udp(1).sized(1490).frame(), DropReason::TooBig).unwrap().ip;
        let theirs = rig
            .forward_frame(&too_big(NOWHERE.host(case.outer, GATEWAY), &sent.frame, 1400, 300))
            .ip;
        assert_eq!(
            [&ours, &theirs].map(|error| error.icmp().1 as usize),
            [1500 - added, 1400 - added]
        );
        let quote = Ip::parse(theirs.icmp().2);
        assert!(!quote.data().is_empty() && packet.payload.starts_with(quote.data()));
    });
}
