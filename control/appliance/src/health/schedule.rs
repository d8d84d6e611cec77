//! One thread's `mio` loop: when each probe's work is due, and whose comes first.

use std::{
    collections::BTreeSet,
    io,
    sync::mpsc::{self, TryRecvError},
    thread,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use mio::{Events, Poll, Token};
use tenbin_forward::ProbeSources;

use super::{
    fair_queue::FairQueue,
    probe::ProbeId,
    runner::{NewProbe, ProbeState, Runner},
    tenant::Tenant,
};

const TURNS_PER_SECOND: u64 = 100;
/// Sockets and timers are looked at no more often, so that one wake-up serves many probes.
const TURN: Duration = Duration::from_millis(1000 / TURNS_PER_SECOND);
const EVENTS_PER_TURN: usize = 16_384;
pub(super) const WAKER: Token = Token(usize::MAX);

pub(super) enum Command {
    Start(NewProbe, Tenant),
    /// Another tenant calls for the probe too.
    Share(ProbeId),
    Stop(ProbeId),
    Sources(ProbeSources),
}

/// The most in a second.
#[derive(Clone, Copy)]
pub(super) struct Rate {
    pub(super) starts: u64,
    /// That come back, by what each probe's last attempt drew.
    pub(super) packets: u64,
}

struct Scheduled {
    state: ProbeState,
    tenant: Tenant,
    timer: Option<Instant>,
    /// It is in `steps`.
    is_queued: bool,
}

pub(super) struct Schedule {
    runner: Runner,
    rate: Rate,
    probes: HashMap<ProbeId, Scheduled>,
    timers: BTreeSet<(Instant, ProbeId)>,
    /// Attempts that can go on, and since when if an answer is waiting. Charged by time.
    steps: FairQueue<(ProbeId, Option<Instant>)>,
    /// Probes that are due. Charged by packets.
    starts: FairQueue<ProbeId>,
}

impl Schedule {
    pub(super) fn new(runner: Runner, rate: Rate) -> Self {
        let (probes, timers) = Default::default();
        Self { runner, rate, probes, timers, steps: FairQueue::new(), starts: FairQueue::new() }
    }

    pub(super) fn run(
        mut self,
        mut poll: Poll,
        commands: &mpsc::Receiver<Command>,
    ) -> io::Result<()> {
        let (mut events, mut next_turn) = (Events::with_capacity(EVENTS_PER_TURN), Instant::now());
        loop {
            thread::sleep(next_turn.saturating_duration_since(Instant::now()));
            match poll.poll(&mut events, self.idle_time()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            let now = Instant::now();
            next_turn = now + TURN;
            events.iter().for_each(|event| self.queue_step(event.token().0, Some(now)));
            loop {
                match commands.try_recv() {
                    Ok(command) => self.execute(command, now),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(()),
                }
            }
            self.fire_timers(now);
            self.take_steps(Instant::now() + TURN);
            self.start_attempts();
        }
    }

    fn idle_time(&self) -> Option<Duration> {
        if !(self.steps.is_idle() && self.starts.is_idle()) {
            return Some(Duration::ZERO);
        }
        self.timers.first().map(|(due, _)| due.saturating_duration_since(Instant::now()))
    }

    fn execute(&mut self, command: Command, now: Instant) {
        match command {
            Command::Start(new, tenant) => {
                let (id, state) = (new.id, self.runner.add(new));
                self.probes.insert(id, Scheduled { state, tenant, timer: None, is_queued: false });
                self.set_timer(id, now);
            }
            Command::Share(id) => {
                self.probes.entry(id).and_modify(|scheduled| scheduled.tenant = Tenant::SHARED);
            }
            Command::Stop(id) => {
                let Some(Scheduled { state, timer, .. }) = self.probes.remove(&id) else { return };
                timer.map(|due| self.timers.remove(&(due, id)));
                self.runner.remove(state);
            }
            Command::Sources(sources) => self.runner.sources = Some(sources),
        }
    }

    /// Call this when the probe has left its queue.
    fn set_timer(&mut self, id: ProbeId, due: Instant) {
        let Some(scheduled) = self.probes.get_mut(&id) else { return };
        scheduled.is_queued = false;
        scheduled.timer.replace(due).map(|old| self.timers.remove(&(old, id)));
        self.timers.insert((due, id));
    }

    fn queue_step(&mut self, id: ProbeId, ready_since: Option<Instant>) {
        let Some(scheduled) = self.probes.get_mut(&id) else { return };
        if scheduled.state.is_under_way() && !std::mem::replace(&mut scheduled.is_queued, true) {
            self.steps.push(scheduled.tenant, (id, ready_since));
        }
    }

    fn fire_timers(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.timers.pop_first();
            let Some(scheduled) = self.probes.get_mut(&id) else { continue };
            scheduled.timer = None;
            if scheduled.state.is_under_way() {
                self.queue_step(id, None);
            } else {
                self.starts.push(scheduled.tenant, id);
            }
        }
    }

    /// Stops at `limit`, so that work which turns up meanwhile gets its place in the queue.
    fn take_steps(&mut self, limit: Instant) {
        let mut now = Instant::now();
        while now < limit
            && let Some((tenant, (id, ready_since))) = self.steps.pop()
        {
            let Some(scheduled) = self.probes.get_mut(&id) else { continue };
            let delay = ready_since.map_or(Duration::ZERO, |since| now - since);
            let due = self.runner.advance(&mut scheduled.state, delay, now);
            self.set_timer(id, due);
            let began = std::mem::replace(&mut now, Instant::now());
            self.steps.charge(tenant, (now - began).as_micros().try_into().unwrap_or(0));
        }
    }

    fn start_attempts(&mut self) {
        let (mut starts, mut packets) = (0, 0);
        while starts < self.rate.starts / TURNS_PER_SECOND
            && packets < self.rate.packets / TURNS_PER_SECOND
            && let Some((tenant, id)) = self.starts.pop()
        {
            let Some(scheduled) = self.probes.get_mut(&id) else { continue };
            let due = self.runner.begin(&mut scheduled.state, scheduled.tenant);
            let cost = scheduled.state.expected_packets();
            self.set_timer(id, due);
            self.starts.charge(tenant, cost);
            (starts, packets) = (starts + 1, packets + cost);
        }
    }
}
