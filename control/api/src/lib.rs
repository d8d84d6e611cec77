//! The types of a chassis's API, and its client.
//!
//! A fleet is upgraded one chassis at a time, so answers may have fields that these types lack.

mod backends;
mod client;
mod explain;
pub mod features;
mod history;
mod problem;
pub mod proxy;
pub mod secrets;
mod status;
mod traffic;

pub use self::{
    backends::{DrainedBackend, UnfinishedHandshakes, UnservedListener},
    client::{Client, Condition, Credentials, Error, Stream},
    explain::{ExplainQuery, Explanation, ListenerSettings},
    history::{Instances, Revision},
    problem::Problem,
    status::{
        CredentialStatus, DeviceStatus, Drain, Family, FamilyStatus, Holder, LabelState,
        LabelStatus, LabelSync, PeerStatus, PortStatus, SliceVersion, SpareStatus, Status,
        WithdrawnVip, Written,
    },
    traffic::{
        BackendStatus, CaptureQuery, Counts, Flow, FlowQuery, Flows, Health, ListenerQuery,
        ListenerStatus, Place, Traffic,
    },
};

/// Where `tenbind` serves the CLI on a chassis with the default `state_dir`.
pub const DEFAULT_SOCKET: &str = "/var/lib/tenbin/api.sock";
