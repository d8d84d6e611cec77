//! The steps that start a device, in the one order that suits every driver. A restart repeats them.

use std::ptr;

use dpdk_sys::*;
use nix::errno::Errno;

use crate::{Device, Error, Pool, Quirks, device::describe};

/// The longest key that devices take. Only its first 40 bytes affect a TCP or UDP hash.
pub const RSS_KEY_LEN: usize = 52;

pub struct PortConfig<'a> {
    pub queues: u16,
    /// Descriptors in each queue; the driver may round this.
    pub descriptors: u16,
    pub mtu: u16,
    pub offload_udp_checksum: bool,
    pub rss_key: Option<&'a [u8; RSS_KEY_LEN]>,
    pub pool: Pool,
}

/// What a device must let in.
#[derive(Clone, Default)]
pub struct Filters {
    /// In place of its own.
    pub mac: Option<[u8; 6]>,
    pub vlans: Vec<u16>,
    /// For a device that is refused all-multicast, the most needed first. With none, multicast is
    /// left as the driver has it.
    pub groups: Vec<[u8; 6]>,
}

pub(crate) struct Setup {
    pub(crate) id: u16,
    pub(crate) quirks: Quirks,
    pub(crate) config: PortConfig<'static>,
    pub(crate) filters: Filters,
    socket: u32,
    /// `None` if the device wants a longer one, and so keeps its own.
    rss_key_len: Option<u8>,
}

fn is_unsupported(status: i32) -> bool {
    [Errno::EOPNOTSUPP, Errno::ENOSYS].iter().any(|&errno| status == -(errno as i32))
}

impl Setup {
    pub(crate) fn new(device: &Device, config: &PortConfig, filters: Filters) -> Self {
        let PortConfig { queues, descriptors, mtu, offload_udp_checksum, pool, .. } = *config;
        // DPDK keeps the pointer to the key, so the copy is leaked.
        let rss_key = config.rss_key.map(|key| &*Box::leak(Box::new(*key)));
        Self {
            id: device.id,
            quirks: device.quirks,
            config: PortConfig { queues, descriptors, mtu, offload_udp_checksum, rss_key, pool },
            filters,
            socket: device.socket.cast_unsigned(),
            rss_key_len: Some(device.rss_key_len).filter(|&len| usize::from(len) <= RSS_KEY_LEN),
        }
    }

    /// For a device that is stopped, and whose queues nobody holds.
    pub(crate) fn start(&self) -> Result<(), Error> {
        self.configure()?;
        self.set_up_queues()?;
        // SAFETY: the device is ours alone, and its queues are set up.
        Error::check(unsafe { rte_eth_dev_start(self.id) }, "start the device")?;
        self.set_filters()
    }

    fn configure(&self) -> Result<(), Error> {
        let PortConfig { queues, mtu, offload_udp_checksum, rss_key, .. } = self.config;
        let key = rss_key.zip(self.rss_key_len);
        let config = tenbin_port_config {
            queues,
            mtu,
            udp_checksum: offload_udp_checksum,
            vlan_filter: self.quirks.filters_vlans && !self.filters.vlans.is_empty(),
            rss: rss_key.is_some(),
            rss_key: key.map_or(ptr::null_mut(), |(key, _)| key.as_ptr().cast_mut()),
            rss_key_size: key.map_or(0, |(_, len)| len),
        };
        // SAFETY: the device is ours alone and not started. The key is never freed, and only read.
        let status = unsafe { tenbin_port_configure_with(self.id, &config) };
        Error::check(status, format!("configure {queues} queue(s) with an MTU of {mtu}"))?;
        if self.quirks.is_software && !self.quirks.is_bond {
            return Ok(());
        }
        // Only this programs mlx5 and ena. Intel's and Broadcom's drivers refuse it once started.
        // SAFETY: as above.
        let status = unsafe { rte_eth_dev_set_mtu(self.id, mtu) };
        if is_unsupported(status) {
            Ok(())
        } else {
            Error::check(status, format!("set an MTU of {mtu}"))
        }
    }

    fn set_up_queues(&self) -> Result<(), Error> {
        let (id, socket, pool) = (self.id, self.socket, self.config.pool.0.as_ptr());
        let (mut rx, mut tx) = (self.config.descriptors, self.config.descriptors);
        // SAFETY: the device is ours alone and not started. The pool is never freed, and a null
        // queue configuration asks for the driver's defaults.
        unsafe {
            Error::check(rte_eth_dev_adjust_nb_rx_tx_desc(id, &mut rx, &mut tx), "size queues")?;
            for queue in 0..self.config.queues {
                Error::check(
                    rte_eth_rx_queue_setup(id, queue, rx, socket, ptr::null(), pool),
                    format!("set up receive queue {queue}"),
                )?;
                Error::check(
                    rte_eth_tx_queue_setup(id, queue, tx, socket, ptr::null()),
                    format!("set up transmit queue {queue}"),
                )?;
            }
        }
        Ok(())
    }

    fn set_filters(&self) -> Result<(), Error> {
        let (id, own) = (self.id, describe(self.id)?.mac);
        if self.quirks.is_bond {
            // With LACP its members keep their own addresses. Those that can't do this filter nothing.
            // SAFETY: the device is ours alone.
            unsafe { rte_eth_promiscuous_enable(id) };
        }
        if let Some(mac) = self.filters.mac.filter(|&mac| mac != own) {
            // SAFETY: the device is ours alone, and the address has six bytes.
            let status = unsafe { tenbin_port_set_mac(id, mac.as_ptr()) };
            // SAFETY: as above.
            let takes_all = || unsafe { rte_eth_promiscuous_enable(id) } == 0;
            // A virtual function's host would ignore that request too.
            if status < 0 && (self.quirks.is_virtual_function || !takes_all()) {
                return Error::check(status, "give the device the port's MAC address");
            }
        }
        for &vlan in self.filters.vlans.iter().filter(|_| self.quirks.filters_vlans) {
            // SAFETY: the device is ours alone.
            let status = unsafe { rte_eth_dev_vlan_filter(id, vlan, 1) };
            if !is_unsupported(status) {
                Error::check(status, format!("let in VLAN {vlan}"))?;
            }
        }
        Ok(())
    }

    /// Asks for the groups and then for all multicast, since bnxt's list turns that off. Fails if
    /// the device has a filter, and both were refused.
    pub(crate) fn join_groups(&self) -> Result<(), Error> {
        let (id, groups) = (self.id, &self.filters.groups);
        let Ok(count @ 1..) = u32::try_from(groups.len()) else { return Ok(()) };
        // SAFETY: the device is ours alone, and the list has `count` addresses.
        let (listed, all) = unsafe {
            let listed = tenbin_port_set_groups(id, groups.as_ptr().cast(), count);
            // DPDK would skip the request if it remembers one from before a restart.
            rte_eth_allmulticast_disable(id);
            (listed, rte_eth_allmulticast_enable(id))
        };
        let is_granted = all == 0 && !self.quirks.is_virtual_function;
        match [listed, all].into_iter().find(|&status| !is_unsupported(status)) {
            Some(status) if !is_granted => {
                Error::check(status, format!("join {count} multicast groups"))
            }
            _ => Ok(()),
        }
    }
}
