//! The authority that an administrator has named.

use std::net::SocketAddr;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use reqwest::Url;
use rustls::RootCertStore;
use tenbin_api::secrets::Secret;
use tenbin_site::{Invalid, Key};
use tenbin_slice::require;

use crate::Allowance;

#[derive(Clone, Debug, PartialEq)]
pub struct Authority {
    pub directory: String,
    /// An e-mail address.
    pub contact: Option<String>,
    /// In PEM, for the directory's own certificate. With none, the machine's authorities.
    pub ca: Option<String>,
    pub external_account: Option<ExternalAccount>,
    /// They should see names as the authority does. With none, the machine's.
    pub resolvers: Vec<SocketAddr>,
    pub allowance: Allowance,
}

/// RFC 8555, 7.3.4.
#[derive(Clone, Debug, PartialEq)]
pub struct ExternalAccount {
    pub key_id: String,
    /// In base64url, as authorities hand it out.
    pub key: Key,
}

/// One of [`Authority::resolvers`], which needs its port only if that is not 53.
pub fn resolver(text: &str) -> Result<SocketAddr, Invalid> {
    let with_port =
        text.parse().or_else(|_| text.parse().map(|address| SocketAddr::new(address, 53)));
    with_port.map_err(|_| Invalid::new("resolvers", format_args!("{text:?} is not an address")))
}

impl ExternalAccount {
    pub(crate) fn key_bytes(&self) -> Option<Vec<u8>> {
        let key = BASE64_URL_SAFE_NO_PAD.decode(self.key.0.trim().trim_end_matches('='));
        key.ok().filter(|key| !key.is_empty())
    }
}

impl Authority {
    pub fn validate(&self) -> Result<(), Invalid> {
        let is_url = Url::parse(&self.directory)
            .is_ok_and(|url| url.scheme() == "https" && url.username().is_empty());
        require!(is_url, "directory", "is not an HTTPS URL such as https://acme.example/directory");
        let is_address = |it: &String| {
            it.split('@').filter(|part| !part.is_empty()).count() == 2
                && it.bytes().all(|byte| byte.is_ascii_graphic() && !b",?".contains(&byte))
        };
        require!(self.contact.iter().all(is_address), "contact", "is not one e-mail address");
        let has_key = self.external_account.iter().all(|it| it.key_bytes().is_some());
        require!(has_key, "", "the external account's key is not in base64url");
        let roots = self.ca.iter().try_for_each(|_| self.roots().map(drop));
        roots.map_err(|why| Invalid::new("", why))
    }

    /// An address as an account's contact.
    pub(crate) fn contacts(&self) -> Vec<String> {
        Vec::from_iter(
            self.contact.iter().map(|it| format!("mailto:{}", it.trim_start_matches("mailto:"))),
        )
    }

    pub(crate) fn roots(&self) -> Result<RootCertStore, String> {
        let Some(pem) = &self.ca else {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            return Ok(roots);
        };
        Secret::new("the authority's CA", pem.clone()).roots().map_err(|error| error.to_string())
    }
}
