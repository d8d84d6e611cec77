//! Counts the flows that are open, for each backend and for each source that has a limit. A closed
//! flow stays in the table for a minute, and must not count against either.

use std::num::NonZeroU32;

use crate::{
    DropReason,
    flow::{Entry, FlowFamily},
    pipeline::Context,
    tables::{Listener, MemberCounters, SourceKey, SourceUsage},
};

#[inline(always)]
fn source_of<'a, A: FlowFamily>(
    cx: &Context<'a>,
    listener: NonZeroU32,
    entry: &Entry<A>,
) -> Option<(&'a SourceUsage, SourceKey)> {
    let usage = cx.tables.source_usage.as_deref()?;
    Some((usage, usage.key(listener, entry.client().ip())))
}

/// Counts a new flow against its source's limits, unless that would pass one.
#[inline(always)]
pub(super) fn admit<A: FlowFamily>(
    cx: &Context,
    listener: &Listener,
    entry: &mut Entry<A>,
) -> Result<(), DropReason> {
    if let Some(limits) = listener.source_limits
        && let Some((usage, key)) = source_of(cx, listener.flow_count.serial, entry)
    {
        usage.admit(key, limits, cx.now)?;
        entry.is_counted = limits.counts_flows();
    }
    Ok(())
}

/// For an entry of a client's, which this listener has or had.
#[inline(never)]
pub(super) fn release<A: FlowFamily>(cx: &Context, listener: NonZeroU32, entry: &Entry<A>) {
    if let Some((usage, key)) = source_of(cx, listener, entry).filter(|_| entry.is_counted) {
        usage.release(key);
    }
}

/// For an entry of a client's whose state is new. It also takes in flows from before the limit.
#[inline(always)]
pub(super) fn follow<A: FlowFamily>(cx: &Context, listener: &Listener, entry: &mut Entry<A>) {
    let has_limit = listener.source_limits.is_some_and(|limits| limits.counts_flows());
    if entry.is_counted != (has_limit && !entry.state.phase.is_over()) {
        toggle(cx, listener, entry);
    }
}

#[inline(never)]
fn toggle<A: FlowFamily>(cx: &Context, listener: &Listener, entry: &mut Entry<A>) {
    if let Some((usage, key)) = source_of(cx, listener.flow_count.serial, entry) {
        if entry.is_counted {
            usage.release(key)
        } else {
            usage.add(key, cx.now)
        }
        entry.is_counted = !entry.is_counted;
    }
}

/// When a flow has been closed or reset, or is so no more.
#[inline(always)]
pub(super) fn count_closed(
    MemberCounters { closed_flows, .. }: &MemberCounters,
    was: bool,
    is: bool,
) {
    if was != is {
        closed_flows.set(closed_flows.get().saturating_add_signed(if is { 1 } else { -1 }));
    }
}
