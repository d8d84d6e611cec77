//! `tenbind` on cards that behave as real drivers' source says, behind a real switch.

use std::net::TcpStream;

use serde_json::Value;
use tenbin_api::{LabelState, Status};
use tenbin_lab::{
    Chassis, Host, Lab, MockCard, Options, Settings, Switch, listener,
    plan::{CHASSIS, FAMILIES, Family, LAN},
    slice, wait_for,
};

use crate::{assert_echoes, assert_udp_echoes, udp_client};

pub(crate) const MTU: u16 = 9000;

/// The lab's link is VLAN 100 of a switch, to which the cards are cabled.
pub(crate) struct Rack {
    pub(crate) cards: Vec<MockCard>,
    pub(crate) switch: Switch,
    pub(crate) lab: Lab,
}

impl Rack {
    /// Several cards are a bond.
    pub(crate) fn new(drivers: &[&str]) -> Self {
        let lab = Lab::new(Options { mtu: MTU, backends: 1, ..Options::new(2, &["vxlan"]) });
        let switch = Switch::default();
        switch.wire_router(&lab.router, "router", MTU);
        let cards =
            (1..).zip(drivers).map(|(n, driver)| MockCard::new(driver, n, &switch.host, MTU));
        let cards = Vec::from_iter(cards);
        switch.sh("ovs-vsctl add-port br0 router tag=100");
        switch.sh(match cards.len() {
            1 => "ovs-vsctl add-port br0 swp1",
            _ => "ovs-vsctl add-bond br0 bond swp1 swp2 lacp=active bond_mode=balance-tcp other_config:lacp-time=fast",
        });
        Self { cards, switch, lab }
    }

    pub(crate) fn settings(&self) -> Settings {
        let devices = Vec::from_iter(self.cards.iter().map(|card| card.device.as_str()));
        Settings { extra_port: format!("mtu = {MTU}\nvlan = 100\n"), ..Settings::on(2, &devices) }
    }

    /// TCP in `nat`, and UDP in a tunnel whose checksum a card may compute.
    pub(crate) fn slice(&self) -> Value {
        let nat = listener("TCP", 7, "nat", self.lab.backend_addresses(&FAMILIES));
        slice([nat, listener("UDP", 7, "vxlan", self.lab.backend_addresses(&[Family::V6]))])
    }

    pub(crate) fn start(&self) -> Chassis {
        self.start_with(&self.settings())
    }

    pub(crate) fn start_with(&self, settings: &Settings) -> Chassis {
        let config = settings.write(self.lab.folder(), &self.slice());
        let chassis =
            Chassis::start_as(&MockCard::tenbind(self.lab.folder()), Host::default(), config);
        await_state(&chassis, LabelState::Announced);
        chassis
    }

    pub(crate) fn connect(&self, count: usize) -> Vec<TcpStream> {
        (0..count).map(|index| self.lab.connect(FAMILIES[index % 2]).0).collect()
    }

    /// Jumbo frames, neighbour discovery, checksums, and flows that come by their workers' queues.
    #[track_caller]
    fn assert_whole(&self, chassis: &Chassis, connections: &[TcpStream], has_exact_rss: bool) {
        await_state(chassis, LabelState::Announced);
        self.lab.router.sh("ip neighbour flush all");
        for address in LAN.hosts(CHASSIS) {
            self.lab.router.sh(&format!("ping -c1 -w30 -M do -s 8900 {address}"));
        }
        for family in FAMILIES {
            assert_udp_echoes(&udp_client(&self.lab.client, family), 8000);
        }
        let before = chassis.metrics();
        connections.iter().for_each(assert_echoes);
        let after = chassis.metrics();
        assert_eq!(
            after.total("hand_offs_total") == before.total("hand_offs_total"),
            has_exact_rss
        );
        let [before, after] = [before, after].map(|it| it.values("received_packets_total", &[]));
        assert!(after[0] > before[0] && after[1] > before[1], "one worker receives everything");
    }
}

pub(crate) fn status_when(
    chassis: &Chassis,
    what: &str,
    holds: impl Fn(&Status) -> bool,
) -> Status {
    let remote = chassis.local_api();
    wait_for(what, || Some(remote.status()).filter(&holds))
}

/// Returns the reason.
pub(crate) fn await_state(chassis: &Chassis, state: LabelState) -> String {
    status_when(chassis, &state.to_string(), |it| it.labels[0].state == state)
        .labels
        .remove(0)
        .reason
}

/// With the traffic that shows a stall.
fn await_restarts(rack: &Rack, chassis: &Chassis, count: u64) {
    chassis.metrics_when("a restart", |metrics| {
        udp_client(&rack.lab.client, Family::V4).send(b"more").unwrap();
        metrics.total("device_restarts_total") == count
    });
}

fn works_before_and_after(driver: &str, faults: &[&str]) {
    let (rack, has_exact_rss) = (Rack::new(&[driver]), driver != "net_ixgbe_vf");
    let chassis = rack.start();
    let connections = rack.connect(24);
    rack.assert_whole(&chassis, &connections, has_exact_rss);
    assert_eq!(chassis.process.log().contains("handed between workers"), !has_exact_rss);
    for (count, fault) in (1..).zip(faults) {
        rack.cards[0].suffer(fault);
        if ["reset slowly", "recover"].contains(fault) {
            let reason = await_state(&chassis, LabelState::Withdrawn);
            assert_eq!(reason, "tenbin0 is down: the device is being restarted");
            assert_eq!(chassis.metrics().total("port_up"), 0);
        }
        if *fault == "recover" {
            rack.cards[0].suffer("recovered");
        }
        await_restarts(&rack, &chassis, count);
        rack.assert_whole(&chassis, &connections, has_exact_rss);
    }
}

macro_rules! drivers {
    ($($driver:ident: $($fault:literal),*;)*) => {$(
        #[test]
        fn $driver() {
            works_before_and_after(stringify!($driver), &[$($fault),*]);
        }
    )*};
}

drivers! {
    net_i40e: "stall";
    net_ice: ;
    net_ixgbe: ;
    net_iavf: "reset";
    net_ixgbe_vf: "reset slowly";
    mlx5_pci: "stall";
    net_bnxt: "recover";
    net_ena: "hang", "stall";
    net_vmxnet3: "stall";
    net_unknown: ;
}

#[test]
fn a_card_that_vanishes_ends_the_process_and_its_own_losses_were_counted() {
    let rack = Rack::new(&["net_bnxt"]);
    let mut chassis = rack.start();
    let losses = || chassis.metrics().sum("device_losses_total", &[("counter", "rx_stat_discard")]);
    let before = losses();
    rack.lab.router.sh("ip neighbour add 198.51.100.99 lladdr 02:00:00:00:00:99 dev lan
                        ping -c1 -W0.1 198.51.100.99 || true");
    tenbin_lab::wait_until("the frame for another host to be counted", || losses() > before);
    rack.cards[0].suffer("vanish");
    assert!(!chassis.process.wait().success());
    assert!(chassis.process.log().contains("net_mock1 is lost"));
}
