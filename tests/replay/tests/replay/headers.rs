//! Odd but valid headers, and what the outer header of a tunnel holds.

use std::collections::BTreeSet;

use serde_json::json;
use tenbin_forward::{DropReason, HostKind};
use tenbin_lab::plan::{CHASSIS, Family, LAN, VIP, VIPS};
use tenbin_packets::{ACK, ETHERNET_LEN, Packet, SYN, arp_request, ip_frame};

use crate::case::{Case, PORT, each};

#[test]
fn padding_is_not_payload() {
    each(Case::is_plain, |case, rig| {
        let ack = rig.connect(1).client_packet(ACK).frame();
        let padded = [&ack[..], &[0xab; 6]].concat();
        assert!(!case.is_v4() || padded.len() == 60);
        let sent = rig.forward_frame(&padded);
        assert_eq!(sent.frame.len(), ack.len() + case.overhead());
        assert_eq!(sent.ip.payload.len(), 20);
    });
}

#[test]
fn an_absent_udp_checksum_stays_absent() {
    each(Case::stays_in_v4, |case, rig| {
        let mut frame = case.udp(1).sized(40).frame();
        frame[ETHERNET_LEN + 26..][..2].fill(0);
        assert_eq!(rig.forward_frame(&frame).ip.udp_checksum(), 0);
    });
}

#[test]
fn a_udp_checksum_that_works_out_to_zero_is_sent_as_ones() {
    let has_checksum =
        |case: Case| case.is_nat() || (case.outer == Family::V6 && case.overhead() > 44);
    each(has_checksum, |case, rig| {
        let mut send = |payload: u16| {
            let with = |payload: u16| {
                Packet { payload: payload.to_be_bytes().into(), ..case.udp(1) }.frame()
            };
            // In a tunnel a valid inner checksum would cancel the payload out of the outer one.
            let mut frame = with(if case.is_tunnel() { 0 } else { payload });
            *frame.last_chunk_mut().unwrap() = payload.to_be_bytes();
            let sent = rig.send_raw(&[frame]).remove(0);
            tenbin_packets::Ip::parse(&sent[ETHERNET_LEN..]).udp_checksum()
        };
        // Adding a packet's checksum to its payload brings the sum to zero.
        let first = send(0);
        assert_eq!(send(first), 0xffff);
        if case.is_tunnel() {
            rig.forget_output();
        }
    });
}

#[test]
fn options_and_extension_headers_keep_a_flow_on_its_backend() {
    each(Case::is_plain, |case, rig| {
        for client in 0..8 {
            let connection = rig.connect(client);
            let mut udp_backends = BTreeSet::new();
            for extras in if case.is_v4() { [10, 1, 0] } else { [3, 1, 0] } {
                let packet = Packet { extras, ..connection.client_packet(ACK) }.sized(200);
                let sent = rig.forward(&packet);
                assert_eq!((case.backend_of(&sent), sent.ip.len), (connection.backend, 200));
                assert_eq!(sent.ip.source(), connection.reply.1);
                udp_backends
                    .insert(rig.backend_for(&Packet { extras, ..case.udp(client) }.sized(200)));
            }
            assert_eq!(udp_backends.len(), 1);
        }
    });
}

#[test]
fn a_vip_takes_only_its_listeners_and_the_kernel_gets_none_of_the_rest() {
    each(Case::is_plain, |case, rig| {
        let (client, vip) = (case.client(1), case.vip().ip());
        rig.set_listeners(case.listeners(&[(11, 1)], &json!({})).into_iter().take(1));
        for frame in [
            Packet::tcp(client, (vip, PORT + 1).into(), SYN).frame(),
            case.udp(1).frame(),
            ip_frame(client.ip(), vip, 132, &[0; 12]),
            ip_frame(client.ip(), vip, 47, &[0; 24]),
        ] {
            assert_eq!(rig.refuse(&frame, DropReason::NoListener), None);
        }
        assert_eq!(rig.tally().to_host, []);
    });
}

#[test]
fn an_unused_address_in_a_vip_range_is_not_the_kernels_either() {
    each(Case::is_typical, |case, rig| {
        let unused = (VIPS.host(case.inner, VIP + 1), PORT).into();
        rig.refuse(&Packet::udp(case.client(1), unused).frame(), DropReason::NoListener);
        rig.forget_output();
    });
}

