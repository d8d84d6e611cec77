//! A backend: nginx, echo servers and, on request, dnsmasq.

use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
};

use crate::{
    Host, Process,
    plan::{Family, Net, VIP, VIPS},
    servers::Servers,
    unpacked, wait_until,
};

/// The commands that the manual gives for setting up a backend in this mode.
pub fn documented_setup(mode: &str) -> String {
    let manual = include_str!("../../../docs/forwarding-modes.md");
    let commands_under = |heading: &str| {
        let (_, section) = manual.split_once(&format!("# {heading}\n")).expect("the heading");
        let (_, block) = section.split_once("```sh\n").expect("a block of commands");
        block.split_once("```").expect("the block's end").0
    };
    let [v4, v6] = VIPS.hosts(VIP);
    // GUE hands its packets to the IPIP devices.
    let base = if mode == "gue" { commands_under("ipip") } else { "" };
    format!(
        "VIP4={v4} VIP6={v6}\n{}{base}{}",
        commands_under("Direct return"),
        commands_under(mode)
    )
}

pub struct Backend {
    /// Its host number, with which it greets echo clients and answers HTTP and DNS.
    pub number: u8,
    pub host: Host,
    net: Net,
    folder: PathBuf,
    processes: Vec<Process>,
    servers: Servers,
}

impl Backend {
    /// `files` is the folder that nginx serves and takes uploads into.
    pub(crate) fn start(host: Host, net: Net, number: u8, modes: &[&str], files: &Path) -> Self {
        let folder = files.join(format!("backend{number}"));
        fs::create_dir(&folder).expect("a folder");
        let mut backend =
            Self { number, host, net, folder, processes: vec![], servers: Servers::default() };
        let (host, servers) = (&backend.host, &backend.servers);

        let mut addresses = net.hosts(number).to_vec();
        for &mode in modes.iter().filter(|&&mode| mode != "nat") {
            if matches!(mode, "l2" | "vxlan") {
                host.sh(&documented_setup(mode));
            } else {
                // Not every kernel has these tunnels; the QEMU tests use one that does.
                servers.decapsulate(host, mode);
                host.sh(&VIPS
                    .hosts(VIP)
                    .map(|vip| format!("ip address replace {vip} dev lo\n"))
                    .concat());
            }
            addresses.splice(2.., VIPS.hosts(VIP));
        }
        servers.tcp_echo(host, number);
        net.hosts(number)
            .into_iter()
            .for_each(|address| servers.udp_greeting(host, address, number));
        addresses.into_iter().for_each(|address| servers.udp_echo(host, address));
        backend.start_nginx(files);
        backend
    }

    pub fn address(&self, family: Family) -> IpAddr {
        self.net.host(family, self.number)
    }

    /// Makes `/health` answer 204 or 503.
    pub fn set_healthy(&self, is_healthy: bool) {
        let marker = self.folder.with_file_name(format!("sick{}", self.number));
        if marker.exists() == is_healthy {
            if is_healthy { fs::remove_file(marker) } else { fs::write(marker, "") }
                .expect("a marker");
        }
    }

    fn start_nginx(&mut self, files: &Path) {
        let (number, files) = (self.number, files.display());
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"));
        let config = format!(
            "daemon off; master_process off; user root; pid nginx.pid; events {{}}
             http {{
                 access_log off; client_max_body_size 0; sendfile on; {}
                 server {{
                     listen 80; listen [::]:80; listen 8080; listen [::]:8080;
                     location / {{ return 200 'backend{number} $remote_addr\\n'; }}
                     location /client {{ return 200 '$http_x_forwarded_for\\n'; }}
                     location /health {{ if (-f {files}/sick{number}) {{ return 503; }} return 204; }}
                     location /files/ {{ alias {files}/; dav_methods PUT; }}
                 }}
             }}",
            temporary.concat()
        );
        fs::write(self.folder.join("nginx.conf"), config).expect("to write nginx's file");
        let mut nginx = self.host.command(unpacked("usr/sbin/nginx"));
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(&self.folder);
        self.processes.push(Process::start(&mut nginx, &self.folder.join("nginx.log")));
        wait_until("nginx", || self.host.listens_on(8080));
    }

    /// Serves the TXT record `whoami.example`.
    pub fn start_dns(&mut self) {
        let mut dnsmasq = self.host.command("dnsmasq");
        dnsmasq.args(["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"]);
        dnsmasq.arg(format!("--txt-record=whoami.example,backend{}", self.number));
        self.processes.push(Process::start(&mut dnsmasq, &self.folder.join("dnsmasq.log")));
        wait_until("dnsmasq", || self.host.listens_on(53));
    }

    pub(crate) fn start_websocket_echo(&self) {
        self.servers.websocket_echo(&self.host);
    }

    pub fn start_iperf(&mut self) {
        let log = self.folder.join("iperf3.log");
        self.processes.push(Process::start(self.host.command("iperf3").arg("--server"), &log));
        wait_until("iperf3", || self.host.listens_on(5201));
    }
}
