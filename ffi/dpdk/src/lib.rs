//! Safe DPDK ports, queues and buffers.
//!
//! Pools and ports live as long as the process. Buffers and queues have one owner each.

#![allow(unsafe_code)]

mod eal;
mod error;
mod mbuf;
mod port;
mod queue;

pub use eal::{Eal, WorkerThread, version};
pub use error::Error;
pub use mbuf::{Mbuf, Pool};
pub use port::{Device, Port, PortConfig, PortStats, RSS_KEY_LEN};
pub use queue::Queue;
