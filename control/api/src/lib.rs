//! The types of a chassis's API, and its client.
//!
//! A fleet is upgraded one chassis at a time, so answers may have fields that these types lack.

mod client;
mod explain;
pub mod features;
mod problem;
pub mod proxy;
pub mod secrets;
mod status;
mod traffic;

pub use self::{
    client::{Client, Condition, Credentials, Error, Stream},
    explain::{ExplainQuery, Explanation, ListenerSettings},
    problem::Problem,
    status::{
        DeviceStatus, Drain, Family, FamilyStatus, LabelState, LabelStatus, LabelSync, PeerStatus,
        PortStatus, SliceVersion, SpareStatus, Status, WithdrawnVip, Written,
    },
    traffic::{
        BackendStatus, CaptureQuery, Counts, Flow, FlowQuery, Flows, Health, ListenerQuery,
        ListenerStatus, Place, Traffic,
    },
};

/// Where `tenbind` serves the CLI on a chassis with the default `state_dir`.
pub const DEFAULT_SOCKET: &str = "/var/lib/tenbin/api.sock";
