//! What a site may use of the proxy, and the counts that all workers hold it to.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

/// A site may hold this many times what is still free. So alone it gets four fifths, and however
/// many are greedy, some room is left for the next.
const SHARE: u64 = 4;

/// A site's [limits](tenbin_site::Limits), with the defaults filled in.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) connections: u32,
    pub(crate) requests: u32,
    pub(crate) streams: u32,
    pub(crate) head_bytes: usize,
    pub(crate) body_bytes: u64,
    pub(crate) head: Duration,
    pub(crate) keep_alive: Duration,
    pub(crate) stall: Duration,
    pub(crate) connect: Duration,
    pub(crate) response: Duration,
    pub(crate) idle: Duration,
}

impl Limits {
    pub(crate) fn new(own: &tenbin_site::Limits) -> Self {
        let or = |own: Option<tenbin_site::Duration>, seconds| {
            own.map_or(Duration::from_secs(seconds), |own| own.0)
        };
        Self {
            connections: own.connections.unwrap_or(u32::MAX),
            requests: own.requests.unwrap_or(u32::MAX),
            streams: own.streams.unwrap_or(128),
            head_bytes: own.head_bytes.unwrap_or(32 << 10) as usize,
            body_bytes: own.body_bytes.unwrap_or(u64::MAX),
            head: or(own.head_timeout, 10),
            keep_alive: or(own.keep_alive_timeout, 75),
            stall: or(own.stall_timeout, 30),
            connect: or(own.connect_timeout, 3),
            response: or(own.response_timeout, 60),
            idle: or(own.idle_timeout, 3600),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::new(&tenbin_site::Limits::default())
    }
}

/// How much the whole proxy takes at once, or has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub connections: u32,
    pub requests: u32,
}

#[derive(Default)]
pub(crate) struct Count(AtomicU32);

impl Count {
    pub(crate) fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    /// Adds one, unless that would pass the limit.
    pub(crate) fn take(&self, limit: u32) -> bool {
        let fits = self.0.fetch_add(1, Relaxed) < limit;
        if !fits {
            self.release();
        }
        fits
    }

    pub(crate) fn release(&self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// What one site has in use. It outlasts the site's versions.
#[derive(Default)]
pub(crate) struct Usage {
    pub(crate) connections: Count,
    pub(crate) requests: Count,
    pub(crate) mirrors: Count,
}

/// One resource of the whole proxy.
#[derive(Default)]
pub(crate) struct Quota {
    pub(crate) used: Count,
    pub(crate) limit: AtomicU32,
}

impl Quota {
    pub(crate) fn take(&self) -> bool {
        self.used.take(self.limit.load(Relaxed))
    }

    /// The most that one site may hold now, for a caller who has just [taken](Self::take) one.
    pub(crate) fn share(&self) -> u32 {
        let free = u64::from(self.limit.load(Relaxed).saturating_sub(self.used.get())) + 1;
        (SHARE * free).try_into().unwrap_or(u32::MAX)
    }

    /// One for a site that has `own` and may have `limit`.
    pub(crate) fn slot<'a>(&'a self, own: &'a Count, limit: u32) -> Option<[Slot<'a>; 2]> {
        let whole = self.take().then(|| Slot(&self.used))?;
        own.take(limit.min(self.share())).then(|| [Slot(own), whole])
    }
}

/// It counts until it is dropped.
pub(crate) struct Slot<'a>(&'a Count);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.release();
    }
}
