//! Starts controllers, and asks them over HTTP and DNS.

use std::{net::IpAddr, process::Command};

use super::Cluster;
use crate::{Metrics, Process, binary, wait_for};

pub const ZONE: &str = "lb.example";
/// The first controller's port.
pub const DNS: u16 = 5301;
/// Where the controllers expect a secondary.
pub const SECONDARY: (&str, u16) = ("127.0.0.1", 5400);

impl Cluster {
    /// Replica `number` serves DNS on port 5300 + that, and HTTP on 9400 + that.
    pub fn start_controller(&self, number: u16) -> Process {
        self.start_controller_with(number, "")
    }

    /// `flags` are split at spaces.
    pub fn start_controller_with(&self, number: u16, flags: &str) -> Process {
        self.launch(self.host.command(binary("tenbin-controller")), number, flags)
    }

    /// The first, with all that it can log.
    pub fn start_verbose_controller(&self) -> Process {
        let mut controller = self.host.command(binary("tenbin-controller"));
        controller.env("TENBIN_LOG", "debug");
        self.launch(controller, 1, "")
    }

    fn launch(&self, mut controller: Command, number: u16, flags: &str) -> Process {
        controller.env("KUBECONFIG", self.folder.join("controller.kubeconfig"));
        controller.envs(Self::controller_settings(number));
        Process::start(
            controller.arg("run").args(flags.split_whitespace()),
            &self.folder.join(format!("controller{number}.log")),
        )
    }

    /// As variables, so that a flag overrides them.
    pub fn controller_settings(number: u16) -> [(&'static str, String); 7] {
        [
            ("TENBIN_ZONE", ZONE.into()),
            ("TENBIN_TTL_SECONDS", "2".into()),
            ("TENBIN_DRAIN_SECONDS", "1".into()),
            ("TENBIN_LEASE_SECONDS", "9".into()),
            ("TENBIN_SECONDARIES", format!("{}:{}", SECONDARY.0, SECONDARY.1)),
            ("TENBIN_DNS_LISTEN", format!("127.0.0.1:{}", 5300 + number)),
            ("TENBIN_HTTP_LISTEN", format!("127.0.0.1:{}", 9400 + number)),
        ]
    }

    /// The first controller's.
    pub fn metrics(&self) -> Metrics {
        Metrics(self.host.sh("curl -sS 127.0.0.1:9401/metrics") + "\n")
    }

    /// The first controller's answer, with its status code at the end.
    pub fn ask_controller(&self, path: &str) -> String {
        self.host.sh(&format!("curl -sw '%{{http_code}}' '127.0.0.1:9401{path}' || true"))
    }

    /// What a DNS server on the operator's host prints for dig's `arguments`.
    pub fn dig(&self, port: u16, arguments: &str) -> String {
        let mut dig = self.host.command("dig");
        dig.args(["@127.0.0.1", "+tries=1", "-p", &port.to_string()]).args(arguments.split(' '));
        String::from_utf8_lossy(&dig.output().expect("dig").stdout).into_owned()
    }

    /// The A and AAAA records of a name under the zone, in order.
    pub fn resolve(&self, port: u16, name: &str) -> Vec<IpAddr> {
        let answers = self.dig(port, &format!("+short {name}.{ZONE} A {name}.{ZONE} AAAA"));
        let mut addresses: Vec<_> = answers.lines().filter_map(|line| line.parse().ok()).collect();
        addresses.sort();
        addresses
    }

    /// Waits until a name has grown to this many addresses. It must lose none on the way.
    #[track_caller]
    pub fn await_addresses(&self, name: &str, count: usize) -> Vec<IpAddr> {
        let mut before = vec![];
        wait_for(&format!("{count} addresses for {name}"), || {
            let now = self.resolve(DNS, name);
            assert!(before.iter().all(|vip| now.contains(vip)), "{name}: {before:?}, then {now:?}");
            before.clone_from(&now);
            (now.len() == count).then_some(now)
        })
    }
}
