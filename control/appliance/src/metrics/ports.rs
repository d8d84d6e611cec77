//! Metrics of the ports and their devices.

use std::collections::BTreeMap;

use dpdk::PortStats;
use tenbin_server::metrics::Families;

use crate::devices::Port;

/// Drivers have hundreds of counters. Those of losses have one of these in their names.
const LOSS_WORDS: [&str; 9] =
    ["drop", "discard", "err", "miss", "fail", "full", "out_of_buffer", "exceeded", "xoff"];

type Counter = (&'static str, &'static str, fn(&PortStats) -> u64);

const COUNTERS: [Counter; 8] = [
    ("port_receive_packets_total", "Packets that the device received.", |it| it.rx_packets),
    ("port_receive_bytes_total", "Bytes that the device received.", |it| it.rx_bytes),
    ("port_receive_missed_total", "Packets lost to a full receive queue.", |it| it.rx_missed),
    ("port_receive_errors_total", "Damaged packets.", |it| it.rx_errors),
    ("port_receive_no_buffer_total", "Times that the driver had no buffer.", |it| it.rx_no_buffer),
    ("port_transmit_packets_total", "Packets that the device sent.", |it| it.tx_packets),
    ("port_transmit_bytes_total", "Bytes that the device sent.", |it| it.tx_bytes),
    ("port_transmit_errors_total", "Packets that the device failed to send.", |it| it.tx_errors),
];

pub(super) fn describe(port: &Port, out: &mut Families) {
    let status = port.status();
    let interface = ("interface", status.interface.as_str());
    out.add("port_up", "Whether the link is up.", &[interface], status.up.into());
    let in_use = port.devices.iter().map(|device| u64::from(device.description.pool.in_use()));
    out.add(
        "port_buffers_in_use",
        "Packet buffers out of the port's pools.",
        &[interface],
        in_use.sum(),
    );

    for (device, own) in port.devices.iter().zip(&status.devices) {
        let name = ("device", own.name.as_str());
        let help = "Restarts after a reset or a stalled transmit queue.";
        out.add("device_restarts_total", help, &[interface, name], own.restarts);
        if status.bond {
            let help = "Whether LACP lets the member carry traffic.";
            out.add("bond_member_up", help, &[interface, name], own.up.into());
        }
        // A device that is being restarted can't be asked.
        let (stats, extended) = match &*device.port() {
            Some(port) => (port.stats().ok(), port.extended_stats().unwrap_or_default()),
            None => continue,
        };
        let labels = if status.bond { &[interface, name][..] } else { &[interface] };
        for (stats, (metric, help, read)) in stats.iter().flat_map(|it| COUNTERS.map(|c| (it, c))) {
            out.add(metric, help, labels, read(stats));
        }
        let losses =
            extended.into_iter().filter(|(it, _)| LOSS_WORDS.iter().any(|word| it.contains(word)));
        // Some drivers use a name twice.
        for (counter, value) in BTreeMap::from_iter(losses) {
            let labels = [interface, name, ("counter", &counter)];
            out.add("device_losses_total", "The driver's own counts of losses.", &labels, value);
        }
    }
}
