//! What a chassis tells its peers besides its flows.

pub(crate) mod wire;

use serde::{Deserialize, Serialize};
use tenbin_api::LabelStatus;

/// What a chassis says of itself, ten times a second. Its JSON is that of version 1.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Beat {
    pub chassis: String,
    /// New for each process, so that a chassis knows its own stream.
    pub incarnation: u64,
    /// The time that leases are measured in.
    pub clock: u32,
    pub unix_millis: u64,
    pub labels: Vec<LabelStatus>,
    /// A planned move of the sender's, whose half-open flows came before this beat.
    pub asks: Option<u64>,
    /// Others' moves for which the same is true.
    pub grants: Vec<u64>,
    /// Labels that the reader asked for and the sender holds, but that its credential leaves out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
}
