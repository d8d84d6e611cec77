//! The generator and sink, in one loop on one core. It sends only while the ring has room, so the
//! forwarder sets the pace.

use std::time::{Duration, Instant};

use crate::{
    forwarder::Forwarder,
    traffic::{FRAME_LEN, Template, scramble},
};

const BATCH: u16 = 64;
const SAMPLE_EVERY: u64 = 4099;
/// After a thaw, while caches fill.
const WARM_UP: Duration = Duration::from_millis(30);

pub(crate) struct Window {
    pub(crate) mpps: f64,
    /// The share of its time that the generator had work. Near 1, it is the limit.
    pub(crate) generator_busy: f64,
    pub(crate) longest_stall: Duration,
}

/// Sends each flow's packet in turn until the flows are established, which takes over a second.
pub(crate) fn establish(forwarder: &mut Forwarder, flows: u64) {
    let mut next = (0..flows).cycle();
    let window = forwarder
        .running(|forwarder| run(forwarder, Duration::from_secs(2), || next.next().unwrap_or(0)));
    assert!(window.mpps * 1e6 > flows as f64, "only {:.1} Mpps came back", window.mpps);
}

/// Measures with the flows in random order.
pub(crate) fn measure(forwarder: &mut Forwarder, flows: u64, length: Duration) -> Window {
    let mut state: u64 = rand::random();
    let mut next = || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        ((scramble(state) >> 32) * flows) >> 32
    };
    forwarder.running(|forwarder| {
        run(forwarder, WARM_UP, &mut next);
        run(forwarder, length, &mut next)
    })
}

fn run(forwarder: &mut Forwarder, length: Duration, mut next_flow: impl FnMut() -> u64) -> Window {
    let (template, frame_len) = (Template::new(), forwarder.frame_len());
    let (mut received, mut samples) = (0_u64, Vec::with_capacity(1 << 22));
    let (mut busy, mut longest_stall) = (Duration::ZERO, Duration::ZERO);
    let start = Instant::now();
    let (mut now, mut last_arrival) = (start, start);
    while now - start < length {
        let arrived = forwarder.link.receive(|frame| {
            if frame.len() == frame_len {
                received += 1;
                if received.is_multiple_of(SAMPLE_EVERY) {
                    samples.extend_from_slice(frame);
                }
            }
        });
        let sent = forwarder.link.send::<FRAME_LEN>(BATCH, || template.packet(next_flow()));
        let before = std::mem::replace(&mut now, Instant::now());
        if arrived || sent {
            busy += now - before;
        }
        longest_stall = longest_stall.max(now - last_arrival);
        if arrived {
            last_arrival = now;
        }
    }

    samples.chunks(frame_len).for_each(|frame| forwarder.verify(frame));
    let seconds = (now - start).as_secs_f64();
    Window {
        mpps: received as f64 / seconds / 1e6,
        generator_busy: busy.as_secs_f64() / seconds,
        longest_stall,
    }
}
