//! A PROXY header at the start of each connection, in the gap that its SYN's lowered number leaves.

use serde_json::json;
use tenbin_forward::{DropReason, Duty, ProxyHeader, Reports, Sharing, Wanted};
use tenbin_lab::plan::{GATEWAY, NOWHERE};
use tenbin_packets::{
    ACK, FIN, Ip, PSH, Packet, RST, SYN, Seen, TCP, fragments, proxy, reassemble, too_big,
};

use crate::{
    case::{Case, DRAINED, ONE_BACKEND, each, each_quickly, each_with_spare},
    resets::{SWEEP_MILLIS, assert_resets},
    rig::{CLIENT_ISN, Connection, Flood, Rig},
};

/// With some, the numbers wrap before, in or after either family's header.
const ISNS: [u32; 8] = [CLIENT_ISN, u32::MAX, 0, 10, 27, 28, 51, 52];
const TIMESTAMPS: [u8; 12] = [1, 1, 8, 10, 0, 0, 0, 7, 0, 0, 0, 9];

pub(crate) fn header_len(case: Case) -> usize {
    if case.is_v4() { 28 } else { 52 }
}

fn before_header(case: Case, sequence: u32) -> u32 {
    sequence.wrapping_sub(header_len(case).try_into().unwrap())
}

pub(crate) fn with_header(case: Case, rig: &mut Rig, backends: &[(u8, u32)]) {
    rig.serve_with(case, backends, &json!({"proxyProtocol": "v2"}));
}

/// Up to the client's ACK.
fn answered(case: Case, rig: &mut Rig, client: u32, initial: u32) -> Connection {
    let connection = rig.open(case, client, initial);
    let (flags, _, acknowledged) = rig.forward(&connection.syn_ack()).ip.tcp();
    assert_eq!((flags, acknowledged), (SYN | ACK, connection.client_next));
    connection
}

/// `connection` is as the handshake left it.
#[track_caller]
fn assert_is_header(sent: &Seen, connection: &Connection) {
    let (case, ip) = (connection.case, &sent.ip);
    let (client, destination) = (case.client(connection.client), case.vip());
    assert_eq!(
        proxy::split(ip.data()),
        (proxy::Header { protocol: TCP, client, destination }, &[][..])
    );
    assert_eq!(
        (case.backend_of(sent), ip.destination(), ip.source()),
        (11, connection.reply.0, connection.nat())
    );
    let (flags, sequence, acknowledged) = ip.tcp();
    assert_eq!((flags & !PSH, sequence), (ACK, before_header(case, connection.client_next)));
    // SYN cookies need just this number.
    assert_eq!(acknowledged, connection.backend_next);
}

#[track_caller]
fn assert_unchanged(sent: &Seen, packet: &Packet) {
    assert_eq!(sent.ip.tcp(), (packet.flags, packet.sequence, packet.acknowledged));
    assert_eq!(
        (sent.ip.tcp_options(), sent.ip.data()),
        (&packet.tcp_options[..], &packet.payload[..])
    );
}

/// The backend acknowledges the header. From then on, packets pass with only their addresses changed.
#[track_caller]
fn assert_settles(rig: &mut Rig, connection: &Connection) {
    let later = connection.after(300, 5000);
    for packet in [
        connection.backend_packet(ACK),
        connection.client_packet(ACK),
        connection.client_packet(PSH | ACK).sized(1480),
        later.backend_packet(ACK).sized(1480),
        later.client_packet(ACK),
    ] {
        assert_unchanged(&rig.forward(&packet), &packet);
    }
}

/// Plays a client that waits for the backend to speak. Returns the headers sent, with their times.
fn headers_in(rig: &mut Rig, connection: &Connection, millis: u32) -> Vec<u32> {
    let mut times = vec![];
    for time in (10..=millis).step_by(10) {
        for mut sent in rig.wait(10) {
            if sent.ip.destination() == connection.case.client(connection.client) {
                // Only a segment that is outside its window makes it answer (RFC 9293).
                let (flags, sequence, _) = sent.ip.tcp();
                assert!(
                    flags == ACK
                        && connection.backend_next.wrapping_sub(sequence).cast_signed() > 0
                );
                sent = rig.forward(&connection.client_packet(ACK));
            }
            assert_is_header(&sent, connection);
            times.push(time);
        }
    }
    times
}

