//! Watching a started device, and restarting it.

use std::{
    cell::RefCell,
    ffi::CStr,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

pub use dpdk_sys::tenbin_port_stats as PortStats;
use dpdk_sys::*;
use nix::errno::Errno;

use crate::{Device, Error, Filters, PortConfig, Queue, device::describe, setup::Setup};

/// Closes the device once its port and all its queues are gone.
pub(crate) struct Started {
    id: u16,
    /// A reset has failed, after which some drivers crash in any other call.
    is_broken: AtomicBool,
}

impl Drop for Started {
    fn drop(&mut self) {
        if !*self.is_broken.get_mut() {
            // SAFETY: no queue handle is left, so no thread is polling.
            unsafe {
                rte_eth_dev_stop(self.id);
                rte_eth_dev_close(self.id);
            }
        }
    }
}

/// What a driver has said of its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// It was removed, or its firmware could not recover.
    Lost,
    /// Its firmware is at work. Leave it alone meanwhile.
    Recovering,
    /// It has forgotten its settings, or has stopped.
    NeedsRestart,
}

/// The control side of a started device. DPDK's control calls are not thread-safe, so it is not `Sync`.
pub struct Port {
    started: Arc<Started>,
    setup: Setup,
    mac: [u8; 6],
    redirection_size: u16,
    /// For a restart.
    redirection: RefCell<Vec<u16>>,
    is_past_help: bool,
}

impl Port {
    pub(crate) fn start(
        device: &Device,
        config: &PortConfig,
        filters: Filters,
    ) -> Result<(Self, Vec<Queue>), Error> {
        let mut setup = Setup::new(device, config, filters);
        setup.start()?;
        let info = describe(device.id)?;
        let port = Self {
            started: Arc::new(Started { id: device.id, is_broken: false.into() }),
            // A reset may give a virtual function another.
            mac: *setup.filters.mac.get_or_insert(info.mac),
            setup,
            // mlx5's shrinks to the number of queues, and grows again when it is programmed.
            redirection_size: device.redirection_size.max(info.redirection_size),
            redirection: RefCell::default(),
            is_past_help: false,
        };
        let queues = port.queues();
        Ok((port, queues))
    }

    fn queues(&self) -> Vec<Queue> {
        let Setup { id, quirks, ref config, ref filters, .. } = self.setup;
        let queue = |index| Queue {
            port: id,
            index,
            restores_tags: quirks.may_strip_tags && !filters.vlans.is_empty(),
            pads: quirks.needs_padding,
            needs_idle_bursts: quirks.is_bond,
            _started: self.started.clone(),
        };
        (0..config.queues).map(queue).collect()
    }

    fn id(&self) -> Result<u16, Error> {
        match self.started.is_broken.load(Relaxed) {
            true => Err(Error::new("use the device", "its reset has failed")),
            false => Ok(self.started.id),
        }
    }

    pub fn mac(&self) -> [u8; 6] {
        self.mac
    }

    /// Entries in the RSS redirection table; 0 where there is none to program.
    pub fn redirection_size(&self) -> u16 {
        self.redirection_size
    }

    /// Programs RSS: a hash whose low bits are `i` goes to `queues[i]`.
    pub fn redirect(&self, queues: &[u16]) -> Result<(), Error> {
        const ACTION: &str = "program the RSS redirection table";
        let size = u16::try_from(queues.len()).map_err(|error| Error::new(ACTION, error))?;
        // SAFETY: the device is open and `queues` has `size` entries.
        Error::check(unsafe { tenbin_port_redirect(self.id()?, queues.as_ptr(), size) }, ACTION)?;
        self.redirection.replace(queues.into());
        Ok(())
    }

    /// Lets in every multicast group, which neighbour discovery needs.
    pub fn receive_all_multicast(&self) -> Result<(), Error> {
        // SAFETY: the device is open.
        Error::check(unsafe { rte_eth_allmulticast_enable(self.id()?) }, "receive all multicast")
    }

    /// The same, and at least [these groups](Filters::groups) where that is refused.
    pub fn join_groups(&self) -> Result<(), Error> {
        self.id().and_then(|_| self.setup.join_groups())
    }

