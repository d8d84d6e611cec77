//! What becomes of a packet. Steps borrow a packet and return one of these.

use super::{reassembly::Head, tracking::Chosen};
use crate::{DropReason, HostKind, PortId};

/// What is known of a packet beyond its bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) port: PortId,
    /// For a fragment whose datagram is complete: what the first fragment said.
    pub(super) datagram: Option<Head>,
    pub(super) chosen: Option<Chosen>,
}

impl Arrival {
    #[inline(always)]
    pub(super) fn on(port: PortId) -> Self {
        Self { port, datagram: None, chosen: None }
    }
}

/// Two bytes, so that an [`Outcome`] stays in a register. One that went through memory made each
/// packet wait for the previous one's writes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Verdict {
    Transmit(PortId),
    /// Ready to go, but for the MAC address of its next hop.
    Park(PortId),
    Host(HostKind),
    HandOff(u8),
    /// A fragment that this worker must hold until its datagram is complete.
    Reassemble,
}

pub(super) type Outcome = Result<Verdict, DropReason>;
