//! A certificate authority.

use std::{fs, ops::Range, path::Path, time::SystemTime};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Writes its certificate to `path`.
    pub fn new(path: &Path) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, path.display().to_string());
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().expect("a key"));
        let issuer = issuer.expect("a certificate");
        fs::write(path, issuer.pem()).expect("to write the certificate");
        Self(issuer)
    }

    /// Writes `STEM.pem` and `STEM.key`, for a DNS name or an address.
    pub fn issue(&self, stem: &Path, name: impl ToString) {
        self.sign(stem, &CertificateParams::new([name.to_string()]).expect("a valid name"));
    }

    /// The same for a time.
    pub fn issue_for(&self, stem: &Path, name: impl ToString, dates: Range<SystemTime>) {
        let mut params = CertificateParams::new([name.to_string()]).expect("a valid name");
        (params.not_before, params.not_after) = (dates.start.into(), dates.end.into());
        self.sign(stem, &params);
    }

    fn sign(&self, stem: &Path, params: &CertificateParams) {
        let key = KeyPair::generate().expect("a key");
        let certificate = params.signed_by(&key, &self.0).expect("a certificate");
        fs::write(stem.with_extension("pem"), certificate.pem()).expect("to write the certificate");
        fs::write(stem.with_extension("key"), key.serialize_pem()).expect("to write the key");
    }
}
