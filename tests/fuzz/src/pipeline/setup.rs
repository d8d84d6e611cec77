//! The addresses, and the slices and networks that an input can choose.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use arbitrary::Arbitrary;
use serde_json::json;
use strum::VariantArray;
use tenbin_forward::{Builder, Duty, Label, Network, Port, Route};
use tenbin_packets::{PORT_MAC, ROUTER_MAC};
use tenbin_slice::Forwarding;

use super::fields::Fields;

/// Its first host in each family.
type Net = (Ipv4Addr, Ipv6Addr);

const fn net(v4: [u8; 4], v6: u16) -> Net {
    (Ipv4Addr::from_octets(v4), Ipv6Addr::new(0x2001, 0xdb8, v6, 0, 0, 0, 0, 1))
}

pub(super) const VIPS: Net = net([192, 0, 2, 1], 0);
pub(super) const NAT: Net = net([192, 0, 2, 65], 1);
pub(super) const CLIENTS: Net = net([203, 0, 113, 1], 2);
/// The chassis, then its router.
pub(super) const LAN: Net = net([198, 51, 100, 1], 3);
pub(super) const BACKENDS: Net = net([198, 51, 100, 129], 4);
pub(super) const PORT: u16 = 443;
pub(super) const LABELS: [&str; 2] = ["first", "second"];
const MODES: &[Forwarding] = Forwarding::VARIANTS;
const FAMILIES: [Family; 2] = [Family { is_v6: false }, Family { is_v6: true }];

#[derive(Clone, Copy)]
pub(super) struct Family {
    pub(super) is_v6: bool,
}

impl Family {
    pub(super) fn host(self, (v4, v6): Net, number: u8) -> IpAddr {
        match self.is_v6 {
            true => Ipv6Addr::from_bits(v6.to_bits() + u128::from(number)).into(),
            false => Ipv4Addr::from_bits(v4.to_bits() + u32::from(number)).into(),
        }
    }
}

#[derive(Arbitrary, Debug)]
pub(super) struct Setup {
    first: LabelSetup,
    second: Option<LabelSetup>,
    has_small_mtu: bool,
    backends_are_near: bool,
    lacks_neighbours: bool,
}

#[derive(Arbitrary, Debug)]
struct LabelSetup {
    /// `None` is `nat`, which has most of the states.
    mode: Option<u8>,
    /// `None` leaves the backend out.
    weights: [Option<bool>; 3],
    refuses_some: bool,
    has_limits: bool,
    has_proxy_header: bool,
    has_other_nat_address: bool,
    flow_share: u8,
    duty: u8,
    fields: Option<Fields>,
}

impl LabelSetup {
    fn label(&self, number: u8) -> Label {
        let mode = self.mode.map_or(Forwarding::Nat, |mode| MODES[usize::from(mode) % MODES.len()]);
        let backends =
            (0..).zip(self.weights).filter_map(|(number, weight)| Some((number, weight?)));
        let backends = backends.flat_map(|(number, weight)| {
            FAMILIES
                .map(|f| json!({"address": f.host(BACKENDS, number), "weight": u8::from(weight)}))
        });
        let listeners = ["TCP", "UDP"].map(|protocol| {
            let mut listener = json!({
                "protocol": protocol, "port": PORT, "tableSize": 7, "idleTimeoutSeconds": 30,
                "forwarding": mode,
                "proxyProtocol": (self.has_proxy_header && mode == Forwarding::Nat).then_some("v2"),
                "backends": Vec::from_iter(backends.clone()),
                "rejectWeight": u8::from(self.refuses_some),
                "maxFlows": self.has_limits.then_some(4),
                "maxSegmentSize": (self.has_limits && protocol == "TCP").then_some(1000),
            });
            self.fields.iter().for_each(|fields| fields.set_on(&mut listener));
            listener
        });
        let vips = FAMILIES.map(|family| family.host(VIPS, number));
        let instance = json!({"name": "fuzz", "addresses": vips, "listeners": listeners});
        let slice = json!({"label": LABELS[usize::from(number)], "instances": [instance]});
        let slice = serde_json::from_value(slice).expect("a slice");
        let nat_number = number + 2 * u8::from(self.has_other_nat_address);
        let nat_addresses = FAMILIES.map(|family| family.host(NAT, nat_number)).into();
        Label { answers_neighbours: true, ..Label::new(slice, nat_addresses) }
    }
}

impl Setup {
    pub(super) fn install_labels(&self, builder: &mut Builder) {
        let all = || [&self.first].into_iter().chain(&self.second);
        let labels = all().zip(0..).map(|(setup, number)| setup.label(number));
        builder.set_labels(&Vec::from_iter(labels)).expect("small slices");
        let named = || LABELS.map(String::from).into_iter().zip(all());
        let duty = |number| [Duty::Sole, Duty::Shared, Duty::Standby][usize::from(number) % 3];
        builder.set_flow_shares(named().map(|(name, l)| (name, l.flow_share.into())).collect());
        builder.set_duties(named().map(|(name, label)| (name, duty(label.duty))).collect());
    }

    pub(super) fn network(&self) -> Network {
        let (mtu, addresses) =
            (if self.has_small_mtu { 1280 } else { 1500 }, FAMILIES.map(|f| f.host(LAN, 0)).into());
        let ports = vec![Port { mac: PORT_MAC, mtu, addresses, up: true }];
        let mut network = Network { ports, ..Network::default() };
        for (family, everywhere) in FAMILIES.into_iter().zip(["0.0.0.0/0", "::/0"]) {
            let (router, backends) =
                (family.host(LAN, 1), [0, 1, 2].map(|n| family.host(BACKENDS, n)));
            let near =
                backends.iter().filter(|_| self.backends_are_near).map(|&b| (b.into(), None));
            for (prefix, gateway) in
                near.chain([(everywhere.parse().expect("a prefix"), Some(router))])
            {
                network.routes.push(Route::via(prefix, gateway));
            }
            let known = backends.into_iter().chain([router]).filter(|_| !self.lacks_neighbours);
            network.neighbours.extend(known.map(|address| ((0, address), ROUTER_MAC)));
        }
        network
    }
}
