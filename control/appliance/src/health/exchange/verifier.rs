//! Which certificates a probe accepts.

use std::sync::{Arc, LazyLock};

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tenbin_slice::HealthCheck;

use super::Failure;

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.into()
});

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` without `verify`. A signature by a key that nobody vouches for proves nothing either.
    roots: Option<Arc<RootCertStore>>,
    /// Those of `ca`, of which a server may present one as its own.
    listed: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn new(
        check: &HealthCheck,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Result<Self, Failure> {
        let pem = check.ca.as_deref().unwrap_or_default();
        let listed = Vec::from_iter(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        let roots = match check.ca {
            _ if !check.verify => None,
            Some(_) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(listed.iter().cloned());
                Some(roots.into())
            }
            None if SYSTEM_ROOTS.is_empty() => {
                return Err("the check has no `ca`, and the chassis has no CAs of its own".into());
            }
            None => Some(SYSTEM_ROOTS.clone()),
        };
        Ok(Self { roots, listed, algorithms })
    }
}

/// Whether all that is wrong is who signed it, or that it could sign others. Its dates are checked first.
fn lacks_only_an_issuer(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
        Error::InvalidCertificate(CertificateError::Other(other)) => {
            matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
        }
        _ => false,
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let (parsed, all) = (ParsedCertificate::try_from(own)?, self.algorithms.all);
            match verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, all) {
                Err(error) if lacks_only_an_issuer(&error) && self.listed.contains(own) => {}
                signed => signed?,
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let verify = |_| verify_tls12_signature(message, certificate, signature, &self.algorithms);
        self.roots.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let verify = |_| verify_tls13_signature(message, certificate, signature, &self.algorithms);
        self.roots.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
    use serde_json::json;

    use super::{super::tls::describe, *};

    #[test]
    fn a_certificate_that_is_listed_itself_needs_no_issuer_but_its_name_and_its_dates() {
        let algorithms =
            rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        // As `openssl req -x509` makes them.
        let self_signed = |until| {
            let mut params = CertificateParams::new(["shop.example".into()]).unwrap();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.not_after = date_time_ymd(until, 1, 1);
            params.self_signed(&KeyPair::generate().unwrap()).unwrap()
        };
        let [good, expired, stranger] = [4000, 2000, 4000].map(self_signed);
        let check = json!({"verify": true, "ca": good.pem() + &expired.pem()});
        let verifier = Verifier::new(&serde_json::from_value(check).unwrap(), algorithms);
        let verifier = verifier.ok().unwrap();
        for (certificate, name, refusal) in [
            (&good, "shop.example", None),
            (&good, "other.example", Some("the certificate is for another name")),
            (&expired, "shop.example", Some("the certificate has expired")),
            (&stranger, "shop.example", Some("the certificate is refused: CaUsedAsEndEntity")),
        ] {
            let name = name.try_into().unwrap();
            let found =
                verifier.verify_server_cert(certificate.der(), &[], &name, &[], UnixTime::now());
            assert_eq!(found.err().map(|error| describe(&error).0).as_deref(), refusal);
        }
    }
}
