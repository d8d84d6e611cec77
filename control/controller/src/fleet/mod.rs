//! The chassis: what each says of itself, what it holds, and what that makes of each label. It has
//! no I/O.

mod applied;
mod observation;
mod slice;
mod topology;

pub(crate) use self::{
    applied::{AppliedSlice, AppliedSlices},
    observation::{Observation, Observations, summarize},
    slice::{Contents, DesiredSlice, DesiredSlices, StoredInstance, StoredSlice},
    topology::{Holder, Label, Reserved, SliceState, Topology},
};
