//! Certificates, keys and authorities. A file may name another file for each; a push may not.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};
use tenbin_slice::fields::{is_default, unquoted};

/// A private key in PEM or another secret, which no log shows.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Key(pub String);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Key(…)")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Certificate {
    /// The chain in PEM, with the leaf first.
    #[serde(skip_serializing_if = "is_default")]
    pub certificate: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub certificate_file: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<Key>,
    #[serde(skip_serializing_if = "is_default")]
    pub key_file: Option<PathBuf>,
}

impl Certificate {
    pub fn new(chain: String, key: String) -> Self {
        Self { certificate: Some(chain), key: Some(Key(key)), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ClientCertificates {
    #[serde(skip_serializing_if = "is_default")]
    pub ca: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub ca_file: Option<PathBuf>,
    /// Lets in a client with no certificate or a bad one. Backends are told only of good ones.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub optional: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct BackendTls {
    /// The server name that is sent. The certificate must have it, unless `subjectAltNames` is set.
    pub hostname: String,
    /// With neither this nor `caFile`, the machine's own authorities.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca_file: Option<PathBuf>,
    /// The certificate must have one of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subject_alt_names: Vec<AltName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_certificate: Option<Certificate>,
}

/// As in BackendTLSPolicy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(tag = "type", deny_unknown_fields)]
pub enum AltName {
    Hostname {
        hostname: String,
    },
    #[serde(rename = "URI")]
    Uri {
        uri: String,
    },
}
