//! Writes a stream in the form that its reader needs.

use tenbin_forward::{Flow, FlowDetail};

use crate::{
    Beat,
    beat::wire,
    frame::{self, BEAT, V1_FLOWS, V2_FLOWS},
    v1, v2,
};

/// The latest version that a [`Reader`](crate::Reader) reads.
pub const LATEST_VERSION: u16 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount)]
#[non_exhaustive]
pub enum Format {
    Version1,
    Version2,
    /// For a file, whose reader is not known. It is version 1, with each batch of flows first given
    /// as version 2 has it, in frames that the first release skips.
    Stored,
}

impl Format {
    /// The best for a reader that knows the versions up to `latest`.
    pub fn for_reader(latest: u16) -> Option<Self> {
        match latest {
            0 => None,
            1 => Some(Self::Version1),
            _ => Some(Self::Version2),
        }
    }

    pub fn preamble(self) -> &'static [u8] {
        if self == Self::Version2 { v2::PREAMBLE } else { v1::PREAMBLE }
    }

    pub fn put_beat(self, out: &mut Vec<u8>, beat: &Beat) {
        if self != Self::Version2 {
            return v1::put_beat(out, beat);
        }
        let beat = wire::Beat::from(beat.clone());
        frame::put(out, BEAT, |out| serde_json::to_writer(out, &beat).expect("plain data"));
    }

    pub fn put_flows(self, out: &mut Vec<u8>, label: &str, flows: &[(Flow, FlowDetail)]) {
        if self != Self::Version1 {
            frame::put_batches(out, V2_FLOWS, label, flows, v2::put_record);
        }
        if self != Self::Version2 {
            let put_record = |out: &mut _, (flow, _): &(Flow, _)| v1::put_record(out, flow);
            frame::put_batches(out, V1_FLOWS, label, flows, put_record);
        }
    }
}
