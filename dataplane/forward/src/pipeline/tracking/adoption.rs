//! Takes copies of the flows of peers.

use arrayvec::ArrayVec;

use super::{
    Found, Tracker, events, open_flows,
    room::{self, Newcomer},
    tracker::Notify,
    transitions::{self, Update},
};
use crate::{
    EndCause, FlowChange, FlowRecord, PacketSink,
    flow::{Entry, FlowFamily, Key, Mode, Side},
    tables::Target,
};

/// The cache misses of this many records overlap.
const BATCH: usize = 16;

/// Takes the records of this family, in stages as for a burst.
pub(in crate::pipeline) fn adopt_all<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    records: &[FlowRecord],
) {
    for batch in records.chunks(BATCH) {
        let entries = batch.iter().filter_map(|record| A::unwrap(&record.0));
        let table = &tracker.flows.table;
        let mut hashes = ArrayVec::<_, { 2 * BATCH }>::new();
        for entry in entries.clone() {
            let target = tracker
                .cx()
                .target(entry.member)
                .filter(|_| entry.is_nat() && entry.foreign.is_none());
            let translation = target.and_then(|target| target.template.translation());
            let opposite =
                translation.map(|translation| entry.opposite(translation, entry.mapped).key);
            hashes.extend([entry.key].iter().chain(&opposite).map(|key| table.hash(key)));
        }
        hashes.iter().for_each(|&hash| table.prefetch_home(hash));
        hashes.iter().for_each(|&hash| table.prefetch_room(crate::InstructionSet::PORTABLE, hash));
        entries.for_each(|entry| adopt(tracker, entry));
    }
}

/// Takes one entry. A NAT flow's reverse entry comes first, and brings the forward one.
pub(super) fn adopt<A: FlowFamily, S: PacketSink>(tracker: &mut Tracker<A, S>, told: &Entry<A>) {
    let Some(target) = tracker.cx().target(told.member) else { return };
    let told = &Entry { key: key_for(tracker, told, target), ..*told };
    match (told.mode(), keep(tracker, told, target)) {
        (Mode::NatReverse, Some(mut kept)) => {
            // Whether the word is first-hand decides between rivals for the client's tuple too.
            kept.state.seen_by = told.state.seen_by;
            transitions::tell_opposite(tracker, &kept, target, Update::Adopted);
        }
        (Mode::NatForward, None) => {
            transitions::tell_opposite(tracker, told, target, Update::Ended(EndCause::HalfLost));
        }
        _ => {}
    }
}

/// With `perPacket` or `quic` a client's tuple may have a flow with each backend.
#[inline(always)]
fn key_for<A: FlowFamily, S: PacketSink>(
    tracker: &Tracker<A, S>,
    told: &Entry<A>,
    target: Target,
) -> Key<A> {
    let listener = &target.member.listener;
    let is_second = || {
        tracker.peek(&told.second_key()).is_some()
            || tracker.peek(&told.key).is_some_and(|first| first.entry.member != told.member)
    };
    let names_backend = told.mode() == Mode::NatForward
        && (listener.is_per_packet() || listener.balancer.server_ids.is_some() && is_second());
    if names_backend { told.second_key() } else { told.key }
}

/// Returns the entry as it has been stored, or `None` if the record was of no use.
#[inline(always)]
fn keep<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    told: &Entry<A>,
    target: Target,
) -> Option<Entry<A>> {
    let listener = &target.member.listener;
    if tracker.cause_to_end(told, target).is_some() {
        return None;
    }
    let hash = tracker.flows.table.hash(&told.key);
    while let Some(mut found) = tracker.find(&told.key, hash) {
        let held = found.entry.state;
        if found.entry.is_same_flow(told) {
            (!told.leads() || told.state.updates(&held, listener.idle_millis)).then_some(())?;
            tracker.set_state(&mut found, told.state.merged_with(&held));
            if told.leads() && found.entry.state.is_news_after(&held, listener.idle_millis) {
                events::publish(tracker.egress, FlowChange::Changed, &found.entry, None, false);
            }
            return Some(found.entry);
        }
        let rival = (&held, found.target.member.listener.idle_millis);
        told.state.displaces(listener.idle_millis, rival).then_some(())?;
        tracker.end(found.slot, &found.entry, EndCause::Replaced, Notify::Opposite);
    }
    let is_reverse = told.mode() == Mode::NatReverse;
    if is_reverse && let Some(resting_port) = tracker.flows.table.find(&told.key, hash) {
        tracker.flows.remove(resting_port);
    }

    let (entry, phase) =
        (Entry { state: told.state.as_copy(), is_counted: false, ..*told }, told.state.phase);
    let is_open = !phase.is_half_open() && !phase.is_over();
    let newcomer = Newcomer { owner: listener.owner::<A>(tracker.cx().worker)?, is_open };
    // The forward entry must not have to evict the reverse one.
    let has_room = room::in_table(tracker, newcomer, 1 + usize::from(is_reverse));
    let Some(slot) = has_room.then(|| tracker.flows.insert(hash, &entry, newcomer.owner)).flatten()
    else {
        if !phase.is_over() {
            room::count_lost_copy(tracker, listener.label_id);
        }
        return None;
    };
    if entry.side() == Side::Client {
        open_flows::count_closed(target.counters, false, open_flows::is_closed(&entry));
        if listener.source_limits.is_some() {
            tracker.set_state(&mut Found { slot, entry, target }, entry.state);
        }
        let counts = events::FlowCounts::of(target, tracker.cx().worker);
        events::publish(tracker.egress, FlowChange::Adopted, &entry, counts, false);
    }
    Some(entry)
}
