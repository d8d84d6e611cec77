//! Bonds, with Open vSwitch as the LACP partner.

use std::{
    net::UdpSocket,
    process::Command,
    time::{Duration, Instant},
};

use tenbin_api::LabelState;
use tenbin_lab::{
    Chassis, Host, Metrics, Settings, alongside, binary, output_of,
    plan::{FAMILIES, VIP, VIPS},
    replaced, wait_until,
};

use crate::{
    assert_echoes,
    drivers::{Rack, await_state, status_when},
};

/// As both the chassis and the switch see them.
#[track_caller]
fn await_members(rack: &Rack, chassis: &Chassis, wanted: [bool; 2]) {
    status_when(chassis, "the members", |it| it.ports[0].devices.iter().map(|it| it.up).eq(wanted));
    wait_until("the switch", || {
        let bond = rack.switch.sh("ovs-appctl bond/show bond");
        [1, 2].map(|number| bond.contains(&format!("swp{number}: enabled"))) == wanted
    });
    assert_eq!(chassis.metrics().values("bond_member_up", &[]), wanted.map(u64::from));
}

fn packets(rack: &Rack, direction: &str) -> [u64; 2] {
    [1, 2].map(|number| {
        let link = rack.switch.sh(&format!("ip -json -stats link show swp{number}"));
        let link: serde_json::Value = serde_json::from_str(&link).unwrap();
        link[0]["stats64"][direction]["packets"].as_u64().unwrap()
    })
}

#[test]
fn either_member_can_be_pulled_or_reset_and_with_neither_the_label_is_withdrawn() {
    let rack = Rack::new(&["net_iavf", "net_bnxt"]);
    let mut chassis = rack.start();
    await_members(&rack, &chassis, [true; 2]);
    let rows = Metrics::rows(include_str!("../../../../docs/metrics.md"), "tenbin_bond_");
    chassis.metrics().only(&["tenbin_bond_"]).assert_documented_in(&rows);
    let (connections, routes) = (rack.connect(40), chassis.monitor_routes());
    let before = packets(&rack, "rx");
    connections.iter().for_each(assert_echoes);
    assert!(packets(&rack, "rx").iter().zip(before).all(|(after, before)| after - before > 20));

    let traffic = |goes_on: &(dyn Fn() -> bool + Sync)| {
        connections.iter().cycle().take_while(|_| goes_on()).for_each(assert_echoes);
        connections.iter().for_each(assert_echoes);
    };
    alongside(traffic, || {
        for (member, left) in [("swp1", [false, true]), ("swp2", [true, false])] {
            rack.switch.sh(&format!("ip link set {member} down"));
            await_members(&rack, &chassis, left);
            rack.switch.sh(&format!("ip link set {member} up"));
            await_members(&rack, &chassis, [true; 2]);
        }
        rack.cards[0].suffer("reset");
        chassis.metrics_when("the restart", |it| it.total("device_restarts_total") == 1);
        await_members(&rack, &chassis, [true; 2]);
        // Only LACP can tell.
        rack.cards[1].suffer("hang");
        await_members(&rack, &chassis, [true, false]);
    });
    assert_eq!(routes.changes(), [""; 0]);
    drop(routes);
    let mut status = Command::new(binary("tenbin"));
    status.args(["status", "--socket"]).arg(chassis.state_folder().join("api.sock"));
    let said = output_of(&mut status);
    assert!(said.contains("net_mock2 of tenbin0 on lb01: no LACP partner is heard"), "{said}");

    rack.cards[0].suffer("vanish");
    assert_eq!(
        await_state(&chassis, LabelState::Withdrawn),
        "tenbin0 is down: its bond has no member"
    );
    rack.cards[1].suffer("vanish");
    assert!(!chassis.process.wait().success());
}

/// The switch drops a member that it hasn't heard for three seconds, so each spell is longer.
#[test]
fn lacp_goes_on_while_the_port_is_idle_and_while_its_queues_overflow() {
    const SPELL: u64 = 6;
    let rack = Rack::new(&["net_i40e", "net_i40e"]);
    let chassis = rack.start();
    await_members(&rack, &chassis, [true; 2]);
    let spell = || {
        let heard = || {
            let stats = rack.switch.sh("ovs-appctl lacp/show-stats bond");
            let counts = stats.lines().filter_map(|line| line.trim().strip_prefix("RX PDUs: "));
            counts.map(|count| count.parse::<u64>().unwrap()).min().unwrap()
        };
        let before = heard();
        wait_until("LACPDUs", || heard() >= before + SPELL);
    };
    spell();

    rack.cards.iter().for_each(|card| card.suffer("congest"));
    let flood = |goes_on: &(dyn Fn() -> bool + Sync)| {
        let sockets = Vec::from_iter((0..32).map(|_| rack.lab.client.udp_socket(FAMILIES[0])));
        let (start, to) = (Instant::now(), (VIPS.host(FAMILIES[0], VIP), 7));
        let send = |socket: &UdpSocket| drop(socket.send_to(b"flood", to));
        let is_on = |_: &_| goes_on() && start.elapsed() < Duration::from_secs(60);
        sockets.iter().cycle().take(20_000_000).take_while(is_on).for_each(send);
    };
    alongside(flood, spell);
    assert!(chassis.metrics().dropped("transmit_full") > 1000);
    assert!(!chassis.process.log().contains("left its bond"));
    await_members(&rack, &chassis, [true; 2]);
}

#[test]
fn dpdks_own_bond_finds_its_address_and_keeps_lacp_going_with_no_traffic() {
    let rack = Rack::new(&["net_ixgbe", "net_ixgbe"]);
    let bond = "net_bonding0,mode=4,slave=net_mock1,slave=net_mock2";
    let settings = Settings { ports: Settings::new(2, bond).ports, ..rack.settings() };
    let members = Vec::from_iter(rack.cards.iter().map(|card| format!("--vdev={}", card.device)));
    let config = settings.write(rack.lab.folder(), &rack.slice());
    let text = std::fs::read_to_string(&config).unwrap();
    std::fs::write(&config, replaced(&text, "[dpdk]", &format!("[dpdk]\neal_args = {members:?}")))
        .unwrap();
    let program = tenbin_lab::MockCard::tenbind(rack.lab.folder());
    let chassis = Chassis::start_as(&program, Host::default(), config);
    wait_until("the switch", || {
        rack.switch.sh("ovs-appctl bond/show bond").matches(": enabled").count() == 2
    });
    await_state(&chassis, LabelState::Announced);
    rack.connect(24).iter().for_each(assert_echoes);
    assert!(chassis.process.log().contains("rss=true"));
}
