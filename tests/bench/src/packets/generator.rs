//! The generator and sink, in one loop on one core. It has at most a ring's worth of packets under
//! way, so the forwarder sets the pace and has no reason to drop any.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use nix::{sys::signal::Signal, time::ClockId};
use rand::seq::SliceRandom;
use tenbin_lab::wait_until;

use super::{
    forwarder::Forwarder,
    mixed::{self, Mixed},
    sink::Sink,
};
use crate::{
    memif::{Link, SLOTS},
    template::{self, Template},
    traffic::{Ends, Pattern, Traffic, random_below},
};

const BATCH: u16 = 64;
/// At half load, so that a packet doesn't wait for the rest of a large batch.
const PACED_BATCH: u16 = 8;
const SAMPLE_EVERY: u64 = 4099;
const WARM_UP: Duration = Duration::from_millis(30);
/// A packet that has not come back after this is lost.
const LAST_CALL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
pub(super) struct Window {
    pub(super) mpps: f64,
    /// Over only the time in which the generator had its core.
    pub(super) mpps_while_fed: f64,
    /// The share of its time that the generator had work. Near 1, it may be the limit.
    pub(super) generator_busy: f64,
    pub(super) longest_stall: Duration,
    pub(super) lost: u64,
}

/// A forwarder, which is frozen outside its windows, and its traffic.
pub(super) struct Contender {
    pub(super) forwarder: Forwarder,
    pub(super) traffic: Traffic,
    sink: Sink,
    /// For [`Pattern::Replies`], shuffled.
    replies: Vec<Ends>,
    newest_flow: u32,
    /// For [`Pattern::Mixed`].
    pub(super) mixed: Option<Mixed>,
}

fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("a clock").into()
}

impl Contender {
    pub(super) fn new(mut forwarder: Forwarder, traffic: Traffic) -> Self {
        let mixed = (traffic.pattern == Pattern::Mixed).then(|| Mixed::new(traffic));
        // Other forwarders than `tenbind` may connect before they forward.
        let (link, requests) = (&mut forwarder.link, traffic.requests());
        let template = Template::new(requests);
        let mut is_up = mixed.is_some();
        wait_until("the forwarder to forward", || {
            link.receive(|frame| is_up |= requests.could_return(frame.len()));
            if !is_up {
                link.send(1, |head| template.write(traffic.ends(0), head));
            }
            is_up
        });
        wait_until("the last of those packets", || {
            std::thread::sleep(WARM_UP);
            !link.receive(|_| {})
        });
        forwarder.program.process().signal(Signal::SIGSTOP);
        Self {
            forwarder,
            traffic,
            sink: Sink::new(traffic),
            replies: vec![],
            newest_flow: 0,
            mixed,
        }
    }

