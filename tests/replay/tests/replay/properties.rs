//! Seeded property tests of the whole pipeline.

use std::net::SocketAddr;

use proptest::{
    collection::vec,
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed},
};
use serde_json::json;
use tenbin_lab::plan::{CHASSIS, LAN};
use tenbin_packets::{
    ACK, ETHERNET_LEN, Packet, SYN, arp_request, fragments, neighbour_solicitation, ping, too_big,
};

use crate::{case::Case, rig::Rig};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A sound frame for each way through the pipeline; random bytes alone would reach few of them.
fn specimens(case: Case, rig: &mut Rig) -> Vec<Vec<u8>> {
    let (router, connection) = (case.client(9).ip(), rig.connect(1));
    let tunnelled = rig.forward(&case.udp(1).sized(1310)).frame;
    let reply = Packet::tcp(case.vip(), case.client(1), ACK).frame();
    let mut all = vec![
        Packet { tcp_options: vec![1, 2, 4, 9, 9, 0, 0, 0], ..case.tcp(2, SYN) }.frame(),
        Packet { extras: 2, ..connection.client_packet(ACK) }.frame(),
        Packet { dont_fragment: false, extras: 2, ..case.udp(3) }.sized(3000).frame(),
        connection.backend_packet(ACK).frame(),
        too_big(router, &reply, 1300, 80),
        too_big(LAN.host(case.outer, CHASSIS + 1), &tunnelled, 1280, 200),
        ping(router, case.vip().ip(), &[0; 20]),
        arp_request([198, 51, 100, 1].into(), [192, 0, 2, 10].into()),
        neighbour_solicitation("fe80::1".parse().unwrap(), "2001:db8::a".parse().unwrap()),
    ];
    all.extend(fragments(&case.udp(4).sized(2000).frame(), 1, &[0..1440, 1440..2000]));
    all
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_bytes_at_all_are_accounted_for(
        case in any::<Index>(),
        workers in 1_u8..3,
        noise in vec(vec(any::<u8>(), 0..100), 10),
        edits in vec((any::<Index>(), vec((0_usize..130, any::<u8>()), 0..4), any::<Option<Index>>()), 300),
    ) {
        let case = *case.get(&Case::all().collect::<Vec<_>>());
        let mut rig = Rig::new(workers, case);
        rig.label.answers_neighbours = true;
        rig.set_listeners(case.listeners(&[(11, 1)], &json!({"maxSegmentSize": 1000})));
        rig.set_mtu(1400);
        let specimens = specimens(case, &mut rig);
        rig.forget_output();

        let edited = edits.iter().map(|(specimen, bytes, cut)| {
            let mut frame = specimen.get(&specimens).clone();
            let len = frame.len();
            bytes.iter().for_each(|&(at, byte)| frame[at % len] = byte);
            frame.truncate(cut.filter(|_| bytes.len() < 2).map_or(len, |cut| cut.index(len)));
            frame
        });
        let typed = noise.iter().map(|bytes| [&specimens[0][..ETHERNET_LEN + 1], bytes].concat());
        for burst in edited.chain(typed).chain(noise.clone()).collect::<Vec<_>>().chunks(40) {
            // Only an answer to a ping may be as long as what came in.
            prop_assert!(rig.send_raw(burst).iter().all(|frame| frame.len() <= ETHERNET_LEN + 3000));
        }
        rig.finish();
    }

    #[test]
    fn an_updated_checksum_equals_one_computed_afresh(
        v4 in any::<bool>(),
        packets in vec((any::<bool>(), any::<[u8; 15]>(), any::<u16>(), vec(any::<u8>(), 0..40), 0_u8..4), 50),
    ) {
        let case = Case::all().find(|case| case.is_plain_nat() && case.is_v4() == v4).unwrap();
        let mut rig = Rig::new(1, case);
        rig.forget_output();
        for (tcp, bits, port, payload, extras) in packets {
            // Any address, from a first byte that makes it one host's.
            let address: [u8; 16] = [&[32], &bits[..]].concat().try_into().unwrap();
            let from: SocketAddr = if v4 { ([32, bits[0], bits[1], bits[2]], port).into() } else { (address, port).into() };
            let packet = if tcp { Packet::tcp(from, case.vip(), SYN) } else { Packet::udp(from, case.vip()) };
            let packet = Packet { payload, extras, ..packet };
            let sent = rig.forward(&packet).ip;
            let afresh = Packet { from: sent.source(), to: sent.destination(), hop_limit: 63, ..packet };
            prop_assert_eq!(&sent.bytes[..], &afresh.frame()[ETHERNET_LEN..]);
        }
    }
}
