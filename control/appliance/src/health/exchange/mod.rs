//! What each kind of probe says, and what it makes of the answer.
//!
//! A reason never quotes the backend, whose text would otherwise reach logs and terminals.

mod grpc;
mod http;
mod pattern;
mod progress;
mod stream;
mod tcp;
mod tls;
mod udp;
mod verifier;

use std::io;

pub(super) use self::{
    progress::Progress,
    tcp::over_tcp,
    udp::{PORT_UNREACHABLE, over_udp},
};
use super::{
    probe::Probe,
    verdict::{Outcome, Reason},
};

/// PROXY v2 with the command LOCAL and no addresses, which its specification has for health checks.
const LOCAL_HEADER: &[u8; 16] = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0";
/// How much of an answer is read.
const ANSWER_BYTES: u64 = 64 << 10;

fn proxy_header(probe: &Probe) -> &'static [u8] {
    if probe.check.proxy_header { LOCAL_HEADER } else { &[] }
}

/// Why an exchange was cut short.
#[derive(Debug)]
struct Failure(Reason);

impl From<&'static str> for Failure {
    fn from(reason: &'static str) -> Self {
        Self(reason.into())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(error) => tls::describe(error),
            None => Self(error.kind().to_string().into()),
        }
    }
}

impl From<Failure> for Outcome {
    fn from(Failure(reason): Failure) -> Self {
        Self::Failed(reason)
    }
}