    pub(super) fn thawed<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.forwarder.program.process().signal(Signal::SIGCONT);
        let result = work(self);
        self.forwarder.program.process().signal(Signal::SIGSTOP);
        result
    }

    /// Sends one packet of each flow.
    pub(super) fn visit_every_flow(&mut self) {
        if let Some(mixed) = &mut self.mixed {
            return mixed.visit_every_flow(&mut self.forwarder.link);
        }
        let (traffic, is_answered) =
            (self.traffic.requests(), self.traffic.pattern == Pattern::Replies);
        let (template, mut replies) = (Template::new(traffic), vec![]);
        self.forwarder.link.pass_through(
            traffic.flows,
            |flow, head| template.write(traffic.ends(flow), head),
            |frame| {
                if traffic.could_return(frame.len()) && is_answered {
                    replies.push(template::reply_to(frame));
                }
                traffic.could_return(frame.len())
            },
        );
        replies.shuffle(&mut rand::rng());
        (self.replies, self.newest_flow) = (replies, traffic.flows);
    }

    pub(super) fn measure(&mut self, length: Duration) -> Window {
        if let Some(mixed) = &mut self.mixed {
            mixed.make_syns();
            let link = &mut self.forwarder.link;
            let (window, samples) =
                warm_and_run(link, length, |to| mixed.write_next(to), mixed::could_return);
            samples.iter().for_each(|frame| mixed.verify(frame));
            return window;
        }
        let (traffic, replies) = (self.traffic, std::mem::take(&mut self.replies));
        let window = match traffic.pattern {
            Pattern::Replies => {
                let mut endless = replies.iter().cycle();
                self.run(length, || *endless.next().expect("some flows"))
            }
            Pattern::NewFlows => {
                let mut flow = self.newest_flow;
                let window = self.run(length, || {
                    flow = flow.wrapping_add(1);
                    traffic.ends(flow)
                });
                self.newest_flow = flow;
                window
            }
            _ => {
                let mut flow = random_below(traffic.flows);
                self.run(length, || traffic.ends(flow()))
            }
        };
        self.replies = replies;
        window
    }

    fn run(&mut self, length: Duration, mut next: impl FnMut() -> Ends) -> Window {
        let (traffic, template) = (self.traffic, Template::new(self.traffic));
        let (window, samples) = warm_and_run(
            &mut self.forwarder.link,
            length,
            #[inline(always)]
            move |head| template.write(next(), head),
            move |len| traffic.could_return(len),
        );
        samples.iter().for_each(|frame| self.sink.verify(frame));
        window
    }

    /// Microseconds there and back, from when each batch was due until its last packet returned.
    /// One queue keeps packets in order, so they need no timestamps.
    pub(super) fn latencies(&mut self, mpps: f64, length: Duration) -> Vec<f64> {
        self.measure(WARM_UP);
        let (traffic, template) = (self.traffic, Template::new(self.traffic));
        let (link, mut flow) = (&mut self.forwarder.link, random_below(traffic.flows));
        let period = Duration::from_secs_f64(f64::from(PACED_BATCH) / mpps / 1e6);
        let (mut under_way, mut unmatched) = (VecDeque::new(), 0);
        let mut latencies = Vec::with_capacity(1 << 20);
        let (mut due, end) = (Instant::now(), Instant::now() + length);
        while due < end || !under_way.is_empty() {
            link.receive(|frame| unmatched += u16::from(traffic.could_return(frame.len())));
            let now = Instant::now();
            assert!(now < end + LAST_CALL, "packets were lost at half load");
            let returned = under_way.drain(..usize::from(unmatched / PACED_BATCH));
            latencies.extend(returned.map(|due: Instant| (now - due).as_secs_f64() * 1e6));
            unmatched %= PACED_BATCH;
            while due <= now.min(end)
                && under_way.len() < usize::from((SLOTS - BATCH) / PACED_BATCH)
                && link.send(PACED_BATCH, |head| template.write(traffic.ends(flow()), head))
            {
                under_way.push_back(due);
                due += period;
            }
        }
        latencies
    }
}

/// Also returns a sample of the frames that came back.
fn warm_and_run<const N: usize>(
    link: &mut Link,
    length: Duration,
    mut write: impl FnMut(&mut [u8; N]) -> u16,
    could_return: impl Fn(usize) -> bool,
) -> (Window, Vec<Vec<u8>>) {
    let mut samples = vec![];
    // A thawed forwarder first catches up on its timers, and then its caches fill.
    let windows = [WARM_UP, WARM_UP, length]
        .map(|length| run(link, length, &mut write, &could_return, &mut samples));
    (Window { lost: windows.iter().map(|window| window.lost).sum(), ..windows[2] }, samples)
}

#[inline(never)]
fn run<const N: usize>(
    link: &mut Link,
    length: Duration,
    write: &mut impl FnMut(&mut [u8; N]) -> u16,
    could_return: &impl Fn(usize) -> bool,
    samples: &mut Vec<Vec<u8>>,
) -> Window {
    let (mut sent, mut received) = (0, 0_u64);
    let (mut busy, mut longest_stall) = (Duration::ZERO, Duration::ZERO);
    let (start, cpu_at_start) = (Instant::now(), cpu_time());
    let (mut now, mut last_arrival) = (start, start);
    while now - start < length || received < sent && now - last_arrival < LAST_CALL {
        let arrived = link.receive(|frame| {
            if could_return(frame.len()) {
                received += 1;
                if received % SAMPLE_EVERY == 1 {
                    samples.push(frame.to_vec());
                }
            }
        });
        let has_sent = now - start < length
            && sent + u64::from(BATCH) <= received + u64::from(SLOTS - BATCH)
            && link.send(
                BATCH,
                #[inline(always)]
                |to| write(to),
            );
        sent += u64::from(has_sent) * u64::from(BATCH);
        let before = std::mem::replace(&mut now, Instant::now());
        if arrived || has_sent {
            busy += now - before;
        }
        longest_stall = longest_stall.max(now - last_arrival);
        if arrived {
            last_arrival = now;
        }
    }

    let [seconds, fed] = [now - start, cpu_time() - cpu_at_start].map(|t| t.as_secs_f64());
    assert!(received > 0, "no packet came back");
    Window {
        mpps: received as f64 / seconds / 1e6,
        mpps_while_fed: received as f64 / fed / 1e6,
        generator_busy: busy.as_secs_f64() / seconds,
        longest_stall,
        lost: sent.saturating_sub(received),
    }
}
