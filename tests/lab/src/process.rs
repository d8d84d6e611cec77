//! Other programs, run to their end or kept running.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    thread,
};

use nix::{
    sys::{
        signal::{Signal, kill},
        wait::{Id, WaitPidFlag, waitid},
    },
    unistd::Pid,
};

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
        command.stdout(file.try_clone().expect("a second handle")).stderr(file);
        let mut process = Self::start_unlogged(command);
        process.log = log.into();
        process
    }

    /// Its output goes where the command says.
    pub fn start_unlogged(command: &mut Command) -> Self {
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { child, log: PathBuf::new() }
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

    /// After `SIGSTOP`, every thread has stopped.
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.id().cast_signed());
        kill(pid, signal).expect("to signal our own child");
        // The other threads run on until the one that takes the signal gets a CPU.
        if signal == Signal::SIGSTOP {
            let changes = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
            waitid(Id::Pid(pid), changes).expect("to wait for our own child");
        }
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
