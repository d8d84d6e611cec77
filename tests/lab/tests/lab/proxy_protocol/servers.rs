//! Servers that read a header, set up as the manual says.

use std::{fs, path::PathBuf};

use serde_json::Value;
use tenbin_lab::{
    Backend, Lab, Process,
    plan::{Family::V4, NAT},
    unpacked, wait_until,
};

use super::proxied;

pub(super) const HAPROXY_HTTP: u16 = 8084;
pub(super) const UNBOUND: u16 = 8053;

/// Each one's number is its port on the backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Server {
    /// Greets at once, and echoes the header too.
    Echo = 7,
    /// Answers a request with the addresses that it was told.
    Nginx = 8081,
    /// Once it has a header, passes the stream to the echo server behind the same in text. So it
    /// speaks first, but only after the header.
    Haproxy = 8083,
}

impl Server {
    pub(super) const ALL: [Self; 3] = [Self::Echo, Self::Nginx, Self::Haproxy];

    /// The first backend's nginx has port 80.
    pub(super) fn vip_port(self, backend: &Backend) -> u16 {
        let port = match self {
            Self::Nginx => 80,
            Self::Echo => 81,
            Self::Haproxy => 82,
        };
        port + 100 * u16::from(backend.number - 11)
    }

    pub(super) fn listeners(backend: &Backend) -> [Value; 3] {
        Self::ALL.map(|server| proxied("TCP", server.vip_port(backend), backend, server as u16))
    }
}

/// The manual's block for a program, with this port and the lab's NAT address.
fn documented(program: &str, port: u16) -> String {
    let manual = include_str!("../../../../../docs/proxy-protocol.md");
    let (_, rest) = manual.split_once(&format!("```{program}\n")).unwrap();
    let block = rest.split_once("```").unwrap().0;
    block.replace("8443", &port.to_string()).replace("203.0.113.1", &NAT.host(V4, 1).to_string())
}

/// `flags` end with the one that names the file.
fn start(lab: &Lab, backend: &Backend, program: &str, flags: &[&str], config: String) -> Process {
    let folder: PathBuf = lab.folder().join(format!("{program}{}", backend.number));
    fs::create_dir(&folder).and_then(|()| fs::write(folder.join("config"), config)).unwrap();
    let mut command = backend.host.command(unpacked(&format!("usr/sbin/{program}")));
    command.current_dir(&folder).args(flags).arg("config");
    Process::start(&mut command, &folder.join("log"))
}

/// The backend has the echo server already.
pub(super) fn start_nginx_and_haproxy(lab: &Lab, backend: &Backend) -> [Process; 2] {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"));
    let nginx = format!(
        "daemon off; master_process off; user root; pid nginx.pid; events {{}}
         http {{
             access_log off; client_max_body_size 0; {}
             server {{
                 {}
                 location / {{ return 200 'PROXY $remote_addr $proxy_protocol_server_addr $remote_port $proxy_protocol_server_port\\n'; }}
                 location /files/ {{ alias {}/; dav_methods PUT; }}
             }}
         }}",
        temporary.concat(),
        documented("nginx", Server::Nginx as u16),
        lab.folder().display()
    );
    let haproxy = format!(
        "global\n nbthread 1\n maxconn 100
         defaults\n timeout connect 60s\n timeout client 120s\n timeout server 120s
         listen echo\n {} server echo 127.0.0.1:7 send-proxy
         frontend health\n mode http\n {} http-request return status 200\n",
        documented("haproxy", Server::Haproxy as u16),
        documented("haproxy", HAPROXY_HTTP)
    );
    let processes = [
        start(lab, backend, "nginx", &["-e", "stderr", "-p", ".", "-c"], nginx),
        start(lab, backend, "haproxy", &["-db", "-f"], haproxy),
    ];
    for port in [Server::Nginx as u16, Server::Haproxy as u16, HAPROXY_HTTP] {
        wait_until("nginx and HAProxy", || backend.host.listens_on(port));
    }
    processes
}

/// It has the TXT record `whoami.example`, asks no other server, and logs who asks it.
pub(super) fn start_unbound(lab: &Lab, backend: &Backend) -> Process {
    let config = format!(
        r#"server:
           {}
           username: ""
           chroot: ""
           directory: ""
           pidfile: ""
           use-syslog: no
           log-queries: yes
           module-config: iterator
           access-control: 0.0.0.0/0 allow
           access-control: ::/0 allow
           local-zone: . static
           local-data: "whoami.example TXT unbound"
        "#,
        documented("unbound", UNBOUND)
    );
    let unbound = start(lab, backend, "unbound", &["-d", "-c"], config);
    wait_until("Unbound", || backend.host.listens_on(UNBOUND));
    unbound
}
