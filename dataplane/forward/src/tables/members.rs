//! A member is one backend of one listener. Flows point at members through handles.
//!
//! A member keeps its slot from version to version of the tables, so its handle and its counters
//! stay valid. When it is removed the slot's generation moves on, and its flows lead nowhere.

use std::{array, collections::VecDeque, net::IpAddr, sync::Arc};

use super::{Listener, Path, RewriteTemplate, Router, Traffic, counters::MemberCounters};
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
pub(crate) struct Member {
    pub(crate) handle: Handle,
    pub(crate) address: IpAddr,
    pub(crate) port: u16,
    pub(crate) takes_new_flows: bool,
    pub(super) path: Path,
    pub(crate) listener: Arc<Listener>,
}

/// A member, with its template and one worker's counters for it.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) member: &'a Member,
    pub(crate) template: &'a RewriteTemplate,
    pub(crate) counters: &'a MemberCounters,
}

#[derive(Clone)]
struct Chunk {
    members: Arc<[Option<Member>; CHUNK]>,
    templates: Arc<[RewriteTemplate; CHUNK]>,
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
        let Chunk { members, templates, counters } = self.0.get(chunk)?;
        Some(Target {
            member: members.get(index)?.as_ref().filter(|member| member.handle == handle)?,
            template: templates.get(index)?,
            counters: counters.get(worker)?.get(index)?,
        })
    }

    #[inline(always)]
    pub(crate) fn templates(&self, worker: usize) -> Templates<'_> {
        Templates { chunks: &self.0, worker }
    }
}

/// The members' templates, with one worker's counters.
#[derive(Clone, Copy)]
pub(crate) struct Templates<'a> {
    chunks: &'a [Chunk],
    worker: usize,
}

impl<'a> Templates<'a> {
    /// What is in the handle's slot, on its way into the cache. It may be another member's by now.
    #[inline(always)]
    pub(crate) fn in_slot<A: Family>(
        self,
        handle: Handle,
    ) -> Option<(&'a RewriteTemplate, &'a MemberCounters)> {
        let (chunk, index) = handle.position();
        let Chunk { templates, counters, .. } = self.chunks.get(chunk)?;
        let (template, counters) = (templates.get(index)?, counters.get(self.worker)?.get(index)?);
        cpu::prefetch(template);
        cpu::prefetch(counters);
        if A::IS_V6 {
            cpu::prefetch(&raw const template.path);
        }
        Some((template, counters))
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
pub(super) struct MemberSlots {
    workers: usize,
    members: Members,
    counters: SlotCounters,
    free: VecDeque<Handle>,
    next_slot: u32,
}

impl MemberSlots {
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
                templates: Arc::new([RewriteTemplate::NONE; CHUNK]),
                counters,
            });
        }
        self.next_slot += 1;
        Handle(self.next_slot - 1)
    }

    /// Writes only what differs, so that untouched chunks stay shared.
    pub(super) fn set(&mut self, member: Member, router: &Router) {
        let handle = member.handle;
        self.put_template(handle, RewriteTemplate::new(&member, router));
        let is_current =
            |old: &Member| old.path == member.path && Arc::ptr_eq(&old.listener, &member.listener);
        if !self.members.get(handle).is_some_and(is_current) {
            self.put(handle, Some(member));
        }
    }

    pub(super) fn remove(&mut self, handle: Handle) {
        self.put_template(handle, RewriteTemplate::NONE);
        self.put(handle, None);
    }

    fn put(&mut self, handle: Handle, member: Option<Member>) -> Option<()> {
        let (chunk, index) = handle.position();
        *Arc::make_mut(&mut self.members.0.get_mut(chunk)?.members).get_mut(index)? = member;
        Some(())
    }

    fn put_template(&mut self, handle: Handle, template: RewriteTemplate) -> Option<()> {
        let (chunk, index) = handle.position();
        let templates = &mut self.members.0.get_mut(chunk)?.templates;
        if *templates.get(index)? != template {
            *Arc::make_mut(templates).get_mut(index)? = template;
        }
        Some(())
    }

    /// Frees the slot of a removed member, once nothing writes or reads its counters.
    pub(super) fn release(&mut self, handle: Handle) {
        self.counters.of(handle).for_each(MemberCounters::clear);
        self.free.push_back(handle.next_generation());
    }
}
