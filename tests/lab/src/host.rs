//! A network namespace, and the processes in it.

use std::{
    ffi::OsStr,
    fs::File,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
    thread,
};

use nix::{
    sched::{CloneFlags, setns, unshare},
    sys::signal::{Signal, kill},
    unistd::Pid,
};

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

    pub fn listens_on(&self, port: u16) -> bool {
        !self.sh(&format!("ss -Hltn sport = :{port}")).is_empty()
    }
}

/// What a command that must succeed prints, trimmed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    assert!(
        output.status.success(),
        "{command:?}: {}{}",
        text(&output.stdout),
        text(&output.stderr)
    );
    text(&output.stdout)
}

/// A process that is killed when dropped. Its log is printed if that happens in a panic.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::create(log).expect("a log file");
        let child = command.stdout(file.try_clone().expect("a second handle")).stderr(file).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("{command:?}: {error}")),
            log: log.into(),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// `field` is one of the kernel's, such as `VmHWM` for the peak.
    pub fn memory_mib(&self, field: &str) -> f64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.id())).expect("a file");
        let value =
            status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
        value.and_then(|kibibytes| kibibytes.parse::<f64>().ok()).expect("the field") / 1024.0
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id().cast_signed()), signal).expect("to signal our own child");
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("to wait for our own child")
    }

    pub fn wait(&mut self) -> ExitStatus {
        crate::wait_for("a process to end", || self.exit_status())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if thread::panicking() {
            let log = self.log();
            let tail = log.lines().skip(log.lines().count().saturating_sub(40));
            eprintln!("--- {}\n{}", self.log.display(), tail.collect::<Vec<_>>().join("\n"));
        }
    }
}
