//! One call into the pipeline, and the one place that lets go of a packet.

use std::net::{IpAddr, Ipv4Addr};

use super::{Flows, Pipeline, Stack, reassembly};
use crate::{
    DropReason, Handoff, HostKind, Millis, Origin, Outlet, PortId, Tables,
    outlet::Parcel,
    wire::{Family, Tuple},
};

/// What is known of a packet beyond its bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) port: PortId,
    /// For a fragment whose datagram is complete: what the first fragment said.
    pub(super) datagram: Option<reassembly::Head>,
}

/// Two bytes, so that an [`Outcome`] stays in a register. One that went through memory made each
/// packet wait for the previous one's writes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Verdict {
    Transmit(PortId),
    /// Ready to go, but for the MAC address of [`Pass::awaited`].
    Park(PortId),
    Host(HostKind),
    HandOff(u8),
    /// A fragment that this worker must hold until its datagram is complete.
    Reassemble,
}

pub(super) type Outcome = Result<Verdict, DropReason>;

/// One call into the pipeline: one version of the tables, at one time.
pub(super) struct Pass<'a, O: Outlet> {
    pub(super) pipeline: &'a mut Pipeline<O::Buffer>,
    pub(super) tables: &'a Tables,
    pub(super) now: Millis,
    pub(super) outlet: &'a mut O,
    /// The neighbour behind the latest [`Verdict::Park`].
    pub(super) awaited: IpAddr,
}

impl<'a, O: Outlet> Pass<'a, O> {
    #[inline(always)]
    pub(super) fn new(
        pipeline: &'a mut Pipeline<O::Buffer>,
        tables: &'a Tables,
        now: Millis,
        outlet: &'a mut O,
    ) -> Self {
        Self { pipeline, tables, now, outlet, awaited: Ipv4Addr::UNSPECIFIED.into() }
    }

    #[inline(always)]
    pub(super) fn dispose(&mut self, packet: O::Buffer, arrival: Arrival, outcome: Outcome) {
        match outcome {
            Ok(Verdict::Transmit(port)) => self.outlet.transmit(port, packet, Origin::Forwarded),
            _ => self.divert(packet, arrival, outcome),
        }
    }

    #[inline(never)]
    fn divert(&mut self, packet: O::Buffer, arrival: Arrival, outcome: Outcome) {
        match outcome {
            Ok(verdict @ (Verdict::Transmit(_) | Verdict::Park(..))) => {
                self.send(packet, verdict, Origin::Forwarded);
            }
            Ok(Verdict::Host(kind)) => self.outlet.pass_to_host(arrival.port, packet, kind),
            Ok(Verdict::HandOff(worker)) => {
                self.outlet.hand_off(worker.into(), Handoff(Parcel::Packet(packet, arrival)));
            }
            Ok(Verdict::Reassemble) => self.reassemble(packet, arrival.port),
            Err(reason) => self.outlet.discard(packet, reason),
        }
    }

    pub(super) fn send(&mut self, packet: O::Buffer, verdict: Verdict, origin: Origin) {
        match verdict {
            Verdict::Transmit(port) => self.outlet.transmit(port, packet, origin),
            Verdict::Park(port) => {
                self.pipeline.parking.park(
                    packet,
                    (port, self.awaited),
                    origin,
                    self.now,
                    self.outlet,
                );
            }
            // Only a received packet gets any other verdict.
            _ => {}
        }
    }

    /// Who a packet that matched no flow here must go to, if not this worker.
    #[inline]
    pub(super) fn other_owner<A: Family>(&self, tuple: &Tuple<A>) -> Option<u8> {
        Some(self.pipeline.steering.owner(tuple))
            .filter(|&owner| usize::from(owner) != self.pipeline.worker)
    }

    #[inline(always)]
    pub(super) fn flows<A: Stack>(&mut self) -> &mut Flows<A> {
        A::flows(self.pipeline)
    }
}
