//! The loop around the engine: it feeds it updates, starts its jobs, and hands on what it works out.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use tenbin_acme::CertificateRequests;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::{JoinSet, yield_now},
    time::{MissedTickBehavior, interval, sleep},
};

use crate::{
    chassis::{Access, Orders},
    cluster::{Done, Writer},
    dns::Zone,
    engine::Engine,
    metrics::Metrics,
    proxies,
    state::{Needed, Needs, Update},
};

const TICK: Duration = Duration::from_secs(1);
/// Tasks that run at each tick though nothing woke them.
const RESYNC: usize = 64;
/// How long reconcilers may run before new updates are taken in.
const BATCH: Duration = Duration::from_millis(2);
/// Merging the requests for certificates takes a while, so a busy engine does it only so often.
const MERGE_INTERVAL: Duration = Duration::from_millis(200);

/// What the other parts follow.
#[derive(Default)]
pub(crate) struct Outputs {
    pub(crate) rounds: watch::Sender<u64>,
    pub(crate) access: watch::Sender<Access>,
    pub(crate) orders: watch::Sender<Orders>,
    pub(crate) proxy_orders: watch::Sender<proxies::Orders>,
    pub(crate) needed: watch::Sender<Needed>,
    pub(crate) needs: watch::Sender<Needs>,
    pub(crate) requests: watch::Sender<CertificateRequests>,
    /// Their version, and when they were sent.
    requested: Option<(u64, Instant)>,
    pub(crate) zone: watch::Sender<Option<Zone>>,
    pub(crate) has_started: watch::Sender<bool>,
}

pub(crate) struct Driver {
    pub(crate) engine: Engine,
    pub(crate) updates: mpsc::Receiver<Update>,
    /// Each is told when the gauges are current.
    pub(crate) scrapes: mpsc::Receiver<oneshot::Sender<()>>,
    pub(crate) is_leader: watch::Receiver<bool>,
    pub(crate) writer: Writer,
    pub(crate) outputs: Outputs,
    pub(crate) metrics: Metrics,
}

fn set<T: PartialEq>(sender: &watch::Sender<T>, new: T) {
    sender.send_if_modified(|old| std::mem::replace(old, new) != *old);
}

impl Driver {
    pub(crate) async fn run(mut self) -> Result<()> {
        let (mut jobs, mut tick) = (JoinSet::new(), interval(TICK));
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let is_idle = self.reconcile(&mut jobs);
            self.publish(is_idle);
            let due = self.engine.next_due().map(|due| due.duration_since(Timestamp::now()));
            let rest = due.map_or(TICK, |rest| rest.try_into().unwrap_or_default());
            tokio::select! {
                biased;
                changed = self.is_leader.changed() => {
                    changed?;
                    // A term may have ended and the next begun since the last look.
                    jobs.shutdown().await;
                    self.engine.follow();
                    if *self.is_leader.borrow_and_update() {
                        self.engine.lead();
                    }
                }
                _ = tick.tick() => self.engine.resync(RESYNC),
                Some(scrape) = self.scrapes.recv() => {
                    self.metrics.count(self.engine.state());
                    let _ = scrape.send(());
                }
                Some(done) = jobs.join_next() => self.finish(done?),
                Some(update) = self.updates.recv() => self.engine.update(update),
                () = yield_now(), if !is_idle => {}
                () = sleep(rest) => {}
            }
            while let Some(done) = jobs.try_join_next() {
                self.finish(done?);
            }
            for _ in 0..self.updates.len() {
                self.engine.update(self.updates.try_recv()?);
            }
        }
    }

    /// Returns whether there is nothing more to run.
    fn reconcile(&mut self, jobs: &mut JoinSet<Done>) -> bool {
        let start = Instant::now();
        while start.elapsed() < BATCH {
            let began = Instant::now();
            let Some(step) = self.engine.step(Timestamp::now()) else { return true };
            let histogram = self.metrics.planning.with_label_values(&[step.reconciler]);
            histogram.observe(began.elapsed().as_secs_f64());
            step.job.into_iter().for_each(|job| _ = jobs.spawn(self.writer.clone().run(job)));
        }
        false
    }

    fn finish(&mut self, Done { job, answers, failure }: Done) {
        answers.into_iter().for_each(|answer| self.engine.update(answer));
        self.engine.finish(job, failure, Timestamp::now());
    }

    fn publish(&mut self, is_idle: bool) {
        let Outputs {
            rounds,
            access,
            orders,
            proxy_orders,
            needed,
            needs,
            requests,
            requested,
            zone,
            has_started,
        } = &mut self.outputs;
        let (answers, state) = (self.engine.take_answers(), self.engine.state());
        if let Some(answers) = answers {
            zone.send_if_modified(|zone| {
                let is_new = zone.is_none();
                let zone = zone.get_or_insert_with(|| Zone::new(&state.settings, Timestamp::now()));
                let hosts = answers
                    .iter()
                    .filter_map(|(owner, vips)| Some((owner.host(&state.settings)?, vips)));
                hosts.fold(is_new, |has_changed, (host, vips)| zone.set(host, vips) || has_changed)
            });
        }
        set(rounds, state.index.round());
        orders.send_if_modified(|orders| orders.refresh(state));
        proxy_orders.send_if_modified(|orders| orders.refresh(state));
        set(needed, state.named.needed.clone());
        set(needs, state.managed.needs.clone());
        let is_due = |(version, at): (u64, Instant)| {
            version != state.managed.version && (is_idle || at.elapsed() > MERGE_INTERVAL)
        };
        if requested.is_none_or(is_due) {
            requests.send_replace(state.managed.merged_requests());
            *requested = Some((state.managed.version, Instant::now()));
        }
        if state.index.is_complete() {
            set(access, Access::of(state));
        }
        self.metrics.is_watching.set(state.index.is_complete().into());
        if state.has_zone || (state.is_complete() && is_idle) {
            set(has_started, true);
        }
    }
}
