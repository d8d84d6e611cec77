//! What the log says of a flow, in whichever format.

use std::{net::SocketAddr, sync::Arc};

use tenbin_forward::{EndCause, Phase, Service, Shortage};

/// Its times are milliseconds since 1970.
#[derive(Clone, Debug)]
pub(super) struct Record {
    pub(super) event: Event,
    pub(super) time: u64,
    pub(super) label: Arc<str>,
    pub(super) client: SocketAddr,
    pub(super) service: Service,
    pub(super) nat: Option<SocketAddr>,
    pub(super) backend: SocketAddr,
    pub(super) start: u64,
    pub(super) last_seen: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
pub(super) enum Event {
    Start,
    /// It is still open.
    Active,
    End(EndReason),
    /// It was open when the chassis stopped, and may go on elsewhere or after a restart.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "camelCase")]
pub(super) enum EndReason {
    Closed,
    Reset,
    Idle,
    HandshakeTimeout,
    Replaced,
    BackendRemoved,
    NatAddressRemoved,
    PortRemoved,
    Denied,
    TableFull,
    MaxFlows,
    NatPortsExhausted,
    HalfLost,
    Other,
}

impl EndReason {
    pub(super) fn new(cause: EndCause, phase: Phase) -> Self {
        match (phase, cause) {
            // Its hosts had ended it, and the cause says only why its entry went.
            (Phase::Closed, _) => Self::Closed,
            (Phase::Reset, _) => Self::Reset,
            (Phase::Opening | Phase::Answered, EndCause::Expired) => Self::HandshakeTimeout,
            (_, EndCause::Expired) => Self::Idle,
            (_, EndCause::Replaced) => Self::Replaced,
            (_, EndCause::BackendRemoved) => Self::BackendRemoved,
            (_, EndCause::NatAddressRemoved) => Self::NatAddressRemoved,
            (_, EndCause::PortRemoved) => Self::PortRemoved,
            (_, EndCause::Denied) => Self::Denied,
            (_, EndCause::Evicted(Shortage::Table)) => Self::TableFull,
            (_, EndCause::Evicted(Shortage::MaxFlows)) => Self::MaxFlows,
            (_, EndCause::Evicted(Shortage::NatPorts)) => Self::NatPortsExhausted,
            (_, EndCause::HalfLost) => Self::HalfLost,
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
impl Record {
    /// A TCP flow through `nat`, or with direct return if `nat` is empty.
    pub(super) fn example(event: Event, [client, vip, nat, backend]: [&str; 4]) -> Self {
        let vip: SocketAddr = vip.parse().unwrap();
        let protocol = tenbin_slice::Protocol::Tcp;
        Self {
            event,
            time: 1_798_773_180_250,
            label: "web".into(),
            client: client.parse().unwrap(),
            service: Service { address: vip.ip(), protocol, port: vip.port() },
            nat: nat.parse().ok(),
            backend: backend.parse().unwrap(),
            start: 1_798_773_060_001,
            last_seen: 1_798_773_120_120,
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn a_close_outranks_whatever_then_removes_the_entry() {
        let evicted = EndCause::Evicted(Shortage::Table);
        for (cause, phase, reason) in [
            (evicted, Phase::Closed, EndReason::Closed),
            (EndCause::Replaced, Phase::Reset, EndReason::Reset),
            (evicted, Phase::Opening, EndReason::TableFull),
            (EndCause::Expired, Phase::Answered, EndReason::HandshakeTimeout),
            (EndCause::Expired, Phase::ClientFinished, EndReason::Idle),
        ] {
            assert_eq!(EndReason::new(cause, phase), reason);
        }
    }

    #[test]
    fn the_manual_has_every_reason() {
        let manual = include_str!("../../../../docs/flow-log.md");
        for reason in EndReason::VARIANTS.iter().map(<&str>::from) {
            assert!(manual.contains(&format!("`{reason}`")), "{reason}");
        }
    }
}
