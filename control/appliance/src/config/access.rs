//! The settings of flow sync and of announcements.

use std::{path::PathBuf, time::Duration};

use serde::Deserialize;
use tenbin_api::{Client, Credentials, secrets::SecretError};
use tenbin_server::ApiSettings;
use tenbin_slice::{Invalid, require};

/// The routing table of the prober's sockets, and also their mark.
pub(crate) const PROBE_TABLE: u32 = 0x7eb1;
const MAX_PEERS: usize = 64;
const MAX_SECONDS: u64 = 3600;
/// Linux's own: unspecified, compatibility, default, main and local.
const RESERVED_TABLES: [u32; 5] = [0, 252, 253, 254, 255];

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FlowSync {
    pub(crate) peers: Vec<String>,
    pub(crate) ca: PathBuf,
    /// What this chassis shows its peers. By default, what its own API has.
    pub(crate) token_file: Option<PathBuf>,
    pub(crate) certificate: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Routing {
    pub(crate) table: u32,
    pub(crate) bird_socket: Option<PathBuf>,
    pub(crate) frr_socket: Option<PathBuf>,
    confirm_seconds: u64,
    linger_seconds: u64,
    takeover_millis: u64,
}

impl Default for Routing {
    fn default() -> Self {
        Self {
            table: 179,
            bird_socket: None,
            frr_socket: None,
            confirm_seconds: 30,
            linger_seconds: 10,
            takeover_millis: 400,
        }
    }
}

impl FlowSync {
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let optional = [&mut self.token_file, &mut self.certificate, &mut self.key];
        optional.into_iter().flatten().chain([&mut self.ca])
    }

    /// Fills in the credentials. A token comes first, since a server's certificate may not be
    /// fit for a client.
    pub(super) fn or_those_of(self, api: &ApiSettings) -> Self {
        match &api.token_file {
            _ if self.token_file.is_some() || self.certificate.is_some() => self,
            Some(token_file) => Self { token_file: Some(token_file.clone()), ..self },
            None => Self {
                certificate: Some(api.certificate.clone()),
                key: Some(api.key.clone()),
                ..self
            },
        }
    }

    /// Read afresh for each connection, so that renewed files take effect.
    pub(crate) fn credentials(&self) -> Result<Credentials, SecretError> {
        let identity = self.certificate.as_deref().zip(self.key.as_deref());
        Credentials::read(&self.ca, self.token_file.as_deref(), identity)
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let count = self.peers.len();
        require!(count <= MAX_PEERS, "sync.peers", "{count} are past the limit of {MAX_PEERS}");
        for (index, peer) in self.peers.iter().enumerate() {
            let field = format!("sync.peers[{index}]");
            Client::parse_url(peer).map_err(|error| Invalid::new(&field, error))?;
            require!(!self.peers[..index].contains(peer), field, "{peer:?} is listed twice");
        }
        let is_whole = self.certificate.is_some() == self.key.is_some();
        require!(is_whole, "sync", "needs both certificate and key, or neither");
        Ok(())
    }
}

impl Routing {
    pub(crate) fn has_daemon(&self) -> bool {
        self.bird_socket.is_some() || self.frr_socket.is_some()
    }

    /// Whether announcements go to another table than they do with `other`, for FRR's sake.
    pub(super) fn changes_frr(&self, other: &Self) -> bool {
        self.frr_socket.is_some() != other.frr_socket.is_some()
    }

    /// How long a label waits for somebody to vouch for it.
    pub(crate) fn confirm_limit(&self) -> Duration {
        Duration::from_secs(self.confirm_seconds)
    }

    /// How long to go on forwarding what still arrives after the routes have gone.
    pub(crate) fn linger_limit(&self) -> Duration {
        Duration::from_secs(self.linger_seconds)
    }

    /// How long a holder that answers ARP and NDP may be silent before another does.
    pub(crate) fn takeover_time(&self) -> Duration {
        Duration::from_millis(self.takeover_millis)
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let millis = self.takeover_millis;
        let is_sound = (200..=60_000).contains(&millis);
        require!(is_sound, "routing.takeover_millis", "{millis} is not from 200 to 60000");
        let has_both = self.bird_socket.is_some() && self.frr_socket.is_some();
        require!(!has_both, "routing", "takes bird_socket or frr_socket, not both");
        let is_free = !RESERVED_TABLES.contains(&self.table) && self.table != PROBE_TABLE;
        require!(is_free, "routing.table", "{} is reserved", self.table);
        for (field, seconds) in [
            ("routing.confirm_seconds", self.confirm_seconds),
            ("routing.linger_seconds", self.linger_seconds),
        ] {
            require!(seconds <= MAX_SECONDS, field, "{seconds} is past the limit of {MAX_SECONDS}");
        }
        Ok(())
    }
}
