//! Where a worker's pipeline puts its packets, counting each.

use arrayvec::ArrayVec;
use crossbeam_queue::ArrayQueue;
use tenbin_forward::{
    BURST, Buffer, DropReason, FlowChange, FlowEvent, FlowRecord, Handoff, HostKind, Millis,
    Origin, PacketSink, PortId, Request, Tables,
};

use crate::{
    FlowLogEvent, FlowLogKind, INBOX_LEN, Stats, capture::CaptureWriter, flow_log::FlowLogWriter,
    host::ToHost, link::Packet, links::Links,
};

pub(crate) struct WorkerSink<'a> {
    pub(crate) links: &'a mut Links,
    pub(crate) to_host: &'a mut ToHost,
    pub(crate) requests: &'a mut rtrb::Producer<Request>,
    pub(crate) reports: &'a mut rtrb::Producer<FlowRecord>,
    /// While the log is on.
    pub(crate) flow_log: Option<&'a mut FlowLogWriter>,
    pub(crate) tables: &'a Tables,
    pub(crate) capture: &'a mut CaptureWriter,
    pub(crate) inboxes: &'a [ArrayQueue<Handoff<Packet>>],
    pub(crate) stats: &'a Stats,
    pub(crate) now: Millis,
}

impl WorkerSink<'_> {
    #[inline]
    pub(crate) fn flush(&mut self) {
        self.links.flush(self.stats);
    }
}

impl PacketSink for WorkerSink<'_> {
    type Buffer = Packet;

    fn allocate(&mut self) -> Option<Packet> {
        self.links.allocate()
    }

    #[inline(always)]
    fn transmit(&mut self, port: PortId, packet: Packet, origin: Origin) {
        self.links.send(port, packet, origin, self.stats);
    }

    #[inline(always)]
    fn transmit_burst(&mut self, port: PortId, packets: &mut ArrayVec<Packet, BURST>) {
        // A capture reads what waits to be sent.
        match self.capture.watch {
            None => self.links.send_burst(port, packets, self.stats),
            Some(_) => self.links.send_each(port, packets, self.stats),
        }
    }

    #[inline(always)]
    fn transmit_with_gaps(
        &mut self,
        ports: &[PortId; BURST],
        packets: &mut ArrayVec<Packet, BURST>,
    ) {
        self.links.send_with_gaps(ports, packets, self.stats);
    }

    fn pass_to_host(&mut self, port: PortId, packet: Packet, kind: HostKind) {
        if self.to_host.pass(port, packet.data(), kind, self.now) {
            self.stats.count_to_host(kind);
        } else {
            self.discard(packet, DropReason::HostLimit);
        }
    }

    fn discard(&mut self, packet: Packet, reason: DropReason) {
        if let Some(watch) = self.capture.watch {
            self.capture.dropped(packet.data(), reason, watch.vip, self.stats);
        }
        self.stats.count_drops(reason, 1);
    }

    fn hand_off(&mut self, worker: usize, handoff: Handoff<Packet>) {
        let pushed = match self.inboxes.get(worker) {
            Some(inbox) => inbox.push(handoff),
            None => Err(handoff),
        };
        match pushed.map_err(Handoff::into_packet) {
            Ok(()) => self.stats.handed_off.add(1),
            Err(Some(packet)) => self.discard(packet, DropReason::HandOffFull),
            Err(None) => self.stats.lost_updates.add(1),
        }
    }

    fn is_backed_up(&self, worker: usize) -> bool {
        self.inboxes.get(worker).is_some_and(|inbox| inbox.len() > INBOX_LEN / 4)
    }

    fn request(&mut self, request: Request) {
        let _ = self.requests.push(request);
    }

    #[inline(always)]
    fn flow_event(&mut self, FlowEvent { change, record, is_for_peers }: FlowEvent) {
        if is_for_peers {
            self.report(record);
        }
        let kind = match change {
            FlowChange::Opened => FlowLogKind::Opened,
            FlowChange::Ended(cause) => FlowLogKind::Ended(cause),
            _ => return,
        };
        if let Some(log) = &mut self.flow_log {
            std::hint::cold_path();
            log.write(FlowLogEvent { kind, at: self.now, record }, self.tables, self.stats);
        }
    }

    fn report(&mut self, record: FlowRecord) {
        if self.reports.push(record).is_err() {
            self.stats.lost_reports.add(1);
        }
    }

    fn offload_udp6_checksum(&mut self, port: PortId, packet: &mut Packet) -> bool {
        self.links.offload_udp6_checksum(port, packet)
    }
}
