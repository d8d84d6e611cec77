//! For the fast path's packets of listeners where an entry is not the last word.

use super::{
    families::PerFamily,
    fast_path::FastPath,
    indexes::{PacketIndex, PacketSet},
};
use crate::{
    Buffer,
    flow::{HotHalves, Mode},
    tables::{Action, Member, Shape},
    wire::{ETHERNET_LEN, UDP_LEN, quic::ServerId},
};

/// Returns the packets of this shape that must be left to the slow path.
#[inline(never)]
pub(super) fn refused<A: PerFamily>(
    fast_path: &mut FastPath<impl Buffer>,
    (which, shape): (PacketSet, Shape),
    mode: Mode,
    entries: &mut HotHalves<A>,
) -> PacketSet {
    let mut refused = PacketSet::NONE;
    if shape.is_narrowed() && fast_path.swept_epoch != fast_path.tables.epoch {
        for index in which {
            if is_unswept_and_refused(fast_path, index, mode, entries) == Some(true) {
                refused.insert(index);
            }
        }
    }
    if shape.server_id_len() > 0 && mode != Mode::NatReverse {
        refused =
            refused.with(follow_server_ids::<A>(fast_path, which.without(refused), shape, mode));
    }
    refused
}

/// A change holds from the next packet on, though the sweep takes seconds to come round.
#[inline(always)]
fn is_unswept_and_refused<A: PerFamily>(
    FastPath { tables, templates, swept_epoch, instruction_set, burst, .. }: &FastPath<impl Buffer>,
    index: PacketIndex,
    mode: Mode,
    entries: &mut HotHalves<A>,
) -> Option<bool> {
    let Member { listener, port, .. } = tables.members.get(burst.members[index])?;
    (listener.narrowed_in > *swept_epoch).then_some(())?;
    let (key, tuple) = (burst.key::<A>(index), burst.key::<A>(index).tuple());
    let mut mapped = || {
        let (set, hash) = (*instruction_set, burst.hashes[index]);
        match templates.in_slot(burst.members[index])?.0.shape().action() {
            Action::Translate => Some(entries.found_foreign(set, key, hash)?.1.address.into()),
            _ => Some(entries.found(set, key, hash)?.0.mapped().address.into()),
        }
    };
    let (source, destination) = (tuple.source.address.into(), tuple.destination.address.into());
    let from_first = tuple.destination.port.wrapping_sub(listener.service.port);
    let (client, offset, nat) = match mode {
        Mode::DirectReturn => (source, from_first, None),
        Mode::NatForward => (source, from_first, Some(mapped()?)),
        Mode::NatReverse => (mapped()?, tuple.source.port.wrapping_sub(*port), Some(destination)),
    };
    Some(listener.refuses(client, offset, nat).is_some())
}

/// With direct return a packet that names another backend just goes there. In `nat` it is of another
/// flow, and is returned.
#[inline(always)]
fn follow_server_ids<A: PerFamily>(
    FastPath { tables, packets, burst, .. }: &mut FastPath<impl Buffer>,
    which: PacketSet,
    shape: Shape,
    mode: Mode,
) -> PacketSet {
    let (mut elsewhere, len) = (PacketSet::NONE, shape.server_id_len());
    for index in which {
        let named = || {
            let member = tables.members.get(burst.members[index])?;
            let place =
                ETHERNET_LEN + A::HEADER_LEN + UDP_LEN..ETHERNET_LEN + burst.len::<A>(index);
            let datagram = packets.get(index.get())?.data().get(place)?;
            // One of another shape is looked at again in its own turn.
            (ServerId::in_packet(datagram, len)? != member.server_id).then_some(())?;
            let ids = member.listener.balancer.server_ids.as_ref()?;
            ids.named_in(datagram).filter(|&named| named != member.handle)
        };
        match named() {
            None => {}
            Some(named) if mode == Mode::DirectReturn => burst.members[index] = named,
            Some(_) => elsewhere.insert(index),
        }
    }
    elsewhere
}
