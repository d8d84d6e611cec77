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

use crate::{ApiSettings, Certificate, Role, Usage, caller::quoted};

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

    pub fn covers_all(&self) -> bool {
        self.labels.is_none()
    }

    fn union(self, other: Self) -> Self {
        let labels = self.labels.zip(other.labels).map(|(these, those)| &these | &those);
        Self { roles: [self.roles, other.roles].concat(), labels }
    }
}

pub struct Authenticator {
    pub(crate) tls: Arc<ServerConfig>,
    pub(crate) certificate: Certificate,
    proofs: Vec<(Proof, Access)>,
    settings: ApiSettings,
    /// Every file's text.
    files: Vec<Secret>,
}

enum Proof {
    /// Comparing hashes tells a guesser nothing by its timing. It comes with the token's name.
    TokenHash([u8; 32], String),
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
        let certificate = Certificate::read(&chain)
            .with_context(|| settings.certificate.display().to_string())?;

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
                let (file, name) = (read(path)?, path.file_name().unwrap_or_default().display());
                let tokens = file.tokens()?;
                proofs.extend(tokens.iter().zip(1..).map(|(token, number)| {
                    let number = if tokens.len() > 1 { format!(" {number}") } else { "".into() };
                    let name = format!("token{number} of {}", quoted(&name.to_string()));
                    (Proof::TokenHash(Sha256::digest(token).into(), name), access.clone())
                }));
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
        Ok(Self { tls: tls.into(), certificate, proofs, settings: settings.clone(), files })
    }

    pub(crate) fn reread(&self) -> Result<Self> {
        Self::read(&self.settings)
    }

    fn about_certificate(&self, verdict: Result<()>) -> Result<()> {
        verdict.context(self.settings.certificate.display().to_string()).context("api")
    }

    /// What will keep callers out. It stops no start, since forwarding needs no API.
    pub fn check_certificate(&self) -> Result<()> {
        let (own, listen) = (&self.certificate, self.settings.listen.ip());
        let verdicts =
            [own.check_dates(), own.check_address(listen), own.check_usage(Usage::Server(listen))];
        self.about_certificate(verdicts.into_iter().collect())
    }

    /// A certificate that has expired in place must not keep a token from being revoked.
    pub(crate) fn check_replaces(&self, old: &Self) -> Result<()> {
        let usage = Usage::Server(self.settings.listen.ip());
        match self.certificate == old.certificate {
            true => Ok(()),
            // It lets nobody in, so its names are no guide.
            false if old.certificate.check_address(old.settings.listen.ip()).is_err() => {
                self.check_certificate()
            }
            false => {
                self.about_certificate(self.certificate.check_replaces(&old.certificate, usage))
            }
        }
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.settings == other.settings && self.files == other.files
    }

    /// All that the caller has proven, and by what. Each request asks afresh, so a revocation bites
    /// at once.
    pub(crate) fn access(
        &self,
        token: Option<&str>,
        chain: &[CertificateDer],
    ) -> Option<(Access, String)> {
        let hash = token.map(|token| <[u8; 32]>::from(Sha256::digest(token)));
        let holds = |proof: &Proof| match (proof, chain.split_first()) {
            (Proof::TokenHash(known, _), _) => hash == Some(*known),
            (Proof::Certificate(authority, name), Some((own, intermediates))) => {
                let has = |name| {
                    ParsedCertificate::try_from(own).and_then(|c| verify_server_name(&c, name))
                };
                name.as_ref().is_none_or(|name| has(name).is_ok())
                    && authority.verify_client_cert(own, intermediates, UnixTime::now()).is_ok()
            }
            (Proof::Certificate(..), None) => false,
        };
        let proven = Vec::from_iter(self.proofs.iter().filter(|(proof, _)| holds(proof)));
        let names = proven.iter().map(|(proof, _)| match proof {
            Proof::TokenHash(_, name) => name.clone(),
            Proof::Certificate(..) => {
                let holder = Certificate::read(chain).map(|it| it.holder()).unwrap_or_default();
                format!("certificate {}", quoted(&holder))
            }
        });
        let names = Vec::from_iter(BTreeSet::from_iter(names)).join(" and ");
        Some((proven.iter().map(|(_, access)| access.clone()).reduce(Access::union)?, names))
    }
}
