//! Pings, ARP and NDP.

use std::net::{IpAddr, Ipv6Addr};

use tenbin_forward::{DropReason, HostKind};
use tenbin_lab::plan::{GATEWAY, LAN};
use tenbin_packets::{
    ETHERNET_LEN, PORT_MAC, ROUTER_MAC, Seen, arp_request, fragments, neighbour_solicitation, ping,
    reassemble,
};

use crate::case::{Case, each};

#[test]
fn a_vip_answers_ping_within_a_limit() {
    each(Case::is_typical, |case, rig| {
        let (client, vip, body) = (case.client(1).ip(), case.vip().ip(), [7; 3000]);
        let check = |reply: Seen, len| {
            assert_eq!((reply.ip.from, reply.ip.to), (vip, client));
            assert_eq!(
                reply.ip.icmp(),
                ([if case.is_v4() { 0 } else { 129 }, 0], 0x0007_0001, &body[..len])
            );
        };
        let request = ping(client, vip, &body[..57]);
        check(rig.refuse(&request, DropReason::PingAnswered).unwrap(), 57);

        let pieces = fragments(&ping(client, vip, &body), 5, &[1400..2800, 0..1400, 2800..4000]);
        let replies: Vec<_> = pieces.iter().flat_map(|piece| rig.send(piece)).collect();
        check(Seen::new(&reassemble(replies.iter().map(|reply| &reply.ip))), 3000);

        let answered = (0..1000).flat_map(|_| rig.send(&request)).count();
        assert_eq!(
            (answered, rig.dropped(DropReason::AnswerLimit)),
            (250 * rig.workers() - 4, 1000 - answered)
        );
    });
}

#[test]
fn a_label_answers_arp_and_ndp_only_when_told_to() {
    each(Case::is_plain_nat, |case, rig| {
        let ask = |from: IpAddr, wanted: IpAddr| match (from, wanted) {
            (IpAddr::V4(from), IpAddr::V4(wanted)) => arp_request(from, wanted),
            (IpAddr::V6(from), IpAddr::V6(wanted)) => neighbour_solicitation(from, wanted),
            _ => unreachable!(),
        };
        let router = LAN.host(case.inner, GATEWAY);
        assert!(rig.send_raw(&[ask(router, case.vip().ip())]).is_empty());

        rig.label.answers_neighbours = true;
        rig.publish();
        assert!(rig.send_raw(&[ask(router, case.backend(11))]).is_empty());
        assert_eq!(rig.tally().to_host, [HostKind::Neighbour; 2]);

        for address in [case.vip().ip(), case.nat_address()] {
            let reply = rig.send_raw(&[ask(router, address)]).remove(0);
            assert_eq!(reply[..12], [ROUTER_MAC, PORT_MAC].concat());
            match address {
                IpAddr::V4(address) => {
                    let expected = [
                        &[0, 2],
                        &PORT_MAC[..],
                        &address.octets(),
                        &ROUTER_MAC,
                        &[198, 51, 100, 1],
                    ];
                    assert_eq!(reply[ETHERNET_LEN + 6..], expected.concat());
                }
                IpAddr::V6(address) => {
                    let body = [&address.octets()[..], &[2, 1], &PORT_MAC].concat();
                    let solicited = Seen::new(&reply).ip;
                    assert_eq!((solicited.to, solicited.hop_limit), (router, 255));
                    assert_eq!(solicited.icmp(), ([136, 0], 0x6000_0000, &body[..]));

                    let defence = rig
                        .send(&neighbour_solicitation(Ipv6Addr::UNSPECIFIED, address))
                        .remove(0)
                        .ip;
                    assert_eq!(
                        (defence.to.to_string(), defence.icmp().1),
                        ("ff02::1".into(), 0x2000_0000)
                    );

                    let mut routed = ask(router, address.into());
                    routed[ETHERNET_LEN + 7] = 254;
                    assert_eq!(rig.send(&routed), []);
                }
            }
        }
    });
}
