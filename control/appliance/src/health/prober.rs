//! The threads that run the probes. Those that need TLS or HTTP/2 have one to themselves, so that
//! no number of them delays the plain ones.

use std::sync::{Arc, mpsc};

use anyhow::Result;
use mio::{Poll, Waker};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tenbin_forward::{Counter, ProbeSources};
use tenbin_server::Supervisor;

use super::{
    probe::{Probe, ProbeId},
    runner::Runner,
    schedule::{Command, Rate, Schedule, WAKER},
    sockets::SocketQuota,
    verdict::Verdict,
};

/// Left for the API and the state folder, however many backends are silent.
const RESERVED_FILES: u64 = 2048;

struct Limits {
    name: &'static str,
    /// The two threads' packets together fit a worker's budget for the kernel, 50,000 a second.
    rate: Rate,
    sockets_in_use: u64,
    nice: i32,
}

/// Its sockets fit Linux's ephemeral ports, of which each UDP probe takes one.
const PLAIN: Limits = Limits {
    name: "prober",
    rate: Rate { starts: 25_000, packets: 35_000 },
    sockets_in_use: 24_000,
    nice: 0,
};
/// It gives way to the other threads where they share a core.
const TLS: Limits = Limits {
    name: "prober-tls",
    rate: Rate { starts: 2000, packets: 15_000 },
    sockets_in_use: 4096,
    nice: 5,
};

#[derive(Clone, Copy)]
pub(super) enum Lane {
    Plain,
    Tls,
}

impl Lane {
    pub(super) fn of(probe: &Probe) -> Self {
        use tenbin_slice::ProbeProtocol::{Grpc, Https};
        if matches!(probe.check.protocol, Some(Https | Grpc)) { Self::Tls } else { Self::Plain }
    }
}

struct Thread {
    commands: mpsc::Sender<Command>,
    waker: Waker,
    attempts: Arc<Counter>,
}

impl Thread {
    fn start(
        supervisor: &Supervisor,
        (limits, files): (Limits, u64),
        verdicts: mpsc::Sender<(ProbeId, Verdict)>,
    ) -> Result<Self> {
        let poll = Poll::new()?;
        let (waker, attempts) = (Waker::new(poll.registry(), WAKER)?, Arc::<Counter>::default());
        let ((commands, inbox), counter) = (mpsc::channel(), attempts.clone());
        supervisor.spawn_thread(limits.name, move || {
            // On Linux this is the thread's own.
            rustix::process::nice(limits.nice)?;
            let quota = SocketQuota::new(files, limits.sockets_in_use);
            let runner = Runner::new(poll.registry().try_clone()?, quota, counter, verdicts);
            Ok(Schedule::new(runner, limits.rate).run(poll, &inbox)?)
        })?;
        Ok(Self { commands, waker, attempts })
    }
}

/// By lane.
pub(super) struct Prober([Thread; 2]);

impl Prober {
    /// Also returns each probe's verdict whenever it changes.
    pub(super) fn start(
        supervisor: &Supervisor,
    ) -> Result<(Self, mpsc::Receiver<(ProbeId, Verdict)>)> {
        let (_, limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?;
        let files = limit.saturating_sub(RESERVED_FILES).max(limit / 4);
        let for_tls = TLS.sockets_in_use.min(files / 4);
        let (verdicts, outbox) = mpsc::channel();
        let plain = Thread::start(supervisor, (PLAIN, files - for_tls), verdicts.clone())?;
        Ok((Self([plain, Thread::start(supervisor, (TLS, for_tls), verdicts)?]), outbox))
    }

    pub(super) fn send(&self, commands: impl IntoIterator<Item = (Lane, Command)>) {
        // A thread that has ended is reported by its supervisor.
        for (lane, command) in commands {
            let _ = self.0[lane as usize].commands.send(command);
        }
        self.0.iter().for_each(|thread| drop(thread.waker.wake()));
    }

    pub(super) fn set_sources(&self, sources: &ProbeSources) {
        self.send([Lane::Plain, Lane::Tls].map(|lane| (lane, Command::Sources(sources.clone()))));
    }

    pub(super) fn attempts(&self) -> u64 {
        self.0.iter().map(|thread| thread.attempts.get()).sum()
    }
}
