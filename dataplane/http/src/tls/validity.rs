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
    /// In seconds since 1970.
    pub not_before: u64,
    pub not_after: u64,
}

impl Validity {
    fn of(pair: &CertifiedKey) -> Option<Self> {
        let (_, leaf) = parse_x509_certificate(pair.cert.first()?).ok()?;
        let names = leaf.subject_alternative_name().ok().flatten();
        let name =
            names.into_iter().flat_map(|names| &names.value.general_names).find_map(|name| {
                if let GeneralName::DNSName(name) = name { Some(name.to_string()) } else { None }
            });
        let name = name.unwrap_or_else(|| leaf.subject().to_string()).chars().take(253).collect();
        let span = leaf.validity();
        let [not_before, not_after] =
            [span.not_before, span.not_after].map(|at| at.timestamp().try_into().unwrap_or(0));
        Some(Self { name, not_before, not_after })
    }
}
