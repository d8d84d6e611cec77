//! The thread that runs every probe, on one `mio` loop.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    io,
    net::SocketAddr,
    sync::{
        Arc,
        mpsc::{self, TryRecvError},
    },
    thread,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use mio::{Events, Poll, Token, Waker};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tenbin_forward::{Counter, Health, ProbeSources};
use tenbin_server::Supervisor;

use super::{
    attempt::{Attempt, BoundSocket},
    probe::{Probe, ProbeId},
    verdict::{Outcome, Verdict},
};

/// Sockets and timers are looked at no more often, so that one wake-up serves many probes.
const TURN: Duration = Duration::from_millis(10);
/// 25,000 a second, which the taps' rings and budgets can carry.
const STARTS_PER_TURN: usize = 250;
const RETRY: Duration = Duration::from_millis(200);
/// Left for the API and the state folder, however many backends are silent.
const RESERVED_FILES: u64 = 2048;
/// With fewer left, no probe keeps its socket between attempts.
const SPARE_SOCKETS: u64 = 4096;
const WAKER: Token = Token(usize::MAX);

pub(super) enum Command {
    Start { id: ProbeId, probe: Probe, source_port: u16, health: Health },
    Stop(ProbeId),
    Sources(ProbeSources),
}

pub(super) struct Prober {
    commands: mpsc::Sender<Command>,
    waker: Waker,
    attempts: Arc<Counter>,
}

impl Prober {
    /// Also returns each probe's verdict whenever it changes.
    pub(super) fn start(
        supervisor: &Supervisor,
    ) -> anyhow::Result<(Self, mpsc::Receiver<(ProbeId, Verdict)>)> {
        let (_, files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, files, files)?;
        let poll = Poll::new()?;
        let (waker, attempts) = (Waker::new(poll.registry(), WAKER)?, Arc::<Counter>::default());
        let ((commands, inbox), (verdicts, outbox)) = (mpsc::channel(), mpsc::channel());
        let schedule = Schedule {
            poll,
            probes: HashMap::default(),
            timers: BinaryHeap::new(),
            sources: None,
            free_sockets: files.saturating_sub(RESERVED_FILES).max(files / 4),
            attempts: attempts.clone(),
            verdicts,
        };
        supervisor.spawn_thread("prober", move || Ok(schedule.run(&inbox)?))?;
        Ok((Self { commands, waker, attempts }, outbox))
    }

    pub(super) fn send(&self, commands: impl IntoIterator<Item = Command>) {
        // A prober that has ended is reported by its supervisor.
        commands.into_iter().for_each(|command| drop(self.commands.send(command)));
        let _ = self.waker.wake();
    }

    pub(super) fn attempts(&self) -> u64 {
        self.attempts.get()
    }
}

struct Scheduled {
    probe: Probe,
    source_port: u16,
    verdict: Verdict,
    attempt: Option<Attempt>,
    /// Between attempts.
    bound: Option<BoundSocket>,
    began: Instant,
    /// The attempt's deadline, or else the start of the next.
    due: Instant,
}

struct Schedule {
    poll: Poll,
    probes: HashMap<ProbeId, Scheduled>,
    /// One that is not its probe's `due` any more is skipped.
    timers: BinaryHeap<Reverse<(Instant, ProbeId)>>,
    sources: Option<ProbeSources>,
    free_sockets: u64,
    attempts: Arc<Counter>,
    verdicts: mpsc::Sender<(ProbeId, Verdict)>,
}

