//! The flows of listeners with optional fields, through a crash and back.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr, TcpStream, UdpSocket},
    time::Duration,
};

use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};
use tenbin_lab::{
    crowd::Crowd,
    fleet::{Fleet, LABELS, Layout},
    listener,
    plan::{CHASSIS, CLIENTS, FAMILIES, Family, LAN, VIP, VIPS},
    wait_for,
};

use crate::assert_none_lost;

const CONNECTIONS: u32 = 20;
/// Each backend answers with its number there.
const GREETING_PORT: u16 = 13;
/// Host numbers of VIPs. Only the first is on the backends, for direct return.
const LIMITED: u8 = VIP + 1;
const PRESERVED: u8 = VIP + 2;
const TO_IPV4: u8 = VIP + 3;
const TO_IPV6: u8 = VIP + 4;
const RANGE: u8 = VIP + 5;

/// With the first `count` backends, of which the third is a backup on one VIP.
fn slice(fleet: &Fleet, count: usize) -> Value {
    let on = |protocol, port, families: &[Family], options: Value| {
        let hosts = fleet.lab().backends[..count].iter();
        let addresses = hosts.flat_map(|host| families.iter().map(|&family| host.address(family)));
        let mut listener = listener(protocol, port, "nat", addresses);
        listener.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        listener
    };
    let tcp = |options| on("TCP", 7, &FAMILIES, options);
    let greeting = |options| on("UDP", GREETING_PORT, &FAMILIES, options);
    let translated = |family| on("TCP", 7, &[family], json!({"translateFamily": true}));

    let mut quic = greeting(json!({"quic": {"serverIdLength": 1}}));
    let mut preserved = on("TCP", 8, &FAMILIES, json!({"preserveSource": true}));
    let mut limited = tcp(json!({"perSource": {"maxFlows": CONNECTIONS / 2}}));
    for (index, host) in fleet.lab().backends[..count].iter().flat_map(|it| [it; 2]).enumerate() {
        quic["backends"][index]["serverId"] = format!("{:02x}", host.number).into();
        preserved["backends"][index]["port"] = 7.into();
        limited["backends"][index]["backup"] = (index >= 4).into();
    }
    let least = json!({"forwarding": "gre", "balance": "leastFlows", "slowStartSeconds": 1});
    let listeners = [
        (VIP, vec![tcp(least), quic]),
        (LIMITED, vec![limited, greeting(json!({"balance": "perPacket"}))]),
        (PRESERVED, vec![preserved]),
        (TO_IPV4, vec![translated(Family::V4)]),
        (TO_IPV6, vec![translated(Family::V6)]),
        (RANGE, vec![on("TCP", 1, &FAMILIES, json!({"endPort": 1000, "affinity": "client"}))]),
    ];
    let instances = listeners.map(|(host, listeners)| {
        json!({"name": host.to_string(), "addresses": VIPS.hosts(host), "listeners": listeners})
    });
    json!({"label": LABELS[0], "generation": count, "instances": instances})
}

/// For `preserveSource`, whose replies are those from the echo port that aren't from a VIP.
fn route_replies_through(fleet: &Fleet, chassis: u8) {
    let hops = LAN.hosts(CHASSIS + chassis - 1);
    for (clients, hop) in CLIENTS.prefixed(0).iter().zip(hops) {
        fleet.lab().router.sh(&format!("ip route replace {clients} via {hop} table 100"));
    }
}

fn greeter(socket: &UdpSocket, to: IpAddr, datagram: &[u8]) -> u8 {
    socket.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    wait_for("a greeting", || {
        let mut number = [0];
        socket.send_to(datagram, (to, GREETING_PORT)).unwrap();
        socket.recv(&mut number).ok().map(|_| number[0])
    })
}

#[track_caller]
fn assert_fields_hold(fleet: &Fleet, chassis: u8) {
    let (client, chassis) = (&fleet.lab().client, fleet.chassis(chassis));
    for family in FAMILIES {
        for number in [11, 12, 13] {
            let short_header = [0x40, 5, number, 1, 2, 3, 4];
            let socket = client.udp_socket(family);
            assert_eq!(greeter(&socket, VIPS.host(family, VIP), &short_header), number);
        }
        let (socket, vip) = (client.udp_socket(family), VIPS.host(family, LIMITED));
        assert_eq!(BTreeSet::from_iter((0..9).map(|_| greeter(&socket, vip, b"x"))).len(), 3);

        let (refused, vip) =
            (chassis.metrics().dropped("source_max_flows"), SocketAddr::new(vip, 7));
        client.enter(|| TcpStream::connect_timeout(&vip, Duration::from_millis(100))).unwrap_err();
        chassis.metrics_when("the limit", |it| it.dropped("source_max_flows") > refused);
    }
}

#[test]
fn every_field_holds_and_no_connection_is_lost_when_its_chassis_dies_and_returns() {
    let holdings = [200, 100].map(|preference| vec![Layout::holding(0, preference)]).into();
    let mut fleet = Fleet::new(Layout { holdings, ..Layout::n_plus_one() });
    fleet.push(&slice(&fleet, 2), &[1, 2]);
    fleet.await_order(0, &[1, 2]);
    fleet.await_holders(&VIPS.hosts(RANGE), &[1, 2]);
    for (flag, backends) in ["-4", "-6"].iter().zip(tenbin_lab::plan::RACK.prefixed(0)) {
        let rule = format!("ip {flag} rule add iif rack from {backends} sport 7 table 100");
        fleet.lab().router.sh(&rule);
    }
    route_replies_through(&fleet, 1);
    let crowds = Vec::from_iter((VIP..=RANGE).map(|host| {
        let port = if host == PRESERVED { 8 } else { 7 };
        Crowd::open(&fleet.lab().client, &VIPS.hosts(host), port, CONNECTIONS)
    }));
    fleet.push(&slice(&fleet, 3), &[1, 2]);
    assert_none_lost(&crowds, "a push");
    assert_fields_hold(&fleet, 1);

    fleet.stop(1, SIGKILL);
    fleet.await_routes(0, &[2]);
    route_replies_through(&fleet, 2);
    assert_none_lost(&crowds, "SIGKILL");
    assert_fields_hold(&fleet, 2);

    fleet.start_again(1);
    fleet.await_order(0, &[1, 2]);
    route_replies_through(&fleet, 1);
    assert_none_lost(&crowds, "the return");
    assert_fields_hold(&fleet, 1);
}
