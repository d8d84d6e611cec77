//! How long a cache line takes between the two cores. A virtual machine's cores may be moved nearer
//! or further apart at any time, and a memif port's limit moves with them.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::Instant,
};

use crate::{Cpus, pin};

const CROSSINGS: u32 = 20_000;

pub(crate) fn nanoseconds(cpus: Cpus) -> f64 {
    let ball = AtomicU32::new(0);
    let play = |first: u32, last: u32| {
        for turn in (first..last).step_by(2) {
            while ball.load(Ordering::Acquire) != turn {}
            ball.store(turn + 1, Ordering::Release);
        }
    };
    // The first hundred wait for the other thread to start.
    thread::scope(|scope| {
        scope.spawn(|| {
            pin(cpus.forwarder);
            play(1, CROSSINGS + 100);
        });
        play(0, 100);
        let start = Instant::now();
        play(100, CROSSINGS + 100);
        start.elapsed().as_secs_f64() * 1e9 / f64::from(CROSSINGS)
    })
}
