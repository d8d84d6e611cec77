//! Several ports, VLAN tags and checksum offload.

use std::{io::Read, net::SocketAddr};

use socket2::{Domain, Protocol, Socket, Type};
use tenbin_lab::{
    Device, Host, Lab, Metrics, Options, PATIENCE, Settings, listener,
    plan::{CLIENT, CLIENTS, FAMILIES, Family, GATEWAY, LAN, RACK, SECOND_UPLINK, VIP, VIPS},
    slice, wait_for, wait_until,
};
use tenbin_packets::{Packet, Seen, arp_request, pcap};

use crate::{assert_echoes, assert_udp_echoes, udp_client};

#[test]
fn flows_share_two_uplinks_and_go_round_one_that_is_down() {
    let options = Options { device: Device::Tap, far_backends: true, ..Options::new(2, &["nat"]) };
    let lab = Lab::new(options);
    let host = lab.add_host("chassis");
    host.wire("eth1", &lab.router, "second", 1500);
    lab.router.sh(&SECOND_UPLINK.assign(GATEWAY, "second"));
    let mut settings = lab.settings();
    settings.ports.push(("net_tap1,iface=dpdk1".into(), SECOND_UPLINK));
    let listeners = ["TCP", "UDP"]
        .map(|protocol| listener(protocol, 7, "nat", lab.backend_addresses(&FAMILIES)));
    let chassis = lab.start_chassis_on(host, &settings, &slice(listeners));
    chassis.metrics_when("both gateways", |metrics| metrics.total("neighbours_unresolved") == 0);

    let second = [("interface", "tenbin1")];
    let sent = "port_transmit_bytes_total";
    // How many of a flow's two directions take the second uplink, by a thousand-byte echo or ten.
    // `None` if new tables came between, as they do just after a gateway has been resolved.
    let try_share_of = |family| {
        let swaps = |metrics: &Metrics| metrics.total("table_swaps_total");
        let before =
            chassis.metrics_when("settled tables", |m| m.total("tables_freed_total") == swaps(m));
        let socket = udp_client(&lab.client, family);
        (0..10).for_each(|_| assert_udp_echoes(&socket, 1000));
        let packets =
            |now: &Metrics, port: &[_]| (now.sum(sent, port) - before.sum(sent, port)) / 1000;
        // A port counts a frame after it has sent it, so the echo can be here first.
        let after = chassis.metrics_when("each direction to have kept to one uplink", |now| {
            swaps(now) != swaps(&before)
                || (packets(now, &[]) >= 20 && packets(now, &second) % 10 <= 2)
        });
        (swaps(&after) == swaps(&before)).then(|| packets(&after, &second) / 10)
    };
    let share_of = |family| wait_for("tables that stay", || try_share_of(family));
    let total_share = || (0..40).map(|index| share_of(FAMILIES[index % 2])).sum::<u64>();
    assert!((15..=65).contains(&total_share()));

    let connections: Vec<_> = (0..20).map(|index| lab.connect(FAMILIES[index % 2]).0).collect();
    chassis.host.sh("ip link set dpdk1 down");
    wait_until("the tap to lose its carrier", || {
        chassis.host.sh("ip link show tenbin1").contains("NO-CARRIER")
    });
    assert_eq!(chassis.metrics().sum("port_up", &second), 0);
    connections.iter().for_each(assert_echoes);
    assert_eq!(total_share(), 0);
    chassis.host.sh("ip route flush table main");
    wait_until("the route over the uplink that is left", || {
        chassis.host.sh("ip route show default").contains("tenbin0")
    });

    chassis.host.sh("ip link set dpdk1 up");
    chassis.metrics_when("the link", |m| {
        m.sum("port_up", &second) == 1 && m.total("neighbours_unresolved") == 0
    });
    wait_until("flows to return", || share_of(Family::V4) > 0);
    connections.iter().for_each(assert_echoes);
}

/// Sends and receives whole frames on a host's `eth0`.
struct Wire(Socket);

