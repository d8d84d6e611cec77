//! `dpdk`.

use arrayvec::ArrayVec;
use dpdk::*;

constants! { RSS_KEY_LEN: usize }

functions! { dpdk =>
    fn version() -> &'static str;
}

fields! { Device =>
    driver: String, socket: i32, mac: [u8; 6], max_queues: u16, max_mtu: u16, redirection_size: u16,
    offloads_udp_checksum: bool,
}
functions! { Device =>
    fn claim(eal: Eal, name: &str) -> Result<Device, Error>;
    fn start(this: Device, config: &PortConfig<'_>) -> Result<(Port, Vec<Queue>), Error>;
}

functions! { Eal =>
    fn start(arguments: &[String]) -> Result<Eal, Error>;
    fn adopt_thread(this: Eal, cpu: usize) -> Result<WorkerThread, Error>;
}

functions! { Mbuf =>
    fn data(this: &Mbuf) -> &[u8];
    fn data_mut(this: &mut Mbuf) -> &mut [u8];
    fn window[const N: usize](this: &mut Mbuf, front: usize) -> Option<&mut [u8; N]>;
    fn is_chained(this: &Mbuf) -> bool;
    fn reframe(this: &mut Mbuf, shift: isize, len: usize) -> Option<&mut [u8]>;
    fn offload_udp6_checksum(this: &mut Mbuf, link_header_len: u8);
}

functions! { Pool =>
    fn new(eal: Eal, name: &str, count: u32, frame_len: u16, socket: i32) -> Result<Pool, Error>;
    fn allocate(this: Pool) -> Option<Mbuf>;
    fn in_use(this: Pool) -> u32;
}

functions! { Port =>
    fn redirect(this: &Port, queues: &[u16]) -> Result<(), Error>;
    fn receive_all_multicast(this: &Port) -> Result<(), Error>;
    fn link_is_up(this: &Port) -> bool;
    fn stats(this: &Port) -> Result<PortStats, Error>;
}

all_fields! { PortConfig<'static> =>
    queues: u16, descriptors: u16, mtu: u16, offload_udp_checksum: bool,
    rss_key: Option<&'static [u8; 52]>, pool: Pool,
}

functions! { Queue =>
    fn receive[const N: usize](this: &mut Queue, burst: &mut ArrayVec<Mbuf, N>);
    fn transmit[const N: usize](this: &mut Queue, burst: &mut ArrayVec<Mbuf, N>);
}

implement! { [Copy] Eal, Pool }
implement! { [Send] Device, Eal, Error, Mbuf, Pool, Port, PortConfig<'static>, Queue }
implement! { [Sync] Device, Eal, Error, Pool, PortConfig<'static>, Queue }
implement! { [std::error::Error] Error }

fields! { PortStats =>
    rx_packets: u64, rx_bytes: u64, rx_missed: u64, rx_errors: u64, rx_no_buffer: u64,
    tx_packets: u64, tx_bytes: u64, tx_errors: u64,
}
implement! { [Copy] PortStats }
implement! { [Sized] WorkerThread }
