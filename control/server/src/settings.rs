//! What the daemons' files have in common.

use std::{collections::BTreeSet, net::SocketAddr, path::PathBuf};

use anyhow::anyhow;
use config::{Config, ConfigError, Environment, File, FileFormat};
use rustls::pki_types::ServerName;
use serde::{Deserialize, de::DeserializeOwned};
use tenbin_slice::{Invalid, check_label_name, require, with_likely_cause};

/// TOML, with the environment on top.
pub fn parse_settings<T: DeserializeOwned>(
    text: &str,
    overrides: Environment,
) -> anyhow::Result<T> {
    let file = File::from_str(text, FileFormat::Toml);
    let merged = Config::builder().add_source(file).add_source(overrides).build();
    // As text, since the cause would repeat the message.
    let merged = merged.map_err(|error| anyhow!(with_likely_cause(error.to_string(), text)))?;
    merged.try_deserialize().map_err(|error| anyhow!(with_dots(error).to_string()))
}

/// `config` leaves out the dot after an index, as in `labels[0]name`.
fn with_dots(mut error: ConfigError) -> ConfigError {
    if let ConfigError::Type { key: Some(key), .. }
    | ConfigError::At { key: Some(key), .. }
    | ConfigError::NotFound(key) = &mut error
    {
        let steps = key.split_inclusive(']').map(|step| step.trim_start_matches('.'));
        *key = Vec::from_iter(steps).join(".").replace(".[", "[");
    }
    error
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

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    struct Document {
        labels: Vec<Label>,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    struct Label {
        preference: u16,
        #[serde(default)]
        peers: Vec<SocketAddr>,
        spare: Option<bool>,
    }

    fn parse(label: &str) -> Result<Document, String> {
        let none = Environment::default().source(Some(Default::default()));
        parse_settings(&format!("[[labels]]\n{label}"), none).map_err(|error| error.to_string())
    }

    #[test]
    fn numbers_and_booleans_may_be_in_quotes() {
        let plain = parse("preference = 7\nspare = true").unwrap();
        assert_eq!(parse("preference = '7'\nspare = 'true'"), Ok(plain));
    }

    #[test]
    fn an_error_has_the_path_of_its_key_or_the_cause_that_does_not_show() {
        for (label, expected) in [
            ("preference = 'high'", "`labels[0].preference`"),
            ("preference = '70000'", "`labels[0].preference`"),
            ("preference = 1\npeers = ['lb02']", "`labels[0].peers[0]`"),
            ("spare = true", "\"labels[0].preference\""),
            ("preference =\u{a0}1", "line 2 has U+00A0"),
        ] {
            let error = parse(label).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