impl Wire {
    fn new(host: &Host) -> Self {
        const ALL_PROTOCOLS: u16 = 3;
        let protocol = Protocol::from(i32::from(ALL_PROTOCOLS.to_be()));
        let socket = host.enter(|| Socket::new(Domain::PACKET, Type::RAW, Some(protocol))).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    fn next(&self, wanted: impl Fn(&[u8]) -> bool) -> Vec<u8> {
        let mut frame = vec![0; 2048];
        loop {
            let len = (&self.0).read(&mut frame).unwrap();
            if wanted(&frame[..len]) {
                return frame[..len].into();
            }
        }
    }
}

#[test]
fn offloaded_checksums_give_the_same_bytes() {
    let sent_with = |offload: bool| {
        let lab =
            Lab::new(Options { device: Device::Tap, backends: 1, ..Options::new(1, &["vxlan"]) });
        let settings =
            Settings { extra_port: format!("checksum_offload = {offload}"), ..lab.settings() };
        let echo = slice([listener("UDP", 7, "vxlan", [LAN.host(Family::V6, 11)])]);
        let chassis = lab.start_chassis_on(lab.add_host("chassis"), &settings, &echo);
        assert!(chassis.process.log().contains(&format!("checksum_offload={offload}")));

        let wire = Wire::new(&lab.backends[0].host);
        let socket = udp_client(&lab.client, Family::V4);
        [1, 2, 333, 1200].map(|len| {
            assert_udp_echoes(&socket, len);
            // `Seen` verifies the checksum; the flow label and port are keyed anew by each process.
            let seen =
                Seen::new(&wire.next(|frame| frame.len() == 14 + 70 + 28 + len && frame[20] == 17));
            let tunnel = seen.tunnel.unwrap();
            (
                tunnel.outer.from,
                tunnel.outer.destination(),
                tunnel.header,
                seen.ip.payload[8..].to_vec(),
            )
        })
    };
    assert_eq!(sent_with(true), sent_with(false));
}

/// This kernel may lack 802.1Q, so the frames come from a file and go to one.
#[test]
fn a_port_takes_and_sends_only_its_vlan() {
    let tagged = |frame: &[u8], id: u8| [&frame[..12], &[0x81, 0, 0xa0, id], &frame[12..]].concat();
    let from = SocketAddr::new(CLIENTS.host(Family::V4, CLIENT), 4000);
    let packet = Packet::udp(from, (VIPS.host(Family::V4, VIP), 7).into()).sized(1476).frame();
    let arp = arp_request([198, 51, 100, 77].into(), [198, 51, 100, 2].into());
    let input = [tagged(&packet, 7), tagged(&packet, 8), packet.clone(), tagged(&arp, 7)];

    let echo = slice([listener("UDP", 7, "gre", [RACK.host(Family::V4, 11)])]);
    let (metrics, output) = crate::pcap_port::run(&input, &echo, "vlan = 7", |sent| {
        sent.iter().any(|frame| frame[16..18] == [8, 6] && frame[25] == 2)
    });
    assert_eq!((metrics.total("forwarded_packets_total"), metrics.dropped("wrong_vlan")), (1, 2));
    assert!(output.iter().all(|frame| frame[12..16] == [0x81, 0, 0, 7]));
    let forwarded = output.iter().find(|frame| frame.len() == 1518).unwrap();
    assert_eq!(Seen::new(&[&forwarded[..12], &forwarded[16..]].concat()).ip.bytes, packet[14..]);
    assert_eq!(pcap::faults(output.iter().map(|frame| &frame[..])), "");
}

#[test]
fn each_of_255_vlans_has_its_own_tap_and_neighbours() {
    let rack = crate::drivers::Rack::new(&["net_i40e"]);
    let vlan = |id: u8| {
        format!(
            "[[ports.vlans]]\nid = {id}\ninterface = 'tenbin0.{id}'\naddresses = ['2001:db8:aa{id:02x}::2/64']\n"
        )
    };
    let vlans = String::from_iter((1..=255).filter(|&id| id != 100).map(vlan));
    let last = "[[ports.vlans]]\nid = 4094\ninterface = 'last'\naddresses = ['203.0.113.130/25']\nmtu = 1400\n";
    let mut settings = rack.settings();
    settings.extra_port += &(vlans + last);
    let chassis = rack.start_with(&settings);
    assert!(chassis.host.sh("ip link show last").contains("mtu 1400"));

    let neighbour = Host::default();
    neighbour.wire("eth0", &rack.switch.host, "neighbour", 1500);
    rack.switch.sh("ovs-vsctl add-port br0 neighbour tag=4094");
    let [vips, _] = VIPS.prefixed(0);
    neighbour.sh(&format!(
        "ip address add 203.0.113.140/25 dev eth0; ip route add {vips} via 203.0.113.130
         ping -c1 -w30 203.0.113.130; ping -c1 -w30 192.0.2.10"
    ));
    assert!(chassis.host.sh("ip neighbour show dev last").contains("203.0.113.140"));
    // The route is heard of only if the socket filter knows the last tap too.
    chassis.host.sh("ip route add 192.0.2.200 via 203.0.113.141");
    chassis.metrics_when("the route", |it| it.total("neighbours_unresolved") == 1);
    assert_echoes(
        &tenbin_lab::crowd::connect(&neighbour, (VIPS.host(Family::V4, VIP), 7).into()).unwrap(),
    );
}
