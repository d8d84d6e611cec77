//! A slice is everything that is forwarded under one label: its types, validation and digest.

mod balancing;
mod blank_keys;
mod claims;
mod digest;
mod document;
mod edition;
mod error;
pub mod fields;
mod health_check;
mod hex_id;
mod index;
pub mod limits;
mod prefix;
mod read;
mod scalar;
mod scope;
mod validate;

pub use balancing::{Affinity, Balance, PerSource, Quic};
pub use blank_keys::{Warning, blank_keys};
pub use digest::Digest;
pub use document::{
    Backend, Forwarding, Instance, Listener, Protocol, ProxyProtocol, Slice, Tunnel,
};
pub use edition::{Changes, Edition, Patch};
pub use error::{Invalid, ReadError};
pub use health_check::{Encoding, HealthCheck, ProbeProtocol, WhenAllDown};
pub use hex_id::{ConnectionId, HexId, ServerId};
pub use prefix::Prefix;
pub use read::{Syntax, decode_text, read_text, read_text_from, with_likely_cause};
pub use scope::Scope;
pub use validate::{check_label_name, why_not_a_host};
