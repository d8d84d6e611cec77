//! Takes a probe from one attempt to the next, and reports its verdict. Each step returns when the
//! probe is next due.

use std::{
    net::SocketAddr,
    rc::Rc,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use mio::{Registry, Token};
use tenbin_forward::{Counter, Health, ProbeSources};
use tenbin_slice::Protocol;

use super::{
    attempt::{Attempt, Step},
    closed_ports::{Hosts, UdpPort},
    exchange::PORT_UNREACHABLE,
    probe::{Probe, ProbeId},
    sockets::{BoundSocket, SocketQuota},
    tenant::Tenant,
    verdict::{Outcome, Verdict},
};

const RETRY: Duration = Duration::from_millis(200);

pub(super) struct NewProbe {
    pub(super) id: ProbeId,
    pub(super) probe: Probe,
    /// For each of its targets, with direct return.
    pub(super) source_ports: Vec<(Protocol, u16)>,
    pub(super) health: Health,
}

pub(super) struct ProbeState {
    id: ProbeId,
    probe: Probe,
    source_ports: Vec<(Protocol, u16)>,
    verdict: Verdict,
    udp_port: Option<Rc<UdpPort>>,
    /// With the tenant whose sockets it has.
    attempt: Option<(Attempt, Tenant)>,
    /// Between attempts.
    kept: Option<BoundSocket>,
    began: Instant,
    next_start: Instant,
    last_packets: u64,
}

impl ProbeState {
    pub(super) fn is_under_way(&self) -> bool {
        self.attempt.is_some()
    }

    pub(super) fn expected_packets(&self) -> u64 {
        if self.is_under_way() { self.last_packets.max(1) } else { 1 }
    }

    fn sockets(&self) -> u64 {
        self.probe.targets().count() as u64
    }
}

pub(super) struct Runner {
    registry: Registry,
    quota: SocketQuota,
    hosts: Hosts,
    pub(super) sources: Option<ProbeSources>,
    attempts: Arc<Counter>,
    verdicts: mpsc::Sender<(ProbeId, Verdict)>,
}

impl Runner {
    pub(super) fn new(
        registry: Registry,
        quota: SocketQuota,
        attempts: Arc<Counter>,
        verdicts: mpsc::Sender<(ProbeId, Verdict)>,
    ) -> Self {
        Self { registry, quota, hosts: Hosts::default(), sources: None, attempts, verdicts }
    }

    pub(super) fn add(
        &mut self,
        NewProbe { id, probe, source_ports, health }: NewProbe,
    ) -> ProbeState {
        let (is_udp, now) = (probe.target.protocol == Protocol::Udp, Instant::now());
        ProbeState {
            id,
            udp_port: is_udp.then(|| self.hosts.port(&probe).into()),
            probe,
            source_ports,
            verdict: Verdict::pending(health),
            attempt: None,
            kept: None,
            began: now,
            next_start: now,
            last_packets: 0,
        }
    }

    pub(super) fn remove(&mut self, mut state: ProbeState) {
        self.end_attempt(&mut state);
        state.kept.inspect(|_| self.quota.release_kept());
        drop(state.udp_port);
        self.hosts.prune(&state.probe);
    }

    pub(super) fn begin(&mut self, state: &mut ProbeState, tenant: Tenant) -> Instant {
        state.began = Instant::now();
        match self.try_begin(state, tenant) {
            Ok(attempt) => {
                self.attempts.add(1);
                state.attempt.insert((attempt, tenant)).0.due()
            }
            Err(outcome) => {
                self.record(state, outcome);
                state.next_start
            }
        }
    }

    fn try_begin(&mut self, state: &mut ProbeState, tenant: Tenant) -> Result<Attempt, Outcome> {
        let (probe, udp_port) = (&state.probe, state.udp_port.as_ref());
        udp_port.inspect(|port| port.tenant.set(tenant));
        // Until then, each failure that counts towards `fall` must be a real one.
        let is_down = state.verdict.health == Health::Down;
        if is_down && udp_port.is_some_and(|port| port.awaits_its_turn(state.began)) {
            return Err(Outcome::Failed(PORT_UNREACHABLE.into()));
        }
        let mut kept = state.kept.take().inspect(|_| self.quota.release_kept());
        let source =
            self.sources.as_ref().and_then(|s| s.toward(probe.backend(), probe.target.address));
        // Just after a start, BGP may have yet to supply the route.
        let no_route = if state.verdict.is_tested { Outcome::Failed } else { Outcome::NotTried };
        let source = source.ok_or_else(|| no_route("no route over a working port".into()))?;
        if !self.quota.take(tenant, state.sockets()) {
            let reason = "cannot probe: this tenant's share of the open files is in use";
            return Err(Outcome::NotTried(reason.into()));
        }
        let open = |protocol| {
            let port = state.source_ports.iter().find(|(own, _)| *own == protocol);
            let source = SocketAddr::new(source, port.map_or(0, |&(_, port)| port));
            let open = || BoundSocket::open((protocol, source), &self.registry, Token(state.id));
            kept.take().filter(|kept| kept.source == source).map_or_else(open, Ok)
        };
        Attempt::begin(probe, udp_port, open).map_err(|error| {
            self.quota.release(tenant, state.sockets());
            Outcome::NotTried(format!("cannot probe: {error}").into())
        })
    }

    /// `delay` is how long an answer has waited for this.
    pub(super) fn advance(
        &mut self,
        state: &mut ProbeState,
        delay: Duration,
        now: Instant,
    ) -> Instant {
        let Some((attempt, _)) = &mut state.attempt else { return state.next_start };
        attempt.extend(delay);
        let (Step { outcome, is_over }, due) = (attempt.advance(now), attempt.due());
        outcome.into_iter().for_each(|outcome| self.record(state, outcome));
        if !is_over {
            return due;
        }
        let socket = self.end_attempt(state);
        state.kept = socket.filter(|socket| socket.reset().is_ok() && self.quota.keep());
        state.next_start
    }

    fn end_attempt(&mut self, state: &mut ProbeState) -> Option<BoundSocket> {
        let (attempt, tenant) = state.attempt.take()?;
        self.quota.release(tenant, state.sockets());
        state.last_packets = attempt.packets();
        attempt.into_socket()
    }

    fn record(&self, state: &mut ProbeState, outcome: Outcome) {
        let probe = &state.probe;
        let pause = match outcome {
            Outcome::NotTried(_) => RETRY,
            // Probes that began together spread over the interval from here on.
            _ if !state.verdict.is_tested => probe.interval().mul_f64(rand::random()),
            _ => probe.jittered_interval(),
        };
        state.next_start = state.began + pause;
        let verdict = state.verdict.after(outcome, &probe.check);
        if verdict != state.verdict {
            state.verdict = verdict.clone();
            let _ = self.verdicts.send((state.id, verdict));
        }
    }
}
