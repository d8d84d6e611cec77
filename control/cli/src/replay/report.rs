//! Where a replay's packets went.

use std::{collections::BTreeMap, io::Write};

use anyhow::Result;
use serde::{Serialize, Serializer};
use tenbin_forward::DropReason;

use super::clock::Glitch;
use crate::output::{self, Output};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub(super) received: u64,
    pub(super) forwarded: u64,
    pub(super) to_host: u64,
    pub(super) generated: u64,
    #[serde(serialize_with = "by_name")]
    pub(super) dropped: BTreeMap<DropReason, u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) clock_glitches: Vec<Glitch>,
    /// Each listener's backends, with their new flows, their packets in both directions, and its settings.
    #[serde(skip)]
    pub(super) backends: Vec<[String; 5]>,
}

fn by_name<S: Serializer>(dropped: &BTreeMap<DropReason, u64>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(dropped.iter().map(|(reason, count)| (reason.name(), count)))
}

impl Report {
    pub(super) fn print(&self, out: &mut Output) -> Result<()> {
        if !self.backends.is_empty() {
            let header = ["LISTENER", "BACKEND", "FLOWS", "PACKETS", ""];
            writeln!(out, "{}\n", output::table(header, &[2, 3], self.backends.iter().cloned()))?;
        }
        let row =
            |name: &str, count: u64, note: &str| [name.into(), count.to_string(), note.into()];
        let mut rows = vec![
            row("received", self.received, ""),
            row("forwarded", self.forwarded, ""),
            row("to host", self.to_host, "Not for a VIP or a NAT address"),
            row("dropped", self.dropped.values().sum(), ""),
        ];
        for (reason, &count) in &self.dropped {
            rows.push(row(&format!("  {}", reason.name()), count, reason.meaning()));
        }
        rows.push(row("generated", self.generated, "Replies and further fragments"));
        writeln!(out, "{}", output::table(["OUTCOME", "PACKETS", ""], &[1], rows))?;
        out.warnings(&self.clock_glitches)
    }
}
