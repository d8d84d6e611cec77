//! Flows as other chassis and people know them: by addresses, never by handles.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::{Service, Tables};
use crate::{
    Millis, Steering,
    flow::{Entry, Pin, Side, State, Twin},
    wire::{Endpoint, Family},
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

impl Tables {
    /// `None` if the flow's backend is gone.
    pub fn describe(&self, pin: &Pin) -> Option<Described<'_>> {
        match &pin.0 {
            Twin::V4(entry) => self.describe_entry(entry),
            Twin::V6(entry) => self.describe_entry(entry),
        }
    }

    fn describe_entry<A: Family>(&self, entry: &Entry<A>) -> Option<Described<'_>> {
        let member = self.members.get(entry.member)?;
        let listener = &member.listener;
        let flow = Flow {
            service: member.service,
            client: entry.client.socket(),
            backend: SocketAddr::new(member.address, member.port),
            nat: listener.is_nat().then(|| entry.nat.socket()),
            state: entry.state,
        };
        let expires_at = entry.state.expires_at(listener.idle_millis);
        Some(Described { label: &listener.label, flow, expires_at })
    }

    /// A flow of this label as a pin, with the worker that must [adopt](crate::Pipeline::adopt)
    /// it. `None` if these tables lack its listener, its backend or its NAT address.
    pub fn place(&self, label: &str, flow: &Flow, steering: &Steering) -> Option<(usize, Pin)> {
        if flow.service.address.is_ipv4() {
            let (owner, entry) = self.place_entry::<Ipv4Addr>(label, flow, steering)?;
            Some((owner, Pin(Twin::V4(entry))))
        } else {
            let (owner, entry) = self.place_entry::<Ipv6Addr>(label, flow, steering)?;
            Some((owner, Pin(Twin::V6(entry))))
        }
    }

    fn place_entry<A: Family>(
        &self,
        label: &str,
        flow: &Flow,
        steering: &Steering,
    ) -> Option<(usize, Entry<A>)> {
        let listener = self.directory.listener(&flow.service).filter(|l| *l.label == *label)?;
        let (side, nat) = match flow.nat {
            None if !listener.is_nat() => (Side::Client, Endpoint::UNSPECIFIED),
            Some(nat) if listener.is_nat() && listener.nat_addresses.contains(&nat.ip()) => {
                (Side::Backend, Endpoint::of(nat)?)
            }
            _ => return None,
        };
        let (client, member) = (Endpoint::of(flow.client)?, listener.handle_of(flow.backend)?);
        let entry = Entry { client, nat, member, side, state: flow.state, ..Entry::VACANT };
        Some((steering.owner(&entry.tuple(self.members.get(member)?)?).into(), entry))
    }
}
