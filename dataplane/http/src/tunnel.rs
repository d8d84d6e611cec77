//! Bytes both ways, as they are: after an upgrade, and on a TLS listener.

use std::{future::poll_fn, task::Poll};

use tokio::time::Instant;

use crate::{
    body::{Fault, Relay},
    failure::Failure,
    http1::Framed,
    limits::Limits,
    timer::Timer,
};

/// What passed from the client and to it, and why it was cut off if it was.
pub(crate) struct Passed {
    pub(crate) received: u64,
    pub(crate) sent: u64,
    pub(crate) failure: Option<Failure>,
}

/// Either side may end its direction and go on reading.
pub(crate) async fn run(
    client: &mut Framed,
    backend: &mut Framed,
    limits: &Limits,
    timer: &mut Timer,
) -> Passed {
    client.switch_to_tunnel();
    backend.switch_to_tunnel();
    let (mut up, mut down) = (Relay::default(), Relay::default());
    let (mut progress, mut moved_at) = (0, Instant::now());
    let mut are_over = [false; 2];
    let failure = poll_fn(|cx| {
        for (index, is_over) in are_over.iter_mut().enumerate().filter(|(_, is_over)| !**is_over) {
            let polled = match index {
                0 => up.poll(cx, client, backend, |_| {}),
                _ => down.poll(cx, backend, client, |_| {}),
            };
            // A reset is passed on. It is how many programs end a connection, so it is no failure.
            if let Poll::Ready(Err(Fault::Source(_))) = polled {
                client.wire.reset_on_close();
                backend.wire.reset_on_close();
                return Poll::Ready(None);
            }
            *is_over = polled.is_ready();
        }
        if are_over == [true; 2] {
            return Poll::Ready(None);
        }
        let now = up.bytes + down.bytes + client.wire.sent + backend.wire.sent;
        if std::mem::replace(&mut progress, now) != now {
            moved_at = Instant::now();
        }
        timer.poll_until(cx, moved_at + limits.idle).map(|()| Some(Failure::IDLE_TIMEOUT))
    });
    let failure = failure.await;
    Passed { received: up.bytes, sent: down.bytes, failure }
}
