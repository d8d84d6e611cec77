//! A slice is everything that is forwarded under one label: its types, validation and digest.

mod digest;
mod document;
mod error;
pub mod limits;
mod prefix;
mod read;
mod scope;
mod validate;

pub use digest::Digest;
pub use document::{Affinity, Backend, Forwarding, Instance, Listener, Protocol, Slice, Tunnel};
pub use error::{Invalid, ReadError};
pub use prefix::Prefix;
pub use read::read_text;
pub use scope::Scope;
pub use validate::{check_label_name, why_not_a_host};
