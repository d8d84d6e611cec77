//! Flows as other chassis and people know them: by addresses, never by handles.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::{Member, Service, Tables};
use crate::{
    Millis, Steering,
    flow::{EitherEntry, Entry, FlowFamily, FlowRecord, Key, Mode, State},
    wire::{Endpoint, Tuple},
};

/// What workers do for flow sync.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sharing {
    pub reports: Reports,
    /// Traffic may just have moved here, ahead of its flows' records.
    pub awaits_flows: bool,
    /// Copies of a peer's flows get a full timeout from this moment.
    pub peer_lost_at: Option<Millis>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reports {
    #[default]
    Nothing,
    Established,
    /// Half-open flows too, during a planned move.
    Everything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub service: Service,
    pub client: SocketAddr,
    pub backend: SocketAddr,
    /// What the backend takes for the client, in `nat`.
    pub nat: Option<SocketAddr>,
    pub state: State,
}

/// A flow, with what its listener adds.
#[derive(Clone, Copy)]
pub struct Described<'a> {
    pub label: &'a str,
    pub flow: Flow,
    pub expires_at: Millis,
}

/// A flow as a log has it.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct FlowSummary<'a> {
    pub label: &'a str,
    pub flow: Flow,
    pub started_at: Millis,
    /// When its traffic was last noted. More may have followed, for an eighth of the idle timeout.
    pub seen_at: Millis,
}

#[inline]
fn flow_of<A: FlowFamily>(entry: &Entry<A>, service: Service, backend: SocketAddr) -> Flow {
    Flow {
        service,
        client: entry.client().socket(),
        backend,
        nat: entry.is_nat().then(|| entry.nat_endpoint().socket()),
        state: State::of(entry.state, entry.is_nat()),
    }
}

impl Tables {
    /// `None` if the flow's backend is gone.
    #[inline]
    pub fn describe(&self, record: &FlowRecord) -> Option<Described<'_>> {
        match &record.0 {
            EitherEntry::V4(entry) => self.describe_entry(entry),
            EitherEntry::V6(entry) => self.describe_entry(entry),
        }
    }

    #[inline]
    fn describe_entry<A: FlowFamily>(&self, entry: &Entry<A>) -> Option<Described<'_>> {
        let member = self.members.get(entry.member)?;
        let listener = &member.listener;
        let flow = flow_of(entry, listener.service, member.endpoint());
        let expires_at = entry.state.expires_at(listener.idle_millis);
        Some(Described { label: &listener.label, flow, expires_at })
    }

    /// Also for a flow whose backend is gone, if the builder
    /// [remembers it](super::Builder::remember_removed_backends).
    pub fn summarize(&self, record: &FlowRecord) -> Option<FlowSummary<'_>> {
        match &record.0 {
            EitherEntry::V4(entry) => self.summarize_entry(entry),
            EitherEntry::V6(entry) => self.summarize_entry(entry),
        }
    }

    fn summarize_entry<A: FlowFamily>(&self, entry: &Entry<A>) -> Option<FlowSummary<'_>> {
        let (label, service, backend, idle_millis) = match self.members.get(entry.member) {
            Some(member @ Member { listener, .. }) => {
                (&listener.label, listener.service, member.endpoint(), listener.idle_millis)
            }
            None => {
                let gone = self.departed.get(&entry.member)?;
                (&gone.label, gone.service, gone.backend, gone.idle_millis)
            }
        };
        let (flow, state) = (flow_of(entry, service, backend), &entry.state);
        let (started_at, seen_at) = (state.started_at, state.seen_at(idle_millis));
        Some(FlowSummary { label, flow, started_at, seen_at })
    }

    /// A flow of this label as a record, with the worker that must [adopt](crate::Pipeline::adopt)
    /// it. `None` if these tables lack its listener, its backend or its NAT address.
    #[inline]
    pub fn place(
        &self,
        label: &str,
        flow: &Flow,
        steering: &Steering,
    ) -> Option<(usize, FlowRecord)> {
        if flow.service.address.is_ipv4() {
            self.place_entry::<Ipv4Addr>(label, flow, steering)
        } else {
            self.place_entry::<Ipv6Addr>(label, flow, steering)
        }
    }

    #[inline]
    fn place_entry<A: FlowFamily>(
        &self,
        label: &str,
        flow: &Flow,
        steering: &Steering,
    ) -> Option<(usize, FlowRecord)> {
        let listener = self.directory.listener(&flow.service).filter(|l| *l.label == *label)?;
        let (mode, source, destination, mapped) = match flow.nat {
            None if !listener.is_nat() => {
                (Mode::DirectReturn, flow.client, flow.service.endpoint(), Endpoint::UNSPECIFIED)
            }
            Some(nat) if listener.is_nat() && listener.has_nat_address(nat.ip()) => {
                (Mode::NatReverse, flow.backend, nat, Endpoint::of(flow.client)?)
            }
            _ => return None,
        };
        let (source, destination) = (Endpoint::<A>::of(source)?, Endpoint::of(destination)?);
        let tuple = Tuple { source, destination, protocol: flow.service.protocol };
        let state = flow.state.expand(listener.is_nat(), listener.idle_millis);
        let member = listener.handle_of(flow.backend)?;
        let entry = Entry::new(Key::new(&tuple), mode, member, mapped, state);
        Some((steering.owner(&tuple).into(), FlowRecord::new(entry)))
    }
}
