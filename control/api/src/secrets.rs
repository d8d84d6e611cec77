//! Tokens, certificates and keys, as both ends read them. No error quotes a file's content.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tenbin_slice::ReadError;

const FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{}: {reason}", origin.display())]
    Unusable { origin: PathBuf, reason: &'static str },
}

/// The text of a file, which is never shown.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    origin: PathBuf,
    text: String,
}

pub fn crypto() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

impl Secret {
    pub fn read(path: &Path) -> Result<Self, SecretError> {
        Ok(Self::new(path, tenbin_slice::read_text(path, FILE_BYTES)?))
    }

    /// `origin` names it in errors.
    pub fn new(origin: impl Into<PathBuf>, text: String) -> Self {
        Self { origin: origin.into(), text }
    }

    fn unusable(&self, reason: &'static str) -> SecretError {
        SecretError::Unusable { origin: self.origin.clone(), reason }
    }

    /// One on each line that is neither blank nor a comment, and at least one.
    pub fn tokens(&self) -> Result<Vec<&str>, SecretError> {
        let lines = self.text.lines().map(str::trim);
        let tokens: Vec<_> = lines.filter(|l| !l.is_empty() && !l.starts_with('#')).collect();
        if tokens.is_empty() {
            return Err(self.unusable("holds no token"));
        }
        if !tokens.iter().all(|token| token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(self.unusable("a token must be ASCII, with no spaces"));
        }
        Ok(tokens)
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, SecretError> {
        let parsed: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(self.text.as_bytes()).collect();
        let certificates = parsed.ok().filter(|certificates| !certificates.is_empty());
        certificates.ok_or_else(|| self.unusable("holds no certificate in PEM, or a damaged one"))
    }

    pub fn roots(&self) -> Result<RootCertStore, SecretError> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).map_err(|_| self.unusable("holds a damaged certificate"))?;
        }
        Ok(roots)
    }

    pub fn key(&self) -> Result<PrivateKeyDer<'static>, SecretError> {
        PrivateKeyDer::from_pem_slice(self.text.as_bytes())
            .map_err(|_| self.unusable("holds no unencrypted private key in PEM"))
    }
}
