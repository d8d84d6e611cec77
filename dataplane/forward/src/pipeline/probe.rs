//! Sends the kernel's health probes the way that traffic goes.

use super::{Outcome, Pass, Stack};
use crate::{Buffer, DropReason, Outlet, ProbeKey, Service, tables::Delivery, wire::Segment};

impl<O: Outlet> Pass<'_, O> {
    pub(super) fn route_probe<A: Stack>(&mut self, packet: &mut O::Buffer) -> Outcome {
        let segment = Segment::<A>::plain(packet.data()).ok_or(DropReason::Malformed)?;
        let (tuple, router) = (&segment.tuple, &self.tables.router);
        let (len, entropy) = (segment.len(), self.flows::<A>().table.hash(tuple).entropy());
        let key = ProbeKey { target: Service::of(tuple), source_port: tuple.source.port };
        let destination = tuple.destination.address;
        match self.tables.detours.get(&key) {
            Some(detour) => {
                let tunnelled = matches!(detour.delivery, Delivery::Tunnel(_));
                let to = (&detour.backend, &router.path_to_backend(detour.backend, tunnelled));
                self.send_directly::<A>(packet, len, &detour.delivery, to, entropy, 0)
            }
            // What is left of a probe that has been cancelled.
            None if self.tables.directory.role(destination.into()).is_some() => {
                Err(DropReason::NoListener)
            }
            None => {
                let way = self.way(destination, A::routes(router).path_to(destination), entropy)?;
                self.send_whole(packet, len, &way)
            }
        }
    }
}
