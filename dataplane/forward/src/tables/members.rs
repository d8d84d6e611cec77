//! A member is one backend of one listener. Flows point at members through handles.
//!
//! A member keeps its slot from version to version of the tables, so its handle and its counters
//! stay valid. When it is removed the slot's generation moves on, and its flows lead nowhere.

use std::{array, collections::VecDeque, net::IpAddr, sync::Arc};

use super::{Listener, Path, Router, Service, Shortcut, Traffic, counters::MemberCounters};
use crate::{cpu, wire::Family};

const SLOT_BITS: u32 = 20;
/// The last slot is left to [`Handle::NONE`].
pub(super) const MAX_SLOTS: usize = (1 << SLOT_BITS) - 1;
/// Members are copied on write in chunks of this many.
const CHUNK: usize = 256;
/// Freed slots queue up behind this many others. A generation then comes round again only after
/// millions of removals, long after the sweep has cleared the flows that held it.
const RESTING_SLOTS: usize = 1024;

/// A slot in the low bits, and its generation in the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Handle(u32);

impl Handle {
    pub(crate) const NONE: Self = Self(u32::MAX);

    #[inline(always)]
    fn position(self) -> (usize, usize) {
        let slot = (self.0 & ((1 << SLOT_BITS) - 1)) as usize;
        (slot / CHUNK, slot % CHUNK)
    }

    pub(super) fn next_generation(self) -> Self {
        Self(self.0.wrapping_add(1 << SLOT_BITS))
    }
}

#[derive(Clone)]
#[repr(align(64))]
pub(crate) struct Member {
    pub(crate) handle: Handle,
    pub(crate) address: IpAddr,
    pub(crate) port: u16,
    pub(crate) path: Path,
    /// The listener's, copied so that matching a packet reads one cache line less.
    pub(crate) service: Service,
    pub(crate) listener: Arc<Listener>,
}

const _: () = assert!(size_of::<Option<Member>>() == 64);

/// A member, with one worker's counters for it.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) member: &'a Member,
    pub(crate) counters: &'a MemberCounters,
}

#[derive(Clone)]
struct Chunk {
    members: Arc<[Option<Member>; CHUNK]>,
    shortcuts: Arc<[Shortcut; CHUNK]>,
    /// For each worker. Every version shares them.
    counters: Arc<[[MemberCounters; CHUNK]]>,
}

#[derive(Clone, Default)]
pub(crate) struct Members(Vec<Chunk>);

impl Members {
    #[inline(always)]
    pub(crate) fn get(&self, handle: Handle) -> Option<&Member> {
        let (chunk, index) = handle.position();
        self.0.get(chunk)?.members.get(index)?.as_ref().filter(|member| member.handle == handle)
    }

    #[inline(always)]
    pub(crate) fn target(&self, handle: Handle, worker: usize) -> Option<Target<'_>> {
        let (chunk, index) = handle.position();
        let counters = self.0.get(chunk)?.counters.get(worker)?.get(index)?;
        Some(Target { member: self.get(handle)?, counters })
    }

    #[inline(always)]
    pub(crate) fn shortcuts(&self, worker: usize) -> Shortcuts<'_> {
        Shortcuts { chunks: &self.0, worker }
    }
}

/// The members' shortcuts, with one worker's counters.
#[derive(Clone, Copy)]
pub(crate) struct Shortcuts<'a> {
    chunks: &'a [Chunk],
    worker: usize,
}

impl<'a> Shortcuts<'a> {
    /// What is in the handle's slot, on its way into the cache. It may be another member's by now.
    #[inline(always)]
    pub(crate) fn in_slot<A: Family>(
        self,
        handle: Handle,
    ) -> Option<(&'a Shortcut, &'a MemberCounters)> {
        let (chunk, index) = handle.position();
        let Chunk { shortcuts, counters, .. } = self.chunks.get(chunk)?;
        let (shortcut, counters) = (shortcuts.get(index)?, counters.get(self.worker)?.get(index)?);
        cpu::prefetch(&raw const shortcut.handle);
        cpu::prefetch(counters);
        if A::IS_V6 {
            cpu::prefetch(shortcut);
        }
        Some((shortcut, counters))
    }
}

/// Every slot's counters, without the members.
#[derive(Clone, Default)]
pub(super) struct SlotCounters(Arc<Vec<Arc<[[MemberCounters; CHUNK]]>>>);

impl SlotCounters {
    pub(super) fn traffic(&self, handle: Handle) -> Traffic {
        self.of(handle).fold(Traffic::default(), |total, counters| total + counters.read())
    }

    fn of(&self, handle: Handle) -> impl Iterator<Item = &MemberCounters> {
        let (chunk, index) = handle.position();
        let chunk = self.0.get(chunk).into_iter();
        chunk.flat_map(move |workers| workers.iter().filter_map(move |own| own.get(index)))
    }
}

/// The control side's next version of the members, and its free slots.
pub(super) struct Roster {
    workers: usize,
    members: Members,
    counters: SlotCounters,
    free: VecDeque<Handle>,
    next_slot: u32,
}

impl Roster {
    pub(super) fn new(workers: usize) -> Self {
        let (members, counters, free) = Default::default();
        Self { workers, members, counters, free, next_slot: 0 }
    }

    pub(super) fn members(&self) -> &Members {
        &self.members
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
            let counters: Arc<[_]> =
                (0..self.workers).map(|_| array::from_fn(|_| Default::default())).collect();
            Arc::make_mut(&mut self.counters.0).push(counters.clone());
            self.members.0.push(Chunk {
                members: Arc::new([const { None }; CHUNK]),
                shortcuts: Arc::new([Shortcut::NONE; CHUNK]),
                counters,
            });
        }
        self.next_slot += 1;
        Handle(self.next_slot - 1)
    }

    /// Writes only what differs, so that untouched chunks stay shared.
    pub(super) fn set(&mut self, member: Member, router: &Router) {
        let handle = member.handle;
        self.put_shortcut(handle, Shortcut::new(&member, router));
        let is_current =
            |old: &Member| old.path == member.path && Arc::ptr_eq(&old.listener, &member.listener);
        if !self.members.get(handle).is_some_and(is_current) {
            self.put(handle, Some(member));
        }
    }

    pub(super) fn remove(&mut self, handle: Handle) {
        self.put_shortcut(handle, Shortcut::NONE);
        self.put(handle, None);
    }

    fn put(&mut self, handle: Handle, member: Option<Member>) -> Option<()> {
        let (chunk, index) = handle.position();
        *Arc::make_mut(&mut self.members.0.get_mut(chunk)?.members).get_mut(index)? = member;
        Some(())
    }

    fn put_shortcut(&mut self, handle: Handle, shortcut: Shortcut) -> Option<()> {
        let (chunk, index) = handle.position();
        let shortcuts = &mut self.members.0.get_mut(chunk)?.shortcuts;
        if *shortcuts.get(index)? != shortcut {
            *Arc::make_mut(shortcuts).get_mut(index)? = shortcut;
        }
        Some(())
    }

    /// Frees the slot of a removed member, once nothing writes or reads its counters.
    pub(super) fn release(&mut self, handle: Handle) {
        self.counters.of(handle).for_each(MemberCounters::clear);
        self.free.push_back(handle.next_generation());
    }
}
