//! One thread's state, and the loop that keeps it in step with its orders.

use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use tenbin_identity::Admissions;
use tenbin_route::Route;
use tokio::{
    task::JoinSet,
    time::{MissedTickBehavior, interval},
};

use crate::{
    Counts, Event, Phase, Proxy, access_log::AccessLog, backend::Pool, clients::Clients,
    proxy::Orders, server, timer::SpareTimers,
};

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_SWEEP: u64 = 10;

/// With so many idle connections to backends closed, clients may keep theirs.
const ENOUGH_FREED: usize = 16;

pub(crate) struct Worker {
    pub(crate) proxy: Arc<Proxy>,
    index: usize,
    pub(crate) phase: Cell<Phase>,
    pub(crate) clients: Clients,
    pub(crate) pool: Pool,
    pub(crate) timers: SpareTimers,
    pub(crate) admissions: Admissions,
    pub(crate) access_log: RefCell<Option<AccessLog>>,
}

impl Worker {
    pub(crate) async fn run(proxy: Arc<Proxy>, index: usize, on_tick: impl Fn()) -> io::Result<()> {
        let (mut orders, mut shortage) = (proxy.orders.subscribe(), proxy.shortage.subscribe());
        let (phase, clients, pool, timers, admissions, access_log) = Default::default();
        let worker =
            Rc::new(Self { proxy, index, phase, clients, pool, timers, admissions, access_log });
        let (mut acceptors, mut clock, mut ticks) = (JoinSet::new(), interval(TICK), 0);
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        orders.mark_changed();
        loop {
            tokio::select! {
                _ = orders.changed() => {
                    // The sockets stay open meanwhile, and keep what they have queued.
                    acceptors.shutdown().await;
                    let orders = orders.borrow_and_update().clone();
                    worker.obey(orders, &mut acceptors)?;
                }
                _ = shortage.changed() => {
                    if worker.pool.close_idle() < ENOUGH_FREED {
                        worker.clients.shed(&[&|_| true]);
                    }
                }
                _ = clock.tick() => {
                    on_tick();
                    worker.access_log.borrow_mut().as_mut().map(AccessLog::flush);
                    ticks += 1;
                    if ticks % TICKS_PER_SWEEP == 0 {
                        worker.pool.sweep();
                    }
                }
            }
            match worker.phase.get() {
                Phase::Closing if worker.clients.is_empty() => return Ok(()),
                Phase::Stopped => return Ok(()),
                _ => {}
            }
        }
    }

    fn obey(self: &Rc<Self>, orders: Orders, acceptors: &mut JoinSet<()>) -> io::Result<()> {
        self.access_log.replace(orders.access_log.map(AccessLog::new));
        for listen in orders.listens {
            acceptors.spawn_local(server::accept(self.clone(), listen, self.index)?);
        }
        if self.phase.replace(orders.phase) != orders.phase {
            self.clients.wake_all();
        }
        Ok(())
    }

    pub(crate) fn count(&self, route: &Arc<Route>, change: impl FnOnce(&mut Counts)) {
        self.proxy.stats[self.index].count(route, change);
    }

    pub(crate) fn note(&self, route: &Arc<Route>, event: Event) {
        self.count(route, |counts| counts.event(event));
    }

    /// Has every worker close some idle connections, and gives them a moment for it.
    pub(crate) async fn free_descriptors(&self) {
        self.proxy.shortage.send_replace(());
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
