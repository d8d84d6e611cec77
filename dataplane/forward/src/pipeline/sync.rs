//! The pipeline's part in flow sync: it reports its flows, and adopts those of peers.

use arrayvec::ArrayVec;
use tenbin_slice::Protocol;

use super::{Pass, Stack, flows::Found};
use crate::{
    BURST, Outlet, Reports,
    flow::{Entry, Event, Hash, Phase, Side, Slot, State, Witness},
    tables::Listener,
};

impl<O: Outlet> Pass<'_, O> {
    /// For the entry that decides its flow's state, after a packet has made that state of `old`.
    #[inline]
    pub(super) fn report<A: Stack>(&mut self, entry: Entry<A>, old: &State, listener: &Listener) {
        let is_tcp = listener.service.protocol == Protocol::Tcp;
        let is_wanted = match self.tables.sharing.reports {
            Reports::Nothing => false,
            // The end of a flow that no peer has is no news.
            Reports::Established => {
                entry.state.is_shared(is_tcp) && (old.is_shared(is_tcp) || !entry.state.is_over())
            }
            Reports::Everything => true,
        };
        if is_wanted && entry.state.is_news_after(old, listener.idle_millis) {
            self.outlet.report(A::pin(entry));
        }
    }

    /// Takes one entry of a peer's flow. A NAT flow's leader comes first, and brings its twin.
    pub(super) fn adopt<A: Stack>(&mut self, entry: Entry<A>) {
        let is_kept = self.keep(entry).is_some();
        match entry.side {
            Side::Backend if is_kept => self.tell_twin(entry, Event::Adopted),
            Side::Client if !is_kept && !entry.leads() => self.tell_twin(entry, Event::Removed),
            _ => {}
        }
    }

    fn keep<A: Stack>(&mut self, entry: Entry<A>) -> Option<()> {
        let target = self.tables.members.target(entry.member, self.pipeline.worker)?;
        let (told, idle_millis) = (entry.state, target.member.listener.idle_millis);
        if self.has_ended(&Found { slot: Slot::NONE, entry, target }) {
            return None;
        }
        let tuple = entry.tuple(target.member)?;
        let hash = self.flows::<A>().table.hash(&tuple);
        if let Some(found) = self.find(&tuple, hash) {
            let held = &found.entry.state;
            if found.entry.is_same_flow(&entry) {
                let state = State { guessed: told.guessed && held.guessed, ..told.as_copy() };
                if !entry.leads() {
                    self.set_state(&found, held.following(state));
                } else {
                    told.updates(held, idle_millis).then(|| self.set_state(&found, state))?;
                }
                return Some(());
            }
            let rival = (held, found.target.member.listener.idle_millis);
            told.displaces(idle_millis, rival).then(|| self.remove::<A>(found.slot))?;
        }
        if self.flows::<A>().table.free_slot(hash).is_none() {
            self.evict_for_copy::<A>(hash)?;
        }
        let slot = self.insert(hash, Entry { state: told.as_copy(), ..entry }, target)?;
        self.flows::<A>().table.protect(slot, told.is_proven());
        Some(())
    }

    /// A peer's flow is lost if nothing gives way, and also if another copy does.
    fn evict_for_copy<A: Stack>(&mut self, hash: Hash) -> Option<()> {
        let victim = self.flows::<A>().table.victim(hash);
        let is_open_copy = |Found { entry: Entry { state, .. }, .. }| {
            state.phase == Phase::Young && state.witness != Witness::Us
        };
        let is_loss =
            victim.is_none_or(|slot| self.live_flow_at::<A>(slot).is_some_and(is_open_copy));
        self.pipeline.refused_adoptions += u64::from(is_loss);
        victim.map(|slot| self.evict::<A>(slot))
    }

    /// The hashes of the entries that adopting this one will add.
    fn hashes_of<A: Stack>(&mut self, entry: &Entry<A>) -> [Option<Hash>; 2] {
        let member = self.tables.members.get(entry.member);
        let table = &self.flows::<A>().table;
        let twin = (entry.side == Side::Backend).then(|| entry.twin());
        [Some(*entry), twin].map(|entry| Some(table.hash(&entry?.tuple(member?)?)))
    }

    /// In stages, as for a burst, so that the cache misses overlap.
    pub(super) fn adopt_all<A: Stack>(&mut self, entries: impl Iterator<Item = Entry<A>> + Clone) {
        let hashes = entries.clone().flat_map(|entry| self.hashes_of(&entry)).flatten();
        let hashes: ArrayVec<_, BURST> = hashes.take(BURST).collect();
        let table = &self.flows::<A>().table;
        hashes.iter().for_each(|&hash| table.prefetch_both_buckets(hash));
        hashes.iter().for_each(|&hash| table.prefetch_room(hash));
        entries.for_each(|entry| self.adopt(entry));
    }
}
