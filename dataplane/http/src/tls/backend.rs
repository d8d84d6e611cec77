//! The proxy's side of a handshake with a backend, which is always verified.

use std::{
    io,
    sync::{Arc, LazyLock},
};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::SingleCertAndKey,
};
use tenbin_site::{AltName, BackendTls, hostname};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{CRYPTO, certified_key, roots};
use crate::wire::Wire;

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.into()
});

/// For an issuer, with these authorities or else the machine's own.
pub(crate) fn client_config(ca: Option<&str>) -> Result<ClientConfig, String> {
    let roots = ca.map_or_else(|| Ok(SYSTEM_ROOTS.clone()), |pem| roots(pem).map(Arc::new))?;
    let builder = ClientConfig::builder_with_provider(CRYPTO.clone());
    let builder = builder.with_safe_default_protocol_versions().map_err(|e| e.to_string())?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

pub(crate) struct Origination {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Origination {
    pub(crate) fn new(settings: &BackendTls) -> Result<Self, String> {
        let roots = match &settings.ca {
            Some(pem) => roots(pem)?.into(),
            None if SYSTEM_ROOTS.is_empty() => {
                return Err("it names no CA, and the machine has none of its own".into());
            }
            None => SYSTEM_ROOTS.clone(),
        };
        let verifier = Verifier { roots, names: settings.subject_alt_names.clone() };
        let builder = ClientConfig::builder_with_provider(CRYPTO.clone());
        let builder = builder.with_safe_default_protocol_versions().map_err(|e| e.to_string())?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config =
            match settings.client_certificate.as_ref().map(certified_key).transpose()? {
                Some(own) => {
                    builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own)))
                }
                None => builder.with_no_client_auth(),
            };
        // There is only one name to keep sessions for.
        config.resumption = Resumption::in_memory_sessions(32);
        let name =
            settings.hostname.clone().try_into().or(Err("`hostname` is not a server name"))?;
        Ok(Self { connector: Arc::new(config).into(), name })
    }

    /// `protocol` is offered by ALPN. A backend that ignores it is taken to speak it.
    pub(crate) async fn connect(
        &self,
        socket: TcpStream,
        protocol: Option<&str>,
    ) -> io::Result<Wire> {
        let connector = self.connector.with_alpn(protocol.into_iter().map(Vec::from).collect());
        connector.connect(self.name.clone(), socket).await.map(Wire::tls)
    }
}

/// The usual checks, but that BackendTLSPolicy's `subjectAltNames` may replace the server name.
#[derive(Debug)]
struct Verifier {
    roots: Arc<RootCertStore>,
    names: Vec<AltName>,
}

fn has_name(leaf: &webpki::EndEntityCert, name: &AltName) -> bool {
    match name {
        AltName::Uri { uri } => leaf.valid_uri_names().any(|own| own == uri),
        AltName::Hostname { hostname } => match ServerName::try_from(hostname.as_str()) {
            Ok(precise) => leaf.verify_is_valid_for_subject_name(&precise).is_ok(),
            Err(_) => leaf.valid_dns_names().any(|own| hostname::covers(hostname, own)),
        },
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        server_name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, all) =
            (ParsedCertificate::try_from(own)?, CRYPTO.signature_verification_algorithms.all);
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, all)?;
        if self.names.is_empty() {
            verify_server_name(&parsed, server_name)?;
        } else {
            let leaf =
                webpki::EndEntityCert::try_from(own).or(Err(CertificateError::BadEncoding))?;
            let found = self.names.iter().find(|name| has_name(&leaf, name));
            found.ok_or(CertificateError::NotValidForName)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(
            message,
            certificate,
            signed,
            &CRYPTO.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(
            message,
            certificate,
            signed,
            &CRYPTO.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        CRYPTO.signature_verification_algorithms.supported_schemes()
    }
}
