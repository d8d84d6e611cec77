//! The taps, and the routes and neighbours that are mirrored from them.

use tenbin_lab::{
    Lab, Options, Settings, listener, output_of,
    plan::{CHASSIS, FAMILIES, GATEWAY, LAN, NAT, RACK, VIP, VIPS},
    slice, wait_until,
};

use crate::{assert_echoes, assert_udp_echoes, udp_client};

#[test]
fn the_kernel_answers_for_the_port_and_never_sees_a_vip() {
    let lab = Lab::new(Options::new(2, &["nat"]));
    let chassis = lab.start_chassis(&slice([]));
    for (version, range) in ["ip", "ip6"].iter().zip(VIPS.prefixed(0)) {
        chassis.host.filter("prerouting", &format!("{version} daddr {range} counter"));
    }
    for family in FAMILIES {
        for address in [LAN.host(family, CHASSIS), VIPS.host(family, VIP)] {
            lab.client.sh(&format!("ping -c1 -w30 {address}"));
        }
        // A port with no listener, and an address in the range with no instance.
        for number in [VIP, VIP + 1] {
            lab.client.udp_socket(family).send_to(b"x", (VIPS.host(family, number), 9)).unwrap();
        }
    }
    let metrics = chassis.metrics_when("the drops", |metrics| metrics.dropped("no_listener") == 4);
    assert!(metrics.dropped("ping_answered") >= 2);
    assert_eq!(chassis.host.sh("nft list ruleset").matches("packets 0 ").count(), 2);
}

