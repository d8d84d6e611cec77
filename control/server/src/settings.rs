//! What the daemons' files have in common.

use std::{collections::BTreeSet, net::SocketAddr, path::PathBuf};

use config::{Config, Environment, File, FileFormat};
use rustls::pki_types::ServerName;
use serde::{Deserialize, de::DeserializeOwned};
use tenbin_slice::{Invalid, check_label_name, require};

/// TOML, with the environment on top.
pub fn parse_settings<T: DeserializeOwned>(
    text: &str,
    overrides: Environment,
) -> anyhow::Result<T> {
    let file = File::from_str(text, FileFormat::Toml);
    let merged = Config::builder().add_source(file).add_source(overrides).build();
    // The cause would repeat the message.
    merged.and_then(Config::try_deserialize).map_err(|error| anyhow::anyhow!("{error}"))
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MetricsSettings {
    pub listen: SocketAddr,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApiSettings {
    pub listen: SocketAddr,
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub token_file: Option<PathBuf>,
    pub client_ca: Option<PathBuf>,
    #[serde(default)]
    pub credentials: Vec<Credential>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub role: Role,
    pub token_file: Option<PathBuf>,
    pub client_ca: Option<PathBuf>,
    /// With `client_ca`: a name that the certificate must have.
    pub name: Option<String>,
    /// With the role `peer`: the only labels that it is given.
    pub labels: Option<BTreeSet<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::Display)]
// As an identifier, so that the error for a wrong value lists the right ones.
#[serde(variant_identifier, rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Read,
    Write,
    Peer,
}

impl ApiSettings {
    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let further =
            self.credentials.iter_mut().flat_map(|c| [&mut c.token_file, &mut c.client_ca]);
        let optional = [&mut self.token_file, &mut self.client_ca].into_iter().chain(further);
        [&mut self.certificate, &mut self.key].into_iter().chain(optional.flatten())
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        require!(
            self.token_file.is_some() || self.client_ca.is_some() || !self.credentials.is_empty(),
            "api",
            "needs token_file or client_ca: it is never served without authentication"
        );
        for (index, Credential { role, token_file, client_ca, name, labels }) in
            self.credentials.iter().enumerate()
        {
            let field = format!("api.credentials[{index}]");
            let has_one = token_file.is_some() != client_ca.is_some();
            require!(has_one, field, "needs either token_file or client_ca");
            if let Some(labels) = labels {
                let field = format!("{field}.labels");
                require!(*role == Role::Peer, field, "goes with the role `peer`");
                require!(!labels.is_empty(), field, "is empty; leave it out to give every label");
                labels.iter().try_for_each(|label| check_label_name(&field, label))?;
            }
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
