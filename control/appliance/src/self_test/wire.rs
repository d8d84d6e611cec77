//! The started ports with no workers: one thread sends on the first queue, and reads them all.

use std::{
    thread,
    time::{Duration, Instant},
};

use tenbin_forward::PortId;
use tenbin_worker::{Link, RawPorts};

use super::frames::Reply;

const POLL: Duration = Duration::from_millis(1);
const ANSWER_TIME: Duration = Duration::from_millis(500);
const ATTEMPTS: usize = 4;

pub(super) struct Arrival {
    /// Among all the chassis's.
    pub(super) device: usize,
    pub(super) queue: usize,
    pub(super) reply: Reply,
}

pub(super) struct Wire {
    queues: Vec<RawPorts>,
    epoch: Instant,
}

impl Wire {
    pub(super) fn new(links: Vec<Vec<Link>>) -> Self {
        Self { queues: links.into_iter().map(RawPorts::new).collect(), epoch: Instant::now() }
    }

    pub(super) fn sender(&mut self) -> &mut RawPorts {
        &mut self.queues[0]
    }

    fn poll(&mut self, mut take: impl FnMut(PortId, Arrival)) {
        for (queue, ports) in self.queues.iter_mut().enumerate() {
            ports.poll(self.epoch.elapsed().into(), |device, port, frame| {
                Reply::read(frame)
                    .into_iter()
                    .for_each(|reply| take(port, Arrival { device, queue, reply }));
            });
        }
        thread::sleep(POLL);
    }

    /// Keeps LACP going meanwhile.
    pub(super) fn wait(&mut self, most: Duration, is_done: impl Fn() -> bool) {
        let start = Instant::now();
        while !is_done() && start.elapsed() < most {
            self.poll(|_, _| {});
        }
    }

    /// What `wanted` makes of the frames that come by a port, until there are `count`, or it is too late.
    pub(super) fn collect<T>(
        &mut self,
        port: PortId,
        count: usize,
        wanted: impl Fn(Arrival) -> Option<T>,
    ) -> Vec<T> {
        let (start, mut found) = (Instant::now(), vec![]);
        while found.len() < count && start.elapsed() < ANSWER_TIME {
            self.poll(|own, arrival| found.extend(wanted(arrival).filter(|_| own == port)));
        }
        found
    }

    /// Sends a frame until it is answered, a few times.
    pub(super) fn ask<T>(
        &mut self,
        port: PortId,
        frame: &[u8],
        wanted: impl Fn(Reply) -> Option<T>,
    ) -> Option<T> {
        (0..ATTEMPTS).find_map(|_| {
            self.sender().send(port, frame);
            self.collect(port, 1, |arrival| wanted(arrival.reply)).pop()
        })
    }
}
