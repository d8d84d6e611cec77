//! The file and the collector each have a queue and a thread, so neither can hold up the other.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::atomic::{Ordering::Acquire, fence},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rtrb::Consumer;
use tenbin_worker::FairQueue;
use tracing::warn;

use super::{
    ipfix::Exporter,
    json::JsonLines,
    record::{Event, Record},
};
use crate::{
    config,
    counters::{FlowLogCounters, OutputCounters},
};

/// A queue holds this many seconds of the output's rate.
const QUEUE_SECONDS: usize = 2;
/// So that a burst of datagrams fits in a collector's socket.
const BATCHES_PER_SECOND: u32 = 500;
const UPKEEP: Duration = Duration::from_secs(1);

/// It counts what becomes of each record. Its calls may block.
pub(super) trait Writer {
    fn write(&mut self, records: &[Record]);

    /// Called first, last, and about once a second.
    fn upkeep(&mut self);
}

#[derive(PartialEq)]
enum Destination {
    File(PathBuf),
    Ipfix { collector: SocketAddr, template_refresh: Duration },
}

/// Once it is dropped, its thread writes what is queued and ends.
struct Output {
    destination: Destination,
    records_per_second: u32,
    queue: FairQueue<Record>,
    has_news: bool,
    counters: OutputCounters,
    thread: JoinHandle<()>,
}

pub(super) struct Outputs {
    chassis: String,
    counters: FlowLogCounters,
    running: Vec<Output>,
}

impl Outputs {
    pub(super) fn new(chassis: &str, counters: FlowLogCounters) -> Self {
        Self { chassis: chassis.into(), counters, running: vec![] }
    }

    /// Replaces those whose settings have changed. Returns whether a destination is new.
    pub(super) fn configure(&mut self, settings: Option<&config::FlowLog>) -> Result<bool> {
        let (mut old, mut is_new) = (std::mem::take(&mut self.running), false);
        let Some(settings) = settings else { return Ok(false) };
        let template_refresh = Duration::from_secs(settings.template_refresh_seconds.into());
        let ipfix =
            settings.ipfix.map(|collector| Destination::Ipfix { collector, template_refresh });
        let rate = settings.max_records_per_second;
        for destination in settings.file.clone().map(Destination::File).into_iter().chain(ipfix) {
            let same = old.extract_if(.., |output| output.destination == destination).next();
            is_new |= same.is_none();
            let kept = same.filter(|output| output.records_per_second == rate);
            let output = kept.map_or_else(|| self.start(destination, rate), Ok)?;
            self.running.push(output);
        }
        Ok(is_new)
    }

    fn start(&self, destination: Destination, records_per_second: u32) -> Result<Output> {
        let (name, counters, mut writer): (_, _, Box<dyn Writer + Send>) = match &destination {
            Destination::File(path) => {
                let counters = &self.counters.file;
                let lines = JsonLines::new(path.clone(), &self.chassis, counters.clone());
                ("flow-log-file", counters.clone(), Box::new(lines))
            }
            &Destination::Ipfix { collector, template_refresh } => {
                let counters = &self.counters.ipfix;
                let exporter = Exporter::new(collector, template_refresh, counters.clone());
                ("flow-log-ipfix", counters.clone(), Box::new(exporter))
            }
        };
        let (queue, records) = FairQueue::new(QUEUE_SECONDS * records_per_second as usize);
        let work = move || drain(records, &mut *writer, records_per_second);
        let thread =
            thread::Builder::new().name(name.into()).spawn(work).context("start a thread")?;
        Ok(Output { destination, records_per_second, queue, has_news: false, counters, thread })
    }

    pub(super) fn push(&mut self, record: &Record) {
        for Output { queue, has_news, counters, .. } in &mut self.running {
            let is_queued = match record.event {
                Event::Start | Event::End(_) => {
                    queue.push(&record.label, &record.service, record.clone())
                }
                Event::Active => queue.push_bulk(record.clone()),
                // Nothing comes after these that they could crowd out.
                Event::Stop => queue.push_unfairly(record.clone()),
            };
            if !is_queued {
                counters.lost_to_backlog.inc();
            }
            *has_news = true;
        }
    }

    /// For records that reached no queue.
    pub(super) fn count_overload(&self, records: u64) {
        self.running.iter().for_each(|output| output.counters.lost_to_overload.inc_by(records));
    }

    pub(super) fn wake(&mut self) {
        for output in &mut self.running {
            if std::mem::take(&mut output.has_news) {
                output.thread.thread().unpark();
            }
        }
    }

    /// Returns once all that is queued has been written.
    pub(super) fn close(self) {
        let threads = Vec::from_iter(self.running.into_iter().map(|output| output.thread));
        threads.iter().for_each(|thread| thread.thread().unpark());
        threads.into_iter().for_each(|thread| drop(thread.join()));
        // No scrape will show these counts again.
        let [file, ipfix] = [self.counters.file, self.counters.ipfix].map(|it| it.lost());
        if file + ipfix > 0 {
            warn!(file, ipfix, "the flow log has lost records since the chassis started");
        }
    }
}

fn drain(mut queue: Consumer<Record>, writer: &mut dyn Writer, records_per_second: u32) {
    let most = records_per_second.div_ceil(BATCHES_PER_SECOND) as usize;
    let (mut batch, mut kept_up, mut due) =
        (Vec::with_capacity(most), Instant::now(), Instant::now());
    writer.upkeep();
    loop {
        let is_closed = queue.is_abandoned();
        fence(Acquire);
        batch.extend(queue.read_chunk(queue.slots().min(most)).into_iter().flatten());
        if !batch.is_empty() {
            // Up to a batch's time is made up for, since sleeps run over.
            due = due.max(Instant::now() - Duration::from_secs(1) / BATCHES_PER_SECOND);
            writer.write(&batch);
            due += Duration::from_secs_f64(batch.len() as f64 / f64::from(records_per_second));
            batch.clear();
            thread::sleep(due.saturating_duration_since(Instant::now()));
        } else if is_closed {
            return writer.upkeep();
        } else {
            thread::park_timeout(UPKEEP.saturating_sub(kept_up.elapsed()));
        }
        if kept_up.elapsed() >= UPKEEP {
            writer.upkeep();
            kept_up = Instant::now();
        }
    }
}
