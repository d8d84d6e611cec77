//! Metrics of the chassis as a whole, and of its workers.

use strum::VariantArray;
use tenbin_forward::{DropReason, HostKind};
use tenbin_server::metrics::Families;
use tenbin_worker::Stats;

use crate::{overview::Overview, tables::OutagesByVip};

pub(super) fn describe(overview: &Overview, out: &mut Families) {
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
    for label in overview.labels.current().names() {
        let withdrawn =
            overview.readiness.borrow().labels.get(&label).map(|it| it.withdrawn_vips.clone());
        describe_withdrawals(out, &label, &withdrawn.unwrap_or_default());
    }
}

fn describe_withdrawals(out: &mut Families, label: &str, withdrawn: &OutagesByVip) {
    let help = "VIPs that withdrawWhenDown keeps from being announced.";
    out.add("label_withdrawn_vips", help, &[("label", label)], withdrawn.len() as u64);
    for (vip, outage) in withdrawn.iter() {
        let labels = [("label", label), ("vip", &vip.to_string()), ("cause", outage.cause.into())];
        out.add("vip_withdrawn", "1 for each of them.", &labels, 1);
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
