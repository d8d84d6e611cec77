//! Metrics of labels, the API, health checks and flow sync.

use strum::VariantArray;
use tenbin_api::{LabelState, LabelStatus};

use super::Families;
use crate::appliance::Appliance;

/// What the control thread counts.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) reloads_applied: u64,
    pub(crate) reloads_refused: u64,
    pub(crate) pushes_applied: u64,
    pub(crate) pushes_refused: u64,
    pub(crate) unauthenticated: u64,
}

pub(super) fn describe(appliance: &Appliance, out: &mut Families) {
    let Appliance { tally, checks, hub, .. } = appliance;
    for (result, reloads, pushes) in [
        ("applied", tally.reloads_applied, tally.pushes_applied),
        ("refused", tally.reloads_refused, tally.pushes_refused),
    ] {
        out.add("reloads_total", "Reloads after SIGHUP.", &[("result", result)], reloads);
        out.add(
            "pushes_total",
            "Writes to a slice through the API.",
            &[("result", result)],
            pushes,
        );
    }
    let (sent, overruns) = hub.outbound_counts();
    for (name, help, value) in [
        ("unauthenticated_requests_total", "Requests refused with 401.", tally.unauthenticated),
        ("health_probes", "Different probes that are running.", checks.probes() as u64),
        ("health_attempts_total", "Times that a probe was sent.", checks.attempts()),
        ("sync_sent_flows_total", "Flow records sent to peers.", sent),
        ("sync_overruns_total", "Streams to peers that were ended for falling behind.", overruns),
    ] {
        out.add(name, help, &[], value);
    }
    appliance.label_statuses().iter().for_each(|label| describe_label(out, label));

    for (status, received, bulk_copies) in hub.inbound_counts() {
        let peer = [("peer", status.url.as_str())];
        out.add(
            "sync_peer_in_sync",
            "Whether we have the peer's flows.",
            &peer,
            status.in_sync.into(),
        );
        out.add("sync_received_flows_total", "Flow records from the peer.", &peer, received);
        out.add("sync_bulk_copies_total", "Bulk copies from the peer.", &peer, bulk_copies);
        let lag = status.lag_millis.map_or(f64::NAN, |lag| f64::from(lag) / 1000.0);
        out.add_real("sync_lag_seconds", "How far the peer's stream is behind.", &peer, lag);
    }
}

fn describe_label(out: &mut Families, status: &LabelStatus) {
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
    }
}
