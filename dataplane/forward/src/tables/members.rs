//! A member is one backend of one listener. Flows point at members through handles.
//!
//! A member keeps its slot from version to version of the tables, so its handle and its counters
//! stay valid. When it is removed the slot's generation moves on, and its flows lead nowhere.

use std::{
    collections::VecDeque,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use super::{
    HandshakeCounters, Handshakes, Listener, MemberCounters, Path, RewriteTemplate, Router, Shape,
    Traffic, versioned::VersionedArray,
};
use crate::{
    cpu::{self, CounterArray},
    wire::{Family, quic::ServerId},
};

const SLOT_BITS: u32 = 20;
const SLOTS: usize = 1 << SLOT_BITS;
/// The last slot is left to [`Handle::NONE`].
pub(super) const MAX_SLOTS: usize = SLOTS - 1;
/// Members are copied on write in chunks of this many.
const CHUNK: usize = 256;
const FEW_CHUNKS: usize = 2;
/// Freed slots queue up behind this many others. A generation then comes round again only after
/// millions of removals, long after the sweep has cleared the flows that held it.
const RESTING_SLOTS: usize = 1024;

/// A slot in the low bits, and its generation in the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Handle(u32);

impl Handle {
    pub(crate) const NONE: Self = Self(u32::MAX);

    #[inline(always)]
    pub(crate) fn slot(self) -> usize {
        self.0 as usize % SLOTS
    }

    #[inline(always)]
    pub(super) const fn bits(self) -> u32 {
        self.0
    }

    pub(super) fn next_generation(self) -> Self {
        Self(self.0.wrapping_add(1 << SLOT_BITS))
    }
}

#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) handle: Handle,
    pub(crate) address: IpAddr,
    pub(crate) port: u16,
    pub(crate) takes_new_flows: bool,
    pub(crate) server_id: ServerId,
    pub(super) path: Path,
    pub(crate) listener: Arc<Listener>,
}

impl Member {
    #[inline]
    pub(crate) fn endpoint(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.port)
    }
}

/// A member, with its template and one worker's counters for it.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) member: &'a Member,
    pub(crate) template: &'a RewriteTemplate,
    pub(crate) counters: &'a MemberCounters,
}

/// One version of them.
pub(crate) struct Members {
    members: Vec<Chunk>,
    templates: Arc<Vec<RewriteTemplate>>,
    counters: SlotCounters,
}

type Chunk = Arc<[Option<Member>; CHUNK]>;

#[inline(always)]
fn member_in(chunks: &[Chunk], handle: Handle) -> Option<&Member> {
    let member = chunks.get(handle.slot() / CHUNK)?.get(handle.slot() % CHUNK)?;
    member.as_ref().filter(|member| member.handle == handle)
}

impl Members {
    #[inline(always)]
    pub(crate) fn get(&self, handle: Handle) -> Option<&Member> {
        member_in(&self.members, handle)
    }

    #[inline(always)]
    pub(crate) fn target(&self, handle: Handle, worker: usize) -> Option<Target<'_>> {
        let (template, counters) = self.templates(worker)?.in_slot(handle)?;
        Some(Target { member: self.get(handle)?, template, counters })
    }

    #[inline(always)]
    pub(crate) fn templates(&self, worker: usize) -> Option<Templates<'_>> {
        Some(Templates { templates: &self.templates, counters: self.counters.traffic.get(worker)? })
    }

    pub(crate) fn handshake_counters(
        &self,
        member: &Member,
        worker: usize,
    ) -> Option<&HandshakeCounters> {
        self.counters.handshakes.get(worker)?.get(member.handle.slot())
    }

    /// Over all workers.
    #[inline(always)]
    pub(crate) fn open_flows(&self, handle: Handle) -> u64 {
        let open =
            |of: &MemberCounters| of.flows.get().saturating_sub(of.closed_flows.get().into());
        self.counters.of(handle).map(open).sum()
    }

    /// Whether their templates and counters are too many to stay in the nearest caches.
    #[inline(always)]
    pub(crate) fn are_many(&self) -> bool {
        self.members.len() > FEW_CHUNKS
    }
}

/// The members' templates, with one worker's counters.
#[derive(Clone, Copy)]
pub(crate) struct Templates<'a> {
    templates: &'a [RewriteTemplate],
    counters: &'a [MemberCounters; SLOTS],
}

impl<'a> Templates<'a> {
    #[inline(always)]
    pub(crate) fn are_sound(self) -> bool {
        (1..=SLOTS).contains(&self.templates.len())
    }

