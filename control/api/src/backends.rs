//! Backends that an operator has drained, and listeners that have none left.

use std::{fmt, net::IpAddr};

use serde::{Deserialize, Serialize};
use tenbin_slice::Protocol;
use utoipa::ToSchema;

use crate::Place;

/// A host that gets no new flow from any listener.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
pub struct DrainedBackend {
    #[schema(value_type = String)]
    pub address: IpAddr,
    /// As RFC 3339 has it, in UTC.
    pub since: String,
    pub caller: String,
}

/// A listener that has no healthy backend on one of its VIPs.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
pub struct UnservedListener {
    pub instance: String,
    pub protocol: Protocol,
    pub vip: Place,
    pub reason: String,
}

impl fmt::Display for UnservedListener {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { instance, protocol, vip, reason } = self;
        write!(f, "{protocol} {vip} of {instance} {reason}")
    }
}

/// A backend's TCP handshakes in `nat` that never finished, since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UnfinishedHandshakes {
    /// No answer to the SYN came back from the backend.
    pub unanswered: u64,
    /// The backend answered, and the client did not.
    pub abandoned: u64,
    /// How long ago the latest unanswered one was counted.
    pub seconds_since_unanswered: Option<u32>,
}

impl UnfinishedHandshakes {
    /// Whether one has gone unanswered in the last two minutes.
    pub fn is_recent(&self) -> bool {
        is_recent(self.seconds_since_unanswered)
    }
}

pub(crate) fn is_recent(seconds_ago: Option<u32>) -> bool {
    seconds_ago.is_some_and(|seconds| seconds < 120)
}