#[test]
fn the_handshakes_last_ack_becomes_the_header_and_no_later_packet_changes() {
    each(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        for (client, initial) in (0..).zip(ISNS) {
            let syn = rig.forward(&case.tcp(client, SYN).numbers(initial, 0)).ip;
            assert_eq!(syn.tcp(), (SYN, before_header(case, initial), 0));
            let connection = answered(case, rig, client, initial);
            assert_eq!(connection.nat(), syn.source());
            assert_is_header(&rig.forward(&connection.client_packet(ACK)), &connection);
            assert_settles(rig, &connection);
        }
        assert_eq!((rig.run_for(30_000), rig.flows()), (vec![], ISNS.len()));
    });
}

#[test]
fn a_last_ack_with_data_or_a_fin_follows_the_header_unchanged() {
    each(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let shapes = [(PSH | ACK, 101, 0), (ACK, 1480, 0), (ACK, 1480, 2), (FIN | ACK, 0, 0)];
        for (client, (flags, len, extras)) in (0..).zip(shapes) {
            let connection = answered(case, rig, client, u32::MAX - client);
            let packet = Packet {
                extras,
                tcp_options: TIMESTAMPS.into(),
                ..connection.client_packet(flags)
            };
            let packet = if len == 0 { packet } else { packet.sized(len) };
            let [header, own] = &rig.send(&packet.frame())[..] else { panic!("not two packets") };
            assert_is_header(header, &connection);
            assert_unchanged(own, &packet);
            // A backend that agreed to timestamps may drop a segment without one (RFC 7323).
            assert_eq!(header.ip.tcp_options(), TIMESTAMPS);
        }
    });
}

#[test]
fn options_padding_and_extension_headers_survive_in_the_handshake() {
    each(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        for extras in [0, 3] {
            let offer = [&[2, 4, 5, 0xb4, 4, 2, 1, 1], &TIMESTAMPS[..]].concat();
            let syn = Packet { extras, tcp_options: offer.clone(), ..case.tcp(extras.into(), SYN) };
            let syn = rig.forward(&syn.numbers(CLIENT_ISN, 0));
            let connection = Connection::begun_by(case, extras.into(), CLIENT_ISN, &syn);
            let syn_ack =
                rig.forward(&Packet { extras, tcp_options: offer.clone(), ..connection.syn_ack() });
            assert_eq!([syn.ip.tcp_options(), syn_ack.ip.tcp_options()], [&offer; 2]);

            let ack =
                Packet { extras, tcp_options: TIMESTAMPS.into(), ..connection.client_packet(ACK) };
            let header = rig.send(&[ack.frame(), vec![0xab; 7]].concat()).remove(0);
            assert_is_header(&header, &connection);
            assert_eq!(header.ip.tcp_options(), TIMESTAMPS);
        }
    });
}

#[test]
fn a_syns_data_is_cut_so_that_the_client_cannot_write_its_own_header() {
    each(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        for (client, len) in (0..).zip([61, 200, 1480]) {
            let syn = rig.forward(&case.tcp(client, SYN).numbers(CLIENT_ISN, 0).sized(len));
            assert_eq!((syn.ip.tcp().1, syn.ip.data()), (before_header(case, CLIENT_ISN), &[][..]));
            let connection = answered(case, rig, client, CLIENT_ISN);
            assert_is_header(&rig.forward(&connection.client_packet(ACK)), &connection);
            assert_settles(rig, &connection);
        }
    });
}