impl Schedule {
    fn run(mut self, commands: &mpsc::Receiver<Command>) -> io::Result<()> {
        let (mut events, mut next_turn) =
            (Events::with_capacity(16 * STARTS_PER_TURN), Instant::now());
        loop {
            thread::sleep(next_turn.saturating_duration_since(Instant::now()));
            let wake_at = self.timers.peek().map(|&Reverse((due, _))| due);
            let timeout = wake_at.map(|at| at.saturating_duration_since(Instant::now()));
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            let now = Instant::now();
            // Answers come before timers, so that our own lateness fails nobody.
            for event in &events {
                let id = event.token().0;
                let outcome =
                    self.probes.get_mut(&id).and_then(|Scheduled { attempt, probe, .. }| {
                        attempt.as_mut()?.advance(probe, event.is_error())
                    });
                outcome.into_iter().for_each(|outcome| self.conclude(id, outcome));
            }
            loop {
                match commands.try_recv() {
                    Ok(command) => self.execute(command),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(()),
                }
            }
            next_turn = now + TURN;
            self.fire_timers(now);
        }
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::Start { id, probe, source_port, health } => {
                let (verdict, now) = (Verdict::pending(health), Instant::now());
                let scheduled = Scheduled {
                    probe,
                    source_port,
                    verdict,
                    attempt: None,
                    bound: None,
                    began: now,
                    due: now,
                };
                self.probes.insert(id, scheduled);
                self.timers.push(Reverse((now, id)));
            }
            Command::Stop(id) => {
                let has_socket = |old: Scheduled| old.attempt.is_some() || old.bound.is_some();
                self.free_sockets += u64::from(self.probes.remove(&id).is_some_and(has_socket));
            }
            Command::Sources(sources) => self.sources = Some(sources),
        }
    }

    fn fire_timers(&mut self, now: Instant) {
        let mut starts = 0;
        while starts < STARTS_PER_TURN
            && let Some(&Reverse((due, id))) = self.timers.peek().filter(|timer| timer.0.0 <= now)
        {
            self.timers.pop();
            let Some(scheduled) = self.probes.get(&id).filter(|s| s.due == due) else { continue };
            let outcome = match &scheduled.attempt {
                Some(attempt) => Some(attempt.time_out(&scheduled.probe)),
                None => {
                    starts += 1;
                    self.begin(id, now).err()
                }
            };
            outcome.into_iter().for_each(|outcome| self.conclude(id, outcome));
        }
    }

    fn begin(&mut self, id: ProbeId, now: Instant) -> Result<(), Outcome> {
        let Some(scheduled) = self.probes.get_mut(&id) else { return Ok(()) };
        let probe = &scheduled.probe;
        scheduled.began = now;
        let bound = scheduled.bound.take();
        self.free_sockets += u64::from(bound.is_some());
        if self.free_sockets == 0 {
            return Err(Outcome::NotTried(
                "cannot probe: the limit on open files is too low".into(),
            ));
        }
        let source =
            self.sources.as_ref().and_then(|s| s.toward(probe.backend(), probe.target.address));
        // Just after a start, BGP may have yet to supply the route.
        let no_route =
            if scheduled.verdict.is_tested { Outcome::Failed } else { Outcome::NotTried };
        let source = source.ok_or_else(|| no_route("no route over a working port".into()))?;
        let source = SocketAddr::new(source, scheduled.source_port);
        let open = || BoundSocket::open(probe, source, self.poll.registry(), Token(id));
        let bound = bound.filter(|bound| bound.source == source).map_or_else(open, Ok);
        let attempt = bound.and_then(|bound| Attempt::begin(probe, bound));
        scheduled.attempt =
            Some(attempt.map_err(|e| Outcome::NotTried(format!("cannot probe: {e}").into()))?);
        scheduled.due = now + probe.timeout();
        self.timers.push(Reverse((scheduled.due, id)));
        self.free_sockets -= 1;
        self.attempts.add(1);
        Ok(())
    }

    fn conclude(&mut self, id: ProbeId, outcome: Outcome) {
        let Some(scheduled) = self.probes.get_mut(&id) else { return };
        let probe = &scheduled.probe;
        if let Some(attempt) = scheduled.attempt.take() {
            let has_plenty = self.free_sockets > SPARE_SOCKETS;
            scheduled.bound = has_plenty.then(|| attempt.disconnect(probe)).flatten();
            self.free_sockets += u64::from(scheduled.bound.is_none());
        }
        let pause = match outcome {
            Outcome::NotTried(_) => RETRY,
            // Probes that began together spread over the interval from here on.
            _ if !scheduled.verdict.is_tested => probe.interval().mul_f64(rand::random()),
            _ => probe.jittered_interval(),
        };
        scheduled.due = Instant::now().max(scheduled.began + pause);
        self.timers.push(Reverse((scheduled.due, id)));
        let verdict = scheduled.verdict.after(outcome, &probe.check);
        if verdict != scheduled.verdict {
            scheduled.verdict = verdict.clone();
            let _ = self.verdicts.send((id, verdict));
        }
    }
}
