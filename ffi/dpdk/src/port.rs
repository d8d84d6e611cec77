//! Finding, configuring and watching Ethernet devices, PCI or virtual.

use std::{
    collections::BTreeSet,
    ffi::{CStr, CString},
    marker::PhantomData,
    ptr,
    sync::{Arc, Mutex, PoisonError},
};

pub use dpdk_sys::tenbin_port_stats as PortStats;

use crate::{Eal, Error, Pool, Queue};

/// The longest key that devices take. Only its first 40 bytes affect a TCP or UDP hash.
pub const RSS_KEY_LEN: usize = 52;

/// A device that DPDK has probed and nobody has started.
pub struct Device {
    id: u16,
    pub driver: String,
    /// The NUMA node, or -1 for any.
    pub socket: i32,
    pub mac: [u8; 6],
    pub max_queues: u16,
    pub max_mtu: u16,
    /// Entries in the RSS redirection table; 0 where there is none to program.
    pub redirection_size: u16,
    pub offloads_udp_checksum: bool,
    rss_key_len: u8,
}

pub struct PortConfig<'a> {
    pub queues: u16,
    /// Descriptors in each queue; the driver may round this.
    pub descriptors: u16,
    pub mtu: u16,
    pub offload_udp_checksum: bool,
    pub rss_key: Option<&'a [u8; RSS_KEY_LEN]>,
    pub pool: Pool,
}

impl Device {
    /// Takes the device with this PCI address or virtual device name, which works once.
    pub fn claim(_: Eal, name: &str) -> Result<Self, Error> {
        static CLAIMED: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

        let action = format!("open {name}");
        let name = CString::new(name).map_err(|error| Error::new(&action, error))?;
        let (mut id, mut info) = (0, dpdk_sys::tenbin_port_info::default());
        // SAFETY: the environment has started and the pointers outlive the call.
        let status = unsafe { dpdk_sys::rte_eth_dev_get_port_by_name(name.as_ptr(), &mut id) };
        Error::check(status, &action)?;
        if !CLAIMED.lock().unwrap_or_else(PoisonError::into_inner).insert(id) {
            return Err(Error::new(action, "it is already in use"));
        }
        // SAFETY: as above.
        Error::check(unsafe { dpdk_sys::tenbin_port_describe(id, &mut info) }, action)?;
        Ok(Self {
            id,
            // SAFETY: a driver's name is a static, terminated string.
            driver: unsafe { CStr::from_ptr(info.driver) }.to_string_lossy().into_owned(),
            socket: info.socket,
            mac: info.mac,
            max_queues: info.max_queues,
            max_mtu: info.max_mtu,
            redirection_size: info.redirection_size,
            offloads_udp_checksum: info.udp_checksum,
            rss_key_len: info.rss_key_size,
        })
    }

    /// Starts the device, with scatter and LRO off so that each packet is one buffer.
    pub fn start(self, config: &PortConfig) -> Result<(Port, Vec<Queue>), Error> {
        let id = self.id;
        let PortConfig { queues, mtu, offload_udp_checksum, pool, .. } = *config;
        // DPDK keeps the pointer to the key, so the copy is leaked.
        let key = config
            .rss_key
            .filter(|key| (1..=key.len()).contains(&self.rss_key_len.into()))
            .map_or(ptr::null_mut(), |key| Box::into_raw(Box::new(*key)).cast());
        let (mut rx, mut tx) = (config.descriptors, config.descriptors);
        let socket = self.socket.cast_unsigned();

        // SAFETY: the device is ours alone and not started. The key and the pool are never freed,
        // and a null queue configuration asks for the driver's defaults.
        unsafe {
            use dpdk_sys::*;
            Error::check(
                tenbin_port_configure(id, queues, mtu, offload_udp_checksum, key, self.rss_key_len),
                format!("configure {queues} queue(s) with an MTU of {mtu}"),
            )?;
            Error::check(rte_eth_dev_adjust_nb_rx_tx_desc(id, &mut rx, &mut tx), "size queues")?;
            for queue in 0..queues {
                Error::check(
                    rte_eth_rx_queue_setup(id, queue, rx, socket, ptr::null(), pool.0.as_ptr()),
                    format!("set up receive queue {queue}"),
                )?;
                Error::check(
                    rte_eth_tx_queue_setup(id, queue, tx, socket, ptr::null()),
                    format!("set up transmit queue {queue}"),
                )?;
            }
            Error::check(rte_eth_dev_start(id), "start the device")?;
        }

        let started = Arc::new(Started(id));
        let queues = (0..queues).map(|index| Queue { port: id, index, _started: started.clone() });
        let queues = queues.collect();
        Ok((Port { started, _not_sync: PhantomData }, queues))
    }
}

/// Closes the device once its port and all its queues are gone.
pub(crate) struct Started(u16);

impl Drop for Started {
    fn drop(&mut self) {
        // SAFETY: no queue handle is left, so no thread is polling.
        unsafe {
            dpdk_sys::rte_eth_dev_stop(self.0);
            dpdk_sys::rte_eth_dev_close(self.0);
        }
    }
}

/// The control side of a started device. DPDK's control calls are not thread-safe.
pub struct Port {
    started: Arc<Started>,
    _not_sync: PhantomData<std::cell::Cell<()>>,
}

impl Port {
    /// Programs RSS: a hash whose low bits are `i` goes to `queues[i]`.
    pub fn redirect(&self, queues: &[u16]) -> Result<(), Error> {
        const ACTION: &str = "program the RSS redirection table";
        let size = u16::try_from(queues.len()).map_err(|error| Error::new(ACTION, error))?;
        // SAFETY: the device is open and `queues` has `size` entries.
        let status =
            unsafe { dpdk_sys::tenbin_port_redirect(self.started.0, queues.as_ptr(), size) };
        Error::check(status, ACTION)
    }

    /// Lets in every multicast group, which neighbour discovery needs.
    pub fn receive_all_multicast(&self) -> Result<(), Error> {
        // SAFETY: the device is open.
        let status = unsafe { dpdk_sys::rte_eth_allmulticast_enable(self.started.0) };
        Error::check(status, "receive all multicast")
    }

    pub fn link_is_up(&self) -> bool {
        // SAFETY: the device is open.
        unsafe { dpdk_sys::tenbin_port_link_up(self.started.0) }
    }

    pub fn stats(&self) -> Result<PortStats, Error> {
        let mut stats = PortStats::default();
        // SAFETY: the device is open and `stats` outlives the call.
        let status = unsafe { dpdk_sys::tenbin_port_read_stats(self.started.0, &mut stats) };
        Error::check(status, "read the device's counters").map(|()| stats)
    }
}
