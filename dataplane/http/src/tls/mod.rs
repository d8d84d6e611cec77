//! TLS on both sides, from a site's PEM.

mod backend;
mod listener;
mod validity;

use std::sync::{Arc, LazyLock};

use rustls::{
    RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde::Serialize;
use sha2::{Digest, Sha256};
use tenbin_site::Certificate;

pub use self::validity::Validity;
pub(crate) use self::{
    backend::{Origination, client_config},
    listener::{Session, Termination},
    validity::ServerCertificate,
};

static CRYPTO: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());

/// Stands for a site and some of its settings, which nothing may be shared across.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scope([u8; 16]);

impl Scope {
    pub(crate) fn new(site: &str, settings: impl Serialize) -> Self {
        let hash = Sha256::digest(serde_json::to_vec(&(site, settings)).expect("plain data"));
        Self(std::array::from_fn(|index| hash[index]))
    }
}

// No error here quotes the text, which may be a key in the wrong field.

fn chain(pem: &str) -> Option<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    parsed.ok().filter(|chain| !chain.is_empty())
}

fn roots(pem: &str) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    let (_, damaged) = roots.add_parsable_certificates(chain(pem).unwrap_or_default());
    let is_whole = damaged == 0 && !roots.is_empty();
    is_whole.then_some(roots).ok_or("the CA has no certificate in PEM, or a damaged one".into())
}

fn certified_key(pair: &Certificate) -> Result<CertifiedKey, String> {
    let chain = pair.certificate.as_deref().and_then(chain);
    let chain = chain.ok_or("the certificate is not in PEM, or is damaged")?;
    let key =
        pair.key.as_ref().and_then(|key| PrivateKeyDer::from_pem_slice(key.0.as_bytes()).ok());
    let key = key.ok_or("the key is not an unencrypted private key in PEM")?;
    CertifiedKey::from_der(chain, key, &CRYPTO).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => "the key does not go with the certificate".into(),
        rustls::Error::General(_) => {
            "the key is not RSA of 2048 bits or more, ECDSA or Ed25519".into()
        }
        error => format!("the certificate is unusable: {error}"),
    })
}
