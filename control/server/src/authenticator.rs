//! Who a caller is: the API's certificate, its tokens and its client authorities.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use rustls::{
    RootCertStore, ServerConfig,
    client::verify_server_name,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{ParsedCertificate, WebPkiClientVerifier, danger::ClientCertVerifier},
};
use sha2::{Digest, Sha256};
use tenbin_api::secrets::{Secret, crypto};

use crate::{ApiSettings, Role};

pub const ALL_ROLES: &[Role] = &[Role::Read, Role::Write, Role::Peer];

/// What a caller may do. Every request that was let in has one among its extensions.
#[derive(Clone)]
pub struct Access {
    pub(crate) roles: Vec<Role>,
    /// `None` for all.
    labels: Option<BTreeSet<String>>,
}

impl Access {
    pub fn full() -> Self {
        Self { roles: ALL_ROLES.into(), labels: None }
    }

    pub fn covers(&self, label: &str) -> bool {
        self.labels.as_ref().is_none_or(|labels| labels.contains(label))
    }

    fn union(self, other: Self) -> Self {
        let labels = self.labels.zip(other.labels).map(|(these, those)| &these | &those);
        Self { roles: [self.roles, other.roles].concat(), labels }
    }
}

pub struct Authenticator {
    pub(crate) tls: Arc<ServerConfig>,
    proofs: Vec<(Proof, Access)>,
    settings: ApiSettings,
    /// Every file's text.
    files: Vec<Secret>,
}

enum Proof {
    /// Comparing hashes tells a guesser nothing by its timing.
    TokenHash([u8; 32]),
    Certificate(Arc<dyn ClientCertVerifier>, Option<ServerName<'static>>),
}

fn verifier(roots: RootCertStore) -> Result<Arc<dyn ClientCertVerifier>> {
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto());
    // A caller with no certificate may have a token, and otherwise gets a 401 that says why.
    Ok(builder.allow_unauthenticated().build()?)
}

impl Authenticator {
    pub fn read(settings: &ApiSettings) -> Result<Self> {
        Self::read_files(settings).context("api")
    }

    fn read_files(settings: &ApiSettings) -> Result<Self> {
        let mut files = vec![];
        let mut read = |path: &PathBuf| Secret::read(path).inspect(|file| files.push(file.clone()));
        let (chain, key) =
            (read(&settings.certificate)?.certificates()?, read(&settings.key)?.key()?);

        let further = settings.credentials.iter().map(|credential| {
            let roles = match credential.role {
                Role::Write => vec![Role::Read, Role::Write],
                role => vec![role],
            };
            let access = Access { roles, labels: credential.labels.clone() };
            (&credential.token_file, &credential.client_ca, credential.name.clone(), access)
        });
        let (mut proofs, mut all_roots) = (vec![], RootCertStore::empty());
        let main = (&settings.token_file, &settings.client_ca, None, Access::full());
        for (token_file, client_ca, name, access) in further.chain([main]) {
            if let Some(path) = token_file {
                let hash = |token| (Proof::TokenHash(Sha256::digest(token).into()), access.clone());
                proofs.extend(read(path)?.tokens()?.into_iter().map(hash));
            }
            if let Some(path) = client_ca {
                let (roots, name) =
                    (read(path)?.roots()?, name.map(ServerName::try_from).transpose()?);
                all_roots.extend(roots.roots.clone());
                proofs.push((Proof::Certificate(verifier(roots)?, name), access));
            }
        }

        let tls =
            ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        let tls = if all_roots.is_empty() {
            tls.with_no_client_auth()
        } else {
            tls.with_client_cert_verifier(verifier(all_roots)?)
        };
        let tls = tls.with_single_cert(chain, key).with_context(|| {
            format!(
                "{} does not go with {}",
                settings.key.display(),
                settings.certificate.display()
            )
        })?;
        Ok(Self { tls: tls.into(), proofs, settings: settings.clone(), files })
    }

    pub(crate) fn reread(&self) -> Result<Self> {
        Self::read(&self.settings)
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.settings == other.settings && self.files == other.files
    }

    /// All that the caller has proven. Each request asks afresh, so a revocation bites at once.
    pub(crate) fn access(&self, token: Option<&str>, chain: &[CertificateDer]) -> Option<Access> {
        let hash = token.map(|token| <[u8; 32]>::from(Sha256::digest(token)));
        let holds = |proof: &Proof| match (proof, chain.split_first()) {
            (Proof::TokenHash(known), _) => hash == Some(*known),
            (Proof::Certificate(authority, name), Some((own, intermediates))) => {
                let has = |name| {
                    ParsedCertificate::try_from(own).and_then(|c| verify_server_name(&c, name))
                };
                name.as_ref().is_none_or(|name| has(name).is_ok())
                    && authority.verify_client_cert(own, intermediates, UnixTime::now()).is_ok()
            }
            (Proof::Certificate(..), None) => false,
        };
        let proven = self.proofs.iter().filter(|(proof, _)| holds(proof));
        proven.map(|(_, access)| access.clone()).reduce(Access::union)
    }
}
