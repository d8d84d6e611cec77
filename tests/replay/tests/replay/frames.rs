//! Which Ethernet frames are the port's.

use tenbin_forward::{DropReason, HostKind};
use tenbin_lab::plan::{CHASSIS, LAN};
use tenbin_packets::{
    ACK, Packet, RST, SYN, arp_request, fragments, neighbour_solicitation, ping, tagged,
};

use crate::case::{Case, each, each_quickly};

const OTHER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 0xab];

fn addressed(frame: &[u8], mac: [u8; 6]) -> Vec<u8> {
    [&mac, &frame[6..]].concat()
}

#[test]
fn a_frame_with_a_priority_tag_is_untagged_traffic() {
    each(Case::is_plain, |case, rig| {
        let connection = rig.connect(1);
        let full = connection.client_packet(ACK).sized(1500 - case.overhead());
        let mut packets = vec![case.udp(1), case.tcp(2, SYN), connection.client_packet(ACK), full];
        packets.extend(case.is_nat().then(|| connection.backend_packet(ACK)));
        for (packet, priority) in packets.iter().zip([0, 7, 5, 1, 3]) {
            let [with, without] = [tagged(&packet.frame(), priority, 0), packet.frame()]
                .map(|frame| case.without_outer_id(&rig.forward_frame(&frame).frame));
            assert_eq!(with, without);
        }
    });
}

#[test]
fn also_when_it_is_answered_reassembled_or_for_the_kernel() {
    each(Case::is_typical, |case, rig| {
        let request = ping(case.client(1).ip(), case.vip().ip(), b"tagged");
        let reply = rig.refuse(&tagged(&request, 6, 0), DropReason::PingAnswered).unwrap();
        assert_eq!(reply.ip.icmp().2, b"tagged");

        let pieces = fragments(&case.udp(1).sized(2000).frame(), 1, &[0..1200, 1200..2400]);
        assert_eq!(rig.send_raw(&[tagged(&pieces[0], 6, 0), pieces[1].clone()]).len(), 2);

        let own = LAN.host(case.inner, CHASSIS);
        let bfd = Packet::udp(case.client(1), (own, 3784).into()).frame();
        let arp = arp_request([198, 51, 100, 1].into(), [198, 51, 100, 2].into());
        rig.send_raw(&[tagged(&bfd, 6, 0), tagged(&arp, 6, 0)]);
        assert_eq!(rig.tally().to_host, [HostKind::Bfd, HostKind::Neighbour]);
    });
}

#[test]
fn another_vlans_frame_is_not_forwarded_whatever_it_hides_behind() {
    each_quickly(Case::is_typical, |case, rig| {
        let frame = case.udp(1).frame();
        let cut = tagged(&frame, 0, 0)[..16].to_vec();
        let frames = [tagged(&frame, 0, 1), tagged(&tagged(&frame, 0, 7), 0, 0), cut];
        assert_eq!((rig.send_raw(&frames), rig.flows()), (vec![], 0));
    });
}

#[test]
fn a_frame_for_another_mac_is_dropped_unanswered_and_changes_no_flow() {
    // `tenbin replay` takes a capture's frames whatever their address.
    each_quickly(Case::is_plain, |case, rig| {
        let connection = rig.connect(1);
        let own = LAN.host(case.inner, CHASSIS);
        let frames = [
            connection.client_packet(ACK).frame(),
            tagged(&connection.client_packet(ACK).frame(), 3, 0),
            connection.backend_packet(ACK).frame(),
            connection.client_packet(RST).frame(),
            case.tcp(2, SYN).frame(),
            case.tcp(3, ACK).frame(),
            case.udp(1).frame(),
            fragments(&case.udp(1).sized(2000).frame(), 1, &[0..1200, 1200..2400]).remove(0),
            ping(case.client(1).ip(), case.vip().ip(), b""),
            Packet::tcp(case.client(1), (own, 179).into(), SYN).frame(),
        ];
        for frame in frames {
            for mac in [OTHER_MAC, [6, 0, 0, 0, 0, 0xaa]] {
                assert_eq!(rig.refuse(&addressed(&frame, mac), DropReason::OtherMac), None);
            }
        }
        rig.wait(100_000);
        assert_eq!((rig.flows(), rig.traffic().packets_in), (1, 2));
    });
}

#[test]
fn broadcasts_and_multicasts_still_reach_the_kernel() {
    each_quickly(Case::is_plain_nat, |_, rig| {
        let arp = arp_request([198, 51, 100, 1].into(), [198, 51, 100, 2].into());
        let [from, wanted] = ["fe80::1", "2001:db8:100::2"].map(|text| text.parse().unwrap());
        let ndp = addressed(&neighbour_solicitation(from, wanted), [0x33, 0x33, 0xff, 0, 0, 2]);
        rig.send_raw(&[arp, ndp]);
        assert_eq!(rig.tally().to_host, [HostKind::Neighbour; 2]);
    });
}

#[test]
fn the_ports_mac_is_followed_when_it_changes() {
    each_quickly(Case::is_typical, |_, rig| {
        let frame = rig.connect(1).client_packet(ACK).frame();
        rig.network.ports[0].mac = OTHER_MAC;
        rig.publish();
        rig.refuse(&frame, DropReason::OtherMac);
        rig.forward_frame(&addressed(&frame, OTHER_MAC));
    });
}
