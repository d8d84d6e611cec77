//! Flows as other chassis and people know them: by addresses, never by handles.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::{Handle, Member, Service, Tables};
use crate::{
    Millis, Steering,
    flow::{EitherEntry, Entry, FlowFamily, FlowRecord, FlowState, Key, Mode, State},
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

/// `service` and `backend` have the first port of a range, and the flow gets its own.
#[inline]
fn flow_of<A: FlowFamily>(entry: &Entry<A>, mut service: Service, mut backend: SocketAddr) -> Flow {
    let offset = entry.port_offset(service.port, backend.port());
    service.port = service.port.wrapping_add(offset);
    backend.set_port(backend.port().wrapping_add(offset));
    let state = State::of(entry.state, entry.is_nat());
    Flow { service, client: entry.client(), backend, nat: entry.nat(), state }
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

    /// Only the label and the listener of that summary.
    #[inline(always)]
    pub fn listener_of(&self, record: &FlowRecord) -> Option<(&str, &Service)> {
        let member = match &record.0 {
            EitherEntry::V4(entry) => entry.member,
            EitherEntry::V6(entry) => entry.member,
        };
        match self.members.get(member) {
            Some(Member { listener, .. }) => Some((&listener.label, &listener.service)),
            None => self.departed.get(&member).map(|gone| (&*gone.label, &gone.service)),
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
        let listener = self.directory.listener(&flow.service).filter(|l| *l.label == *label)?;
        let offset = flow.service.port.wrapping_sub(listener.service.port);
        let first = SocketAddr::new(flow.backend.ip(), flow.backend.port().wrapping_sub(offset));
        let member = listener.handle_of(first)?;
        let state = flow.state.expand(listener.is_nat(), listener.idle_millis);
        let is_ours = |nat: SocketAddr| match listener.preserves_source {
            true => nat.ip() == flow.client.ip(),
            false => listener.has_nat_address(nat.ip()),
        };
        let (mode, ends) = match flow.nat {
            _ if flow.client.is_ipv4() != flow.service.address.is_ipv4() => return None,
            None if !listener.is_nat() => {
                (Mode::DirectReturn, (flow.client, flow.service.endpoint()))
            }
            Some(nat) if listener.is_nat() && is_ours(nat) => {
                (Mode::NatReverse, (flow.backend, nat))
            }
            _ => return None,
        };
        if ends.0.is_ipv4() {
            placed::<Ipv4Addr>(flow, ends, (mode, member, state), steering)
        } else {
            placed::<Ipv6Addr>(flow, ends, (mode, member, state), steering)
        }
    }
}

#[inline]
fn placed<A: FlowFamily>(
    flow: &Flow,
    (source, destination): (SocketAddr, SocketAddr),
    (mode, member, state): (Mode, Handle, FlowState),
    steering: &Steering,
) -> Option<(usize, FlowRecord)> {
    let (source, destination) = (Endpoint::<A>::of(source)?, Endpoint::of(destination)?);
    let tuple = Tuple { source, destination, protocol: flow.service.protocol };
    let mut entry = Entry::new(Key::new(&tuple), mode, member, Endpoint::<A>::UNSPECIFIED, state);
    if entry.is_nat() {
        entry.map_to(flow.client);
    }
    Some((steering.owner(&tuple).into(), FlowRecord::new(entry)))
}