#[test]
fn nor_can_it_by_sending_into_the_gap() {
    each_quickly(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let mut client = 0;
        for back in [1, 20, 28, 52, 53, 1000] {
            for (flags, skipped) in [(ACK, 0), (ACK, 500), (0, 0), (FIN | ACK, 0), (SYN | ACK, 0)] {
                client += 1;
                let connection = answered(case, rig, client, CLIENT_ISN);
                let early =
                    connection.after(0_u32.wrapping_sub(back), skipped).client_packet(flags);
                let frame = early.sized(1200).frame();
                let pieces = fragments(&frame, client, &[0..24, 24..1200]);
                // Before the first header, and after one that may have been lost.
                for _ in 0..2 {
                    let mut sent = rig.send(&frame);
                    let in_pieces: Vec<_> =
                        pieces.iter().flat_map(|piece| rig.send(piece)).collect();
                    assert!(
                        in_pieces
                            .iter()
                            .all(|seen| seen.ip.fragment.is_none_or(|(_, at, _)| at > 0))
                    );
                    sent.extend(in_pieces.into_iter().filter(|seen| seen.ip.fragment.is_none()));
                    sent.retain(|seen| !seen.ip.data().is_empty());
                    sent.iter().for_each(|seen| assert_is_header(seen, &connection));
                    rig.forward(&connection.client_packet(ACK));
                }
            }
        }
    });
}

#[test]
fn nor_by_a_syn_in_fragments() {
    each_quickly(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let frame = case.tcp(1, SYN).numbers(CLIENT_ISN, 0).sized(300).frame();
        let sent = rig.send_raw(&fragments(&frame, 1, &[0..24, 24..300]));
        for ip in sent.iter().map(|frame| Seen::new(frame).ip) {
            assert!(
                ip.fragment.map_or_else(|| ip.data().is_empty(), |(_, at, _)| at > 0),
                "{ip:?}"
            );
        }
    });
}

#[test]
fn nor_by_a_syn_on_a_connection_that_the_backend_has_given_up() {
    each_quickly(Case::is_nat, |case, rig| {
        // The first has no header, and the second has had its own.
        rig.set_backends(&ONE_BACKEND);
        rig.connect(1);
        with_header(case, rig, &ONE_BACKEND);
        rig.connect(2);
        for client in [1, 2] {
            let again = answered(case, rig, client, CLIENT_ISN);
            let sent = rig.send(&again.client_packet(ACK).frame());
            assert_is_header(sent.iter().find(|seen| seen.ip.tcp().0 != RST).unwrap(), &again);
            assert_settles(rig, &again);
        }

        rig.serve_with(case, &ONE_BACKEND, &json!({"proxyProtocol": "v2", "maxFlows": 2}));
        for initial in [CLIENT_ISN, 5] {
            let syn = case.tcp(2, SYN).numbers(initial, 0).frame();
            assert_eq!(rig.refuse(&syn, DropReason::MaxFlows), None);
        }
    });
}

/// Linux's cookie still holds when the same amount is added to both numbers.
#[test]
fn nor_by_moving_a_syn_cookie_past_the_gap() {
    each_quickly(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let len = u32::try_from(header_len(case)).unwrap();
        let moves = [(0, len), (0, len - 3), (0, len + 3), (9000, 9000 + len)];
        for (client, (uploaded, downloaded)) in (0..).zip(moves) {
            let connection = answered(case, rig, client, CLIENT_ISN);
            let moved = connection.after(uploaded, downloaded).client_packet(ACK).sized(200);
            let gap = before_header(case, connection.client_next);
            assert!(rig.send(&moved.frame()).iter().all(|sent| sent.ip.tcp().1 == gap));
        }
        assert_eq!(rig.dropped(DropReason::AwaitingProxyHeader), moves.len());
    });
}

#[test]
fn a_first_segment_in_fragments_follows_the_header() {
    each(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let connection = answered(case, rig, 1, CLIENT_ISN);
        let packet = connection.client_packet(ACK).sized(2000);
        let sent = rig.send_raw(&fragments(&packet.frame(), 1, &[1200..2400, 0..1200]));
        let (pieces, whole): (Vec<_>, Vec<_>) =
            sent.iter().map(|frame| Seen::new(frame)).partition(|seen| seen.ip.fragment.is_some());
        assert_eq!(whole.len(), 1);
        assert_is_header(&whole[0], &connection);
        assert_unchanged(&Seen::new(&reassemble(pieces.iter().map(|piece| &piece.ip))), &packet);
    });
}

