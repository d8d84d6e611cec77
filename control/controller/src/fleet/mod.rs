//! The chassis: what each says of itself, and what that makes of each label.

mod observation;
mod poll;
mod topology;

pub(crate) use self::{
    observation::{Observation, Observations, summarize},
    poll::Pollers,
    topology::{Holder, Label, Topology},
};
