//! A listener's side of the handshake: its certificates, its clients' and its tickets.

use std::sync::{Arc, LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, HandshakeKind, ServerConfig, ServerConnection,
    SignatureScheme,
    client::{danger::HandshakeSignatureValid, verify_server_name},
    crypto::aws_lc_rs::Ticketer,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ClientHello, NoServerSessionStorage, ParsedCertificate, ProducesTickets,
        ResolvesServerCert, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
};
use tenbin_site::{Listener, Protocol};

use super::{CRYPTO, Scope, ServerCertificate, Validity, roots};
use crate::{Managed, tenant};

/// Its keys never leave the process, and change every six hours.
static TICKETER: LazyLock<Arc<dyn ProducesTickets>> =
    LazyLock::new(|| Ticketer::new().expect("random numbers"));

pub(crate) struct Termination {
    pub(crate) config: Arc<ServerConfig>,
    /// The site, and what it asks of clients.
    pub(crate) scope: Scope,
    /// Of the certificates that its document has.
    pub(crate) validities: Vec<Validity>,
    /// The authorities, and whether a client may do without them.
    clients: Option<(Arc<dyn ClientCertVerifier>, bool)>,
}

/// What a connection's requests need of its handshake.
pub(crate) struct Session {
    /// Empty if the client gave none.
    pub(crate) server_name: Box<str>,
    pub(crate) scope: Scope,
    /// The client's, if it was verified, as RFC 9440 writes it.
    pub(crate) certificate: Option<String>,
}

impl Termination {
    /// With the certificates of `earlier` if it is given, and all else from the listener.
    pub(crate) fn new(
        site: &str,
        listener: &Listener,
        managed: &Arc<Managed>,
        earlier: Option<&Self>,
    ) -> Result<Self, String> {
        let (certificates, validities): (Arc<dyn ResolvesServerCert>, _) = match earlier {
            Some(earlier) => (earlier.config.cert_resolver.clone(), earlier.validities.clone()),
            None => {
                let own = Certificates::new(listener)?;
                let validities = own.0.iter().filter_map(|it| it.validity.clone()).collect();
                let (tenant, managed) = (tenant(site).into(), managed.clone());
                match listener.acme {
                    true => (Arc::new(Ordered { tenant, managed, own }), validities),
                    false => (Arc::new(own), validities),
                }
            }
        };
        let mut clients = None;
        if let Some(asked) = &listener.client_certificates {
            let roots = roots(asked.ca.as_deref().unwrap_or_default())?;
            let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), CRYPTO.clone());
            clients = Some((builder.build().map_err(|error| error.to_string())?, asked.optional));
        }
        let builder = ServerConfig::builder_with_provider(CRYPTO.clone());
        let builder = builder.with_safe_default_protocol_versions().map_err(|e| e.to_string())?;
        let mut config = match clients.clone() {
            None => builder.with_no_client_auth(),
            Some((verifier, false)) => builder.with_client_cert_verifier(verifier),
            Some((verifier, true)) => {
                builder.with_client_cert_verifier(Arc::new(Lenient(verifier)))
            }
        }
        .with_cert_resolver(certificates);
        let scope = Scope::new(site, &listener.client_certificates);
        config.ticketer = Arc::new(Tickets(scope));
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 1;
        if listener.protocol == Protocol::Https {
            config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        }
        Ok(Self { config: config.into(), scope, validities, clients })
    }

    /// After the handshake. `None` if the client must go after all.
    pub(crate) fn session(&self, server_name: &str, tls: &ServerConnection) -> Option<Session> {
        let mut certificate = None;
        if let Some((verifier, is_optional)) = &self.clients {
            // A ticket may have outlived the certificate in it.
            let is_checked = !is_optional && tls.handshake_kind() != Some(HandshakeKind::Resumed);
            let chain = tls.peer_certificates().and_then(<[_]>::split_first);
            let verified = chain.filter(|(own, rest)| {
                is_checked || verifier.verify_client_cert(own, rest, UnixTime::now()).is_ok()
            });
            certificate = verified.map(|(own, _)| format!(":{}:", BASE64_STANDARD.encode(own)));
            if certificate.is_none() && !is_optional {
                return None;
            }
        }
        Some(Session { server_name: server_name.into(), scope: self.scope, certificate })
    }
}

#[derive(Debug)]
struct Certificates(Vec<ServerCertificate>);

impl Certificates {
    fn new(listener: &Listener) -> Result<Self, String> {
        let pairs = listener.certificates.iter().flatten().enumerate().map(|(index, pair)| {
            ServerCertificate::new(pair).map_err(|why| format!("certificates[{index}]: {why}"))
        });
        pairs.collect::<Result<_, _>>().map(Self)
    }
}

impl ResolvesServerCert for Certificates {
    /// The first of those that the client can use, and by preference one that has its name and has
    /// not expired.
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        if let [only] = &self.0[..] {
            return Some(only.pair.clone());
        }
        let name = hello.server_name().and_then(|name| ServerName::try_from(name).ok());
        let has_name = |it: &&ServerCertificate| {
            let leaf = it.pair.end_entity_cert().and_then(ParsedCertificate::try_from).ok();
            leaf.zip(name.as_ref())
                .is_some_and(|(leaf, name)| verify_server_name(&leaf, name).is_ok())
        };
        let schemes = hello.signature_schemes();
        let mut usable = self.0.iter().filter(|it| it.pair.key.choose_scheme(schemes).is_some());
        let current = usable.clone().filter(|it| it.is_current()).find(has_name);
        let best = current.or_else(|| usable.clone().find(has_name)).or_else(|| usable.next());
        best.map(|it| it.pair.clone())
    }
}

/// Those that the proxy has ordered for a tenant.
#[derive(Debug)]
struct Ordered {
    tenant: String,
    managed: Arc<Managed>,
    /// For names that have no current one.
    own: Certificates,
}

impl ResolvesServerCert for Ordered {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().map(|name| name.trim_end_matches('.'));
        let ordered = name.and_then(|name| self.managed.certificate(&self.tenant, name));
        let ordered = ordered.filter(|it| self.own.0.is_empty() || it.is_current());
        ordered.map(|it| it.pair.clone()).or_else(|| self.own.resolve(hello))
    }
}

/// A ticket resumes only in the scope that issued it.
#[derive(Debug)]
struct Tickets(Scope);

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        TICKETER.lifetime()
    }

    fn encrypt(&self, plain: &[u8]) -> Option<Vec<u8>> {
        TICKETER.encrypt(&[&self.0.0, plain].concat())
    }

    fn decrypt(&self, cipher: &[u8]) -> Option<Vec<u8>> {
        TICKETER.decrypt(cipher)?.strip_prefix(&self.0.0).map(Vec::from)
    }
}

/// Asks for a certificate, and takes any whose key the client has. It is verified afterwards.
#[derive(Debug)]
struct Lenient(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for Lenient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
