//! An outlet that keeps all that it is given.

use std::collections::{BTreeMap, VecDeque};

use tenbin_forward::{
    Buffer, DropReason, Handoff, HeapBuffer, HostKind, Origin, Outlet, Pin, PortId, Request,
};

#[derive(Default)]
pub struct Tally {
    pub forwarded: usize,
    pub generated: usize,
    pub to_host: Vec<HostKind>,
    pub dropped: BTreeMap<DropReason, usize>,
    pub requests: Vec<Request>,
    pub ports: Vec<PortId>,
    pub reports: Vec<Pin>,
    pub(crate) frames: Vec<(Origin, Vec<u8>)>,
    pub(crate) handoffs: VecDeque<(usize, Handoff<HeapBuffer>)>,
}

impl Outlet for Tally {
    type Buffer = HeapBuffer;

    fn allocate(&mut self) -> Option<HeapBuffer> {
        // Dirty, as a buffer from a pool is.
        Some(HeapBuffer::new(&[0xee; 2048]))
    }

    fn transmit(&mut self, port: PortId, packet: HeapBuffer, origin: Origin) {
        *if origin == Origin::Forwarded { &mut self.forwarded } else { &mut self.generated } += 1;
        self.ports.push(port);
        self.frames.push((origin, packet.data().into()));
    }

    fn pass_to_host(&mut self, _: PortId, _: HeapBuffer, kind: HostKind) {
        self.to_host.push(kind);
    }

    fn discard(&mut self, _: HeapBuffer, reason: DropReason) {
        *self.dropped.entry(reason).or_default() += 1;
    }

    fn hand_off(&mut self, worker: usize, handoff: Handoff<HeapBuffer>) {
        self.handoffs.push_back((worker, handoff));
    }

    fn request(&mut self, request: Request) {
        self.requests.push(request);
    }

    fn report(&mut self, pin: Pin) {
        self.reports.push(pin);
    }
}
