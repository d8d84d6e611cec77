//! The proxy's file.

use std::{
    net::SocketAddr,
    num::NonZero,
    path::{Path, PathBuf},
    thread::available_parallelism,
};

use anyhow::{Context, Result};
use config::Environment;
use serde::Deserialize;
use tenbin_server::{ApiSettings, MetricsSettings, listen::share_a_port, parse_settings};
use tenbin_slice::{Invalid, Prefix, require};

use crate::acme;

const FILE_BYTES: u64 = 1 << 20;
const MOST_THREADS: usize = 256;
const MOST_LISTENS: usize = 1024;
const MOST_SECONDS: u64 = 86_400;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) name: String,
    #[serde(default = "default_state_dir")]
    pub(crate) state_dir: PathBuf,
    /// Of the CLI on the same machine.
    pub(crate) socket: Option<PathBuf>,
    threads: Option<usize>,
    /// The file that owns the sites.
    pub(crate) sites: Option<PathBuf>,
    #[serde(default)]
    pub(crate) access_log: AccessLog,
    pub(crate) listen: Vec<Listen>,
    #[serde(default)]
    pub(crate) limits: Limits,
    #[serde(default)]
    pub(crate) stop: Stop,
    pub(crate) acme: Option<acme::Settings>,
    pub(crate) api: Option<ApiSettings>,
    pub(crate) metrics: Option<MetricsSettings>,
}

fn default_state_dir() -> PathBuf {
    "/var/lib/tenbin-proxy".into()
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "PathBuf")]
pub(crate) enum AccessLog {
    #[default]
    Stdout,
    Off,
    File(PathBuf),
}

