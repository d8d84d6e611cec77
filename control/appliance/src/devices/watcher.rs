//! A device's own thread. It starts the device, follows its link, and restarts it when the driver
//! asks for that or a transmit queue stalls.

use std::{
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use dpdk::{Eal, Event, WorkerThread};
use tenbin_server::{Supervisor, WarnOnce};
use tenbin_worker::{Link, QueueControl};
use tokio::sync::watch;
use tracing::{error, info, warn};

use super::setup::Description;

const PERIOD: Duration = Duration::from_millis(20);
/// Longer than a switch's pause frames hold a working queue.
const STALL: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
pub(crate) struct Condition {
    /// In Mbit/s, or 0 if that is not known. `None` while it can carry nothing.
    pub(crate) speed: Option<u32>,
    /// Why, unless it is only the link.
    pub(crate) trouble: Option<&'static str>,
    /// Packets come faster than a worker takes them.
    pub(crate) is_flooded: bool,
    pub(crate) restarts: u64,
}

pub(crate) struct Device {
    pub(crate) description: Description,
    condition: watch::Sender<Condition>,
    /// DPDK's control calls are not thread-safe, so the lock is held for those and nothing else.
    /// It is `None` while the device is in trouble, which can take seconds.
    port: Mutex<Option<dpdk::Port>>,
    is_closed: AtomicBool,
}

impl Device {
    /// Runs `start` on the device's thread, since a driver's timers belong to the one that started it.
    pub(super) fn start(
        supervisor: &Supervisor,
        (eal, survivors): (Eal, Arc<AtomicUsize>),
        start: impl FnOnce() -> Result<(Description, dpdk::Port, Vec<Link>)> + Send + 'static,
    ) -> Result<(Arc<Self>, Vec<Link>)> {
        let (reply, started) = mpsc::sync_channel(1);
        supervisor.spawn_thread("device", move || {
            let started = eal.register_thread().map_err(Into::into).and_then(|t| Ok((t, start()?)));
            let (thread, (description, port, mut links)) = match started {
                Ok(started) => started,
                Err(error) => {
                    let _ = reply.send(Err(error));
                    return Ok(());
                }
            };
            let condition = Condition { speed: port.link_speed(), ..Condition::default() };
            let device = Arc::new(Self {
                description,
                condition: watch::Sender::new(condition),
                port: Some(port).into(),
                is_closed: false.into(),
            });
            let queues =
                links.iter_mut().filter_map(Link::take_control).map(Watched::new).collect();
            let _ = reply.send(Ok((device.clone(), links)));
            Watcher { device, thread, queues, survivors, restarted_at: None }.run()
        })?;
        started.recv()?
    }

    pub(crate) fn condition(&self) -> Condition {
        *self.condition.borrow()
    }

    pub(crate) fn port(&self) -> MutexGuard<'_, Option<dpdk::Port>> {
        self.port.lock().expect("nothing panics under this lock")
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.port().take();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }
}

struct Watched {
    control: QueueControl,
    /// Sent, refusals and backlogs, at the last look.
    counts: [u64; 3],
    /// The first refusal since it last took a packet.
    refused_at: Option<Instant>,
}

impl Watched {
    fn new(control: QueueControl) -> Self {
        Self { control, counts: [0; 3], refused_at: None }
    }

    /// Returns whether it has stalled, and whether it is flooded.
    fn look(&mut self, has_link: bool) -> (bool, bool) {
        let stats = self.control.stats();
        let now = [&stats.sent, &stats.refusals, &stats.backlogs].map(|counter| counter.get());
        let before = std::mem::replace(&mut self.counts, now);
        let [has_sent, has_refused, is_flooded] =
            [0, 1, 2].map(|index| now[index] != before[index]);
        let first = self.refused_at.or(has_refused.then(Instant::now));
        self.refused_at = first.filter(|_| has_link && !has_sent);
        (has_refused && self.refused_at.is_some_and(|at| at.elapsed() > STALL), is_flooded)
    }
}

struct Watcher {
    device: Arc<Device>,
    thread: WorkerThread,
    queues: Vec<Watched>,
    /// How many of its port's devices are not lost.
    survivors: Arc<AtomicUsize>,
    restarted_at: Option<Instant>,
}

impl Watcher {
    fn run(mut self) -> Result<()> {
        while self.rest(PERIOD) {
            if let Some((port, event)) = self.look()
                && !self.recover(port, event)
            {
                let name = &self.device.description.name;
                self.set_trouble("the device is lost; restart tenbind");
                // Only a new process can probe it again. A bond may have other members meanwhile.
                if self.survivors.fetch_sub(1, Relaxed) == 1 {
                    bail!("{name} is lost");
                }
                error!(device = name, "the device is lost until tenbind restarts");
            }
        }
        Ok(())
    }

    /// Returns whether to go on.
    fn rest(&self, time: Duration) -> bool {
        thread::sleep(time);
        !self.device.is_closed()
    }

    /// Takes the port out of use if it needs help.
    fn look(&mut self) -> Option<(dpdk::Port, Event)> {
        let mut guard = self.device.port();
        let port = guard.as_ref()?;
        self.thread.run_timers();
        if let Some(event) = port.take_event() {
            warn!(device = self.device.description.name, ?event, "the driver reports a fault");
            return guard.take().zip(Some(event));
        }
        let speed = port.link_speed();
        let found = Vec::from_iter(self.queues.iter_mut().map(|queue| queue.look(speed.is_some())));
        let is_flooded = found.iter().any(|&(_, is_flooded)| is_flooded);
        self.device
            .condition
            .send_modify(|it| *it = Condition { speed, trouble: None, is_flooded, ..*it });
        let queue = found.iter().position(|&(has_stalled, _)| has_stalled)?;
        (!self.device.description.quirks.is_software).then_some(())?;
        warn!(device = self.device.description.name, queue, "a transmit queue has stalled");
        guard.take().zip(Some(Event::NeedsRestart))
    }

    fn set_trouble(&self, trouble: &'static str) {
        self.device.condition.send_modify(|it| {
            *it =
                Condition { trouble: Some(trouble), restarts: it.restarts, ..Condition::default() }
        });
    }

    /// Returns `false` if the device is lost.
    fn recover(&mut self, mut port: dpdk::Port, event: Event) -> bool {
        self.set_trouble("the device is being restarted");
        for queue in &mut self.queues {
            while queue.control.recall().is_none() && !self.device.is_closed() {
                thread::sleep(Duration::from_millis(1));
            }
        }
        let (mut event, mut log) = (Some(event), WarnOnce::default());
        let queues = loop {
            let pause = match event {
                Some(Event::Lost) => return false,
                Some(Event::Recovering) => PERIOD,
                // So that a device which fails again at once doesn't draw traffic in between.
                _ if self.restarted_at.is_some_and(|at| at.elapsed() < RETRY) => PERIOD,
                _ => match port.restart() {
                    Ok(queues) => break queues,
                    Err(error) => {
                        log.warn(format!(
                            "{}: {error}; trying again",
                            self.device.description.name
                        ));
                        RETRY
                    }
                },
            };
            if !self.rest(pause) {
                return true;
            }
            event = port.take_event();
        };
        for (watched, queue) in self.queues.iter_mut().zip(queues) {
            watched.control.restore(queue);
            watched.refused_at = None;
        }
        (*self.device.port(), self.restarted_at) = (Some(port), Some(Instant::now()));
        self.device.condition.send_modify(|condition| condition.restarts += 1);
        info!(device = self.device.description.name, "restarted");
        true
    }
}