#[test]
fn a_lost_header_goes_again_with_each_of_the_clients_packets() {
    each(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        for (client, initial) in (0..).zip(ISNS) {
            let connection = answered(case, rig, client, initial);
            rig.forward(&connection.client_packet(ACK));
            for uploaded in [0, 1000, 0] {
                let packet = connection.after(uploaded, 0).client_packet(ACK).sized(1060);
                let [header, own] = &rig.send(&packet.frame())[..] else {
                    panic!("not two packets")
                };
                assert_is_header(header, &connection);
                assert_unchanged(own, &packet);
            }
            assert_settles(rig, &connection.after(2000, 0));
        }
    });
}

#[test]
fn and_for_a_silent_client_ever_less_often_until_the_backend_has_it() {
    each(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let connection = answered(case, rig, 1, CLIENT_ISN);
        rig.forward(&connection.client_packet(ACK));
        let times = headers_in(rig, &connection, 8000);
        // From then on, the sweep adds one a second.
        assert!(times.starts_with(&[100, 200, 400, 800]) && times.len() <= 14, "{times:?}");
        assert_settles(rig, &connection);
        assert_eq!(rig.run_for(60_000), []);
    });
}

#[test]
fn but_not_for_ever() {
    each_quickly(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let connection = answered(case, rig, 1, CLIENT_ISN);
        rig.forward(&connection.client_packet(ACK));
        assert!(headers_in(rig, &connection, 60_000).last().unwrap() < &40_000);
    });
}

#[test]
fn a_backend_that_still_has_the_ports_last_connection_acknowledges_no_header() {
    each_quickly(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let stale = rig.open(case, 1, CLIENT_ISN).after(9_000_000, 9_000_000);
        rig.forward(&stale.backend_packet(ACK));
        rig.forward(&stale.client_packet(RST));
        let connection = answered(case, rig, 1, CLIENT_ISN);
        assert_is_header(&rig.forward(&connection.client_packet(ACK)), &connection);
    });
}

#[test]
fn a_reset_of_data_that_overtook_the_header_does_not_reach_the_client() {
    each_quickly(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let connection = answered(case, rig, 1, CLIENT_ISN);
        rig.send(&connection.client_packet(ACK).sized(200).frame());
        // A SYN cookie holds only for the first byte.
        let reset = connection.backend_packet(RST).frame();
        assert_eq!(rig.refuse(&reset, DropReason::AwaitingProxyHeader), None);
        assert_eq!(headers_in(rig, &connection, 100), [100]);
        assert_settles(rig, &connection);
        rig.forward_frame(&reset);
    });
}

#[test]
fn the_headers_of_many_silent_clients_are_all_repeated() {
    each_quickly(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let mut waiting: Vec<_> =
            (0..2000).map(|client| answered(case, rig, client, CLIENT_ISN)).collect();
        waiting.iter().for_each(|connection| drop(rig.forward(&connection.client_packet(ACK))));
        for _ in 0..500 {
            for sent in rig.wait(10) {
                let is_for = |c: &mut Connection| {
                    sent.ip.source() == c.nat() || sent.ip.destination() == case.client(c.client)
                };
                waiting.extract_if(.., is_for).for_each(|connection| rig.assert_alive(&connection));
            }
        }
        assert_eq!(waiting.len(), 0);
    });
}

#[test]
fn the_client_never_sees_an_acknowledgement_from_before_its_first_byte() {
    each(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        for (client, initial) in (0..).zip(ISNS) {
            let connection = answered(case, rig, client, initial);
            rig.forward(&connection.client_packet(ACK));
            // The header is lost: the backend repeats itself, and then has only a part of it.
            let start = before_header(case, connection.client_next);
            let short = |part| {
                connection
                    .backend_packet(ACK)
                    .numbers(connection.backend_next, start.wrapping_add(part))
            };
            for packet in [connection.syn_ack(), short(0), short(16)] {
                let sent = rig.send(&packet.frame());
                let mut to_client = sent.iter().filter(|seen| seen.ip.source() == case.vip());
                assert_eq!(to_client.next().unwrap().ip.tcp().2, connection.client_next);
            }
            assert_is_header(&rig.forward(&connection.client_packet(ACK)), &connection);
            assert_settles(rig, &connection);
        }
    });
}

