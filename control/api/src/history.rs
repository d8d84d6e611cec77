//! The changes that a label's slice has been through.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One change to a label's slice on one chassis.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
pub struct Revision {
    /// Each chassis counts for itself, from 1.
    pub revision: u64,
    /// As RFC 3339 has it, in UTC.
    pub time: String,
    /// These three are of the slice after the change.
    pub digest: String,
    pub owner: Option<String>,
    pub generation: u64,
    /// Who made it: a credential and an address, a peer, or a file.
    pub caller: String,
    pub added: Instances,
    pub changed: Instances,
    pub removed: Instances,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
pub struct Instances {
    pub count: usize,
    /// The first 20, by name.
    pub names: Vec<String>,
}