impl From<PathBuf> for AccessLog {
    fn from(path: PathBuf) -> Self {
        match path.to_str() {
            Some("stdout" | "true") => Self::Stdout,
            Some("off" | "false") => Self::Off,
            _ => Self::File(path),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Listen {
    pub(crate) address: SocketAddr,
    pub(crate) proxy_protocol_from: Option<Vec<Prefix>>,
}

/// For all sites together. By default they follow from the limit on open files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limits {
    pub(crate) connections: Option<u32>,
    pub(crate) requests: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Stop {
    /// For those who check the proxy's health to notice.
    pub(crate) notice_seconds: u64,
    /// Then, for requests to finish.
    pub(crate) grace_seconds: u64,
}

impl Default for Stop {
    fn default() -> Self {
        Self { notice_seconds: 10, grace_seconds: 60 }
    }
}

impl Config {
    /// Reads and validates the file. `TENBIN_PROXY__API__LISTEN` and the like override it.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let text = tenbin_slice::read_text(path, FILE_BYTES)?;
        let overrides = Environment::with_prefix("TENBIN_PROXY").separator("__");
        let valid = |config: Self| Ok(config.validate().map(|()| config)?);
        let mut config =
            parse_settings(&text, overrides).and_then(valid).context(path.display().to_string())?;
        let log =
            if let AccessLog::File(path) = &mut config.access_log { Some(path) } else { None };
        let paths =
            [Some(&mut config.state_dir), config.socket.as_mut(), config.sites.as_mut(), log];
        let paths =
            paths.into_iter().flatten().chain(config.api.iter_mut().flat_map(ApiSettings::paths));
        let paths = paths.chain(config.acme.iter_mut().flat_map(acme::Settings::paths));
        let folder = path.parent().unwrap_or(Path::new(""));
        paths.for_each(|path| *path = folder.join(&*path));
        Ok(config)
    }

    fn validate(&self) -> Result<(), Invalid> {
        let is_name = (1..=253).contains(&self.name.len()) && !self.name.contains(char::is_control);
        require!(is_name, "name", "takes from 1 to 253 bytes, and no control character");
        let fits = self.threads.is_none_or(|threads| (1..=MOST_THREADS).contains(&threads));
        require!(fits, "threads", "must be from 1 to {MOST_THREADS}");
        let fits = (1..=MOST_LISTENS).contains(&self.listen.len());
        require!(fits, "listen", "takes from 1 to {MOST_LISTENS} addresses");
        for (index, Listen { address, proxy_protocol_from }) in self.listen.iter().enumerate() {
            let field = format_args!("listen[{index}].address");
            require!(address.port() != 0, field, "needs a port from 1 to 65535");
            let is_new = self.listen[..index].iter().all(|other| other.address != *address);
            require!(is_new, field, "{address} is listed twice");
            let field = format_args!("listen[{index}].proxy_protocol_from");
            let has_senders = proxy_protocol_from.as_ref().is_none_or(|from| !from.is_empty());
            require!(has_senders, field, "is empty, so nobody could connect");
        }
        for (field, limit) in
            [("connections", self.limits.connections), ("requests", self.limits.requests)]
        {
            require!(limit != Some(0), format_args!("limits.{field}"), "can't be zero");
        }
        for (field, seconds) in
            [("notice", self.stop.notice_seconds), ("grace", self.stop.grace_seconds)]
        {
            let field = format_args!("stop.{field}_seconds");
            require!(
                seconds <= MOST_SECONDS,
                field,
                "{seconds} is past the limit of {MOST_SECONDS}"
            );
        }
        let addresses = Vec::from_iter(self.addresses());
        for (index, (field, address)) in addresses.iter().enumerate().skip(self.listen.len()) {
            for (other, taken) in &addresses[..index] {
                let is_free = !share_a_port(*address, *taken);
                require!(is_free, field, "{address} needs the port that {other} has");
            }
        }
        self.api.iter().try_for_each(ApiSettings::validate)
    }

    /// Each that it listens on, with its key. The clients' come first.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = (String, SocketAddr)> {
        let clients = self.listen.iter().enumerate();
        let api = self.api.iter().map(|api| ("api.listen".into(), api.listen));
        let metrics = self.metrics.iter().map(|metrics| ("metrics.listen".into(), metrics.listen));
        clients.map(|(n, it)| (format!("listen[{n}]"), it.address)).chain(api).chain(metrics)
    }

    /// `[::]` leaves IPv4 to the addresses that are listed for it.
    pub(crate) fn lists_ipv4(&self, port: u16) -> bool {
        self.listen.iter().any(|it| it.address.is_ipv4() && it.address.port() == port)
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads
            .unwrap_or_else(|| available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS))
    }

    pub(crate) fn takes_port(&self, port: u16) -> bool {
        self.listen.iter().any(|it| it.proxy_protocol_from.is_some() || it.address.port() == port)
    }

    pub(crate) fn socket_path(&self) -> PathBuf {
        self.socket.clone().unwrap_or_else(|| self.state_dir.join("api.sock"))
    }

    /// The running settings with what a reload can take from `new`, and the names of the changes
    /// that must wait for a restart.
    pub(crate) fn reloaded(&self, new: Self) -> (Self, Vec<&'static str>) {
        let Self {
            name,
            state_dir,
            socket,
            threads,
            sites,
            access_log,
            listen,
            limits,
            stop,
            acme,
            api,
            metrics,
        } = new;
        let address = |api: &Option<ApiSettings>| api.as_ref().map(|api| api.listen);
        let changes = [
            ("name", name != self.name),
            ("state_dir", state_dir != self.state_dir),
            ("socket", socket != self.socket),
            ("threads", threads != self.threads),
            ("sites", sites.is_some() != self.sites.is_some()),
            ("api.listen", address(&api) != address(&self.api)),
            ("metrics", metrics != self.metrics),
        ];
        let api =
            self.api.clone().map(|old| ApiSettings { listen: old.listen, ..api.unwrap_or(old) });
        let sites = self.sites.clone().map(|old| sites.unwrap_or(old));
        let config = Self { sites, access_log, listen, limits, stop, acme, api, ..self.clone() };
        (
            config,
            changes.into_iter().filter_map(|(name, changed)| changed.then_some(name)).collect(),
        )
    }
}
