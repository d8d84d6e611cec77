//! Safe DPDK ports, queues and buffers.
//!
//! Pools and ports live as long as the process. Buffers and queues have one owner each.

#![allow(unsafe_code)]

mod device;
mod driver;
mod eal;
mod error;
mod mbuf;
mod port;
mod queue;
mod setup;

pub use device::Device;
pub use driver::Quirks;
pub use eal::{Eal, WorkerThread, version};
pub use error::Error;
pub use mbuf::{Mbuf, Pool};
pub use port::{Event, Port, PortStats};
pub use queue::Queue;
pub use setup::{Filters, PortConfig, RSS_KEY_LEN};
