//! A worker's client connections: each one's place under the limits, and which can be closed.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    task::Waker,
    time::Duration,
};

use slab::Slab;
use tokio::time::Instant;

use crate::limits::Usage;

/// Of the idle connections, so that finding them is worth its while.
const SHED_ONE_IN: usize = 8;
/// After finding none.
const SHED_PAUSE: Duration = Duration::from_millis(10);

/// What the worker knows of a connection.
pub(crate) struct Entry {
    /// While it has no request in progress.
    pub(crate) idle_since: Cell<Option<Instant>>,
    /// The site that it counts for, once that is known.
    pub(crate) usage: RefCell<Option<Arc<Usage>>>,
    /// It must close at once.
    pub(crate) is_shed: Cell<bool>,
    pub(crate) waker: RefCell<Waker>,
}

impl Entry {
    pub(crate) fn wake(&self) {
        self.waker.borrow().wake_by_ref();
    }
}

#[derive(Default)]
pub(crate) struct Clients {
    entries: RefCell<Slab<Rc<Entry>>>,
    paused_until: Cell<Option<Instant>>,
}

impl Clients {
    pub(crate) fn insert(&self) -> (usize, Rc<Entry>) {
        let (idle_since, waker) = (Some(Instant::now()).into(), Waker::noop().clone().into());
        let entry = Rc::new(Entry { idle_since, usage: None.into(), is_shed: false.into(), waker });
        (self.entries.borrow_mut().insert(entry.clone()), entry)
    }

    pub(crate) fn remove(&self, key: usize) {
        self.entries.borrow_mut().remove(key);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.borrow().is_empty()
    }

    pub(crate) fn wake_all(&self) {
        self.entries.borrow().iter().for_each(|(_, entry)| entry.wake());
    }

    /// Tells the longest idle to close, of the first of these groups that has any idle. It says
    /// whether one had.
    pub(crate) fn shed(&self, groups: &[&dyn Fn(&Entry) -> bool]) -> bool {
        if self.paused_until.get().is_some_and(|until| Instant::now() < until) {
            return false;
        }
        let entries = self.entries.borrow();
        for is_in_group in groups {
            let group =
                entries.iter().filter(|(_, entry)| !entry.is_shed.get() && is_in_group(entry));
            let mut idle: Vec<_> =
                group.filter_map(|(_, e)| Some((e.idle_since.get()?, e))).collect();
            if !idle.is_empty() {
                let last = idle.len() / SHED_ONE_IN;
                idle.select_nth_unstable_by_key(last, |&(since, _)| since);
                for (_, entry) in &idle[..=last] {
                    entry.is_shed.set(true);
                    entry.wake();
                }
                return true;
            }
        }
        self.paused_until.set(Some(Instant::now() + SHED_PAUSE));
        false
    }
}