    /// `None` once the member has been removed.
    #[inline(always)]
    pub(crate) fn counters_of(self, handle: Handle) -> Option<&'a MemberCounters> {
        self.templates.get(handle.slot())?.is_of(handle).then(|| self.counters_in_slot(handle))?
    }

    #[inline(always)]
    pub(crate) fn counters_in_slot(self, handle: Handle) -> Option<&'a MemberCounters> {
        self.counters.get(handle.slot())
    }

    #[inline(always)]
    pub(crate) fn prefetch<A: Family>(self, handle: Handle) {
        let template = self.templates.as_ptr().wrapping_add(handle.slot());
        cpu::prefetch(template);
        cpu::prefetch(self.counters.as_ptr().wrapping_add(handle.slot()));
        // Its backends are mostly of the same family, and their tunnels' headers long.
        if A::IS_V6 {
            cpu::prefetch(template.wrapping_byte_add(64));
        }
    }

    /// The member's, if it has this shape. A mask is the bounds check, since their number is a power
    /// of two.
    #[inline(always)]
    pub(crate) fn of_shape(
        self,
        handle: Handle,
        shape: Shape,
    ) -> Option<(&'a RewriteTemplate, &'a MemberCounters)> {
        let (identity, len) = (shape.of(handle), self.templates.len());
        let slot = usize::try_from(identity).ok()? & len.checked_sub(1)?;
        let template = self.templates.get(slot).filter(|template| template.is(identity))?;
        Some((template, self.counters.get(..len)?.get(slot)?))
    }

    /// It may be another member's by now.
    #[inline(always)]
    pub(crate) fn in_slot(
        self,
        handle: Handle,
    ) -> Option<(&'a RewriteTemplate, &'a MemberCounters)> {
        Some((self.templates.get(handle.slot())?, self.counters_in_slot(handle)?))
    }
}

/// Every slot's counters, for each worker. Every version shares them.
#[derive(Clone, Default)]
pub(super) struct SlotCounters {
    traffic: Arc<[CounterArray<MemberCounters, SLOTS>]>,
    handshakes: Arc<[CounterArray<HandshakeCounters, SLOTS>]>,
}

impl SlotCounters {
    fn new(workers: usize) -> Self {
        Self {
            traffic: (0..workers).map(|_| CounterArray::new()).collect(),
            handshakes: (0..workers).map(|_| CounterArray::new()).collect(),
        }
    }

    pub(super) fn traffic(&self, handle: Handle) -> Traffic {
        self.of(handle).fold(Traffic::default(), |total, counters| total + counters.read())
    }

    pub(super) fn closed_flows(&self, handle: Handle) -> u64 {
        self.of(handle).map(|counters| u64::from(counters.closed_flows.get())).sum()
    }

    pub(super) fn handshakes(&self, handle: Handle) -> Handshakes {
        self.handshakes_of(handle).fold(Handshakes::default(), Handshakes::with)
    }

    #[inline(always)]
    fn of(&self, handle: Handle) -> impl Iterator<Item = &MemberCounters> {
        self.traffic.iter().filter_map(move |own| own.get(handle.slot()))
    }

    fn handshakes_of(&self, handle: Handle) -> impl Iterator<Item = &HandshakeCounters> {
        self.handshakes.iter().filter_map(move |own| own.get(handle.slot()))
    }

    fn clear(&self, handle: Handle) {
        self.of(handle).for_each(MemberCounters::clear);
        self.handshakes_of(handle).for_each(HandshakeCounters::clear);
    }
}

/// The control side's next version of the members, and its free slots.
pub(super) struct MemberSlots {
    members: Vec<Chunk>,
    templates: VersionedArray<RewriteTemplate>,
    counters: SlotCounters,
    free: VecDeque<Handle>,
    next_slot: u32,
}

impl MemberSlots {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            members: vec![],
            templates: VersionedArray::new(RewriteTemplate::NONE),
            counters: SlotCounters::new(workers),
            free: VecDeque::new(),
            next_slot: 0,
        }
    }

    pub(super) fn snapshot(&self) -> Members {
        let (members, counters) = (self.members.clone(), self.counters.clone());
        Members { members, templates: self.templates.snapshot(), counters }
    }

    pub(super) fn counters(&self) -> &SlotCounters {
        &self.counters
    }

    pub(super) fn vacancies(&self) -> usize {
        MAX_SLOTS - self.next_slot as usize + self.free.len()
    }

    /// Needs a [vacancy](Self::vacancies).
    pub(super) fn reserve(&mut self) -> Handle {
        if self.free.len() > RESTING_SLOTS || self.next_slot as usize == MAX_SLOTS {
            return self.free.pop_front().unwrap_or(Handle::NONE);
        }
        if (self.next_slot as usize).is_multiple_of(CHUNK) {
            self.members.push(Arc::new([const { None }; CHUNK]));
        }
        let handle = Handle(self.next_slot);
        self.next_slot += 1;
        // So that no worker is the first to write their page.
        self.counters.clear(handle);
        handle
    }

    /// Writes only what differs, so that the rest stays shared.
    pub(super) fn set(&mut self, member: Member, router: &Router) {
        let handle = member.handle;
        self.templates.set(handle.slot(), RewriteTemplate::new(&member, router));
        let is_current =
            |old: &Member| old.path == member.path && Arc::ptr_eq(&old.listener, &member.listener);
        if !self.get(handle).is_some_and(is_current) {
            self.put(handle, Some(member));
        }
    }

    pub(super) fn get(&self, handle: Handle) -> Option<&Member> {
        member_in(&self.members, handle)
    }

    pub(super) fn remove(&mut self, handle: Handle) {
        self.templates.set(handle.slot(), RewriteTemplate::NONE);
        self.put(handle, None);
    }

    fn put(&mut self, handle: Handle, member: Option<Member>) -> Option<()> {
        let chunk = Arc::make_mut(self.members.get_mut(handle.slot() / CHUNK)?);
        *chunk.get_mut(handle.slot() % CHUNK)? = member;
        Some(())
    }

    /// Frees the slot of a removed member, once nothing writes or reads its counters.
    pub(super) fn release(&mut self, handle: Handle) {
        self.counters.clear(handle);
        self.free.push_back(handle.next_generation());
    }
}
