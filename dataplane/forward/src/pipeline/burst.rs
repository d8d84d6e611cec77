//! A burst goes through the stages together, each a short loop, so that its cache misses overlap:
//!
//! 1. hash;
//! 2. prefetch each flow's favourite line of the table, in a loop tight enough for page walks to
//!    overlap too;
//! 3. rewrite by the [`express`] the packets whose entries are there;
//! 4. for the rest, match their buckets' tags, prefetch, and try the express again;
//! 5. in order of arrival, send what is ready, and take the others the long way.
//!
//! The loops are functions of their own. With what each reads as its arguments, the compiler knows
//! that writing a packet changes none of it, and keeps it in registers.

use std::net::{Ipv4Addr, Ipv6Addr};

use arrayvec::ArrayVec;

use super::{
    Arrival, BURST, Outcome, Pass, Stack,
    classify::Class,
    express::{self, Sorted},
    places::{ByPlace, Place, Places},
};
use crate::{
    Buffer, Origin, Outlet, PortId,
    buffer::frame_in,
    cpu,
    flow::{Entry, FlowTable, Hash},
    wire::{ETHER_TYPE_AT, Family, Segment, read_u16, tunnel},
};

/// Returns the packets of this family, whose hashes are right if they are plain TCP or UDP.
#[inline(never)]
fn hash_all<A: Family>(
    packets: &mut [impl Buffer],
    table: &FlowTable<A>,
    hashes: &mut ByPlace<Hash>,
) -> Places {
    let mut found = Places::first(packets.len());
    for (place, (packet, hash)) in packets.iter_mut().zip(&mut hashes.0).enumerate() {
        match packet.window().and_then(|window| table.hash_as_plain(frame_in(window))) {
            Some(known) => *hash = known,
            None => found.remove(Place::new(place)),
        }
    }
    found
}

/// Starts loading each packet's entry, or else the room for one. Returns those that have one.
#[inline(never)]
fn search<A: Family>(places: Places, table: &FlowTable<A>, hashes: &ByPlace<Hash>) -> Places {
    let mut found = places;
    for place in places {
        if let Some(entry) = table.tagged(hashes[place]) {
            cpu::prefetch(entry);
        } else {
            table.prefetch_room(hashes[place]);
            found.remove(place);
        }
    }
    found
}

/// What the stages have found out about a burst.
pub(super) struct Progress {
    pub(super) hashes: ByPlace<Hash>,
    /// For those that are ready.
    pub(super) exits: ByPlace<PortId>,
    hashed: Places,
    /// Rewritten. The express takes out those that it passes over.
    pub(super) ready: Places,
    /// In UDP tunnels over IPv6, whose checksums cover whole packets.
    pub(super) lack_checksums: Places,
}