#[test]
fn neighbours_are_resolved_ahead_of_traffic_and_followed_when_they_move() {
    let lab = Lab::new(Options { backends: 1, ..Options::new(1, &["nat"]) });
    let host = lab.add_host("chassis");
    host.sh("ip tuntap add tenbin0 mode tap multi_queue
             for family in ipv4 ipv6; do
                 sysctl -qw net.$family.neigh.tenbin0.base_reachable_time_ms=500
                 sysctl -qw net.$family.neigh.tenbin0.delay_first_probe_time=1
                 sysctl -qw net.$family.neigh.tenbin0.retrans_time_ms=100
             done");
    let echo = slice([listener("UDP", 7, "nat", LAN.hosts(11))]);
    let chassis = lab.start_chassis_on(host, &lab.settings(), &echo);
    let knows = |mac: &str| {
        chassis
            .host
            .sh("ip neighbour show dev tenbin0")
            .lines()
            .filter(|line| {
                LAN.hosts(11)
                    .iter()
                    .any(|address| line.starts_with(&format!("{address} lladdr {mac}")))
            })
            .count()
            == 2
    };
    wait_until("the backend to be resolved", || knows(""));
    assert_eq!(chassis.metrics().total("forwarded_packets_total"), 0);

    // The backend says nothing of its new address, and no traffic prompts the kernel to ask.
    lab.backends[0].host.sh("ip link set eth0 address 02:00:00:00:99:99");
    wait_until("the new address to be learnt", || knows("02:00:00:00:99:99"));
    for family in FAMILIES {
        assert_udp_echoes(&udp_client(&lab.client, family), 100);
    }
}

#[test]
fn routes_that_others_add_are_followed() {
    let lab = Lab::new(Options { far_backends: true, backends: 1, ..Options::new(1, &["nat"]) });
    let chassis = lab.start_chassis(&slice([listener("UDP", 7, "nat", RACK.hosts(11))]));
    // A management route is no way out for the workers, however good its metric.
    chassis.host.sh("ip link add management up type veth; ip link set veth0 up; ip route add default dev management");

    for (family, rack) in FAMILIES.into_iter().zip(RACK.prefixed(0)) {
        let socket = udp_client(&lab.client, family);
        assert_udp_echoes(&socket, 100);

        let before = chassis.metrics().dropped("no_route");
        chassis.host.sh(&format!("ip route add blackhole {rack} metric 100"));
        wait_until("the black hole", || {
            socket.send(b"x").is_ok() && chassis.metrics().dropped("no_route") > before
        });

        // A better route, as BGP would add; IPv4 too may go through an IPv6 gateway.
        let gateway = LAN.hosts(GATEWAY)[1];
        chassis.host.sh(&format!("ip route add {rack} via inet6 {gateway} dev tenbin0 metric 32"));
        assert_udp_echoes(&udp_client(&lab.client, family), 100);
    }
}

#[test]
fn on_a_flat_network_the_label_answers_for_its_addresses() {
    let lab = Lab::new(Options { backends: 1, ..Options::new(2, &["nat"]) });
    let client = lab.add_host("flat");
    client.sh(&LAN.assign(50, "eth0"));
    let on_link = |net: tenbin_lab::plan::Net| {
        net.prefixed(0).map(|p| format!("ip route add {p} dev eth0\n")).concat()
    };
    client.sh(&on_link(VIPS));
    lab.backends[0].host.sh(&on_link(NAT));
    lab.router.sh("sysctl -qw net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0");

    let settings = Settings { extra_label: "answer_neighbours = true".into(), ..lab.settings() };
    let listeners = ["TCP", "UDP"].map(|protocol| listener(protocol, 7, "nat", LAN.hosts(11)));
    let chassis = lab.start_chassis_on(lab.add_host("chassis"), &settings, &slice(listeners));
    let reach = |family| {
        // The chassis has never heard of this client, and its first datagram is answered anyway.
        let socket = udp_client(&client, family);
        socket.set_read_timeout(Some(tenbin_lab::PATIENCE)).unwrap();
        assert_eq!(socket.send(b"once").and_then(|_| socket.recv(&mut [0; 8])).unwrap(), 4);

        let mut stream =
            client.enter(|| std::net::TcpStream::connect((VIPS.host(family, VIP), 7))).unwrap();
        std::io::Read::read_exact(&mut stream, &mut [0]).unwrap();
        assert_echoes(&stream);
        output_of(client.command("ping").args([
            "-c1",
            "-w30",
            &VIPS.host(family, VIP).to_string(),
        ]));
    };
    // Requests that come before it is elected are settled by its announcements, so ask anew.
    FAMILIES.into_iter().for_each(reach);
    let before = chassis.metrics().dropped("neighbour_answered");
    for host in [&client, &lab.backends[0].host] {
        host.sh("ip neighbour flush all");
    }
    FAMILIES.into_iter().for_each(reach);
    assert!(chassis.metrics().dropped("neighbour_answered") >= before + 4);
}

/// FRR's zebra installs its routes so.
#[test]
fn routes_follow_their_nexthop_objects_whether_or_not_linux_spells_them_out() {
    let lab = Lab::new(Options { far_backends: true, ..Options::new(1, &["nat"]) });
    let echo = slice([listener("UDP", 7, "nat", lab.backend_addresses(&FAMILIES))]);
    let chassis = lab.start_chassis(&echo);
    let await_unresolved = |count| {
        chassis.metrics_when("the next hops", |it| it.total("neighbours_unresolved") == count);
    };
    for is_spelt_out in [0, 1] {
        chassis.host.sh(&format!("sysctl -qw net.ipv4.nexthop_compat_mode={is_spelt_out}"));
        for (family, backends) in FAMILIES.into_iter().zip(RACK.prefixed(0)) {
            let [router, nobody] = [GATEWAY, 77].map(|number| LAN.host(family, number));
            let point =
                |at| chassis.host.sh(&format!("ip nexthop replace id 1 via {at} dev tenbin0"));
            point(nobody);
            chassis
                .host
                .sh(&format!("ip nexthop add id 2 group 1; ip route add {backends} nhid 2"));
            await_unresolved(1);
            point(router);
            await_unresolved(0);
            assert_udp_echoes(&udp_client(&lab.client, family), 10);
            point(nobody);
            await_unresolved(1);
            chassis.host.sh("ip nexthop delete id 1");
            await_unresolved(0);
        }
    }
}
