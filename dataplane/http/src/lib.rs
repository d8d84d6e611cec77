//! The proxy's workers. Each is a thread with a runtime, a socket for each address and a pool of
//! backend connections of its own. They share the [`Sites`] and the counts that limits apply to.
//!
//! A connection passes through `server`, each of its requests through `exchange`, and each attempt
//! at one through `backend`. Either version of HTTP stands behind the two traits of `body`.

mod access_log;
mod backend;
mod body;
mod clients;
mod exchange;
mod failure;
mod http1;
mod http2;
mod limits;
mod listen;
mod managed;
mod message;
mod proxy;
mod server;
mod site;
mod sites;
mod stats;
#[cfg(test)]
mod tests;
mod timer;
mod tls;
mod tunnel;
mod wire;
mod worker;

/// For the fuzz targets.
#[doc(hidden)]
pub mod parsers {
    pub use crate::{
        http1::{
            framing::{Decoder, Encoder, Step},
            head::{parse_request, parse_response, write_request},
        },
        http2::{Code, Session, Settings},
        message::{Length, RequestHead, ResponseHead},
    };
}

pub use self::{
    access_log::LogSender,
    limits::Capacity,
    listen::Listen,
    managed::{Managed, tenant},
    proxy::{Phase, Proxy},
    site::Site,
    sites::Sites,
    stats::{Counts, Event, LATENCY_BOUNDS},
    tls::Validity,
};
