//! Metrics of labels, health checks, the log and flow sync.

use strum::VariantArray;
use tenbin_api::{LabelState, LabelStatus};
use tenbin_server::metrics::Families;

use crate::overview::Overview;

pub(super) fn describe(overview: &Overview, out: &mut Families) {
    let health = &overview.tables.current().health;
    for (name, help, value) in [
        ("health_probes", "Different probes that are running.", health.probes() as u64),
        ("health_attempts_total", "Times that a probe was sent.", health.attempts),
        (
            "log_lines_lost_total",
            "Lines that the log could not take.",
            tenbin_program::lost_log_lines(),
        ),
    ] {
        out.add(name, help, &[], value);
    }
    let drained = overview.drained.borrow().0.clone();
    out.add(
        "drained_backends",
        "Hosts that are taken out of every listener.",
        &[],
        drained.len() as u64,
    );
    for backend in drained.iter() {
        out.add(
            "backend_drained",
            "1 for each of them.",
            &[("address", &backend.address.to_string())],
            1,
        );
    }
    let chassis = overview.labels.current().chassis.clone();
    overview
        .sync
        .label_statuses()
        .iter()
        .for_each(|label| describe_label(out, &chassis.name, label));

    for usage in overview.workers.tables().label_usage() {
        let help = "Flows of peers that found no room in a flow table, or lost it.";
        out.add("sync_lost_flows_total", help, &[("label", usage.label)], usage.lost_copies);
    }
    for (status, counters) in overview.sync.peer_statuses() {
        let peer = [("peer", status.url.as_str())];
        out.add(
            "sync_peer_in_sync",
            "Whether we have the peer's flows.",
            &peer,
            status.in_sync.into(),
        );
        for (name, help, value) in [
            ("sync_received_flows_total", "Flow records from the peer.", counters.flows_received),
            (
                "sync_skipped_flows_total",
                "Records that need a later release.",
                counters.flows_skipped,
            ),
            ("sync_bulk_copies_total", "Bulk copies from the peer.", counters.bulk_copies),
            ("sync_version", "The version of the peer's latest stream.", counters.version.into()),
        ] {
            out.add(name, help, &peer, value);
        }
        let lag = status.lag_millis.map_or(f64::NAN, |lag| f64::from(lag) / 1000.0);
        out.add_real("sync_lag_seconds", "How far the peer's stream is behind.", &peer, lag);
    }
}

fn describe_label(out: &mut Families, chassis: &str, status: &LabelStatus) {
    let label = ("label", status.name.as_str());
    out.add("label_info", "Always 1.", &[label, ("digest", &status.digest)], 1);
    out.add("label_preference", "The label's preference here.", &[label], status.preference.into());
    out.add(
        "label_generation",
        "The generation of the label's slice.",
        &[label],
        status.generation,
    );
    for &state in LabelState::VARIANTS {
        let labels = [label, ("state", &state.to_string())];
        out.add(
            "label_state",
            "1 for the state that the label is in.",
            &labels,
            (status.state == state).into(),
        );
        for own in status.families.iter().filter(|_| state != LabelState::Empty) {
            let labels = [label, ("family", own.family.name()), labels[1]];
            out.add(
                "label_family_state",
                "The same for its VIPs of one family.",
                &labels,
                (own.state == state).into(),
            );
        }
    }
    for own in &status.families {
        let answers = own.answered_by.as_deref() == Some(chassis);
        let labels = [label, ("family", own.family.name())];
        out.add(
            "label_answering",
            "Whether this chassis answers ARP or NDP for it.",
            &labels,
            answers.into(),
        );
    }
    if let Some(spare) = &status.spare {
        out.add(
            "label_spare_ready",
            "Whether a peer could take over with nothing lost.",
            &[label],
            spare.ready.into(),
        );
    }
}
