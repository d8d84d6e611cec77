//! Sends the kernel's health probes the way that traffic goes.

use super::{
    Egress, Outcome,
    deliver::{self, Ingress},
};
use crate::{
    Buffer, DropReason, PacketSink, ProbeKey, ProbeRoute, Service,
    flow::{FlowFamily, FlowTable, Key},
    tables::{Delivery, RewriteTemplate},
    wire::Segment,
};

pub(super) fn route<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    table: &FlowTable<A>,
    packet: &mut S::Buffer,
) -> Outcome {
    let segment = Segment::<A>::plain(packet.data()).ok_or(DropReason::Malformed)?;
    let (tuple, tables) = (&segment.tuple, egress.cx.tables);
    let (len, entropy) = (segment.len(), table.hash(&Key::new(tuple)).entropy());
    let key = ProbeKey { target: Service::of(tuple), source_port: tuple.source.port };
    let destination = tuple.destination.address;
    match tables.probe_routes.get(&key) {
        Some(&ProbeRoute { backend, ref delivery }) => {
            let tunnelled = matches!(delivery, Delivery::Tunnel(_));
            let path = tables.router.path_to_backend(backend, tunnelled);
            let template = &RewriteTemplate::toward(backend, path, delivery, &tables.router);
            let ingress = Ingress { port: 0, entropy };
            deliver::directly::<A, S>(egress, packet, len, (&backend, template), ingress)
        }
        // What is left of a probe that has been cancelled.
        None if tables.directory.role(destination.into()).is_some() => Err(DropReason::NoListener),
        None => egress.address(packet, len, &egress.route(destination, entropy)?),
    }
}
