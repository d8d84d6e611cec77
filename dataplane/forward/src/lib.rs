//! The packet pipeline: parse, find the flow, choose a backend, rewrite.
//!
//! It has no I/O and no clock. A [`Builder`] makes immutable [`Tables`] on the control side. Each
//! worker runs a [`Pipeline`], which takes packets, tables and the time, and gives every packet
//! to a [`PacketSink`].

// Workers never panic, whatever a packet holds.
#![deny(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod budget;
mod buffer;
mod cpu;
mod flow;
pub mod maglev;
mod pipeline;
mod reason;
mod sink;
mod steering;
mod tables;
mod time;
pub mod watch;
mod wire;

pub use budget::Budget;
pub use buffer::{Buffer, HeapBuffer, WINDOW_FRONT, Window};
pub use cpu::{InstructionSet, prefetch_for_writing};
pub use flow::{
    EndCause, FlowChange, FlowDetail, FlowEvent, FlowRecord, Phase, ProxyHeader, SeenBy, Shortage,
    State,
};
pub use pipeline::{BURST, Burst, Capacity, FlowScan, Pipeline, TableUsage, Usage, Wanted};
pub use reason::DropReason;
pub use sink::{Handoff, HostKind, Origin, PacketSink, Request};
pub use steering::Steering;
pub use tables::{
    BackendDetails, BackendTraffic, Builder, Choice, Counter, Described, Duty, Flow, FlowSummary,
    Handshakes, Health, Label, LabelUsage, ListenerTraffic, Listeners, Mac, NAT_PORTS, Network,
    NextHop, PROBE_MAC, Plan, Port, PortId, ProbeKey, ProbeRoute, ProbeSources, Reports, Route,
    Service, ShareUsage, Sharing, Tables, TooLarge, Traffic, UnhealthyBackends, Unserved,
    share_moved,
};
pub use time::Millis;
pub use wire::{link, proxy_header, vlan};

#[deprecated = "renamed to `UnhealthyBackends`"]
pub type Ailing = UnhealthyBackends;
#[deprecated = "renamed to `ProbeRoute`"]
pub type Detour = ProbeRoute;
#[deprecated = "renamed to `FlowRecord`"]
pub type Pin = FlowRecord;
#[deprecated = "renamed to `FlowScan`"]
pub type Survey = FlowScan;
// A type alias can't stand for a trait, nor let its user import an enum's variants.
/// Deprecated: renamed to [`SeenBy`].
pub use flow::SeenBy as Witness;
/// Deprecated: renamed to [`PacketSink`].
pub use sink::PacketSink as Outlet;
