//! The thread that makes records of the workers' events, and gives each output a copy.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use tenbin_forward::{EndCause, FlowSummary, Phase};
use tenbin_worker::{FlowLogEvent, FlowLogKind};
use tokio::sync::oneshot;

use super::{
    Setup,
    duties::Duties,
    listings::Listings,
    output::Outputs,
    record::{EndReason, Event, Record},
    wall_clock::WallClock,
};
use crate::{config, tables::Sharing};

const POLL: Duration = Duration::from_millis(5);
/// From each worker in a turn.
const BATCH: usize = 2048;
/// A flood can keep the log's threads busy, and must not keep a beat from its CPU.
const NICENESS: i32 = 5;

/// Each is answered once it has been carried out.
pub(super) enum Request {
    Configure(Option<config::FlowLog>, oneshot::Sender<()>),
    Close(oneshot::Sender<()>),
}

pub(super) struct Collector {
    setup: Setup,
    settings: Option<config::FlowLog>,
    outputs: Outputs,
    listings: Listings,
    duties: Duties,
    /// What `duties` last followed.
    sharing: Arc<Sharing>,
    wall_clock: WallClock,
    /// So that records share their labels' names.
    labels: BTreeSet<Arc<str>>,
    /// As the workers had last counted them.
    lost_events: u64,
}

impl Collector {
    pub(super) fn new(chassis: &str, setup: Setup) -> Self {
        Self {
            outputs: Outputs::new(chassis, setup.counters.clone()),
            setup,
            settings: None,
            listings: Listings::new(),
            duties: Duties::default(),
            sharing: Arc::default(),
            wall_clock: WallClock::default(),
            labels: BTreeSet::new(),
            lost_events: 0,
        }
    }

    pub(super) fn run(
        mut self,
        settings: Option<config::FlowLog>,
        inbox: &Receiver<Request>,
    ) -> Result<()> {
        // The outputs' threads inherit it.
        let _ = rustix::process::nice(NICENESS);
        self.configure(settings)?;
        loop {
            let pause = if self.settings.is_some() { self.turn() } else { Duration::MAX };
            match inbox.recv_timeout(pause) {
                Ok(Request::Configure(settings, _reply)) => {
                    self.turn();
                    if self.settings.is_none() {
                        // Those moves were before the log's time.
                        self.listings.next.labels.clear();
                    }
                    // A new file or collector has heard of none of the open flows.
                    self.listings.next.own_flows |= self.configure(settings)?;
                }
                Ok(Request::Close(_reply)) => break self.close(),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Ok(())
    }

    /// Returns whether records now go somewhere new.
    fn configure(&mut self, settings: Option<config::FlowLog>) -> Result<bool> {
        self.setup.reader.set_on(settings.is_some());
        self.settings = settings;
        self.outputs.configure(self.settings.as_ref())
    }

    fn close(mut self) {
        while self.settings.is_some() && !self.setup.reader.has_ended() {
            thread::sleep(self.turn());
        }
        self.count_lost_events();
        self.outputs.close();
    }

    /// Returns how long the next may wait.
    fn turn(&mut self) -> Duration {
        self.follow_duties();
        let (reader, mut events) = (&mut self.setup.reader, vec![]);
        reader.take_events(BATCH, &mut events);
        let is_stopping = self.setup.view.is_stopping();
        match &self.settings {
            Some(settings) if !is_stopping => self.listings.take(reader, settings, &mut events),
            _ => reader.take_listed(usize::MAX, &mut events),
        }
        // Only now, so that neither is older than an event.
        let tables = self.setup.view.tables();
        self.wall_clock.read(self.setup.clock);
        for event in &events {
            let Some(flow) = tables.summarize(&event.record) else {
                self.outputs.count_overload(1);
                continue;
            };
            if let Some(record) = self.record(event, &flow) {
                self.outputs.push(&record);
            }
        }
        self.count_lost_events();
        self.outputs.wake();
        match (events.len() >= BATCH, is_stopping) {
            (true, _) => Duration::ZERO,
            (false, true) => POLL / 10,
            (false, false) => POLL,
        }
    }

    fn follow_duties(&mut self) {
        let sharing = self.setup.tables.borrow().sharing.clone();
        if !Arc::ptr_eq(&sharing, &self.sharing) {
            self.listings.next.labels.extend(self.duties.follow(&sharing, Instant::now()));
            self.sharing = sharing;
        }
    }

    fn count_lost_events(&mut self) {
        let lost = self.setup.view.stats().map(|stats| stats.lost_flow_log_events.get()).sum();
        self.outputs.count_overload(lost - std::mem::replace(&mut self.lost_events, lost));
    }

    /// `None` if the log should say nothing.
    fn event(
        &self,
        kind: FlowLogKind,
        FlowSummary { label, flow, .. }: &FlowSummary,
    ) -> Option<Event> {
        let (phase, selection) = (flow.state.phase, &self.listings.current);
        let is_ours = || self.duties.is_ours(label, flow.state.witness);
        let is_over = matches!(phase, Phase::Closed | Phase::Reset);
        match kind {
            FlowLogKind::Opened => Some(Event::Start),
            FlowLogKind::Ended(cause) => {
                is_ours().then(|| Event::End(EndReason::new(cause, phase)))
            }
            // Its end is at most a minute away.
            FlowLogKind::Listed if is_over => None,
            FlowLogKind::Listed => {
                let is_selected =
                    selection.labels.contains(*label) || (selection.own_flows && is_ours());
                is_selected.then_some(Event::Active)
            }
            FlowLogKind::Stopped if !is_ours() && !self.duties.may_carry(label) => None,
            FlowLogKind::Stopped if is_over => {
                Some(Event::End(EndReason::new(EndCause::Expired, phase)))
            }
            FlowLogKind::Stopped => Some(Event::Stop),
        }
    }

    fn record(&mut self, event: &FlowLogEvent, summary: &FlowSummary) -> Option<Record> {
        let (FlowSummary { label, flow, .. }, kind) = (*summary, self.event(event.kind, summary)?);
        if !self.labels.contains(label) {
            self.labels.insert(label.into());
        }
        let [time, start, seen] = [event.at, summary.started_at, summary.seen_at]
            .map(|time| self.wall_clock.unix_millis(time));
        let start = start.min(time);
        Some(Record {
            event: kind,
            time,
            label: self.labels.get(label)?.clone(),
            client: flow.client,
            service: flow.service,
            nat: flow.nat,
            backend: flow.backend,
            start,
            last_seen: seen.clamp(start, time),
        })
    }
}