#[test]
fn the_kernels_packets_are_sorted_by_kind() {
    each(Case::is_typical, |case, rig| {
        let (peer, own) = (case.client(1), LAN.host(case.inner, CHASSIS));
        let frames = [
            arp_request([198, 51, 100, 1].into(), [198, 51, 100, 2].into()),
            Packet::udp(peer, (own, 3784).into()).frame(),
            Packet::tcp(peer, (own, 179).into(), SYN).frame(),
            Packet::tcp((peer.ip(), 179).into(), (own, 40_000).into(), ACK).frame(),
            Packet::tcp(peer, (own, 22).into(), SYN).frame(),
            Packet::udp(peer, case.client(2)).frame(),
        ];
        assert!(frames.iter().all(|frame| rig.send(frame).is_empty()));
        use HostKind::*;
        assert_eq!(rig.tally().to_host, [Neighbour, Bfd, Bgp, Bgp, Local, Other]);
    });
}

#[test]
fn dscp_and_ecn_are_kept_and_copied_outwards() {
    each(Case::is_plain, |case, rig| {
        for class in [0xb8, 0x01, 0x02, 0x03, 0xff] {
            let packet = Packet { class, ..case.udp(1) };
            let sent = rig.forward(&packet);
            assert_eq!(sent.ip.class, class);
            assert!(sent.tunnel.is_none_or(|tunnel| tunnel.outer.class == class));
            assert!(case.is_nat() || sent.ip.bytes == case.as_delivered(&packet.frame()));
        }
    });
}

#[test]
fn the_outer_header_comes_from_the_port_and_varies_by_flow() {
    each(Case::is_tunnel, |case, rig| {
        let (mut ports, mut labels) = (BTreeSet::new(), BTreeSet::new());
        let over_udp = matches!(case.mode, "gue" | "vxlan");
        for client in 0..50 {
            let [first, second] = [60, 90].map(|len| {
                let outer = rig.forward(&case.udp(client).sized(len)).tunnel.unwrap().outer;
                assert_eq!(outer.from, LAN.host(case.outer, CHASSIS));
                (over_udp.then(|| outer.source().port()), outer.flow_label)
            });
            assert_eq!(first, second);
            ports.extend(first.0);
            labels.insert(first.1);
        }
        assert!(!over_udp || (ports.len() > 45 && ports.first() >= Some(&49_152)));
        assert!(case.outer == Family::V4 || (labels.len() > 45 && !labels.contains(&0)));
    });
}

#[test]
fn a_tunnels_port_vni_and_mac_can_be_set() {
    each(
        |case| case.mode == "vxlan",
        |case, rig| {
            let header = rig.forward(&case.udp(1)).tunnel.unwrap().header;
            assert_eq!(header[4..14], [0, 0, 1, 0, 2, 0, 0, 0, 0, 1]);
            rig.set_options(&json!({"tunnel": {"vni": 0xabcdef, "mac": "02:11:22:33:44:55"}}));
            let header = rig.forward(&case.udp(1)).tunnel.unwrap().header;
            assert_eq!(header[4..14], [0xab, 0xcd, 0xef, 0, 2, 0x11, 0x22, 0x33, 0x44, 0x55]);
            rig.set_options(&json!({"tunnel": {"port": 999}}));
            assert_eq!(rig.forward(&case.udp(1)).ip.destination().port(), 999);
        },
    );
}

#[test]
fn broken_packets_are_told_apart() {
    each(Case::is_typical, |case, rig| {
        let frame = case.tcp(1, SYN).sized(100).frame();
        let transport = frame.len() - 100 + if case.is_v4() { 20 } else { 40 };
        for len in [0, 13, 20, frame.len() - 1] {
            rig.refuse(&frame[..len], DropReason::Truncated);
        }
        for (at, byte) in [(ETHERNET_LEN, 0x55), (transport + 12, 0x40)] {
            let mut broken = frame.clone();
            broken[at] = byte;
            rig.refuse(&broken, DropReason::Malformed);
        }
        let group = if case.is_v4() { "224.0.0.1:9" } else { "[ff02::1]:9" };
        let from_group = Packet::tcp(group.parse().unwrap(), case.vip(), ACK);
        assert_eq!(rig.refuse(&from_group.frame(), DropReason::BadSource), None);
    });
}
