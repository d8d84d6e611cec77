//! A probe's TLS handshake. Each is a full one, so that each sees the certificate.

use std::sync::{Arc, LazyLock};

use rustls::{
    CertificateError, ClientConfig, Error, NamedGroup,
    client::Resumption,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::ServerName,
};
use tenbin_slice::{HealthCheck, ProbeProtocol};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{Failure, verifier::Verifier};
use crate::health::probe::Probe;

static CRYPTO: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let mut provider = aws_lc_rs::default_provider();
    // A probe has no secret to keep. A server that insists can still ask for the costlier exchange.
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    provider.into()
});

pub(super) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
    probe: &Probe,
    stream: S,
) -> Result<TlsStream<S>, Failure> {
    // An address is verified, but not sent as SNI (RFC 6066, section 3).
    let name = match probe.check.server_name() {
        Some(name) => ServerName::try_from(name.to_owned()).or(Err("`host` is no server name"))?,
        None => probe.target.address.into(),
    };
    let connector = TlsConnector::from(Arc::new(config(&probe.check)?));
    connector.connect(name, stream).await.map_err(|error| match error.kind() {
        std::io::ErrorKind::UnexpectedEof => "closed during the TLS handshake".into(),
        _ => error.into(),
    })
}

/// It costs little beside a handshake, so none is kept.
fn config(check: &HealthCheck) -> Result<ClientConfig, Failure> {
    let builder = ClientConfig::builder_with_provider(CRYPTO.clone());
    let builder = builder.with_safe_default_protocol_versions().map_err(|e| describe(&e))?;
    let verifier = Arc::new(Verifier::new(check, CRYPTO.signature_verification_algorithms)?);
    let mut config =
        builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    let is_grpc = check.protocol == Some(ProbeProtocol::Grpc);
    config.alpn_protocols = vec![if is_grpc { "h2" } else { "http/1.1" }.into()];
    config.resumption = Resumption::disabled();
    Ok(config)
}

pub(super) fn describe(error: &Error) -> Failure {
    use CertificateError::*;
    match error {
        // The library's own text for these quotes the certificate.
        Error::InvalidCertificate(error) => match error {
            UnknownIssuer => "the certificate is from an unknown CA",
            NotValidForName | NotValidForNameContext { .. } => {
                "the certificate is for another name"
            }
            Expired | ExpiredContext { .. } => "the certificate has expired",
            NotValidYet | NotValidYetContext { .. } => "the certificate is not valid yet",
            BadSignature => "the certificate has a bad signature",
            InvalidPurpose | InvalidPurposeContext { .. } => "the certificate is not for a server",
            Other(error) => return Failure(format!("the certificate is refused: {error}").into()),
            _ => "the certificate is malformed or uses an unknown algorithm",
        }
        .into(),
        Error::InvalidMessage(_) => "the answer is not TLS".into(),
        Error::AlertReceived(alert) => Failure(format!("the server sent TLS's {alert:?}").into()),
        Error::PeerIncompatible(why) => {
            Failure(format!("the server's TLS is unfit: {why:?}").into())
        }
        _ => "the server broke the rules of TLS".into(),
    }
}
