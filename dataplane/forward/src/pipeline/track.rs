//! Packets that may change their flow's state, and the notes between a NAT flow's twins.

use tenbin_slice::Protocol;

use super::{Outcome, Pass, Stack, flows::Found};
use crate::{
    Buffer, Outlet, PortId,
    flow::{Entry, Event, Hash, Note, Report, Side},
    tables::Listener,
    wire::{Segment, ip_of, ip_of_mut, rewrite, tcp_flags::SYN},
};

impl<O: Outlet> Pass<'_, O> {
    #[inline(never)]
    pub(super) fn track<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        segment: &Segment<A>,
        hash: Hash,
        port: PortId,
    ) -> Outcome {
        let Some(found) = self.find(&segment.tuple, hash) else {
            return self.admit(packet, segment, hash, port);
        };
        let Found { slot, entry, target } = found;
        let listener = &target.member.listener;
        let report = Report::new(entry.side, segment, ip_of(packet.data()));

        match entry.side {
            Side::Client if segment.opens_connection() && entry.state.yields_to(&report) => {
                self.remove::<A>(slot);
                return self.admit(packet, segment, hash, port);
            }
            Side::Client if listener.is_nat() => self.tell_twin(entry, Event::ClientSent(report)),
            _ => self.advance(&found, &report),
        }
        clamp_segment_size(packet, segment, listener);
        self.deliver(packet, segment, &entry, target, hash.entropy(), port)
    }

    /// For the entry that decides its flow's state.
    fn advance<A: Stack>(&mut self, found: &Found<A>, report: &Report) {
        let (listener, entry) = (&found.target.member.listener, found.entry);
        let state = if listener.is_nat() && listener.service.protocol == Protocol::Tcp {
            entry.state.after_watched(report, self.now, listener.idle_millis)
        } else {
            entry.state.after_unwatched(report, self.now, listener.idle_millis)
        };
        self.set_state(found, state);
        self.report(Entry { state, ..entry }, &entry.state, listener);
        if listener.is_nat() {
            self.tell_twin(Entry { state, ..entry }, Event::Moved);
        }
    }

    pub(super) fn read_note<A: Stack>(&mut self, &Note { from, event }: &Note<A>) {
        let recipient = from.twin();
        if let Event::Adopted = event {
            return self.adopt(recipient);
        }
        let member = self.tables.members.get(from.member);
        let Some(tuple) = member.and_then(|member| recipient.tuple(member)) else { return };
        let found = self.look_up(&tuple).filter(|found| found.entry.is_same_flow(&from));
        match (found, event) {
            (Some(found), Event::ClientSent(report)) => self.advance(&found, &report),
            (Some(found), Event::Moved) => {
                self.set_state(&found, found.entry.state.following(from.state));
            }
            (Some(found), Event::Removed) => drop(self.remove_entry::<A>(found.slot)),
            (None, Event::Removed) | (_, Event::Adopted) => {}
            // Half a flow can't carry traffic, and its port may be another's by now.
            (None, _) => self.tell_twin(recipient, Event::Removed),
        }
    }
}

#[inline]
pub(super) fn clamp_segment_size<A: Stack>(
    packet: &mut impl Buffer,
    segment: &Segment<A>,
    listener: &Listener,
) -> Option<()> {
    let limit = listener.max_segment_size.filter(|_| segment.flags & SYN != 0)?;
    rewrite::clamp_segment_size(ip_of_mut(packet.data_mut()).get_mut(segment.tcp_at()?..)?, limit)
}
