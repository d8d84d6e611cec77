//! A second nginx on the first backend, with a certificate for `shop.example`.

use std::fs;

use crate::{Authority, Lab, Process, unpacked, wait_until};

/// Its answer names the SNI and the version. `shop.pem` and `shop.key` are in the lab's folder.
pub struct TlsServer {
    /// In PEM.
    pub ca: String,
    _nginx: Process,
}

impl TlsServer {
    pub const PORT: u16 = 443;
    pub const TLS12_PORT: u16 = 444;
    /// Wants a PROXY header.
    pub const PROXIED_PORT: u16 = 445;
    /// Wants a PROXY header and no TLS, and passes gRPC on to the backend's port 2379.
    pub const PROXIED_GRPC_PORT: u16 = 446;

    pub fn start(lab: &Lab) -> Self {
        let (folder, host) = (lab.folder(), &lab.backends[0].host);
        Authority::new(&folder.join("shop-ca.pem")).issue(&folder.join("shop"), "shop.example");
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"));
        let answer = "return 200 'SNI <$ssl_server_name> $ssl_protocol';";
        let servers = [
            (Self::PORT, "ssl http2", answer),
            (Self::TLS12_PORT, "ssl", &format!("ssl_protocols TLSv1.2; {answer}")),
            (Self::PROXIED_PORT, "ssl proxy_protocol", answer),
            (
                Self::PROXIED_GRPC_PORT,
                "http2 proxy_protocol",
                "location / { grpc_pass 127.0.0.1:2379; }",
            ),
        ]
        .map(|(port, flags, body)| {
            format!("server {{ listen [::]:{port} ipv6only=off {flags}; {body} }}")
        });
        let config = format!(
            "daemon off; master_process off; user root; pid tls.pid;
             events {{ worker_connections 4096; }}
             http {{
                 access_log off; {}
                 ssl_certificate shop.pem; ssl_certificate_key shop.key; ssl_protocols TLSv1.3;
                 {}
             }}",
            temporary.concat(),
            servers.concat()
        );
        fs::write(folder.join("tls.conf"), config).expect("to write nginx's file");
        let mut nginx = host.command(unpacked("usr/sbin/nginx"));
        nginx.args(["-e", "stderr", "-c", "tls.conf", "-p"]).arg(folder);
        let nginx = Process::start(&mut nginx, &folder.join("tls.log"));
        wait_until("nginx", || host.listens_on(Self::PROXIED_GRPC_PORT));
        Self { ca: fs::read_to_string(folder.join("shop-ca.pem")).expect("the CA"), _nginx: nginx }
    }
}
