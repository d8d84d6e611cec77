//! The settings of the API, of flow sync and of announcements.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use rustls::pki_types::ServerName;
use serde::Deserialize;
use tenbin_api::Client;
use tenbin_slice::{Invalid, require};

const MAX_PEERS: usize = 64;
const MAX_SECONDS: u64 = 3600;
/// Linux's own: unspecified, compatibility, default, main and local.
const RESERVED_TABLES: [u32; 5] = [0, 252, 253, 254, 255];

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Api {
    pub(crate) listen: SocketAddr,
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
    pub(crate) token_file: Option<PathBuf>,
    pub(crate) client_ca: Option<PathBuf>,
    #[serde(default)]
    pub(crate) credentials: Vec<Credential>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Credential {
    pub(crate) role: Role,
    pub(crate) token_file: Option<PathBuf>,
    pub(crate) client_ca: Option<PathBuf>,
    /// With `client_ca`: a name that the certificate must have.
    pub(crate) name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::Display)]
// As an identifier, so that the error for a wrong value lists the right ones.
#[serde(variant_identifier, rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Role {
    Read,
    Write,
    Peer,
}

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
    confirm_seconds: u64,
    linger_seconds: u64,
}

impl Default for Routing {
    fn default() -> Self {
        Self { table: 179, bird_socket: None, confirm_seconds: 30, linger_seconds: 10 }
    }
}

impl Api {
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let further =
            self.credentials.iter_mut().flat_map(|c| [&mut c.token_file, &mut c.client_ca]);
        let optional = [&mut self.token_file, &mut self.client_ca].into_iter().chain(further);
        [&mut self.certificate, &mut self.key].into_iter().chain(optional.flatten())
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require!(
            self.token_file.is_some() || self.client_ca.is_some() || !self.credentials.is_empty(),
            "api",
            "needs token_file or client_ca: it is never served without authentication"
        );
        for (index, Credential { token_file, client_ca, name, .. }) in
            self.credentials.iter().enumerate()
        {
            let field = format!("api.credentials[{index}]");
            let has_one = token_file.is_some() != client_ca.is_some();
            require!(has_one, field, "needs either token_file or client_ca");
            if let Some(name) = name {
                let field = format_args!("{field}.name");
                require!(client_ca.is_some(), field, "goes with client_ca");
                let is_valid = ServerName::try_from(name.as_str()).is_ok();
                require!(is_valid, field, "{name:?} is neither a DNS name nor an address");
            }
        }
        Ok(())
    }
}

impl FlowSync {
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let optional = [&mut self.token_file, &mut self.certificate, &mut self.key];
        optional.into_iter().flatten().chain([&mut self.ca])
    }

    /// Fills in the credentials. A token comes first, since a server's certificate may not be
    /// fit for a client.
    pub(super) fn or_those_of(self, api: &Api) -> Self {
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
    /// How long a label waits for somebody to vouch for it.
    pub(crate) fn confirm_limit(&self) -> Duration {
        Duration::from_secs(self.confirm_seconds)
    }

    /// How long to go on forwarding what still arrives after the routes have gone.
    pub(crate) fn linger_limit(&self) -> Duration {
        Duration::from_secs(self.linger_seconds)
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let is_free =
            !RESERVED_TABLES.contains(&self.table) && self.table != crate::kernel::PROBE_MARK;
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
