//! What a pipeline says of its flows.

use super::FlowRecord;

/// On each chassis a flow is opened or adopted once, and ends once.
#[derive(Clone, Copy, Debug)]
pub struct FlowEvent {
    pub change: FlowChange,
    pub record: FlowRecord,
    /// Whether flow sync, as the tables have it set, must pass it on.
    pub is_for_peers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlowChange {
    Opened,
    /// A peer's flow has been copied here.
    Adopted,
    /// Its phase or its PROXY header has moved on, or its lease was renewed.
    Changed,
    Ended(EndCause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EndCause {
    /// Its phase's timeout ran out.
    Expired,
    /// Or its listener, or its label; or the backend of a UDP flow went down.
    BackendRemoved,
    NatAddressRemoved,
    /// Another connection has its tuple.
    Replaced,
    /// A NAT flow's other entry is gone.
    HalfLost,
    Evicted(Shortage),
    /// Its client has been added to `deniedSources`.
    Denied,
    /// Its listener's range no longer has its port.
    PortRemoved,
}

/// What a new flow needed. The names, in snake case, appear in metrics.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Shortage {
    Table,
    MaxFlows,
    NatPorts,
}
