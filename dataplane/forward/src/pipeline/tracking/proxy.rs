//! Gets the PROXY header to a TCP backend.
//!
//! The client's SYN goes on with its sequence number lowered by the header's length. The header
//! fills that gap when the handshake ends, and is repeated until the backend acknowledges it. From
//! then on no packet's numbers need changing.

use std::collections::VecDeque;

use etherparse::TcpHeader;

use super::{Found, Tracker, notices};
use crate::{
    Buffer,
    DropReason::{self, Malformed},
    Millis, PacketSink,
    flow::{Entry, FlowFamily, FlowState, Key, Observation, Side},
    pipeline::Egress,
    tables::Target,
    wire::{
        Family, Ip, Segment, UDP_LEN, compose, ip_of, ip_of_mut, proxy_header, read_u32,
        rewrite::{self, TcpNumber},
        tcp_flags::{ACK, FIN, RST, SYN},
    },
};

const MAX_TIMERS: usize = 4096;
/// The header is repeated after 1, 2, 4 and so on of these, up to the last.
const TICK_MILLIS: u32 = 100;
const LAST_TICK: u8 = 32;
/// Where there is no timer, as after a failover, the sweep asks the client for a packet to model
/// the header's on.
const ASK_AFTER_MILLIS: u32 = 1000;
const MOST_ASKS: u8 = 30;
/// After this many, a backend's resets are believed.
const PATIENT_ASKS: u8 = 3;

fn lowered<A: Family>(number: u32) -> u32 {
    number.wrapping_sub(proxy_header::len::<A>().try_into().unwrap_or(0))
}

/// A first fragment doesn't say how long its segment is, so it counts as the longest.
fn may_reach_gap(packet: &Observation, first: u32) -> bool {
    const REACH: usize = u16::MAX as usize + proxy_header::MAX_LEN;
    packet.sequence.is_some_and(|start| (1..REACH).contains(&(first.wrapping_sub(start) as usize)))
}

/// Linux's SYN cookie still holds when the same amount is added to both numbers, give or take its
/// code for the MSS. Such a packet would open the backend's connection behind the gap.
fn moves_cookie<A: Family>(packet: &Observation, state: &FlowState) -> bool {
    const MSS_CODES: u32 = 4;
    let cookie = lowered::<A>(state.client_initial).wrapping_sub(state.backend_initial);
    packet.sequence.zip(packet.acknowledged).is_some_and(|(sequence, acknowledged)| {
        sequence.wrapping_sub(acknowledged).wrapping_sub(cookie).cast_signed().unsigned_abs()
            < MSS_CODES
    })
}

fn set_number<A: Family>(
    packet: &mut impl Buffer,
    segment: &Segment<A>,
    which: TcpNumber,
    number: u32,
) -> Result<(), DropReason> {
    let tcp = segment.tcp_at().and_then(|at| ip_of_mut(packet.data_mut()).get_mut(at..));
    tcp.and_then(|tcp| rewrite::set_tcp_number(tcp, which, number)).ok_or(Malformed)
}

/// For the client's SYN. Any data in it would come before the header, so the client must send that
/// again, as it does for any server without Fast Open.
pub(super) fn make_gap<A: Family>(
    packet: &mut impl Buffer,
    syn: Segment<A>,
) -> Result<Segment<A>, DropReason> {
    let bytes = ip_of(packet.data());
    let is_whole = Ip::<A>::parse(bytes)?.fragment.is_none();
    let sequence = syn.sequence(bytes).filter(|_| is_whole).ok_or(Malformed)?;
    set_number(packet, &syn, TcpNumber::Sequence, lowered::<A>(sequence))?;
    let len = rewrite::cut_tcp_payload(ip_of_mut(packet.data_mut()), &syn);
    len.and_then(|len| syn.with_len(len)).ok_or(Malformed)
}

