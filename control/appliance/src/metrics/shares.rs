//! Metrics of each label's part of the flow tables.

use strum::VariantArray;
use tenbin_forward::{Shortage, Tables};
use tenbin_server::metrics::Families;

pub(super) fn describe(tables: &Tables, out: &mut Families) {
    for usage in tables.label_usage() {
        let label = ("label", usage.label);
        for (family, table) in [("ipv4", &usage.ipv4), ("ipv6", &usage.ipv6)] {
            for (name, help, value) in [
                ("label_flow_entries", "Flow-table entries that the label has.", table.entries),
                ("label_flow_share_entries", "Entries that make up its share.", table.share),
            ] {
                out.add(name, help, &[label, ("family", family)], value);
            }
        }
        for &cause in Shortage::VARIANTS {
            let (help, labels) =
                ("Its flows that gave way to new ones.", [label, ("cause", cause.into())]);
            out.add("label_flow_evictions_total", help, &labels, usage.evictions(cause));
        }
        let help = "Records of its flows that a flood kept from peers.";
        out.add("label_withheld_records_total", help, &[label], usage.withheld_reports);
    }
}
