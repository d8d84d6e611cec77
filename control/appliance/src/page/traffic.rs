//! The figures that a listener's row and a backend's both have.

use std::{hash::Hash, time::Instant};

use serde::Serialize;
use tenbin_api::Counts;
use tenbin_server::page::{Rates, SortKey};

/// Each but `flows` is a second's, both ways together, or `None` until it is known.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Figures {
    packets: Option<f64>,
    bits: Option<f64>,
    new_flows: Option<f64>,
    flows: u64,
}

impl Figures {
    /// `None` for a column that is not among them.
    pub(super) fn sort_key(&self, column: &str) -> Option<SortKey<'static>> {
        match column {
            "packets" => Some(SortKey::rate(self.packets)),
            "bits" => Some(SortKey::rate(self.bits)),
            "newFlows" => Some(SortKey::rate(self.new_flows)),
            "flows" => Some(SortKey::Number(self.flows)),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct TrafficRates(Rates<3>);

/// One round of readings.
pub(super) struct Meter<'a>(&'a mut Rates<3>, Instant);

impl TrafficRates {
    pub(super) fn at(&mut self, now: Instant) -> Meter<'_> {
        self.0.forget_old(now);
        Meter(&mut self.0, now)
    }
}

impl Meter<'_> {
    pub(super) fn read(&mut self, key: impl Hash, of: Counts) -> Figures {
        let counts = [of.packets_in + of.packets_out, of.bytes_in + of.bytes_out, of.new_flows];
        let [packets, bytes, new_flows] = self.0.read(key, self.1, counts);
        Figures { packets, bits: bytes.map(|bytes| 8.0 * bytes), new_flows, flows: of.flows }
    }
}