/// For any later packet of a flow with a header. Returns what the packet has become.
#[inline(never)]
pub(super) fn adjust<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    timers: &mut HeaderTimers<A>,
    packet: &mut S::Buffer,
    segment: &Segment<A>,
    found: &mut Found<A>,
    seen: &Observation,
) -> Result<Segment<A>, DropReason> {
    let state = found.entry.state;
    let (is_pending, first) = (state.is_header_pending(), state.client_initial.wrapping_add(1));
    match (found.entry.side(), seen.acknowledged) {
        (Side::Client, None) if seen.has(SYN) && seen.sequence == Some(state.client_initial) => {
            return make_gap(packet, *segment);
        }
        (Side::Client, _) if is_pending && seen.has(RST) && seen.sequence == Some(first) => {
            set_number(packet, segment, TcpNumber::Sequence, lowered::<A>(first))?;
        }
        // If the header were lost or overtaken, the backend would take the client's own for it.
        (Side::Client, _) if is_pending && !seen.has(RST) && may_reach_gap(seen, first) => {
            return Err(DropReason::AwaitingProxyHeader);
        }
        (Side::Client, Some(_)) if is_pending && !seen.has(SYN | RST) => {
            let sent =
                send_header(tracker, timers, packet, segment, found, seen).ok_or(Malformed)?;
            let is_harmful = sent == *segment && moves_cookie::<A>(seen, &state);
            return if is_harmful { Err(DropReason::AwaitingProxyHeader) } else { Ok(sent) };
        }
        (Side::Backend, Some(number))
            if (is_pending || seen.has(SYN)) && state.is_within_header(number) =>
        {
            set_number(packet, segment, TcpNumber::Acknowledgement, first)?;
        }
        // A backend that uses SYN cookies resets data that arrives without the header before it.
        (Side::Backend, None)
            if is_pending && seen.has(RST) && found.entry.header_attempts < PATIENT_ASKS =>
        {
            return Err(DropReason::AwaitingProxyHeader);
        }
        _ => {}
    }
    Ok(*segment)
}

/// The header's segment has the client's window and options, so that timestamps and SYN cookies
/// hold. It takes the place of a bare acknowledgement, and goes ahead of any other packet.
fn send_header<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    timers: &mut HeaderTimers<A>,
    packet: &mut S::Buffer,
    segment: &Segment<A>,
    found: &mut Found<A>,
    seen: &Observation,
) -> Option<Segment<A>> {
    let (state, bytes) = (found.entry.state, ip_of(packet.data()));
    let first = state.client_initial.wrapping_add(1);
    let (model, _) = TcpHeader::from_slice(bytes.get(segment.tcp_at()?..)?).ok()?;
    let header = TcpHeader {
        sequence_number: lowered::<A>(first),
        psh: true,
        fin: false,
        urg: false,
        urgent_pointer: 0,
        ..model
    };
    let is_real = state.phase.is_established() || state.is_answered_by(seen);
    if is_real && found.entry.header_attempts == 0 {
        timers.start(found.entry.key, header.clone(), tracker.cx().now);
        found.entry.header_attempts = 1;
        tracker.save(found);
    }
    let is_bare = seen.sequence == Some(first)
        && seen.payload_len == 0
        && segment.flags & (ACK | FIN) == ACK
        && segment.tcp_at() == Some(A::HEADER_LEN);
    if !is_bare {
        originate(tracker.egress, &found.entry, found.target, header);
        return Some(*segment);
    }
    compose::tcp(packet, &segment.tuple, header, &proxy_header::of(&segment.tuple))?;
    Segment::plain(packet.data())
}

fn originate<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    forward: &Entry<A>,
    target: Target,
    header: TcpHeader,
) -> Option<()> {
    let (client, translation) = (forward.key.tuple(), target.template.translation()?);
    let payload = &proxy_header::of(&client);
    match forward.foreign_endpoint() {
        None => egress.send_tcp(
            &translation.of(&client, forward.mode(), forward.mapped),
            header,
            payload,
        ),
        Some(nat) => {
            egress.send_tcp(&translation.of(&client, forward.mode(), nat), header, payload)
        }
    }
}

