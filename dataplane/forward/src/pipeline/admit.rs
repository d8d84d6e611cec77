//! Packets that match no flow on this worker: new flows, strays, and the kernel's own.

use tenbin_slice::Protocol;

use super::{Outcome, Pass, Stack, Verdict, track::clamp_segment_size};
use crate::{
    Buffer, DropReason, Outlet, PortId, Reports, Service,
    flow::{Entry, Hash, Report, Side, State},
    tables::{Listener, Role, Target},
    wire::{
        Endpoint, Segment, ip_of,
        tcp_flags::{FIN, RST},
    },
};

impl<'a, O: Outlet> Pass<'a, O> {
    pub(super) fn admit<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        segment: &Segment<A>,
        hash: Hash,
        port: PortId,
    ) -> Outcome {
        let (tuple, directory) = (&segment.tuple, &self.tables.directory);
        let listener = directory.listener(&Service::of(tuple));
        if listener.is_none() {
            match directory.role(tuple.destination.address.into()) {
                Some(Role::Nat) => {}
                Some(Role::Vip | Role::UnusedVip) => return Err(DropReason::NoListener),
                None => return Ok(Verdict::Host(self.host_kind_of(tuple))),
            }
        }
        // Only an owner holds entries, so a packet that found one never needed this check.
        if let Some(owner) = self.other_owner(tuple) {
            return Ok(Verdict::HandOff(owner));
        }

        let opened = match listener {
            Some(listener) => self.open(listener, segment, ip_of(packet.data()), hash),
            None if self.tables.awaits_flows_to(tuple.destination.address.into()) => {
                Err(DropReason::AwaitingSync)
            }
            None => Err(DropReason::NoFlow),
        };
        let (entry, target) =
            opened.inspect_err(|&reason| self.reset(packet, segment, reason, port))?;
        clamp_segment_size(packet, segment, &target.member.listener);
        self.deliver(packet, segment, &entry, target, hash.entropy(), port)
    }

    /// Where the listener's table sends this client.
    #[inline]
    pub(super) fn choose<A: Stack>(
        &self,
        listener: &Listener,
        client: Endpoint<A>,
    ) -> Result<Target<'a>, DropReason> {
        let handle = listener.backend_at(listener.slot_for(client.socket()))?;
        self.tables.members.target(handle, self.pipeline.worker).ok_or(DropReason::NoBackend)
    }

    #[inline]
    fn open<A: Stack>(
        &mut self,
        listener: &Listener,
        segment: &Segment<A>,
        packet: &[u8],
        hash: Hash,
    ) -> Result<(Entry<A>, Target<'a>), DropReason> {
        let client = segment.tuple.source;
        listener.admits(client.address.into())?;
        let is_first = match segment.tuple.protocol {
            Protocol::Tcp => segment.opens_connection(),
            Protocol::Udp => segment.transport_at().is_some(),
        };
        let (is_tcp, sharing) = (segment.tuple.protocol == Protocol::Tcp, &self.tables.sharing);
        // The sender tries again, whereas a reset or a wrong backend would end the connection.
        if is_tcp && !is_first && self.tables.awaits_flows_of(listener) {
            return Err(DropReason::AwaitingSync);
        }
        if listener.is_nat() && !is_first {
            return Err(DropReason::NoFlow);
        }
        let target = self.choose(listener, client)?;
        let guessed = if is_tcp { !is_first } else { self.tables.awaits_flows_of(listener) };
        let mut entry = Entry {
            client,
            member: target.member.handle,
            state: State::begin(&Report::new(Side::Client, segment, packet), self.now, guessed),
            ..Entry::VACANT
        };

        let pinned = if listener.is_nat() {
            self.make_room_in::<A>(listener).ok_or(DropReason::MaxFlows)?;
            entry.nat = self.find_nat_port(target)?;
            self.insert_twins(hash, entry, target).ok_or(DropReason::FlowTableFull)?;
            true
        } else if segment.flags & (FIN | RST) == 0 {
            // The hash alone keeps a direct-return flow in place while the backends stay the same.
            let slot =
                self.make_room_in::<A>(listener).and_then(|()| self.insert(hash, entry, target));
            self.flows::<A>().unpinned += u64::from(slot.is_none());
            slot.is_some()
        } else {
            false
        };
        target.counters.new_flows.add((pinned || segment.opens_connection()).into());
        if pinned && sharing.reports == Reports::Everything {
            self.outlet.report(A::pin(entry));
        }
        Ok((entry, target))
    }

    fn insert_twins<A: Stack>(
        &mut self,
        hash: Hash,
        entry: Entry<A>,
        target: Target,
    ) -> Option<()> {
        let twin = entry.twin();
        let twin_hash = self.flows::<A>().table.hash(&twin.tuple(target.member)?);
        let twin_slot = self.insert(twin_hash, twin, target)?;
        // The second must not evict the first.
        self.flows::<A>().table.protect(twin_slot, true);
        let slot = self.insert(hash, entry, target);
        let table = &mut self.flows::<A>().table;
        if slot.is_some() {
            table.protect(twin_slot, false);
        } else {
            table.clear(twin_slot);
        }
        slot.map(drop)
    }
}
