//! Metrics of the chassis as a whole, its workers and its ports.

use strum::VariantArray;
use tenbin_forward::{DropReason, HostKind};
use tenbin_server::metrics::Families;
use tenbin_worker::Stats;

use crate::{
    devices::{self, Ports},
    overview::Overview,
};

pub(super) fn describe(overview: &Overview, ports: &Ports, out: &mut Families) {
    let (chassis, tables) = (overview.labels.current().chassis.clone(), overview.tables.current());
    let (workers, busy) = (&overview.workers, overview.vitals.borrow().busy.clone());
    let identity = [("chassis", chassis.name.as_str()), ("version", env!("CARGO_PKG_VERSION"))];
    out.add("build_info", "Always 1.", &identity, 1);
    out.add("table_swaps_total", "Versions of the tables replaced.", &[], tables.swaps);
    out.add("tables_freed_total", "Old versions freed by the control thread.", &[], tables.freed);
    let help = "Gateways and on-link backends with no MAC address.";
    out.add("neighbours_unresolved", help, &[], overview.kernel.borrow().unresolved.0 as u64);

    for &reason in DropReason::VARIANTS {
        let count = workers.stats().map(|stats| stats.dropped(reason)).sum();
        out.add("dropped_packets_total", "Packets dropped.", &[("reason", reason.name())], count);
    }
    for &kind in HostKind::VARIANTS {
        let count = workers.stats().map(|stats| stats.to_host(kind)).sum();
        out.add(
            "to_host_packets_total",
            "Packets passed to the kernel.",
            &[("kind", kind.into())],
            count,
        );
    }
    let from_host = workers.stats().map(|stats| stats.from_host.get()).sum();
    out.add("from_host_packets_total", "Packets sent for the kernel.", &[], from_host);

    for (index, (stats, busy)) in workers.stats().zip(busy).enumerate() {
        describe_worker(out, &index.to_string(), stats, busy);
    }
    for (settings, port) in chassis.ports.iter().zip(ports.lock().iter()) {
        describe_port(out, &settings.interface, port);
    }
}

fn describe_worker(out: &mut Families, worker: &str, stats: &Stats, busy: f64) {
    let labels = [("worker", worker)];
    for (name, help, counter) in [
        ("received_packets_total", "Packets taken from the ports.", &stats.received),
        ("forwarded_packets_total", "Received packets that were sent on.", &stats.forwarded),
        ("generated_packets_total", "Replies and further fragments sent.", &stats.generated),
        ("hand_offs_total", "Packets and updates passed to another worker.", &stats.handed_off),
        (
            "lost_updates_total",
            "Updates to flows that another worker had no room for.",
            &stats.lost_updates,
        ),
        ("held_packets", "Packets that wait for fragments or a neighbour.", &stats.held),
    ] {
        out.add(name, help, &labels, counter.get());
    }
    let seconds = stats.busy_nanoseconds.get() as f64 / 1e9;
    out.add_real("worker_busy_seconds_total", "Time spent on packets.", &labels, seconds);
    out.add_real("worker_busy_ratio", "Share of the last second spent on packets.", &labels, busy);

    for (family, table) in [("ipv4", &stats.ipv4), ("ipv6", &stats.ipv6)] {
        for (name, help, counter) in [
            ("flow_table_entries", "Entries in use; a NAT flow takes two.", &table.entries),
            ("flow_table_capacity", "The most entries that the table takes.", &table.capacity),
            ("flow_evictions_total", "Flows that gave way to new ones.", &table.evictions),
            ("unpinned_packets_total", "Packets sent by hash, with no entry.", &table.unpinned),
        ] {
            out.add(name, help, &[("worker", worker), ("family", family)], counter.get());
        }
    }
}

fn describe_port(out: &mut Families, interface: &str, port: &devices::Port) {
    let labels = [("interface", interface)];
    out.add("port_up", "Whether the link is up.", &labels, port.device.link_is_up().into());
    let help = "Packet buffers out of the port's pool.";
    out.add("port_buffers_in_use", help, &labels, port.pool.in_use().into());
    let Ok(stats) = port.device.stats() else { return };
    for (name, help, value) in [
        ("port_receive_packets_total", "Packets that the device received.", stats.rx_packets),
        ("port_receive_bytes_total", "Bytes that the device received.", stats.rx_bytes),
        ("port_receive_missed_total", "Packets lost to a full receive queue.", stats.rx_missed),
        ("port_receive_errors_total", "Damaged packets.", stats.rx_errors),
        (
            "port_receive_no_buffer_total",
            "Times that the driver had no buffer.",
            stats.rx_no_buffer,
        ),
        ("port_transmit_packets_total", "Packets that the device sent.", stats.tx_packets),
        ("port_transmit_bytes_total", "Bytes that the device sent.", stats.tx_bytes),
        ("port_transmit_errors_total", "Packets that the device failed to send.", stats.tx_errors),
    ] {
        out.add(name, help, &labels, value);
    }
}