/// For the sweep, and a reverse entry whose header is pending.
pub(super) fn ask_client<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    mut found: Found<A>,
) -> Option<()> {
    let Found { entry: entry @ Entry { key, state, header_attempts, .. }, target, .. } = found;
    let (tuple, translation) = (key.tuple(), target.template.translation()?);
    let (label, now) = (target.member.listener.label_id, tracker.cx().now);
    let ask = |egress: &mut Egress<S>| match entry.foreign_endpoint() {
        None => notices::ask_client(
            egress,
            &translation.of(&tuple, entry.mode(), entry.mapped),
            &state,
            label,
        ),
        Some(client) => notices::ask_client(
            egress,
            &translation.of(&tuple, entry.mode(), client),
            &state,
            label,
        ),
    };
    if state.phase.is_established()
        && now.since(state.started_at) >= ASK_AFTER_MILLIS
        && header_attempts < MOST_ASKS
        && ask(tracker.egress)
    {
        found.entry.header_attempts += 1;
        tracker.save(&found);
    }
    Some(())
}

/// Makes an ICMP error about a packet for the backend fit what the client sent. `quote` starts at
/// that packet's TCP or UDP header. Returns how many bytes at its end are no longer part of it.
pub(in crate::pipeline) fn restore_quote<A: FlowFamily>(
    quote: &mut [u8],
    entry @ Entry { key, state, .. }: &Entry<A>,
    target: Target,
) -> usize {
    if entry.side() == Side::Client {
        return 0;
    }
    if !key.is_tcp() {
        let data = quote.get_mut(UDP_LEN..).filter(|_| target.member.listener.sends_proxy_header);
        return data.map_or(0, proxy_header::remove_from_quote);
    }
    let sequence = read_u32(quote, TcpNumber::Sequence as usize);
    if state.is_header_pending() && sequence.is_some_and(|number| state.is_within_header(number)) {
        rewrite::set_tcp_number(quote, TcpNumber::Sequence, state.client_initial);
    }
    0
}

struct Timer<A: FlowFamily> {
    due: Millis,
    ticks: u8,
    key: Key<A>,
    header: TcpHeader,
}

/// In order of when they are due. It never grows past its first capacity.
pub(super) struct HeaderTimers<A: FlowFamily>(VecDeque<Timer<A>>);

impl<A: FlowFamily> HeaderTimers<A> {
    pub(super) fn new() -> Self {
        Self(VecDeque::with_capacity(MAX_TIMERS))
    }

    fn start(&mut self, key: Key<A>, header: TcpHeader, now: Millis) {
        if self.0.len() == MAX_TIMERS {
            // Its header has most likely arrived, and if not, the sweep finds the flow.
            self.0.pop_front();
        }
        self.0.push_back(Timer { due: now + TICK_MILLIS, ticks: 1, key, header });
    }

    pub(super) fn fire<S: PacketSink>(&mut self, tracker: &mut Tracker<A, S>) {
        let now = tracker.cx().now;
        while let Some(timer) = self.0.pop_front_if(|timer| !now.is_before(timer.due)) {
            let is_waiting = |Found { entry: Entry { state, .. }, .. }: &Found<A>| {
                state.is_header_pending()
                    && !state.phase.is_over()
                    && state.is_within_header(timer.header.sequence_number)
            };
            let Some(found) = tracker.peek(&timer.key).filter(is_waiting) else { continue };
            if timer.ticks.is_power_of_two() {
                originate(tracker.egress, &found.entry, found.target, timer.header.clone());
            }
            if timer.ticks < LAST_TICK {
                self.0.push_back(Timer { due: now + TICK_MILLIS, ticks: timer.ticks + 1, ..timer });
            }
        }
    }
}
