//! The started ports, as the other parts read them.

use std::sync::Arc;

use macaddr::MacAddr6;
use tenbin_api::{DeviceStatus, PortStatus};
use tenbin_forward::Mac;
use tokio::sync::watch;

use super::{Device, lacp::MemberState};
use crate::config;

pub(crate) struct Port {
    pub(crate) settings: config::Port,
    pub(crate) mac: Mac,
    /// One, or a bond's members.
    pub(crate) devices: Vec<Arc<Device>>,
    pub(super) lacp: Option<watch::Receiver<Vec<MemberState>>>,
}

impl Port {
    /// Why a device carries no traffic.
    fn obstacle(&self, index: usize) -> Option<&'static str> {
        let condition = self.devices[index].condition();
        let no_link = condition.speed.is_none().then_some("the link is down");
        condition.trouble.or(no_link).or_else(|| self.lacp.as_ref()?.borrow()[index].obstacle)
    }

    pub(crate) fn is_up(&self) -> bool {
        (0..self.devices.len()).any(|index| self.obstacle(index).is_none())
    }

    pub(crate) fn trouble(&self) -> Option<String> {
        let why = match self.lacp {
            Some(_) => "its bond has no member",
            None => self.devices[0].condition().trouble?,
        };
        (!self.is_up()).then(|| format!("{} is down: {why}", self.settings.interface))
    }

    pub(crate) fn status(&self) -> PortStatus {
        let devices = self.devices.iter().enumerate().map(|(index, device)| {
            let (condition, obstacle) = (device.condition(), self.obstacle(index));
            let partner = self.lacp.as_ref().and_then(|members| members.borrow()[index].partner);
            DeviceStatus {
                name: device.description.name.clone(),
                driver: device.description.driver.clone(),
                up: obstacle.is_none(),
                reason: obstacle.unwrap_or("up").into(),
                speed_mbps: condition.speed.filter(|&speed| speed > 0),
                restarts: condition.restarts,
                lacp_partner: partner.map(|(mac, port)| format!("{} port {port}", mac_text(mac))),
            }
        });
        let devices = Vec::from_iter(devices);
        PortStatus {
            interface: self.settings.interface.clone(),
            up: devices.iter().any(|device| device.up),
            bond: self.lacp.is_some(),
            devices,
        }
    }
}

pub(crate) fn mac_text(mac: Mac) -> String {
    MacAddr6::from(mac).to_string().to_lowercase()
}

#[derive(Clone)]
pub(crate) struct Ports(pub(crate) Arc<[Port]>);

impl Ports {
    /// In the order of the pipeline's ports.
    pub(crate) fn by_interface(&self) -> impl Iterator<Item = &Port> {
        self.0.iter().flat_map(|port| std::iter::repeat_n(port, port.settings.interface_count()))
    }

    pub(crate) fn devices(&self) -> impl Iterator<Item = &Device> {
        self.0.iter().flat_map(|port| &port.devices).map(Arc::as_ref)
    }

    /// For the workers' end.
    pub(crate) fn close(&self) {
        self.devices().for_each(Device::close);
    }
}
