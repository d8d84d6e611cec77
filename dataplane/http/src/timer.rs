//! One timer for a task's every deadline.

use std::{
    cell::RefCell,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::{Instant, Sleep, sleep_until};

/// For what has no limit.
pub(crate) const FOREVER: Duration = Duration::from_secs(366 * 86_400);
const MOST_SPARE: usize = 1024;

/// Deadlines mostly move later, and that costs nothing until the earlier one comes.
#[derive(Default)]
pub(crate) struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    pub(crate) fn poll_until(&mut self, cx: &mut Context, deadline: Instant) -> Poll<()> {
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if deadline < sleep.deadline() {
            sleep.as_mut().reset(deadline);
        }
        loop {
            ready!(sleep.as_mut().poll(cx));
            if sleep.deadline() == deadline {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
    }
}

/// For short tasks. A used timer is still set, and so mostly needs no setting.
#[derive(Default)]
pub(crate) struct SpareTimers(RefCell<Vec<Timer>>);

impl SpareTimers {
    pub(crate) fn take(&self) -> Timer {
        self.0.borrow_mut().pop().unwrap_or_default()
    }

    pub(crate) fn give_back(&self, timer: Timer) {
        let mut spare = self.0.borrow_mut();
        if spare.len() < MOST_SPARE {
            spare.push(timer);
        }
    }
}
