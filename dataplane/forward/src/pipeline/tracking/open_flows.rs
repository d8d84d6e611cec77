//! Counts the flows that are open, for each backend and for each source that has a limit. A closed
//! flow stays in the table for a minute, and must not count against either.

use std::num::NonZeroU32;

use tenbin_slice::Protocol;

use super::admission;
use crate::{
    DropReason, Phase,
    flow::{Entry, FlowFamily, Flows},
    pipeline::Context,
    tables::{Listener, MemberCounters, SourceKey, SourceLimits, SourceUsage},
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

/// With direct return the backend's FIN is never seen, so the client's must do.
#[inline(always)]
pub(super) fn is_closed<A: FlowFamily>(entry: &Entry<A>) -> bool {
    let phase = entry.state.phase;
    phase.is_over() || phase == Phase::ClientFinished && !entry.is_nat()
}

/// For a packet with these flags and no entry. With direct return its flow may be an old one whose
/// entry others' packets have evicted, and that must cost its source none of its rate.
#[inline(always)]
pub(super) fn limits_for<A: FlowFamily>(
    cx: &Context,
    flows: &Flows<A>,
    listener: &Listener,
    flags: u8,
) -> Option<SourceLimits> {
    let limits = listener.source_limits?;
    let is_overrun = || {
        listener.max_flows.is_some_and(|limit| listener.flow_count.total() >= limit.into())
            || listener.owner::<A>(cx.worker).is_some_and(|owner| flows.is_overrun(owner, cx.now))
    };
    let may_be_old = !listener.is_nat()
        && (admission::is_guess(cx, listener, flags)
            || listener.service.protocol == Protocol::Udp && is_overrun());
    Some(if may_be_old { limits.without_rate() } else { limits })
}

/// Counts a new flow against its source's limits, unless that would pass one.
#[inline(never)]
pub(super) fn admit<A: FlowFamily>(
    cx: &Context,
    (listener, limits): (NonZeroU32, SourceLimits),
    entry: &mut Entry<A>,
) -> Result<(), DropReason> {
    if let Some((usage, key)) = source_of(cx, listener, entry) {
        usage.admit(key, limits, cx.now)?;
        entry.is_counted = limits.counts_flows();
    }
    Ok(())
}

/// Undoes [`admit`].
#[inline(never)]
pub(super) fn refund<A: FlowFamily>(
    cx: &Context,
    (listener, limits): (NonZeroU32, SourceLimits),
    entry: &Entry<A>,
) {
    if let Some((usage, key)) = source_of(cx, listener, entry) {
        usage.refund(key, limits);
    }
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
    if entry.is_counted != (has_limit && !is_closed(entry)) {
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

/// When a flow has come to be [closed](is_closed), or is so no more.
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
