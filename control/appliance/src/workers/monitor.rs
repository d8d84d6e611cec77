//! Samples the workers and the ports' links, on a thread that waits for nothing else.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use tenbin_server::Supervisor;
use tenbin_worker::View;
use tokio::sync::watch;

use crate::devices::{Port, Ports};

const PERIOD: Duration = Duration::from_millis(100);
/// A worker that has stood still for this many samples in a row is stuck. They are counted and not
/// timed, so that a pause of the whole process blames no worker.
const MISSED_PULSES: u32 = 10;
const BUSY_PERIOD: Duration = Duration::from_secs(1);
/// The load follows a change by about two thirds in this time.
const LOAD_SECONDS: f64 = 300.0;

#[derive(Clone, Default)]
pub(crate) struct Vitals {
    /// Whether the link of each port and VLAN is up.
    pub(crate) links: Vec<bool>,
    /// Of the first port that is down for more than want of a link.
    pub(crate) port_trouble: Option<String>,
    /// Some device gets more packets than its workers take.
    pub(crate) is_flooded: bool,
    pub(crate) stuck_worker: Option<usize>,
    /// Each worker's share of the last second. A polling worker's CPU use is always 100%, so this
    /// is the figure that shows load.
    pub(crate) busy: Vec<f64>,
    /// The busiest worker's share, smoothed over minutes.
    pub(crate) load: f64,
}

impl Vitals {
    /// Before the workers start.
    pub(crate) fn of(ports: &Ports) -> Self {
        Self::default().with(ports)
    }

    fn with(self, ports: &Ports) -> Self {
        Self {
            links: ports.by_interface().map(Port::is_up).collect(),
            port_trouble: ports.0.iter().find_map(Port::trouble),
            is_flooded: ports.devices().any(|device| device.condition().is_flooded),
            ..self
        }
    }
}

#[derive(Clone, Default)]
struct Sample {
    pulse: u64,
    missed_pulses: u32,
    busy_nanoseconds: u64,
}

pub(crate) fn monitor(
    supervisor: &Supervisor,
    (view, ports): (View, Ports),
    vitals: watch::Sender<Vitals>,
) -> Result<()> {
    let (watchdog, workers) = (supervisor.watchdog("monitor"), view.stats().count());
    vitals.send_modify(|vitals| vitals.busy = vec![0.0; workers]);
    let (mut samples, mut busy_since) = (vec![Sample::default(); workers], Instant::now());
    supervisor.spawn_thread("monitor", move || {
        while !view.is_stopping() {
            thread::sleep(PERIOD);
            watchdog.feed();
            let mut next = vitals.borrow().clone().with(&ports);
            for (sample, stats) in samples.iter_mut().zip(view.stats()) {
                let stood_still =
                    std::mem::replace(&mut sample.pulse, stats.pulse.get()) == sample.pulse;
                sample.missed_pulses =
                    if stood_still { sample.missed_pulses.saturating_add(1) } else { 0 };
            }
            next.stuck_worker = samples.iter().position(|s| s.missed_pulses >= MISSED_PULSES);
            if busy_since.elapsed() >= BUSY_PERIOD {
                let elapsed = std::mem::replace(&mut busy_since, Instant::now()).elapsed();
                sample_load(&mut next, &mut samples, &view, elapsed);
            }
            vitals.send_replace(next);
        }
        Ok(())
    })
}

fn sample_load(vitals: &mut Vitals, samples: &mut [Sample], view: &View, elapsed: Duration) {
    for ((share, sample), stats) in vitals.busy.iter_mut().zip(samples).zip(view.stats()) {
        let before = std::mem::replace(&mut sample.busy_nanoseconds, stats.busy_nanoseconds.get());
        *share = Duration::from_nanos(sample.busy_nanoseconds - before)
            .div_duration_f64(elapsed)
            .min(1.0);
    }
    let busiest = vitals.busy.iter().copied().fold(0.0, f64::max);
    vitals.load += (busiest - vitals.load) * (elapsed.as_secs_f64() / LOAD_SECONDS).min(1.0);
}
