//! One worker's pipeline.
//!
//! | Module | Takes |
//! |---|---|
//! | `burst` | every packet, in stages |
//! | `express` | the packets of established flows, all the way |
//! | `classify` | what is not plain TCP or UDP |
//! | `track` | packets that change their flow's state |
//! | `admit`, `nat_ports` | packets that match no flow |
//! | `flows`, `sweep` | the flow tables' upkeep |
//! | `deliver`, `oversize`, `parking` | any other packet, on its way out |
//! | `sync`, `survey` | flows, to and from the control side |
//! | `probe` | the kernel's health probes |
//! | `icmp`, `fragments`, `answer` | the rest |
//!
//! Steps borrow a packet and return an [`Outcome`]; only [`Pass::dispose`] lets go of it.

mod admit;
mod answer;
mod burst;
mod classify;
mod deliver;
mod express;
mod flows;
mod fragments;
mod icmp;
mod nat_ports;
mod oversize;
mod parking;
mod places;
mod probe;
mod reassembly;
mod survey;
mod sweep;
mod sync;
mod track;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use arrayvec::ArrayVec;
use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};

pub use self::survey::{Survey, Wanted};
use self::{answer::Budgets, parking::Parking, reassembly::Reassembly, sweep::Cursor};
use crate::{
    Buffer, DropReason, Handoff, HostKind, Millis, Origin, Outlet, PortId, Steering, Tables,
    flow::{Entry, FlowTable, Note, Pin, Twin},
    outlet::Parcel,
    tables::{Router, Routes},
    wire::{ETHER_TYPE_AT, Family, Tuple, read_u16},
};

/// The most packets that a worker takes from a queue, or gives to one, at a time.
pub const BURST: usize = 64;

/// Flow-table entries for one worker. A NAT flow takes two.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub ipv4: usize,
    pub ipv6: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub ipv4: TableUsage,
    pub ipv6: TableUsage,
    /// Packets that wait for other fragments or for a neighbour.
    pub held: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TableUsage {
    pub entries: usize,
    pub capacity: usize,
    /// Unproven flows that gave way to new ones.
    pub evictions: u64,
    /// Direct-return packets that went by hash alone, for want of an entry.
    pub unpinned: u64,
}

pub struct Pipeline<B> {
    worker: usize,
    steering: Arc<Steering>,
    v4: Flows<Ipv4Addr>,
    v6: Flows<Ipv6Addr>,
    reassembly: Reassembly<B>,
    parking: Parking<B>,
    budgets: Budgets,
    random: ChaCha8Rng,
    /// For the outer IPv4 headers of tunnels.
    next_id: u16,
}

struct Flows<A> {
    table: FlowTable<A>,
    cursor: Cursor,
    evictions: u64,
    unpinned: u64,
}

impl<A: Family> Flows<A> {
    fn new(entries: usize, random: &mut ChaCha8Rng) -> Self {
        let table = FlowTable::new(entries, std::array::from_fn(|_| random.next_u64()));
        Self { table, cursor: Cursor::default(), evictions: 0, unpinned: 0 }
    }

    fn usage(&self) -> TableUsage {
        let Self { ref table, evictions, unpinned, .. } = *self;
        TableUsage { entries: table.len(), capacity: table.capacity(), evictions, unpinned }
    }
}

impl<B: Buffer> Pipeline<B> {
    /// Allocates all that the pipeline will ever need. `seed` keys the flow table and chooses NAT
    /// ports, so it must be secret wherever packets are real.
    pub fn new(worker: usize, steering: Arc<Steering>, capacity: Capacity, seed: [u8; 32]) -> Self {
        let mut random = ChaCha8Rng::from_seed(seed);
        random.set_stream(worker as u64);
        Self {
            worker,
            steering,
            v4: Flows::new(capacity.ipv4, &mut random),
            v6: Flows::new(capacity.ipv6, &mut random),
            reassembly: Reassembly::new(),
            parking: Parking::new(),
            budgets: Budgets::new(),
            next_id: (random.next_u32() & 0xffff) as u16,
            random,
        }
    }

    /// The most packets that a pipeline keeps between calls.
    pub const MAX_HELD: usize = reassembly::MAX_HELD + parking::MAX_HELD;