impl<O: Outlet> Pass<'_, O> {
    /// Leaves `packets` empty.
    pub(super) fn burst(&mut self, port: PortId, packets: &mut ArrayVec<O::Buffer, BURST>) {
        let all = Places::first(packets.len());
        let progress = &mut Progress {
            hashes: ByPlace([Hash::BLANK; BURST]),
            exits: ByPlace([port; BURST]),
            hashed: Places::NONE,
            ready: Places::NONE,
            lack_checksums: Places::NONE,
        };
        self.speed_up::<Ipv4Addr>(packets, progress);
        if progress.hashed != all {
            self.speed_up::<Ipv6Addr>(packets, progress);
        }
        self.pipeline.next_id =
            self.pipeline.next_id.wrapping_add(packets.len().try_into().unwrap_or(0));
        for place in progress.lack_checksums {
            if let Some(packet) = packets.get_mut(place.index())
                && !self.outlet.offload_udp6_checksum(progress.exits[place], packet)
            {
                tunnel::finish_udp_checksum::<Ipv6Addr>(packet.data_mut());
            }
        }

        if progress.ready == all && progress.exits == ByPlace([port; BURST]) {
            return self.outlet.transmit_burst(port, packets);
        }
        let arrival = Arrival { port, datagram: None };
        for (packet, place) in packets.drain(..).zip(all) {
            if progress.ready.contains(place) {
                self.outlet.transmit(progress.exits[place], packet, Origin::Forwarded);
            } else if progress.hashed.contains(place) {
                self.go_the_long_way(packet, progress.hashes[place], arrival);
            } else {
                self.single(packet, arrival);
            }
        }
    }

    /// Stages 1 to 4, for one family.
    #[inline(always)]
    fn speed_up<A: Stack>(&mut self, packets: &mut [O::Buffer], progress: &mut Progress) {
        let table = &self.flows::<A>().table;
        let hashed = hash_all(packets, table, &mut progress.hashes);
        if hashed == Places::NONE {
            return;
        }
        hashed.for_each(|place| table.prefetch_favourites(progress.hashes[place]));
        progress.hashed = progress.hashed.with(hashed);

        let strays = self.rewrite(hashed, packets, progress, FlowTable::<A>::favourite);
        if strays != Places::NONE {
            let found = search(strays, &self.flows::<A>().table, &progress.hashes);
            self.rewrite(found, packets, progress, FlowTable::<A>::tagged);
        }
    }

    /// Returns the packets for which `find` had no entry.
    #[inline(always)]
    fn rewrite<A: Stack>(
        &mut self,
        places: Places,
        packets: &mut [O::Buffer],
        progress: &mut Progress,
        find: impl Fn(&FlowTable<A>, Hash) -> Option<&Entry<A>>,
    ) -> Places {
        let (worker, first_id) = (self.pipeline.worker, self.pipeline.next_id);
        let (table, tables, now) = (&mut A::flows(self.pipeline).table, self.tables, self.now);
        let (shortcuts, mut leads) = (tables.members.shortcuts(worker), ArrayVec::new());
        let Sorted { strays, others } =
            express::follow(places, table, find, &progress.hashes, shortcuts, now, &mut leads);
        progress.ready = progress.ready.with(places.without(strays));
        express::return_directly(&leads, packets, progress, &tables.router, first_id);
        drop(leads);
        if others != Places::NONE {
            express::translate(others, packets, table, progress, tables, (worker, now));
        }
        strays
    }

    #[inline(never)]
    fn go_the_long_way(&mut self, mut packet: O::Buffer, hash: Hash, arrival: Arrival) {
        let outcome = if let Some(segment) = Segment::<Ipv4Addr>::plain(packet.data()) {
            self.track(&mut packet, &segment, hash, arrival.port)
        } else if let Some(segment) = Segment::<Ipv6Addr>::plain(packet.data()) {
            self.track(&mut packet, &segment, hash, arrival.port)
        } else {
            return self.single(packet, arrival);
        };
        self.dispose(packet, arrival, outcome);
    }

    /// Takes one packet of any kind all the way, without stages.
    #[inline(never)]
    pub(super) fn single(&mut self, mut packet: O::Buffer, arrival: Arrival) {
        let outcome = match read_u16(packet.data(), ETHER_TYPE_AT) {
            Some(Ipv4Addr::ETHER_TYPE) => self.single_ip::<Ipv4Addr>(&mut packet, arrival),
            Some(Ipv6Addr::ETHER_TYPE) => self.single_ip::<Ipv6Addr>(&mut packet, arrival),
            _ => self.classify_link(&packet, arrival.port),
        };
        self.dispose(packet, arrival, outcome);
    }

    fn single_ip<A: Stack>(&mut self, packet: &mut O::Buffer, arrival: Arrival) -> Outcome {
        match self.classify::<A>(packet, arrival)? {
            Class::Flow(segment) => {
                let hash = self.flows::<A>().table.hash(&segment.tuple);
                self.track(packet, &segment, hash, arrival.port)
            }
            Class::Settled(verdict) => Ok(verdict),
        }
    }
}
