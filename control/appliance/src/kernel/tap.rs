//! The tap of each port and VLAN, on which the kernel does ARP, NDP and routing for it.

use std::{fs::File, os::fd::AsFd};

use anyhow::{Context, Result};
use tenbin_forward::{Mac, PortId};
use tun_rs::{DeviceBuilder, Layer, SyncDevice};

use crate::config;

pub(super) struct Tap {
    pub(super) settings: config::Interface,
    pub(super) index: u32,
    pub(super) mac: Mac,
    /// The port's, which is passed on as the tap's carrier.
    pub(super) has_link: bool,
    /// A tap that an operator sets down is left so.
    pub(super) is_enabled: bool,
    /// So that the tap outlasts the thread that serves it, and goes only with the process.
    _device: SyncDevice,
}

impl Tap {
    fn open(settings: &config::Interface, mac: Mac) -> Result<(Self, File)> {
        let builder = DeviceBuilder::new().name(&settings.name).layer(Layer::L2);
        let device = builder.multi_queue(true).inherit_enable_state().build_sync()?;
        device.set_nonblocking(true)?;
        let (settings, index) = (settings.clone(), device.if_index()?);
        let file = device.as_fd().try_clone_to_owned()?.into();
        Ok((
            Self { settings, index, mac, has_link: true, is_enabled: false, _device: device },
            file,
        ))
    }

    pub(super) fn name(&self) -> &str {
        &self.settings.name
    }

    pub(super) fn is_up(&self) -> bool {
        self.has_link && self.is_enabled
    }
}

/// In the order of the ports.
pub(super) struct Taps(pub(super) Vec<Tap>);

impl Taps {
    pub(super) fn open(settings: &[config::Interface], macs: &[Mac]) -> Result<(Self, Vec<File>)> {
        let open = |(settings, &mac): (&config::Interface, _)| {
            Tap::open(settings, mac).with_context(|| {
                format!(
                    "cannot set up the tap {}: /dev/net/tun must exist, and the name must be free \
                     or belong to a multi_queue tap",
                    settings.name
                )
            })
        };
        let (taps, files) = settings.iter().zip(macs).map(open).collect::<Result<_>>()?;
        Ok((Self(taps), files))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (PortId, &Tap)> + Clone {
        (0..=PortId::MAX).zip(&self.0)
    }

    /// `None` for an interface that is not ours.
    pub(super) fn port_of(&self, interface_index: u32) -> Option<PortId> {
        self.iter().find_map(|(port, tap)| (tap.index == interface_index).then_some(port))
    }
}

impl std::ops::Index<PortId> for Taps {
    type Output = Tap;

    fn index(&self, port: PortId) -> &Tap {
        &self.0[usize::from(port)]
    }
}
