//! Fragments that wait for the rest of their datagram, in bounded memory.
//!
//! Datagrams sit in a ring in order of arrival, so under a flood the oldest give way.

use std::{collections::HashMap, net::IpAddr};

use tenbin_slice::Protocol;

use crate::{DropReason, Millis, PacketSink, PortId};

pub(super) const MAX_HELD: usize = 2048;
const MAX_DATAGRAMS: usize = 1024;
/// Enough for the largest datagram over a 576-byte link.
const MAX_PIECES: usize = 128;
const WAIT_MILLIS: u32 = 2000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) source: IpAddr,
    pub(super) destination: IpAddr,
    pub(super) protocol: u8,
    pub(super) id: u32,
}

/// What a first fragment says of its datagram.
#[derive(Clone, Copy, Debug)]
pub(super) enum Head {
    Flow(Protocol, [u8; 4]),
    Ping,
    Other,
}

pub(super) struct Piece<B> {
    pub(super) packet: B,
    pub(super) port: PortId,
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) is_last: bool,
    pub(super) head: Option<Head>,
}

struct Datagram<B> {
    /// `None` while the place is free.
    key: Option<Key>,
    deadline: Millis,
    /// In order and disjoint. It never grows past its first capacity.
    pieces: Vec<Piece<B>>,
    /// After an overlap, fragments still to come are dropped too (RFC 5722).
    spoilt: Option<DropReason>,
}

/// A whole datagram's pieces, lent out until [`Reassembly::recycle`].
pub(super) struct Complete<B> {
    pub(super) pieces: Vec<Piece<B>>,
    place: usize,
}

impl<B> Complete<B> {
    pub(super) fn head(&self) -> Option<Head> {
        self.pieces.first()?.head
    }
}

pub(super) struct Reassembly<B> {
    ring: Box<[Datagram<B>]>,
    /// At under half of its capacity, the map clears deleted keys in place and never reallocates.
    places: HashMap<Key, usize>,
    oldest: usize,
    next: usize,
    held: usize,
}

impl<B> Datagram<B> {
    /// Where the piece goes, if it fits with the others.
    fn position_for(&self, piece: &Piece<B>) -> Result<usize, DropReason> {
        let position = self.pieces.partition_point(|other| other.start < piece.start);
        let before = position.checked_sub(1).and_then(|index| self.pieces.get(index));
        let after = self.pieces.get(position);
        let clash = |first: &Piece<B>, second: &Piece<B>| first.is_last || first.end > second.start;
        let extent = |piece: &Piece<B>| (piece.start, piece.end, piece.is_last);
        if let Some(reason) = self.spoilt {
            Err(reason)
        } else if after.map(extent) == Some(extent(piece)) {
            Err(DropReason::FragmentDuplicate)
        } else if before.is_some_and(|b| clash(b, piece)) || after.is_some_and(|a| clash(piece, a))
        {
            Err(DropReason::FragmentOverlap)
        } else if self.pieces.len() == MAX_PIECES {
            Err(DropReason::FragmentLimit)
        } else {
            Ok(position)
        }
    }

    fn is_complete(&self) -> bool {
        let received: usize = self.pieces.iter().map(|piece| piece.end - piece.start).sum();
        self.pieces.last().is_some_and(|last| last.is_last && last.end == received)
    }

    /// Returns how many packets were dropped.
    fn discard(&mut self, reason: DropReason, sink: &mut impl PacketSink<Buffer = B>) -> usize {
        let count = self.pieces.len();
        self.pieces.drain(..).for_each(|piece| sink.discard(piece.packet, reason));
        count
    }
}

impl<B> Reassembly<B> {
    pub(super) fn new() -> Self {
        let free = |_| Datagram {
            key: None,
            deadline: Millis::default(),
            pieces: Vec::with_capacity(MAX_PIECES),
            spoilt: None,
        };
        let ring = (0..MAX_DATAGRAMS).map(free).collect();
        Self {
            ring,
            places: HashMap::with_capacity(3 * MAX_DATAGRAMS),
            oldest: 0,
            next: 0,
            held: 0,
        }
    }

    pub(super) fn held(&self) -> usize {
        self.held
    }

    pub(super) fn add(
        &mut self,
        key: Key,
        piece: Piece<B>,
        now: Millis,
        sink: &mut impl PacketSink<Buffer = B>,
    ) -> Option<Complete<B>> {
        while self.held >= MAX_HELD {
            self.drop_oldest(DropReason::FragmentLimit, sink);
        }
        let place = match self.places.get(&key) {
            Some(&place) => place,
            None => self.begin(key, now, sink),
        };
        let Some(datagram) = self.ring.get_mut(place) else {
            sink.discard(piece.packet, DropReason::FragmentLimit);
            return None;
        };
        match datagram.position_for(&piece) {
            Ok(position) => datagram.pieces.insert(position, piece),
            Err(reason) => {
                sink.discard(piece.packet, reason);
                if reason != DropReason::FragmentDuplicate {
                    datagram.spoilt = Some(reason);
                    self.held -= datagram.discard(reason, sink);
                }
                return None;
            }
        }
        self.held += 1;
        datagram.is_complete().then(|| {
            datagram.key = None;
            self.places.remove(&key);
            self.held -= datagram.pieces.len();
            Complete { pieces: std::mem::take(&mut datagram.pieces), place }
        })
    }

    /// Takes back the emptied list, and with it its capacity.
    pub(super) fn recycle(&mut self, Complete { pieces, place }: Complete<B>) {
        if let Some(datagram) = self.ring.get_mut(place) {
            datagram.pieces = pieces;
        }
    }

    /// Drops the datagrams whose time has run out by `now`, or all of them.
    pub(super) fn expire(&mut self, now: Option<Millis>, sink: &mut impl PacketSink<Buffer = B>) {
        while self.oldest != self.next
            && let Some(oldest) = self.ring.get(self.oldest % MAX_DATAGRAMS)
            && now.is_none_or(|now| !now.is_before(oldest.deadline))
        {
            self.drop_oldest(DropReason::FragmentTimeout, sink);
        }
    }

    fn begin(&mut self, key: Key, now: Millis, sink: &mut impl PacketSink<Buffer = B>) -> usize {
        if self.next - self.oldest == MAX_DATAGRAMS {
            self.drop_oldest(DropReason::FragmentLimit, sink);
        }
        let place = self.next % MAX_DATAGRAMS;
        self.next += 1;
        self.places.insert(key, place);
        if let Some(datagram) = self.ring.get_mut(place) {
            (datagram.key, datagram.deadline, datagram.spoilt) =
                (Some(key), now + WAIT_MILLIS, None);
        }
        place
    }

    fn drop_oldest(&mut self, reason: DropReason, sink: &mut impl PacketSink<Buffer = B>) {
        if let Some(datagram) = self.ring.get_mut(self.oldest % MAX_DATAGRAMS)
            && let Some(key) = datagram.key.take()
        {
            self.places.remove(&key);
            self.held -= datagram.discard(reason, sink);
        }
        self.oldest += 1;
    }
}
