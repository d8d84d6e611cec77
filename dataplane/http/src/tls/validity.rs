//! A listener's certificate, and how long it lasts.

use std::sync::Arc;

use rustls::sign::CertifiedKey;
use tenbin_site::{Certificate, unix_seconds};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use super::certified_key;

/// It is parsed once, and not for each handshake.
#[derive(Debug)]
pub(crate) struct ServerCertificate {
    pub(crate) pair: Arc<CertifiedKey>,
    pub(crate) validity: Option<Validity>,
}

impl ServerCertificate {
    pub(crate) fn new(pair: &Certificate) -> Result<Self, String> {
        let pair = certified_key(pair)?;
        Ok(Self { validity: Validity::of(&pair), pair: pair.into() })
    }

    pub(super) fn is_current(&self) -> bool {
        self.validity.as_ref().is_some_and(|it| unix_seconds() <= it.not_after)
    }
}

#[derive(Clone, Debug)]
pub struct Validity {
    /// Its first DNS name, or else its subject.
    pub name: String,
    /// Its first hundred DNS names.
    pub names: Vec<String>,
    /// In seconds since 1970.
    pub not_before: u64,
    pub not_after: u64,
}

fn shortened(name: &str) -> String {
    name.chars().take(253).collect()
}

impl Validity {
    fn of(pair: &CertifiedKey) -> Option<Self> {
        let (_, leaf) = parse_x509_certificate(pair.cert.first()?).ok()?;
        let names = leaf.subject_alternative_name().ok().flatten();
        let names =
            names.into_iter().flat_map(|names| &names.value.general_names).filter_map(|name| {
                if let GeneralName::DNSName(name) = name { Some(shortened(name)) } else { None }
            });
        let names = Vec::from_iter(names.take(100));
        let name = names.first().cloned().unwrap_or_else(|| shortened(&leaf.subject().to_string()));
        let span = leaf.validity();
        let [not_before, not_after] =
            [span.not_before, span.not_after].map(|at| at.timestamp().try_into().unwrap_or(0));
        Some(Self { name, names, not_before, not_after })
    }
}
