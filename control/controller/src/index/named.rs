//! The Secrets and ConfigMaps that are read one by one, for as long as a reconciler names them.
//!
//! Only what is needed of each is kept, and no message quotes it.

use std::{collections::BTreeMap, fmt, sync::Arc};

use rustls::sign::CertifiedKey;
use tenbin_api::{
    Credentials,
    secrets::{Secret, crypto},
};
use tenbin_site::{Certificate, limits::NAME_BYTES, pem};

use super::Kind;
use crate::names::Key;

const PAIR_BYTES: usize = 64 << 10;
/// Room for all of a system's authorities.
const CA_BYTES: usize = 256 << 10;
const MOST_LINES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name {
    pub(crate) kind: Kind,
    pub(crate) key: Key,
}

impl Name {
    /// Whether an object could have it. A reference may hold any text, which must not get into a URL.
    pub(crate) fn is_possible(&self) -> bool {
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        let is_part = |part: &str| !part.is_empty() && part.bytes().all(is_allowed);
        is_part(&self.key.0) && self.key.1.split('.').all(is_part)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.key.0, self.key.1)
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum Reading {
    Found(Arc<Material>),
    Missing,
    /// The controller is not allowed to read it.
    Forbidden,
    /// It is behind many others of its namespace.
    Queued,
    /// Why the API server gave no answer.
    Failed(String),
}

/// What an object is good for, or why it is not.
#[derive(Clone, PartialEq)]
pub(crate) struct Material {
    pub(crate) pair: Result<Certificate, String>,
    /// What the object had before its pair became unusable.
    pub(crate) last_good_pair: Option<Certificate>,
    pub(crate) ca: Result<String, String>,
    pub(crate) credentials: Credentials,
    /// Of a Secret, the values that are one short line.
    lines: BTreeMap<String, tenbin_site::Key>,
}

impl Material {
    pub(crate) fn new(name: &Name, data: &BTreeMap<String, String>) -> Self {
        let text = |key: &str| data.get(key).cloned();
        // A file that an editor has saved may start with a byte order mark.
        let lines =
            data.iter().map(|(key, value)| (key, value.trim_start_matches('\u{feff}').trim()));
        let lines = lines.filter(|(_, it)| {
            (1..=NAME_BYTES).contains(&it.len()) && !it.contains(char::is_control)
        });
        let lines = lines.filter(|_| name.kind == Kind::Secret).take(MOST_LINES);
        let lines = lines.map(|(key, line)| (key.clone(), tenbin_site::Key(line.into()))).collect();
        let read = |key: &str, most: usize, only: fn(&str) -> String| match text(key) {
            None => Err(format!("{name} has no {key}")),
            Some(text) if text.len() > most => {
                Err(format!("{key} in {name} is past the limit of {} KiB", most >> 10))
            }
            Some(text) => Ok((Secret::new(format!("{key} in {name}"), only(&text)), only(&text))),
        };
        let pair =
            read("tls.crt", PAIR_BYTES, pem::certificates).and_then(|(chain, chain_text)| {
                let (key, key_text) = read("tls.key", PAIR_BYTES, pem::private_keys)?;
                let parsed = chain.certificates().and_then(|chain| Ok((chain, key.key()?)));
                let (chain, key) = parsed.map_err(|error| error.to_string())?;
                CertifiedKey::from_der(chain, key, &crypto()).map_err(|error| {
                    format!("tls.crt and tls.key in {name} are no usable pair: {error}")
                })?;
                Ok(Certificate::new(chain_text, key_text))
            });
        let ca = read("ca.crt", CA_BYTES, pem::certificates)
            .and_then(|(ca, text)| ca.roots().map(|_| text).map_err(|error| error.to_string()));
        Self { pair, last_good_pair: None, ca, credentials: credentials(name, text), lines }
    }

    /// `name` is its own.
    pub(crate) fn line(&self, name: &Name, key: &str) -> Result<&tenbin_site::Key, String> {
        let why = || {
            format!(
                "{name} has no {key:?} of one line and up to {NAME_BYTES} bytes, among its first {MOST_LINES}"
            )
        };
        self.lines.get(key).ok_or_else(why)
    }
}

/// For the API of a chassis or a proxy.
pub(crate) fn credentials(name: &Name, text: impl Fn(&str) -> Option<String>) -> Credentials {
    let read = |key: &str| Some(Secret::new(format!("{key} in {name}"), text(key)?));
    let identity = read("tls.crt").zip(read("tls.key"));
    Credentials { ca: read("ca.crt"), token: read("token"), identity }
}