    /// Takes untagged Ethernet frames that arrived on `port`, and leaves `burst` empty.
    pub fn process_burst<O: Outlet<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        port: PortId,
        burst: &mut ArrayVec<B, BURST>,
        outlet: &mut O,
    ) {
        Pass::new(self, tables, now, outlet).burst(port, burst);
    }

    /// The same for any number of frames.
    pub fn process<O: Outlet<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        port: PortId,
        frames: impl IntoIterator<Item = B>,
        outlet: &mut O,
    ) {
        let mut frames = frames.into_iter().peekable();
        while frames.peek().is_some() {
            self.process_burst(
                tables,
                now,
                port,
                &mut frames.by_ref().take(BURST).collect(),
                outlet,
            );
        }
    }

    /// Takes what another worker handed off.
    pub fn accept<O: Outlet<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        handoff: Handoff<B>,
        outlet: &mut O,
    ) {
        let mut pass = Pass::new(self, tables, now, outlet);
        match handoff.0 {
            Parcel::Packet(packet, arrival) => pass.single(packet, arrival),
            Parcel::NoteV4(note) => pass.read_note(&note),
            Parcel::NoteV6(note) => pass.read_note(&note),
        }
    }

    /// Takes flows of peers, which the same tables have [placed](Tables::place) on this worker.
    pub fn adopt<O: Outlet<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        pins: &[Pin],
        outlet: &mut O,
    ) {
        let mut pass = Pass::new(self, tables, now, outlet);
        pass.adopt_all(pins.iter().filter_map(Ipv4Addr::entry_of));
        pass.adopt_all(pins.iter().filter_map(Ipv6Addr::entry_of));
    }

    /// Takes a frame that the kernel sent to [`PROBE_MAC`](crate::PROBE_MAC). It was never
    /// received, so it is no drop if it has nowhere to go: its probe times out.
    pub fn send_probe<O: Outlet<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        mut packet: B,
        outlet: &mut O,
    ) {
        let mut pass = Pass::new(self, tables, now, outlet);
        let outcome = match read_u16(packet.data(), ETHER_TYPE_AT) {
            Some(Ipv4Addr::ETHER_TYPE) => pass.route_probe::<Ipv4Addr>(&mut packet),
            _ => pass.route_probe::<Ipv6Addr>(&mut packet),
        };
        if let Ok(verdict) = outcome {
            pass.send(packet, verdict, Origin::Generated);
        }
    }

    /// Expires flows and fragments, and sends what waited for a neighbour. The work is in
    /// proportion to the time since the last call, so call it every millisecond or so.
    pub fn maintain<O: Outlet<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        outlet: &mut O,
    ) {
        let mut pass = Pass::new(self, tables, now, outlet);
        pass.sweep::<Ipv4Addr>();
        pass.sweep::<Ipv6Addr>();
        self.reassembly.expire(Some(now), outlet);
        self.parking.retry(tables, now, outlet);
    }

    /// Drops every packet that is still held, as if its time had run out.
    pub fn flush<O: Outlet<Buffer = B>>(&mut self, outlet: &mut O) {
        self.reassembly.expire(None, outlet);
        self.parking.flush(outlet);
    }

    pub fn usage(&self) -> Usage {
        let held = self.reassembly.held() + self.parking.held();
        Usage { ipv4: self.v4.usage(), ipv6: self.v6.usage(), held }
    }
}

/// What is known of a packet beyond its bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) port: PortId,
    /// For a fragment whose datagram is complete: what the first fragment said.
    datagram: Option<reassembly::Head>,
}

/// Two bytes, so that an [`Outcome`] stays in a register. One that went through memory made each
/// packet wait for the previous one's writes.
#[derive(Clone, Copy, Debug)]
enum Verdict {
    Transmit(PortId),
    /// Ready to go, but for the MAC address of [`Pass::awaited`].
    Park(PortId),
    Host(HostKind),
    HandOff(u8),
    /// A fragment that this worker must hold until its datagram is complete.
    Reassemble,
}

type Outcome = Result<Verdict, DropReason>;

/// One call into the pipeline: one version of the tables, at one time.
struct Pass<'a, O: Outlet> {
    pipeline: &'a mut Pipeline<O::Buffer>,
    tables: &'a Tables,
    now: Millis,
    outlet: &'a mut O,
    /// The neighbour behind the latest [`Verdict::Park`].
    awaited: IpAddr,
}

impl<'a, O: Outlet> Pass<'a, O> {
    #[inline(always)]
    fn new(
        pipeline: &'a mut Pipeline<O::Buffer>,
        tables: &'a Tables,
        now: Millis,
        outlet: &'a mut O,
    ) -> Self {
        Self { pipeline, tables, now, outlet, awaited: Ipv4Addr::UNSPECIFIED.into() }
    }

    #[inline(always)]
    fn dispose(&mut self, packet: O::Buffer, arrival: Arrival, outcome: Outcome) {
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

    fn send(&mut self, packet: O::Buffer, verdict: Verdict, origin: Origin) {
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
    fn other_owner<A: Family>(&self, tuple: &Tuple<A>) -> Option<u8> {
        Some(self.pipeline.steering.owner(tuple))
            .filter(|&owner| usize::from(owner) != self.pipeline.worker)
    }

    #[inline(always)]
    fn flows<A: Stack>(&mut self) -> &mut Flows<A> {
        A::flows(self.pipeline)
    }
}

/// Picks a family's half of whatever exists once for each.
trait Stack: Family {
    fn flows<B>(pipeline: &mut Pipeline<B>) -> &mut Flows<Self>;
    fn routes(router: &Router) -> &Routes<Self>;
    fn parcel<B>(note: Note<Self>) -> Parcel<B>;
    fn pin(entry: Entry<Self>) -> Pin;
    fn entry_of(pin: &Pin) -> Option<Entry<Self>>;
}

macro_rules! stack {
    ($address:ty, $half:ident, $note:ident, $twin:ident) => {
        impl Stack for $address {
            #[inline(always)]
            fn flows<B>(pipeline: &mut Pipeline<B>) -> &mut Flows<Self> {
                &mut pipeline.$half
            }

            #[inline(always)]
            fn routes(router: &Router) -> &Routes<Self> {
                &router.$half
            }

            fn parcel<B>(note: Note<Self>) -> Parcel<B> {
                Parcel::$note(note)
            }

            fn pin(entry: Entry<Self>) -> Pin {
                Pin(Twin::$twin(entry))
            }

            fn entry_of(pin: &Pin) -> Option<Entry<Self>> {
                if let Pin(Twin::$twin(entry)) = pin { Some(*entry) } else { None }
            }
        }
    };
}

stack!(Ipv4Addr, v4, NoteV4, V4);
stack!(Ipv6Addr, v6, NoteV6, V6);

#[cfg(test)]
mod tests;
