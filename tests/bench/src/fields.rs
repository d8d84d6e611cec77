//! The optional fields that act on the packet path, each as the benchmark sets it.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use crate::traffic::{BACKENDS, FIRST_CLIENT, PORT};

pub(crate) const RANGE_LEN: u16 = 1000;
const DENIED_PREFIXES: u32 = 100_000;
/// Spreads them over all the clients' addresses. It is even, so each is odd.
const DENIED_STEP: u32 = 10_736;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Field {
    EndPort,
    /// The clients have even addresses, between the denied ones.
    DeniedSources,
    PerSource,
    LeastFlows,
    PerPacket,
    ClientAffinity,
    PreserveSource,
    /// All the backends are of the other family.
    TranslateFamily,
    /// Every packet names a backend.
    Quic,
    /// It is the chassis's, and no listener's.
    FlowLog,
}

impl Field {
    pub(crate) fn set_on(self, listener: &mut Value) {
        match self {
            Self::EndPort => listener["endPort"] = (PORT + RANGE_LEN - 1).into(),
            Self::DeniedSources => {
                let denied = |n| Ipv4Addr::from(FIRST_CLIENT + 1 + n * DENIED_STEP).to_string();
                listener["deniedSources"] = (0..DENIED_PREFIXES).map(denied).collect();
            }
            Self::PerSource => {
                listener["perSource"] = json!({"maxFlows": 100, "newFlowsPerSecond": 100});
            }
            Self::LeastFlows => listener["balance"] = "leastFlows".into(),
            Self::PerPacket => {
                listener["balance"] = "perPacket".into();
                listener["idleTimeoutSeconds"] = Value::Null;
            }
            Self::ClientAffinity => listener["affinity"] = "client".into(),
            Self::PreserveSource => listener["preserveSource"] = true.into(),
            Self::TranslateFamily => listener["translateFamily"] = true.into(),
            Self::Quic => {
                listener["quic"] = json!({"serverIdLength": 2});
                for id in 0..BACKENDS.len() {
                    listener["backends"][id]["serverId"] = format!("{id:04x}").into();
                }
            }
            Self::FlowLog => {}
        }
    }
}

/// A short header's first byte, the connection ID's, and a server ID.
#[inline(always)]
pub(crate) fn quic_header(flow: u32) -> u32 {
    0x4000_0000 | (flow % u32::from(BACKENDS.end - BACKENDS.start))
}
