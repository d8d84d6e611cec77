//! A poll-mode driver for the tests, which behaves as the source of a real one says.
//!
//! Preload it, and name a device `net_mock0,like=net_iavf,tap=NAME,netns=PATH,control=PATH`. The
//! tap, in that namespace, is its cable. A datagram to the control socket is one of `faults`.

#![allow(unsafe_code)]

mod bursts;
mod card;
mod faults;
mod model;
mod operations;
mod probe;

#[allow(
    warnings,
    clippy::all,
    clippy::pedantic,
    clippy::undocumented_unsafe_blocks,
    unreachable_pub
)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}
