//! Pebble as an ACME authority, with a name server that it and its clients ask.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{Authority, Host, Process, output_of, unpacked, wait_for, wait_until};

pub struct Pebble {
    pub address: SocketAddr,
    pub resolver: SocketAddr,
    folder: PathBuf,
    process: Process,
    dns: Process,
}

#[derive(Default)]
pub struct PebbleOptions<'a> {
    /// Fields of its configuration, besides the usual.
    pub config: Value,
    /// The share of good nonces that it refuses, in percent.
    pub bad_nonces: u8,
    /// For dnsmasq, which has all of `example`.
    pub dns_flags: &'a [&'a str],
}

impl Pebble {
    pub const EAB_KEY_ID: &str = "platform";
    pub const EAB_KEY: &str = "YW4gSE1BQyBrZXkgdGhhdCBubyBsb2cgbWF5IHNob3c_Pz8-Pj4";

    /// A configuration for certificates that last so long.
    pub fn lasting(seconds: u64) -> Value {
        json!({"profiles": {"default": {"validityPeriod": seconds}}})
    }

    /// Its own certificate is from `authority`. It writes the root of those that it issues to
    /// `pebble-root.pem`.
    pub fn start(
        (host, ip): (Option<&Host>, IpAddr),
        (folder, authority): (&Path, &Authority),
        options: PebbleOptions,
    ) -> Self {
        let [address, management, resolver] =
            [14000, 15000, 8053].map(|port| SocketAddr::new(ip, port));
        authority.issue(&folder.join("pebble"), ip);
        fs::write(folder.join("hosts"), "").expect("a file");
        let mut dns = Host::or_here(host, "dnsmasq");
        dns.args("--no-daemon --conf-file= --no-resolv --no-hosts --bind-interfaces --local=/example/ --cache-size=0".split(' '));
        dns.arg(format!("--listen-address={ip}")).arg(format!("--port={}", resolver.port()));
        dns.arg(format!("--addn-hosts={}", folder.join("hosts").display())).args(options.dns_flags);
        let dns = Process::start(&mut dns, &folder.join("dnsmasq.log"));

        let mut config = json!({
            "listenAddress": address, "managementListenAddress": management, "httpPort": 80,
            "certificate": "pebble.pem", "privateKey": "pebble.key", "keyAlgorithm": "ecdsa",
            "externalAccountMACKeys": {Self::EAB_KEY_ID: Self::EAB_KEY},
        });
        options
            .config
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(name, it)| config[name] = it.clone());
        fs::write(folder.join("pebble.json"), json!({"pebble": config}).to_string())
            .expect("a file");
        let mut pebble = Host::or_here(host, unpacked("pebble"));
        pebble.current_dir(folder).args([
            "-config",
            "pebble.json",
            "-strict",
            "-dnsserver",
            &resolver.to_string(),
        ]);
        pebble.env("PEBBLE_VA_NOSLEEP", "1").env("PEBBLE_AUTHZREUSE", "0");
        pebble.env("PEBBLE_WFE_NONCEREJECT", options.bad_nonces.to_string());
        let process = Process::start(&mut pebble, &folder.join("pebble.log"));
        let get = |url: String| {
            let mut curl = Host::or_here(host, "curl");
            curl.args(["--silent", "--fail", "--cacert"]).arg(folder.join("ca.pem")).arg(url);
            curl
        };
        wait_until("Pebble", || {
            get(format!("https://{address}/dir")).output().is_ok_and(|it| it.status.success())
        });
        let root = output_of(&mut get(format!("https://{management}/roots/0")));
        fs::write(folder.join("pebble-root.pem"), root + "\n").expect("a file");
        wait_for("the name server", || dns.log().contains("read ").then_some(()));
        Self { address, resolver, folder: folder.into(), process, dns }
    }

    pub fn directory(&self) -> String {
        format!("https://{}/dir", self.address)
    }

    pub fn root(&self) -> PathBuf {
        self.folder.join("pebble-root.pem")
    }

    /// All the addresses that names have from now on.
    pub fn point(&self, records: &[(&str, IpAddr)]) {
        let lines: String =
            records.iter().map(|(name, address)| format!("{address} {name}\n")).collect();
        fs::write(self.folder.join("hosts"), lines).expect("a file");
        let reads = || self.dns.log().matches("read ").count();
        let before = reads();
        self.dns.signal(Signal::SIGHUP);
        wait_until("the name server to read its file", || reads() > before);
    }

    /// How many lines of its log have this text.
    pub fn count(&self, text: &str) -> usize {
        self.process.log().matches(text).count()
    }

    pub fn orders(&self) -> usize {
        self.count("Added order")
    }

    pub fn certificates(&self) -> usize {
        self.count("Issued certificate")
    }
}