#[test]
fn a_backends_refusal_and_a_clients_abort_have_numbers_that_the_other_accepts() {
    each(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let refused = rig.open(case, 1, CLIENT_ISN);
        let refusal = Packet { flags: RST | ACK, sequence: 0, ..refused.syn_ack() };
        assert_eq!(rig.forward(&refusal).ip.tcp(), (RST | ACK, 0, CLIENT_ISN + 1));

        // The backend still expects the header's first byte.
        let aborted = answered(case, rig, 2, CLIENT_ISN);
        let reset = rig.forward(&aborted.client_packet(RST)).ip.tcp();
        assert_eq!((reset.0, reset.1), (RST, before_header(case, aborted.client_next)));
        assert_eq!((rig.run_for(70_000), rig.flows()), (vec![], 0));
    });
}

#[test]
fn a_forged_handshake_draws_no_header_and_no_repeats() {
    each_quickly(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let forged = answered(case, rig, 1, CLIENT_ISN).after(0, 77_777);
        let sent = rig.send(&forged.client_packet(ACK).frame());
        assert!(sent.len() <= 1);
        assert_eq!((rig.run_for(25_000), rig.flows()), (vec![], 0));
    });
}

#[test]
fn a_flow_that_waits_for_its_header_to_arrive_is_proven_and_is_reset_at_its_end() {
    each_quickly(Case::is_nat, |case, rig| {
        rig.resize_in_all(1000);
        with_header(case, rig, &ONE_BACKEND);
        let [settled, waiting] = [1, 2].map(|client| answered(case, rig, client, CLIENT_ISN));
        rig.assert_alive(&settled);
        rig.forward(&waiting.client_packet(ACK));
        rig.flood(case, Flood::Udp, 0..3000);
        assert_is_header(&rig.forward(&waiting.client_packet(ACK)), &waiting);

        with_header(case, rig, &[(12, 1)]);
        let waiting = waiting.after(before_header(case, 0), 0);
        assert_resets(&rig.run_for(SWEEP_MILLIS), &[settled, waiting]);
    });
}

#[test]
fn an_error_about_the_syn_quotes_the_clients_own_number() {
    each(Case::is_nat_in_one_family, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let router = NOWHERE.host(case.inner, GATEWAY);
        let syn = rig.forward(&case.tcp(1, SYN).numbers(CLIENT_ISN, 0)).frame;
        let connection = rig.connect(2);
        let data = rig.forward(&connection.after(10, 0).client_packet(ACK).sized(1480)).frame;
        for (client, offender, sequence) in [(1, syn, CLIENT_ISN), (2, data, CLIENT_ISN + 11)] {
            let error = rig.forward_frame(&too_big(router, &offender, 1400, 100)).ip;
            let (mtu, quote) = (error.icmp().1, Ip::parse(error.icmp().2));
            assert_eq!((quote.source(), quote.tcp().1, mtu), (case.client(client), sequence, 1400));
        }
    });
}

#[test]
fn a_new_connection_on_an_open_tuple_gets_its_own_header_and_a_forged_syn_harms_nothing() {
    each(Case::is_nat, |case, rig| {
        with_header(case, rig, &ONE_BACKEND);
        let [lost, live] = [1, 2].map(|client| rig.connect(client));
        let [new, _] = [lost, live].map(|old| answered(case, rig, old.client, 5));
        let sent = rig.send(&new.client_packet(ACK).frame());
        let (resets, headers): (Vec<_>, Vec<_>) =
            sent.iter().partition(|seen| seen.ip.tcp().0 & RST != 0);
        assert!(headers.len() == 1 && resets.iter().all(|reset| reset.ip.source() == lost.nat()));
        assert_is_header(headers[0], &new);
        [new, live].iter().for_each(|connection| assert_settles(rig, connection));
    });
}

