//! `tenbin-worker`.

use std::{
    fmt::Debug,
    fs::File,
    sync::Arc,
    time::{Duration, Instant},
};

use dpdk::{Pool, Queue};
use tenbin_forward::{
    Capacity, Counter, DropReason, HostKind, Millis, Pin, PortId, Request, Steering, Tables, Wanted,
};
use tenbin_worker::*;

constants! { BUFFERS_PER_WORKER: usize }

functions! { tenbin_worker =>
    fn assemble(workers: usize, tables: Arc<Tables>) -> Assembly;
}

functions! { Adoptions =>
    fn offer(this: &mut Adoptions, worker: usize, pin: Pin) -> Option<()>;
    fn backlog(this: &Adoptions) -> usize;
}

all_fields! { Assembly =>
    control: Control, surveys: Surveys, reports: Reports, adoptions: Adoptions, captures: Captures,
    host_path: HostPath, seats: Vec<Seat>,
}

all_fields! { Captured =>
    time: Duration, stage: Stage, port: PortId, original_len: u16, frame: Vec<u8>,
}

functions! { Captures => fn take(this: &mut Captures, most: usize) -> Vec<Captured>; }

functions! { Control =>
    fn publish(this: &mut Control, tables: Arc<Tables>);
    fn reclaim(this: &mut Control);
    fn view(this: &Control) -> View;
    fn is_settled(this: &Control) -> bool;
    fn swaps(this: &Control) -> u64;
    fn freed(this: &Control) -> u64;
    fn take_requests(this: &mut Control) -> Vec<Request>;
    fn stats(this: &Control) -> impl Iterator<Item = &Stats> + Clone;
    fn is_stopping(this: &Control) -> bool;
    fn stop(this: &Control);
}

functions! { HostPath => fn run(this: HostPath, taps: &[File]); }

all_variants! { Idle => Poll, Sleep }

functions! { Link =>
    fn new(queue: Queue, pool: Pool, vlan: Option<u16>, offloads_udp_checksum: bool) -> Link;
}

functions! { Reports => fn take(this: &mut Reports) -> impl Iterator<Item = Pin>; }

all_variants! { Stage => Received, Sent, Dropped { 0: DropReason } }

fields! { Stats =>
    received: Counter, forwarded: Counter, generated: Counter, handed_off: Counter,
    from_host: Counter, held: Counter, busy_nanoseconds: Counter, tables_version: Counter,
    pulse: Counter, lost_reports: Counter, capture_misses: Counter, ipv4: TableStats,
    ipv6: TableStats,
}
functions! { Stats =>
    fn to_host(this: &Stats, kind: HostKind) -> u64;
    fn dropped(this: &Stats, reason: DropReason) -> u64;
}

functions! { Surveys =>
    fn begin(this: &mut Surveys, wanted: Wanted);
    fn collect(this: &mut Surveys, found: impl FnMut(&Pin)) -> bool;
}

all_fields! { TableStats =>
    entries: Counter, capacity: Counter, evictions: Counter, unpinned: Counter,
}

functions! { View =>
    fn tables(this: &View) -> Arc<Tables>;
    fn have_reached(this: &View, version: u64) -> bool;
    fn stats(this: &View) -> impl Iterator<Item = &Stats>;
}

functions! { Worker =>
    fn new(
        seat: Seat, links: Vec<Link>, steering: Arc<Steering>, capacity: Capacity, seed: [u8; 32]
    ) -> Worker;
    fn run(this: Worker, epoch: Instant, idle: Idle);
    fn poll(this: &mut Worker, now: Millis) -> bool;
}

implement! { [Clone] View }
implement! { [Copy + Eq] Idle, Stage }
implement! { [Debug] Idle, Stage, Stats, TableStats }
implement! { [Default] Adoptions, Captures, Reports, Stats, Surveys, TableStats }
implement! { [Send]
    Adoptions, Assembly, Captured, Captures, Control, HostPath, Idle, Link, Reports, Seat, Stage,
    Stats, Surveys, TableStats, View, Worker,
}
implement! { [Sync] Captured, Idle, Stage, Stats, TableStats, View }