    pub fn link_is_up(&self) -> bool {
        self.link_speed().is_some()
    }

    /// In Mbit/s, or 0 if that is not known. `None` while the link is down.
    pub fn link_speed(&self) -> Option<u32> {
        // SAFETY: the device is open.
        unsafe { tenbin_port_link_speed(self.id().ok()?) }.try_into().ok()
    }

    pub fn stats(&self) -> Result<PortStats, Error> {
        let mut stats = PortStats::default();
        // SAFETY: the device is open and `stats` outlives the call.
        let status = unsafe { tenbin_port_read_stats(self.id()?, &mut stats) };
        Error::check(status, "read the device's counters").map(|()| stats)
    }

    /// The driver's own counters, by its own names.
    pub fn extended_stats(&self) -> Result<Vec<(String, u64)>, Error> {
        const ACTION: &str = "read the device's extended counters";
        let id = self.id()?;
        // SAFETY: the device is open. With no room it only counts.
        let count = unsafe { rte_eth_xstats_get_names(id, std::ptr::null_mut(), 0) };
        Error::check(count, ACTION)?;
        let room = count.cast_unsigned();
        let mut names = vec![rte_eth_xstat_name::default(); room as usize];
        let mut values = vec![rte_eth_xstat::default(); room as usize];
        // SAFETY: both have `room` entries, past which DPDK writes nothing.
        let counts = unsafe {
            [
                rte_eth_xstats_get_names(id, names.as_mut_ptr(), room),
                rte_eth_xstats_get(id, values.as_mut_ptr(), room),
            ]
        };
        if counts != [count; 2] {
            return Err(Error::new(ACTION, "their number has changed"));
        }
        let named = values.iter().filter_map(|stat| {
            let name = bytemuck::cast_slice(&names.get(usize::try_from(stat.id).ok()?)?.name);
            Some((
                CStr::from_bytes_until_nul(name).ok()?.to_string_lossy().into_owned(),
                stat.value,
            ))
        });
        Ok(named.collect())
    }

    /// The gravest since the last call. `Lost` and `Recovering` are given for as long as they last.
    pub fn take_event(&self) -> Option<Event> {
        // SAFETY: it reads an atomic word.
        let events = unsafe { tenbin_port_take_events(self.started.id) };
        let by_gravity = [
            (TENBIN_EVENT_LOST, Event::Lost),
            (TENBIN_EVENT_RECOVERING, Event::Recovering),
            (TENBIN_EVENT_RESET | TENBIN_EVENT_RECOVERED, Event::NeedsRestart),
        ];
        let reported = by_gravity.into_iter().find(|(bits, _)| events & bits != 0);
        if self.is_past_help { Some(Event::Lost) } else { reported.map(|(_, event)| event) }
    }

    /// Resets or stops the device, and starts it as it was. Its queues must have been dropped. After
    /// an error it may be called again, unless the device is now [lost](Event::Lost).
    pub fn restart(&mut self) -> Result<Vec<Queue>, Error> {
        /// A card's ports may share their driver's state.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let (id, quirks) = (self.started.id, self.setup.quirks);
        let Some(started) = Arc::get_mut(&mut self.started).filter(|_| !self.is_past_help) else {
            return Err(Error::new("restart the device", "it is lost, or a queue is in use"));
        };
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        if quirks.recovers_by_reset {
            // SAFETY: no queue handle is left, so no thread is polling.
            let status = unsafe { rte_eth_dev_reset(id) };
            *started.is_broken.get_mut() = status < 0;
            self.is_past_help =
                quirks.resets_only_once && status < 0 && status != -(Errno::EAGAIN as i32);
            Error::check(status, "reset the device")?;
        } else {
            // SAFETY: as above.
            Error::check(unsafe { rte_eth_dev_stop(id) }, "stop the device")?;
        }
        self.setup.start()?;
        // A refusal was reported at the first start, and the device went on without.
        let _ = self.join_groups();
        let redirection = self.redirection.borrow().clone();
        if !redirection.is_empty() {
            self.redirect(&redirection)?;
        }
        Ok(self.queues())
    }
}
