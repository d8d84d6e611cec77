//! Finding an Ethernet device, PCI or virtual, and what it can do.

use std::{
    collections::BTreeSet,
    ffi::{CStr, CString},
    sync::{Mutex, PoisonError},
};

use dpdk_sys::{tenbin_port_config, tenbin_port_info};

use crate::{Eal, Error, Filters, Port, PortConfig, Queue, Quirks};

/// A device that DPDK has probed and nobody has started.
pub struct Device {
    pub(crate) id: u16,
    pub driver: String,
    pub quirks: Quirks,
    /// The NUMA node, or -1 for any.
    pub socket: i32,
    /// It may have another [once it has started](Port::mac).
    pub mac: [u8; 6],
    pub max_queues: u16,
    pub max_mtu: u16,
    /// Whether it has RSS for TCP or UDP.
    pub hashes_flows: bool,
    /// Entries in the RSS redirection table. 0 where there is none to program, and where that is
    /// known only [once it has started](Port::redirection_size).
    pub redirection_size: u16,
    pub offloads_udp_checksum: bool,
    pub(crate) rss_key_len: u8,
}

pub(crate) fn describe(id: u16) -> Result<tenbin_port_info, Error> {
    let mut info = tenbin_port_info::default();
    // SAFETY: the caller has the device to itself, and `info` outlives the call.
    let status = unsafe { dpdk_sys::tenbin_port_describe(id, &mut info) };
    Error::check(status, "ask the driver about the device").map(|()| info)
}

impl Device {
    /// Takes the device with this PCI address or virtual device name, which works once.
    pub fn claim(_: Eal, name: &str) -> Result<Self, Error> {
        static CLAIMED: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
        /// What a driver that reports no length reads.
        const USUAL_KEY_LEN: u8 = 40;

        let action = format!("open {name}");
        let name = CString::new(name).map_err(|error| Error::new(&action, error))?;
        // SAFETY: the environment has started and the name outlives the call.
        let found = unsafe { dpdk_sys::tenbin_port_find(name.as_ptr()) };
        Error::check(found, &action)?;
        let id = u16::try_from(found).map_err(|error| Error::new(&action, error))?;
        if !CLAIMED.lock().unwrap_or_else(PoisonError::into_inner).insert(id) {
            return Err(Error::new(action, "it is already in use"));
        }
        // SAFETY: the device is ours alone.
        Error::check(unsafe { dpdk_sys::tenbin_port_watch(id) }, &action)?;
        let mut info = describe(id)?;
        // SAFETY: a driver's name is a static, terminated string.
        let driver = unsafe { CStr::from_ptr(info.driver) }.to_string_lossy().into_owned();
        let quirks = Quirks::of(&driver);
        if quirks.is_bond {
            let config = tenbin_port_config { queues: 1, ..Default::default() };
            // SAFETY: the device is ours alone and not started.
            let status = unsafe { dpdk_sys::tenbin_port_configure_with(id, &config) };
            Error::check(status, "add the bond's members")?;
            info = describe(id)?;
        }
        Ok(Self {
            id,
            driver,
            quirks,
            socket: info.socket,
            mac: info.mac,
            max_queues: if quirks.has_one_queue { 1 } else { info.max_queues },
            max_mtu: info.max_mtu,
            hashes_flows: info.hashes_flows,
            redirection_size: info.redirection_size,
            offloads_udp_checksum: info.udp_checksum && !quirks.has_unsound_offload,
            rss_key_len: if info.rss_key_size == 0 { USUAL_KEY_LEN } else { info.rss_key_size },
        })
    }

    /// Starts the device, with scatter and LRO off so that each packet is one buffer.
    pub fn start(self, config: &PortConfig) -> Result<(Port, Vec<Queue>), Error> {
        self.start_with(config, Filters::default())
    }

    /// The same with filters. The calling thread must be [registered](Eal::register_thread), and
    /// go on to [run the timers](crate::WorkerThread::run_timers).
    pub fn start_with(
        self,
        config: &PortConfig,
        filters: Filters,
    ) -> Result<(Port, Vec<Queue>), Error> {
        Port::start(&self, config, filters)
    }
}
