//! The whole lab, as drawn in [`plan`](crate::plan).

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::{
    Backend, Chassis, Folder, Host, Settings,
    plan::{
        CHASSIS, CLIENT, CLIENTS, Family, GATEWAY, LAN, NAT, NOWHERE, RACK, TO_EDGE, TO_RACK, VIP,
        VIPS,
    },
};

const FORWARD: &str = "sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1\n";

/// DPDK's ways onto a veth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// The kernel spreads flows by its own hash, and joins IPv4 fragments first.
    AfPacket,
    /// One queue only.
    AfXdp,
    /// Slower, but fragments arrive intact, its link can go down, and it offloads checksums.
    Tap,
}

#[derive(Clone)]
pub struct Options {
    pub workers: usize,
    pub device: Device,
    /// The backends are set up for each of these modes.
    pub modes: Vec<&'static str>,
    pub backends: u8,
    /// Whether the backends are behind a router, or on the chassis's link.
    pub far_backends: bool,
    pub mtu: u16,
    /// Of a link between two routers in front of the client.
    pub client_mtu: Option<u16>,
    /// Of such a link in front of far backends, or of near backends' own interfaces.
    pub backend_mtu: Option<u16>,
}

impl Options {
    pub fn new(workers: usize, modes: &[&'static str]) -> Self {
        Self {
            workers,
            device: Device::AfPacket,
            modes: modes.into(),
            backends: 2,
            far_backends: false,
            mtu: 1500,
            client_mtu: None,
            backend_mtu: None,
        }
    }
}

/// A listener in a slice, with backends of weight 1.
pub fn listener(
    protocol: &str,
    port: u16,
    mode: &str,
    backends: impl IntoIterator<Item = IpAddr>,
) -> Value {
    let backends: Vec<_> =
        backends.into_iter().map(|address| json!({"address": address})).collect();
    json!({"protocol": protocol, "port": port, "forwarding": mode, "backends": backends})
}

/// A slice with one instance, on the lab's VIP in both families.
pub fn slice(listeners: impl IntoIterator<Item = Value>) -> Value {
    let listeners: Vec<_> = listeners.into_iter().collect();
    let instance =
        json!({"name": "lab/web/0", "addresses": VIPS.hosts(VIP), "listeners": listeners});
    json!({"label": "lab", "instances": [instance]})
}

pub struct Lab {
    pub client: Host,
    pub router: Host,
    /// The router in front of far backends.
    pub rack: Host,
    pub backends: Vec<Backend>,
    options: Options,
    _edge: Host,
    folder: Folder,
}

impl Lab {
    /// Everything but the chassis.
    pub fn new(options: Options) -> Self {
        let [client, edge, router, rack] = std::array::from_fn(|_| Host::default());
        let mtu = options.mtu;
        client.wire("eth0", &edge, "clients", mtu);
        router.wire("edge", &edge, "router", options.client_mtu.unwrap_or(mtu));
        router.wire("rack", &rack, "router", options.backend_mtu.unwrap_or(mtu));
        let bridge = format!(
            "{FORWARD}ip link add lan up mtu {mtu} address 02:00:00:00:01:01 type bridge mcast_snooping 0\n"
        );

        client.sh(&[CLIENTS.assign(CLIENT, "eth0"), CLIENTS.route(None, GATEWAY)].concat());
        let uplink = |net: crate::plan::Net| net.assign(2, "router") + &net.route(None, GATEWAY);
        edge.sh(&[FORWARD.into(), CLIENTS.assign(GATEWAY, "clients"), uplink(TO_EDGE)].concat());
        rack.sh(&[bridge.clone(), RACK.assign(GATEWAY, "lan"), uplink(TO_RACK)].concat());
        router.sh(&[
            bridge,
            LAN.assign(GATEWAY, "lan"),
            TO_EDGE.assign(GATEWAY, "edge") + &TO_EDGE.route(Some(CLIENTS), 2),
            TO_RACK.assign(GATEWAY, "rack") + &TO_RACK.route(Some(RACK), 2),
            LAN.route(Some(VIPS), CHASSIS) + &LAN.route(Some(NAT), CHASSIS),
            NOWHERE.prefixed(0).map(|net| format!("ip route add blackhole {net}\n")).concat(),
        ]
        .concat());

        let folder = Folder::default();
        let (switch, net) = if options.far_backends { (&rack, RACK) } else { (&router, LAN) };
        let backends = (11..11 + options.backends).map(|number| {
            let host = Host::default();
            plug(&host, "eth0", switch, &format!("backend{number}"), mtu);
            host.sh(&[net.assign(number, "eth0"), net.route(None, GATEWAY)].concat());
            if let Some(mtu) = options.backend_mtu.filter(|_| !options.far_backends) {
                host.sh(&format!("ip link set eth0 mtu {mtu}"));
            }
            Backend::start(host, net, number, &options.modes, folder.path())
        });
        let backends = backends.collect();
        Self { client, router, rack, backends, options, _edge: edge, folder }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Another host on the chassis's link, whose interface is `eth0`.
    pub fn add_host(&self, name: &str) -> Host {
        let host = Host::default();
        plug(&host, "eth0", &self.router, name, self.options.mtu);
        host
    }

    pub fn settings(&self) -> Settings {
        let Options { workers, mtu, .. } = self.options;
        let frames =
            if mtu > 1500 { "framecnt=512,blocksz=20480,framesz=10240" } else { "framecnt=4096" };
        let device = match self.options.device {
            Device::AfPacket => format!("net_af_packet0,iface=eth0,qpairs={workers},{frames}"),
            Device::AfXdp => "net_af_xdp0,iface=eth0".into(),
            Device::Tap => "net_tap0,iface=dpdk0".into(),
        };
        Settings { extra_port: format!("mtu = {mtu}\n"), ..Settings::new(workers, &device) }
    }

    pub fn start_chassis(&self, slice: &Value) -> Chassis {
        self.start_chassis_on(self.add_host("chassis"), &self.settings(), slice)
    }

    pub fn start_chassis_on(&self, host: Host, settings: &Settings, slice: &Value) -> Chassis {
        let chassis = self.launch(host, settings, settings.write(self.folder(), slice));
        chassis.wait_until_ready();
        chassis
    }

    /// Port N of the settings takes over the host's interface `ethN`.
    pub(crate) fn launch(&self, host: Host, settings: &Settings, config: PathBuf) -> Chassis {
        let each_port = |script: &str| {
            (0..settings.ports.len())
                .map(|n| script.replace('N', &n.to_string()))
                .collect::<String>()
        };
        // The kernel must leave these interfaces to DPDK.
        if self.options.device == Device::AfPacket {
            (0..settings.ports.len()).for_each(|n| host.leave_to_dpdk(&format!("eth{n}")));
        } else {
            host.sh(&each_port("sysctl -qw net.ipv6.conf.ethN.disable_ipv6=1\n"));
        }
        let chassis = Chassis::start(host, config);
        if self.options.device == Device::Tap {
            // The driver gives the tap's kernel side the port's address, which a bridge would keep.
            chassis.host.sh(&each_port(
                "ip link add brN type bridge mcast_snooping 0
                 sysctl -qw net.ipv6.conf.brN.disable_ipv6=1 net.ipv6.conf.dpdkN.disable_ipv6=1
                 sysctl -qw net.ipv4.conf.brN.arp_ignore=8
                 ip link set dpdkN address 02:00:00:00:02:0N master brN
                 ip link set ethN master brN
                 ip link set brN up\n",
            ));
        }
        chassis
    }

    pub fn backend_addresses(&self, families: &[Family]) -> Vec<IpAddr> {
        self.backends
            .iter()
            .flat_map(|b| families.iter().map(|&family| b.address(family)))
            .collect()
    }
}

/// Wires a host to the bridge of another.
pub(crate) fn plug(host: &Host, interface: &str, switch: &Host, port: &str, mtu: u16) {
    host.wire(interface, switch, port, mtu);
    switch.sh(&format!("ip link set {port} master lan"));
}
