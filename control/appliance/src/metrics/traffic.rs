//! Metrics of listeners, backends and NAT ports.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
};

use tenbin_forward::{ListenerTraffic, NAT_PORTS, Service, Traffic};

use super::{Families, families::Labels};

/// The names of the packet, byte, new-flow and open-flow families.
type Names = [&'static str; 4];

const LISTENER: Names = [
    "listener_packets_total",
    "listener_bytes_total",
    "listener_new_flows_total",
    "listener_flows",
];
const BACKEND: Names =
    ["backend_packets_total", "backend_bytes_total", "backend_new_flows_total", "backend_flows"];

pub(super) struct Listener {
    label: String,
    instance: String,
    service: Service,
    /// 0 with direct return.
    nat_addresses: usize,
    total: Traffic,
    backends: Vec<(SocketAddr, Traffic)>,
}

impl From<ListenerTraffic<'_>> for Listener {
    fn from(traffic: ListenerTraffic) -> Self {
        let ListenerTraffic { label, instance, service, nat_addresses, total, backends } = traffic;
        let (label, instance, nat_addresses) = (label.into(), instance.into(), nat_addresses.len());
        Self { label, instance, service, nat_addresses, total, backends }
    }
}

pub(super) fn describe(mut listeners: Vec<Listener>, out: &mut Families) {
    listeners.sort_unstable_by_key(|listener| listener.service);
    for listener in &listeners {
        let Service { address, protocol, port } = listener.service;
        let (vip, protocol, port) = (address.to_string(), protocol.to_string(), port.to_string());
        // Prometheus keeps `instance` for the scraped target.
        let labels = [
            ("label", listener.label.as_str()),
            ("instance_name", &listener.instance),
            ("vip", &vip),
            ("protocol", &protocol),
            ("port", &port),
        ];
        let is_nat = listener.nat_addresses > 0;
        describe_traffic(out, LISTENER, &labels, &listener.total, is_nat);
        for (backend, traffic) in &listener.backends {
            let backend = backend.to_string();
            describe_traffic(out, BACKEND, &with(&labels, "backend", &backend), traffic, is_nat);
        }
    }
    describe_nat_ports(&listeners, out);
}

fn with<'a>(labels: &Labels<'a>, name: &'a str, value: &'a str) -> Vec<(&'a str, &'a str)> {
    [labels, &[(name, value)]].concat()
}

fn describe_traffic(
    out: &mut Families,
    names: Names,
    labels: &Labels,
    traffic: &Traffic,
    is_nat: bool,
) {
    let [packets, bytes, new_flows, flows] = names;
    let inbound = ("in", traffic.packets_in, traffic.bytes_in);
    let outbound = is_nat.then_some(("out", traffic.packets_out, traffic.bytes_out));
    for (direction, packet_count, byte_count) in [inbound].into_iter().chain(outbound) {
        let labels = with(labels, "direction", direction);
        out.add(packets, "Packets in from clients, or in nat out to them.", &labels, packet_count);
        out.add(bytes, "IP bytes of those packets, before encapsulation.", &labels, byte_count);
    }
    out.add(new_flows, "Flows begun.", labels, traffic.new_flows);
    out.add(flows, "Flows in the flow table.", labels, traffic.flows);
}

/// Ports run out for one backend at a time, so the busiest backend is the one to watch.
fn describe_nat_ports(listeners: &[Listener], out: &mut Families) {
    let mut pools = BTreeMap::<_, HashMap<_, u64>>::new();
    for listener in listeners.iter().filter(|listener| listener.nat_addresses > 0) {
        let family = if listener.service.address.is_ipv4() { "ipv4" } else { "ipv6" };
        let pool = pools.entry((&listener.label, family, listener.nat_addresses)).or_default();
        for (backend, traffic) in &listener.backends {
            *pool.entry((backend, listener.service.protocol)).or_default() += traffic.flows;
        }
    }
    for ((label, family, addresses), by_backend) in pools {
        let labels = [("label", label.as_str()), ("family", family)];
        let (used, busiest) = (by_backend.values().sum(), by_backend.values().max());
        out.add("nat_ports_used", "NAT ports in use, over all backends.", &labels, used);
        let help = "NAT ports in use towards the backend that has the most.";
        out.add("nat_ports_busiest_backend", help, &labels, busiest.copied().unwrap_or(0));
        let capacity = (addresses * NAT_PORTS.len()) as u64;
        out.add(
            "nat_ports_per_backend",
            "NAT ports that each backend can have.",
            &labels,
            capacity,
        );
    }
}
