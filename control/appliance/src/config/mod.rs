//! The chassis file.

mod access;
mod flow_log;
mod ports;
mod validate;

use std::{
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use config::Environment;
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_with::{DisplayFromStr, OneOrMany, PickFirst};
use tenbin_server::{ApiSettings, Authenticator, MetricsSettings, parse_settings};
use tenbin_slice::Prefix;

pub(crate) use self::{
    access::{FlowSync, PROBE_TABLE, Routing},
    flow_log::FlowLog,
    ports::{Device, Interface, Port},
};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_FLOW_SHARE: u32 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Chassis {
    pub(crate) name: String,
    #[serde(default = "default_state_dir")]
    pub(crate) state_dir: PathBuf,
    /// Of the CLI on the chassis.
    pub(crate) socket: Option<PathBuf>,
    pub(crate) dpdk: Dpdk,
    #[serde(default)]
    pub(crate) flows: Flows,
    pub(crate) ports: Vec<Port>,
    pub(crate) api: Option<ApiSettings>,
    pub(crate) sync: Option<FlowSync>,
    #[serde(default)]
    pub(crate) routing: Routing,
    pub(crate) metrics: Option<MetricsSettings>,
    pub(crate) flow_log: Option<FlowLog>,
    #[serde(default)]
    pub(crate) labels: Vec<Label>,
}

#[serde_with::serde_as]
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Dpdk {
    /// The CPU of each worker. From the environment, one comes as a number and several as strings.
    #[serde_as(as = "OneOrMany<PickFirst<(_, DisplayFromStr)>>")]
    pub(crate) workers: Vec<usize>,
    #[serde(default = "yes")]
    pub(crate) hugepages: bool,
    #[serde(default)]
    pub(crate) idle: Idle,
    #[serde(default)]
    pub(crate) eal_args: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
// As an identifier, so that the error for a wrong value lists the right ones.
#[serde(variant_identifier, rename_all = "lowercase")]
pub(crate) enum Idle {
    #[default]
    Poll,
    Sleep,
}

/// Flow-table entries for the whole chassis.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Flows {
    pub(crate) ipv4: usize,
    pub(crate) ipv6: usize,
}

impl Default for Flows {
    fn default() -> Self {
        Self { ipv4: 2_000_000, ipv6: 500_000 }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Label {
    pub(crate) name: String,
    #[serde(default = "default_preference")]
    pub(crate) preference: u16,
    pub(crate) vip_ranges: Vec<Prefix>,
    pub(crate) backend_ranges: Option<Vec<Prefix>>,
    #[serde(default)]
    pub(crate) nat_addresses: Vec<IpAddr>,
    #[serde(default)]
    pub(crate) answer_neighbours: bool,
    /// Its weight against the other labels when a flow table is full.
    #[serde(default = "default_flow_share", deserialize_with = "flow_share")]
    pub(crate) flow_share: u32,
    pub(crate) slice: Option<PathBuf>,
}

/// As much of a chassis's name as an advert has.
pub(crate) fn advertised_name(name: &str) -> String {
    name.chars().take(64).collect()
}

fn yes() -> bool {
    true
}

fn default_state_dir() -> PathBuf {
    "/var/lib/tenbin".into()
}

fn default_preference() -> u16 {
    100
}

fn default_flow_share() -> u32 {
    1
}

/// Through text, since `config` would round 0.5 and 1.4 alike to 1.
fn flow_share<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    let value = String::deserialize(from)?;
    let weight = value.parse().ok();
    weight.filter(|weight| (1..=MAX_FLOW_SHARE).contains(weight)).ok_or_else(|| {
        D::Error::custom(format_args!("{value:?} is not a whole number from 1 to {MAX_FLOW_SHARE}"))
    })
}

impl Chassis {
    /// Reads and validates the file. `TENBIN__DPDK__IDLE=sleep` and the like override it.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let text = tenbin_slice::read_text(path, MAX_FILE_BYTES)?;
        let mut chassis = Self::parse(&text, overrides()).context(path.display().to_string())?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let slices = chassis.labels.iter_mut().filter_map(|label| label.slice.as_mut());
        let paths = slices
            .chain([&mut chassis.state_dir])
            .chain(&mut chassis.socket)
            .chain(&mut chassis.routing.bird_socket)
            .chain(&mut chassis.routing.frr_socket)
            .chain(chassis.flow_log.iter_mut().filter_map(|log| log.file.as_mut()))
            .chain(chassis.api.iter_mut().flat_map(ApiSettings::paths))
            .chain(chassis.sync.iter_mut().flat_map(FlowSync::paths));
        paths.for_each(|path| *path = folder.join(&*path));
        chassis.sync =
            chassis.sync.zip(chassis.api.as_ref()).map(|(sync, api)| sync.or_those_of(api));
        Ok(chassis)
    }

    fn parse(text: &str, overrides: Environment) -> Result<Self> {
        let chassis: Self = parse_settings(text, overrides)?;
        chassis.validate()?;
        Ok(chassis)
    }

    /// The API's. Those for flow sync are only checked, since each connection reads them afresh.
    pub(crate) fn read_credentials(&self) -> Result<Option<Authenticator>> {
        let authenticator = self.api.as_ref().map(Authenticator::read).transpose()?;
        self.sync.as_ref().map(FlowSync::credentials).transpose().context("sync")?;
        Ok(authenticator)
    }

    pub(crate) fn flow_log_file(&self) -> Option<&Path> {
        self.flow_log.as_ref()?.file.as_deref()
    }

    pub(crate) fn check_flow_log_file(&self) -> Result<()> {
        self.flow_log_file().map_or(Ok(()), |file| flow_log::check_file(file, &self.state_dir))
    }

    pub(crate) fn has_sync_credentials_of(&self, other: &Self) -> bool {
        let files =
            |chassis: &Self| chassis.sync.clone().map(|sync| FlowSync { peers: vec![], ..sync });
        std::ptr::eq(self, other) || files(self) == files(other)
    }

    /// Each with its key.
    pub(crate) fn listens(&self) -> impl Iterator<Item = (&'static str, SocketAddr)> {
        let api = self.api.as_ref().map(|api| ("api.listen", api.listen));
        api.into_iter().chain(self.metrics.as_ref().map(|it| ("metrics.listen", it.listen)))
    }

    pub(crate) fn port_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.interfaces().flat_map(|interface| interface.addresses).map(|net| net.addr())
    }

    /// In the order of the pipeline's ports.
    pub(crate) fn interfaces(&self) -> impl Iterator<Item = Interface> {
        self.ports.iter().flat_map(Port::interfaces)
    }

    pub(crate) fn devices(&self) -> impl Iterator<Item = &Device> + Clone {
        self.ports.iter().flat_map(Port::devices)
    }

    /// Of the cards that the ports use, in their normal form.
    pub(crate) fn pci_addresses(&self) -> Vec<String> {
        self.devices().flat_map(Device::pci_addresses).collect()
    }

    pub(crate) fn socket_path(&self) -> PathBuf {
        self.socket.clone().unwrap_or_else(|| self.state_dir.join("api.sock"))
    }

    /// The running settings with what a reload can take from `new`, and the names of the changes
    /// that must wait for a restart.
    pub(crate) fn reloaded(&self, new: Self) -> Result<(Self, Vec<&'static str>)> {
        let Self {
            name,
            state_dir,
            socket,
            dpdk,
            flows,
            ports,
            api,
            sync,
            routing,
            metrics,
            flow_log,
            labels,
        } = new;
        let listen = |api: &Option<ApiSettings>| api.as_ref().map(|api| api.listen);
        let changes = [
            ("name", name != self.name),
            ("state_dir", state_dir != self.state_dir),
            ("socket", socket != self.socket),
            ("dpdk", dpdk != self.dpdk),
            ("flows", flows != self.flows),
            ("ports", ports != self.ports),
            ("api.listen", listen(&api) != listen(&self.api)),
            ("routing.table", routing.table != self.routing.table),
            ("routing.frr_socket", routing.changes_frr(&self.routing)),
            ("metrics", metrics != self.metrics),
        ];
        let api =
            self.api.clone().map(|old| ApiSettings { listen: old.listen, ..api.unwrap_or(old) });
        let mut chassis = Self {
            sync: sync.filter(|_| api.is_some()),
            api,
            routing,
            flow_log,
            labels,
            ..self.clone()
        };
        chassis.routing.table = self.routing.table;
        if chassis.routing.changes_frr(&self.routing) {
            chassis.routing.bird_socket.clone_from(&self.routing.bird_socket);
            chassis.routing.frr_socket.clone_from(&self.routing.frr_socket);
        }
        chassis.validate()?;
        Ok((
            chassis,
            changes.into_iter().filter_map(|(name, changed)| changed.then_some(name)).collect(),
        ))
    }
}

fn overrides() -> Environment {
    Environment::with_prefix("TENBIN")
        .separator("__")
        .try_parsing(true)
        .list_separator(",")
        .with_list_parse_key("dpdk.workers")
        .with_list_parse_key("sync.peers")
}

#[cfg(test)]
mod tests;
