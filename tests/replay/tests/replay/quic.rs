//! Routing by the server IDs in QUIC connection IDs.

use serde_json::{Value, json};
use tenbin_forward::{DropReason, Health};
use tenbin_packets::Packet;

use crate::case::{Case, FOUR_BACKENDS, each_quickly, each_with_spare};

fn quic(len: usize) -> Value {
    json!({"quic": {"serverIdLength": len}, "healthCheck": {}})
}

/// The configuration's byte, the server ID and a nonce.
fn connection_id(backend: u8, len: usize) -> Vec<u8> {
    [&[0x27], &vec![backend; len][..], &[1, 2, 3, 4]].concat()
}

fn short(case: Case, client: u32, id: &[u8]) -> Packet {
    Packet { payload: [&[0x43], id, &[0xee; 20]].concat(), ..case.udp(client) }
}

fn long(case: Case, client: u32, id: &[u8]) -> Packet {
    let start = [0xe3, 0, 0, 0, 1, id.len().try_into().unwrap()];
    Packet { payload: [&start, id, &[0], &[0xee; 20]].concat(), ..case.udp(client) }
}

#[test]
fn a_client_reaches_the_backend_that_it_names_from_any_address_and_whatever_its_tuple_has() {
    each_quickly(Case::any, |case, rig| {
        for (first, len) in [(0, 1), (100, 3), (200, 15)] {
            rig.set_options(&quic(len));
            // Each tuple has one backend's packets first, and then every other's.
            for (client, (backend, _)) in
                (first..first + 6).flat_map(|client| FOUR_BACKENDS.map(|b| (client, b)))
            {
                let backend = 11 + (backend + u8::try_from(client % 4).unwrap()) % 4;
                let id = connection_id(backend, len);
                for packet in
                    [short(case, client, &id), short(case, client, &id), long(case, client, &id)]
                {
                    let sent = rig.forward(&packet);
                    assert_eq!(case.backend_of(&sent), backend);
                    if case.is_nat() {
                        let back =
                            rig.forward(&Packet::udp(sent.ip.destination(), sent.ip.source())).ip;
                        assert_eq!(back.destination(), case.client(client));
                    }
                }
            }
        }
        assert_eq!(rig.flows(), 18 * if case.is_nat() { 4 } else { 1 });
        rig.wait(100_000);
        assert_eq!(rig.flows(), 0);
    });
}

#[test]
fn a_tuples_second_flow_keeps_its_nat_port_when_its_first_has_ended() {
    each_quickly(Case::is_typical, |case, rig| {
        rig.set_options(&quic(1));
        rig.forward(&short(case, 1, &connection_id(11, 1)));
        let second = short(case, 1, &connection_id(12, 1));
        let source = rig.forward(&second).ip.source();
        for _ in 0..10 {
            rig.wait(20_000);
            assert_eq!(rig.forward(&second).ip.source(), source);
        }
        assert_eq!(rig.flows(), 1);
    });
}

#[test]
fn an_id_that_names_no_backend_falls_back_to_the_flow_table_and_then_the_hash() {
    each_quickly(Case::is_typical, |case, rig| {
        rig.set_options(&quic(2));
        let named = connection_id(11, 2);
        let unroutable = [&[0xe7], &named[1..]].concat();
        for client in 0..24 {
            let by_hash =
                rig.tables().explain(tenbin_slice::Protocol::Udp, case.client(client), case.vip());
            let nameless = [
                short(case, client, &connection_id(99, 2)),
                short(case, client, &[0x27, 11, 12]),
                short(case, client, &unroutable),
                long(case, client, &named[..2]),
                long(case, client, &[]),
                Packet { payload: vec![0x43, 0x27, 11], ..case.udp(client) },
                Packet { payload: vec![0xe3, 0, 0, 0, 1, 20, 0x27, 11, 11], ..case.udp(client) },
                case.udp(client),
            ];
            let expected = match client % 2 {
                0 => case.backend(rig.backend_for(&short(case, client, &connection_id(14, 2)))),
                _ => by_hash.unwrap().backend.ip(),
            };
            for packet in nameless.iter().cycle().skip(client as usize / 2).take(nameless.len()) {
                assert_eq!(case.backend(rig.backend_for(packet)), expected, "{packet:?}");
            }
        }
    });
}

#[test]
fn a_drained_backend_keeps_its_connections_but_gets_no_new_one_and_one_that_is_down_neither() {
    each_quickly(Case::is_typical, |case, rig| {
        let mut options = quic(1);
        options["deniedSources"] = json!([case.client(9).ip()]);
        rig.set_listeners(case.listeners(&[(11, 1), (12, 0), (13, 1)], &options));
        rig.set_health([(13, Health::Down)].into_iter());
        let [drained, down] = [12, 13].map(|backend| connection_id(backend, 1));
        let packets = [short(case, 1, &drained), long(case, 2, &drained), short(case, 3, &down)];
        assert_eq!(packets.map(|packet| rig.backend_for(&packet)), [12, 11, 11]);
        rig.refuse(&short(case, 9, &drained).frame(), DropReason::Denied);
    });
}

#[test]
fn a_spare_needs_no_copy_to_find_the_backend_and_with_one_keeps_the_nat_ports() {
    each_with_spare(Case::any, |case, active, spare| {
        active.set_options(&quic(2));
        spare.set_options(&quic(2));
        let packets = [11, 12, 13].map(|backend| short(case, 1, &connection_id(backend, 2)));
        let before = packets.each_ref().map(|packet| active.forward(packet));
        assert_eq!(spare.backend_for(&short(case, 2, &connection_id(14, 2))), 14);
        spare.copy_flows_of(active);
        for (packet, before) in packets.iter().zip(before) {
            let after = spare.forward(packet);
            assert_eq!(
                (after.addressee(), after.ip.source()),
                (before.addressee(), before.ip.source())
            );
        }
    });
}
