//! A sink that keeps all that it is given.

use std::collections::{BTreeMap, VecDeque};

use tenbin_forward::{
    Buffer, DropReason, FlowChange, FlowEvent, FlowRecord, Handoff, HeapBuffer, HostKind, Origin,
    PacketSink, PortId, Request,
};

#[derive(Default)]
pub struct Tally {
    pub forwarded: usize,
    pub generated: usize,
    pub to_host: Vec<HostKind>,
    pub dropped: BTreeMap<DropReason, usize>,
    pub requests: Vec<Request>,
    pub ports: Vec<PortId>,
    pub reports: Vec<FlowRecord>,
    pub events: Vec<FlowEvent>,
    /// Those that have begun and not ended, by the events.
    pub flows: usize,
    pub handed_off: usize,
    pub workers_are_backed_up: bool,
    pub(crate) frames: Vec<(Origin, Vec<u8>)>,
    pub(crate) handoffs: VecDeque<(usize, Handoff<HeapBuffer>)>,
}

impl PacketSink for Tally {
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
        self.handed_off += 1;
        self.handoffs.push_back((worker, handoff));
    }

    fn is_backed_up(&self, _worker: usize) -> bool {
        self.workers_are_backed_up
    }

    fn request(&mut self, request: Request) {
        self.requests.push(request);
    }

    fn flow_event(&mut self, event: FlowEvent) {
        match event.change {
            FlowChange::Opened | FlowChange::Adopted => self.flows += 1,
            FlowChange::Ended(_) => {
                self.flows = self.flows.checked_sub(1).expect("a flow ended that had not begun");
            }
            _ => {}
        }
        self.reports.extend(event.is_for_peers.then_some(event.record));
        self.events.push(event);
    }
}
