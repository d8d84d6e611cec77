//! A network namespace.

use std::{
    ffi::OsStr,
    fs::File,
    net::UdpSocket,
    os::fd::AsRawFd,
    process::{Command, Stdio},
    sync::Arc,
    thread,
};

use nix::sched::{CloneFlags, setns, unshare};

use crate::{PATIENCE, output_of, plan::Family};

/// Addresses work at once, and no host filters by the reverse path or holds back ICMP errors.
const PREPARE: &str = "
    sysctl -qw net.ipv6.conf.all.accept_dad=0 net.ipv6.conf.default.accept_dad=0
    sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0
    sysctl -qw net.ipv4.ip_forward=0 net.ipv4.icmp_ratemask=0
    ip link set lo up";

#[derive(Clone)]
pub struct Host(Arc<File>);

impl Default for Host {
    fn default() -> Self {
        let create = || {
            unshare(CloneFlags::CLONE_NEWNET).expect("the lab needs root: use the scripts");
            File::open("/proc/thread-self/ns/net").expect("the new namespace")
        };
        let host = Self(thread::spawn(create).join().expect("a namespace").into());
        host.sh(PREPARE);
        host
    }
}

impl Host {
    /// What `nsenter --net=` and `ip link set netns` take.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// The process is killed when the thread that starts it ends.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.path()));
        command.args(["setpriv", "--pdeathsig", "KILL"]).arg(program).stdin(Stdio::null());
        // Tests must not go through a developer's proxy.
        command.env("no_proxy", "*").env("NO_PROXY", "*");
        command
    }

    /// The same, or with no host for a test on loopback.
    pub(crate) fn or_here(host: Option<&Self>, program: impl AsRef<OsStr>) -> Command {
        if let Some(host) = host {
            return host.command(program);
        }
        let mut command = Command::new("setpriv");
        command
            .args(["--pdeathsig", "KILL"])
            .arg(program)
            .stdin(Stdio::null())
            .env("no_proxy", "*");
        command
    }

    /// Runs a script that must succeed, and returns what it printed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        output_of(self.command("sh").args(["-ec", script]))
    }

    /// Runs `work` in the namespace. Sockets that it opens stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            setns(&*self.0, CloneFlags::CLONE_NEWNET).expect("to enter the namespace");
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join())
            .unwrap_or_else(|e| std::panic::resume_unwind(e))
    }

    /// Joins two hosts with a veth pair. Checksums are finished in software, since DPDK's virtual
    /// ports would pass on unfinished ones.
    pub fn wire(&self, name: &str, other: &Self, other_name: &str, mtu: u16) {
        let peer = format!("peer name {other_name} mtu {mtu} netns {}", other.path());
        self.sh(&format!("ip link add {name} mtu {mtu} type veth {peer}"));
        for (host, name) in [(self, name), (other, other_name)] {
            host.sh(&format!("ethtool -K {name} tx off; ip link set {name} up"));
        }
    }

    /// Keeps the kernel from answering on an interface that `net_af_packet` will use.
    pub fn leave_to_dpdk(&self, name: &str) {
        self.sh(&format!(
            "sysctl -qw net.ipv6.conf.{name}.disable_ipv6=1; nft add table netdev quiet
             nft 'add chain netdev quiet {name} {{ type filter hook ingress device {name} priority 0; policy drop; }}'"
        ));
    }

    /// Adds an nftables rule at a hook, such as `input`, until [`unfilter`](Self::unfilter).
    #[track_caller]
    pub fn filter(&self, hook: &str, rule: &str) {
        let chain = format!("add chain inet lab {hook} {{ type filter hook {hook} priority 0; }}");
        let script = format!("add table inet lab; {chain}; add rule inet lab {hook} {rule}");
        output_of(self.command("nft").arg(script));
    }

    pub fn unfilter(&self) {
        self.sh("nft delete table inet lab");
    }

    /// On a port of the kernel's choosing. Its reads give up after [`PATIENCE`].
    pub fn udp_socket(&self, family: Family) -> UdpSocket {
        let any = if family == Family::V4 { "0.0.0.0:0" } else { "[::]:0" };
        let socket = self.enter(|| UdpSocket::bind(any)).expect("a socket");
        socket.set_read_timeout(Some(PATIENCE)).expect("a timeout");
        socket
    }

    pub fn listens_on(&self, port: u16) -> bool {
        !self.sh(&format!("ss -Hltn sport = :{port}")).is_empty()
    }
}
