//! Members that have been removed. Their flows end afterwards, and a log must still name them.

use std::{collections::VecDeque, net::SocketAddr, sync::Arc, time::Duration};

use rpds::HashTrieMapSync;
use tenbin_slice::limits;

use super::{Handle, Member, Service};

/// Many rounds of the sweep.
const KEPT_FOR: Duration = Duration::from_secs(300);

pub(super) struct Departed {
    pub(super) label: Arc<str>,
    pub(super) service: Service,
    pub(super) backend: SocketAddr,
    pub(super) idle_millis: u32,
}

#[derive(Default)]
pub(super) struct Departures {
    pub(super) by_handle: HashTrieMapSync<Handle, Departed>,
    /// Oldest first.
    times: VecDeque<(Duration, Handle)>,
}

impl Departures {
    pub(super) fn add(&mut self, member: &Member, now: Duration) {
        let (listener, backend) = (&member.listener, member.endpoint());
        let (label, service) = (listener.label.clone(), listener.service);
        let departed = Departed { label, service, backend, idle_millis: listener.idle_millis };
        self.by_handle.insert_mut(member.handle, departed);
        self.times.push_back((now, member.handle));
        self.forget_old(now);
    }

    pub(super) fn forget_old(&mut self, now: Duration) {
        while let Some(&(at, handle)) = self.times.front()
            && (self.times.len() > limits::BACKENDS || at + KEPT_FOR <= now)
        {
            self.times.pop_front();
            self.by_handle.remove_mut(&handle);
        }
    }
}
