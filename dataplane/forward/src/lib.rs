//! The packet pipeline: parse, find the flow, choose a backend, rewrite.
//!
//! It has no I/O and no clock. A [`Builder`] makes immutable [`Tables`] on the control side. Each
//! worker runs a [`Pipeline`], which takes packets, tables and the time, and gives every packet
//! to an [`Outlet`].

// Workers never panic, whatever a packet holds.
#![deny(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod budget;
mod buffer;
mod cpu;
mod flow;
pub mod maglev;
mod outlet;
mod pipeline;
mod reason;
mod steering;
mod tables;
mod time;
pub mod watch;
mod wire;

pub use budget::Budget;
pub use buffer::{Buffer, HeapBuffer, WINDOW_FRONT, Window};
pub use cpu::prefetch_for_writing;
pub use flow::{Phase, Pin, State, Witness};
pub use outlet::{Handoff, HostKind, Origin, Outlet, Request};
pub use pipeline::{BURST, Capacity, Pipeline, Survey, TableUsage, Usage, Wanted};
pub use reason::DropReason;
pub use steering::Steering;
pub use tables::{
    Ailing, BackendTraffic, Builder, Choice, Counter, Described, Detour, Flow, Health, Label,
    ListenerTraffic, Listeners, Mac, NAT_PORTS, Network, NextHop, PROBE_MAC, Plan, Port, PortId,
    ProbeKey, ProbeSources, Reports, Route, Service, Sharing, Tables, TooLarge, Traffic,
    share_moved,
};
pub use time::Millis;
pub use wire::vlan;
