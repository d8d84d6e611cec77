//! Where the pipeline's packets go.

use std::net::IpAddr;

use arrayvec::ArrayVec;

use crate::{
    BURST, Buffer, DropReason, FlowEvent, FlowRecord, PortId,
    flow::EitherEntry,
    pipeline::{Arrival, Update},
    vlan,
};

/// Each packet that enters a pipeline leaves here exactly once, so a sink that counts them
/// accounts for every packet.
pub trait PacketSink {
    type Buffer: Buffer;

    /// An empty buffer for a packet of the pipeline's own.
    fn allocate(&mut self) -> Option<Self::Buffer>;

    fn transmit(&mut self, port: PortId, packet: Self::Buffer, origin: Origin);

    /// Takes received packets that all leave by one port, and leaves `packets` empty.
    #[inline(always)]
    fn transmit_burst(&mut self, port: PortId, packets: &mut ArrayVec<Self::Buffer, BURST>) {
        packets.drain(..).for_each(|packet| self.transmit(port, packet, Origin::Forwarded));
    }

    /// Takes received packets that each follow a gap for [a tag](vlan::fill_gap), with their ports,
    /// and leaves `packets` empty.
    fn transmit_with_gaps(
        &mut self,
        ports: &[PortId; BURST],
        packets: &mut ArrayVec<Self::Buffer, BURST>,
    ) {
        for (mut packet, &port) in packets.drain(..).zip(ports) {
            packet.move_start(vlan::TAG_LEN.into());
            self.transmit(port, packet, Origin::Forwarded);
        }
    }

    fn pass_to_host(&mut self, port: PortId, packet: Self::Buffer, kind: HostKind);

    fn discard(&mut self, packet: Self::Buffer, reason: DropReason);

    /// For [`Pipeline::accept`](crate::Pipeline::accept) on that worker.
    fn hand_off(&mut self, worker: usize, handoff: Handoff<Self::Buffer>);

    /// Whether that worker's queue should be spared all that can do without it.
    fn is_backed_up(&self, _worker: usize) -> bool {
        false
    }

    /// May be ignored under load: the next packet asks again.
    fn request(&mut self, request: Request);

    /// A flow has opened, changed or ended.
    #[inline(always)]
    fn flow_event(&mut self, event: FlowEvent) {
        if event.is_for_peers {
            self.report(event.record);
        }
    }

    /// The [events](Self::flow_event) that are for peers.
    fn report(&mut self, _record: FlowRecord) {}

    /// Leaves the checksum of a UDP tunnel over IPv6 to the port, if the port can do it.
    fn offload_udp6_checksum(&mut self, _port: PortId, _packet: &mut Self::Buffer) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A packet that was received.
    Forwarded,
    /// A reply, or a further fragment of a packet that was split.
    Generated,
}

/// Each kind of traffic for the kernel has a budget of its own.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum HostKind {
    /// ARP and NDP.
    Neighbour,
    Bfd,
    Bgp,
    /// Anything else for a port's own address.
    Local,
    Other,
}

/// What a worker asks of the control thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// A packet is waiting for this neighbour.
    Resolve { port: PortId, address: IpAddr },
    /// A router says that tunnelled packets to this backend must be smaller.
    LowerPathMtu { backend: IpAddr, mtu: u16 },
}

/// A packet for the worker that owns it, or an update from the other entry of a NAT flow.
pub struct Handoff<B>(pub(crate) Message<B>);

pub(crate) enum Message<B> {
    Packet(B, Arrival),
    /// For this entry.
    Update(EitherEntry, Update),
}

impl<B> Handoff<B> {
    /// The packet, and the port on which it arrived.
    pub fn packet(&self) -> Option<(&B, PortId)> {
        match &self.0 {
            Message::Packet(packet, arrival) => Some((packet, arrival.port)),
            Message::Update(..) => None,
        }
    }

    /// The packet in a hand-off that can't be delivered, so that it can be counted.
    pub fn into_packet(self) -> Option<B> {
        match self.0 {
            Message::Packet(packet, _) => Some(packet),
            Message::Update(..) => None,
        }
    }
}
