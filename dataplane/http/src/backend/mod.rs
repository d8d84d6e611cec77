//! Choosing an endpoint, reaching it, and keeping connections to it.

mod attempts;
mod connect;
mod endpoint;
mod multiplexed;
mod pool;
mod upstream;

pub(crate) use self::{
    attempts::{Attempts, Blame},
    connect::Connector,
    endpoint::Lease,
    pool::Pool,
    upstream::{Unanswered, Upstream},
};
