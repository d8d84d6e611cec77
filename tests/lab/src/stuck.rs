//! Threads of a `tenbind` that stop while the rest of it runs.

use std::fs;

use nix::{
    sys::{
        ptrace,
        wait::{WaitPidFlag, waitpid},
    },
    unistd::Pid,
};

use crate::{Chassis, wait_until};

/// The threads go on when this is dropped.
pub struct Stuck(Vec<Pid>);

impl Stuck {
    #[track_caller]
    pub fn thread(chassis: &Chassis, name: &str) -> Self {
        let stuck = Self::threads(chassis, |other| other == name);
        assert!(!stuck.0.is_empty(), "tenbind has no thread named {name}");
        stuck
    }

    /// Those whose names are chosen.
    pub fn threads(chassis: &Chassis, is_chosen: impl Fn(&str) -> bool) -> Self {
        let threads = fs::read_dir(format!("/proc/{}/task", chassis.process.id()));
        let stopped = threads.expect("its threads").flatten().filter_map(|thread| {
            let read = |name| fs::read_to_string(thread.path().join(name)).ok();
            read("comm").filter(|name| is_chosen(name.trim()))?;
            // One that sleeps holds none of the allocator's locks.
            wait_until("the thread to sleep", || read("stat").is_none_or(|s| s.contains(") S ")));
            let id = Pid::from_raw(thread.file_name().to_str()?.parse().ok()?);
            // A pool's thread may just have ended.
            ptrace::seize(id, ptrace::Options::empty()).ok()?;
            let stop = ptrace::interrupt(id).and_then(|()| waitpid(id, Some(WaitPidFlag::__WALL)));
            stop.expect("the thread to stop");
            Some(id)
        });
        Self(stopped.collect())
    }
}

impl Drop for Stuck {
    fn drop(&mut self) {
        self.0.iter().for_each(|&thread| _ = ptrace::detach(thread, None));
    }
}