#[test]
fn a_connection_keeps_the_setting_that_its_syn_found() {
    each_quickly(Case::is_nat, |case, rig| {
        rig.set_backends(&ONE_BACKEND);
        let (plain, begun_plain) = (rig.connect(1), rig.open(case, 2, CLIENT_ISN));
        with_header(case, rig, &ONE_BACKEND);
        let repeated = rig.forward(&case.tcp(2, SYN).numbers(CLIENT_ISN, 0));
        assert_eq!(repeated.ip.tcp().1, CLIENT_ISN);
        assert_unchanged(&rig.forward(&begun_plain.syn_ack()), &begun_plain.syn_ack());
        let ack = begun_plain.client_packet(ACK);
        assert_unchanged(&rig.forward(&ack), &ack);

        let (proxied, _) = (rig.connect(3), rig.open(case, 4, CLIENT_ISN));
        rig.set_backends(&ONE_BACKEND);
        let begun = answered(case, rig, 4, CLIENT_ISN);
        assert_is_header(&rig.forward(&begun.client_packet(ACK)), &begun);
        [plain, begun_plain, proxied, begun].iter().for_each(|each| assert_settles(rig, each));
    });
}

fn with_spare(test: impl Fn(Case, &mut Rig, &mut Rig)) {
    each_with_spare(Case::is_nat, |case, active, spare| {
        with_header(case, active, &ONE_BACKEND);
        with_header(case, spare, &DRAINED);
        test(case, active, spare);
    });
}

#[test]
fn a_spare_can_take_over_at_each_step_of_the_handshake() {
    with_spare(|case, active, spare| {
        for (client, initial) in (0..).step_by(3).zip(ISNS) {
            let opening = active.open(case, client, initial);
            let [answered, sent] =
                [1, 2].map(|next| answered(case, active, client + next, initial));
            active.forward(&sent.client_packet(ACK));
            spare.copy_flows_of(active);
            assert_eq!(spare.forward(&opening.syn_ack()).ip.tcp().2, opening.client_next);
            for connection in [opening, answered, sent] {
                assert_is_header(&spare.forward(&connection.client_packet(ACK)), &connection);
                assert_settles(spare, &connection);
            }
        }
    });
}

#[test]
fn a_spare_repeats_a_lost_header_for_a_silent_client_but_not_while_it_stands_by() {
    with_spare(|case, active, spare| {
        let connection = answered(case, active, 1, CLIENT_ISN);
        active.forward(&connection.client_packet(ACK));
        spare.set_duty(Duty::Standby);
        assert_eq!([spare.copy_flows_of(active), spare.run_for(500)].concat(), []);
        spare.set_duty(Duty::Sole);
        assert!(!headers_in(spare, &connection, 4000).is_empty());
        assert_settles(spare, &connection);
    });
}

#[test]
fn a_spare_that_missed_the_headers_acknowledgement_does_no_harm() {
    with_spare(|case, active, spare| {
        let connection = answered(case, active, 1, CLIENT_ISN);
        active.forward(&connection.client_packet(ACK));
        spare.copy_flows_of(active);
        let later = connection.after(5_000_000, 9_000_000);
        let packet = later.client_packet(ACK).sized(500);
        let sent = spare.send(&packet.frame());
        assert_unchanged(sent.last().unwrap(), &packet);
        // A repeat lies in the gap, where the backend takes it for an old duplicate.
        let gap = before_header(case, connection.client_next);
        assert!(sent[..sent.len() - 1].iter().all(|repeat| repeat.ip.tcp().1 == gap));
        assert_settles(spare, &later);
    });
}

#[test]
fn peers_hear_of_the_acknowledgement_and_then_need_no_detail() {
    with_spare(|_, active, spare| {
        active.share(Sharing { reports: Reports::Established, ..Sharing::default() });
        let connections = [1, 2].map(|client| active.connect(client));
        let told = active.take_events().into_iter().filter(|event| event.is_for_peers);
        let progress: Vec<_> = told.map(|event| event.record.detail().proxy_header).collect();
        assert_eq!(progress, [ProxyHeader::Pending, ProxyHeader::Acknowledged].repeat(2));

        spare.adopt(&active.scan(Wanted::All)[..1]);
        spare.copy_flows_of(active);
        assert_eq!(spare.run_for(2000), []);
        for packet in connections.map(|connection| connection.client_packet(ACK)) {
            assert_unchanged(&spare.forward(&packet), &packet);
        }
    });
}
