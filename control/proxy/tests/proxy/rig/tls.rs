//! Certificates, and both ends of TLS.

use std::{net::TcpStream, sync::Arc};

use rustls::{
    ClientConfig, ClientConnection, ServerConfig, StreamOwned, server::WebPkiClientVerifier,
};
use serde_json::{Value, json};
use tenbin_api::secrets::{Secret, crypto};

use super::{HTTPS, Peer, Rig};

impl Rig {
    fn secret(&self, name: &str) -> Secret {
        Secret::read(&self.path(name)).unwrap()
    }

    /// A new one each time, as a site has it. Its files are `STEM.pem` and `STEM.key`.
    pub(crate) fn certificate(&self, stem: &str, name: &str) -> Value {
        self.authority.issue(&self.path(stem), name);
        self.pair(stem)
    }

    pub(crate) fn pair(&self, stem: &str) -> Value {
        json!({"certificate": self.read(&format!("{stem}.pem")), "key": self.read(&format!("{stem}.key"))})
    }

    pub(crate) fn https(&self, stem: &str, hostname: &str) -> Value {
        let certificates = [self.certificate(stem, hostname)];
        json!({"name": stem, "port": HTTPS, "protocol": "HTTPS", "hostname": hostname, "certificates": certificates})
    }

    /// With the certificate of this stem, if one is given.
    pub(crate) fn client_config(&self, own: Option<&str>) -> ClientConfig {
        let builder =
            ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        let builder =
            builder.unwrap().with_root_certificates(self.secret("ca.pem").roots().unwrap());
        let Some(stem) = own else { return builder.with_no_client_auth() };
        let [chain, key] = ["pem", "key"].map(|kind| self.secret(&format!("{stem}.{kind}")));
        builder.with_client_auth_cert(chain.certificates().unwrap(), key.key().unwrap()).unwrap()
    }

    pub(crate) fn server_config(&self, stem: &str, wants_client: bool) -> ServerConfig {
        let builder =
            ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        let roots = self.secret("ca.pem").roots().unwrap().into();
        let clients = WebPkiClientVerifier::builder_with_provider(roots, crypto()).build().unwrap();
        let clients = if wants_client { clients } else { WebPkiClientVerifier::no_client_auth() };
        let [chain, key] = ["pem", "key"].map(|kind| self.secret(&format!("{stem}.{kind}")));
        let builder = builder.unwrap().with_client_cert_verifier(clients);
        builder.with_single_cert(chain.certificates().unwrap(), key.key().unwrap()).unwrap()
    }

    /// `inspect` sees the connection after its handshake. An error is that of the handshake.
    pub(crate) fn shake_hands(
        mut socket: TcpStream,
        name: &str,
        config: &Arc<ClientConfig>,
        inspect: impl FnOnce(&ClientConnection),
    ) -> Result<Peer, String> {
        let mut tls =
            ClientConnection::new(config.clone(), name.to_owned().try_into().unwrap()).unwrap();
        while tls.is_handshaking() {
            tls.complete_io(&mut socket).map_err(|error| error.to_string())?;
        }
        inspect(&tls);
        Ok(Peer::wrapping(socket, |socket| StreamOwned::new(tls, socket)))
    }

    pub(crate) fn connect_with(
        &self,
        name: &str,
        config: &Arc<ClientConfig>,
    ) -> Result<Peer, String> {
        Self::shake_hands(TcpStream::connect(self.at(HTTPS)).unwrap(), name, config, |_| {})
    }

    pub(crate) fn connect_tls(&self, name: &str) -> Result<Peer, String> {
        self.connect_with(name, &self.client_config(None).into())
    }
}
