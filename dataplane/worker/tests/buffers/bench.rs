//! Two workers that are polled by hand, under an allocator that counts.

use std::{alloc::System, sync::Arc};

use arrayvec::ArrayVec;
use dpdk::{Device, Eal, Mbuf, Pool, Port, PortConfig, Queue};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tenbin_forward::{Builder, Capacity, DropReason, Millis, Steering};
use tenbin_worker::{
    Adoptions, Assembly, Captures, Control, FlowScans, Link, MemberControl, Reports, Worker,
};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const VLAN: u8 = 5;

/// Two workers on one end of a memif, and the test on the other.
pub(crate) struct Bench {
    workers: Vec<Worker>,
    /// Each worker's share of the bond's member.
    pub(crate) members: Vec<MemberControl>,
    pub(crate) control: Control,
    pub(crate) scans: FlowScans,
    pub(crate) reports: Reports,
    pub(crate) adoptions: Adoptions,
    pub(crate) captures: Captures,
    pub(crate) steering: Arc<Steering>,
    pub(crate) pool: Pool,
    far_queues: Vec<Queue>,
    far_pool: Pool,
    pub(crate) now: Millis,
    _ports: [Port; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Attachment {
    Plain,
    /// The only member of a bond.
    Bonded,
}

/// With a pair of memifs for each attachment.
pub(crate) fn start_dpdk() -> Eal {
    let mut arguments =
        "--no-pci --no-huge -m 256 --no-shconf --no-telemetry --log-level=error".to_owned();
    for (number, role) in ["server", "client"].repeat(2).into_iter().enumerate() {
        // One memif slot holds any frame here: the driver leaves stale flags on slots that it chained.
        let socket = format!("tenbin-test-{}-{}", std::process::id(), number / 2);
        arguments += &format!(" --vdev=net_memif{number},role={role},bsize=4096,socket={socket}");
    }
    Eal::start(&arguments.split(' ').map(String::from).collect::<Vec<_>>()).unwrap()
}

impl Bench {
    pub(crate) fn start(eal: Eal, attachment: Attachment, builder: &mut Builder) -> Self {
        let start = |end, frame_len, buffers| {
            let name = &format!("net_memif{}", 2 * attachment as u8 + end);
            let pool = Pool::new(eal, name, buffers, frame_len, -1).unwrap();
            let config = PortConfig {
                queues: 2,
                descriptors: 1024,
                mtu: 1500,
                offload_udp_checksum: false,
                rss_key: None,
                pool,
            };
            let (port, queues) = Device::claim(eal, name).unwrap().start(&config).unwrap();
            (port, queues, pool)
        };
        let (far_port, far_queues, far_pool) = start(0, 4096, 2048);
        let (port, queues, pool) = start(1, 2048, 16_384);
        tenbin_lab::wait_until("the link", || port.link_is_up() && far_port.link_is_up());

        let Assembly { control, seats, surveys: scans, reports, adoptions, captures, .. } =
            tenbin_worker::assemble(2, builder.build());
        let steering = Arc::new(Steering::new(2, 2, [0; 32]));
        let mut members = vec![];
        let workers = seats.into_iter().zip(queues).map(|(rings, queue)| {
            let mut links = vec![Link::new(queue, pool, Some(VLAN.into()), false)];
            if attachment == Attachment::Bonded {
                members.extend(Link::bond(&mut links));
            }
            Worker::new(rings, links, steering.clone(), Capacity { ipv4: 80_000, ipv6: 0 }, [0; 32])
        });
        let workers = workers.collect();
        Self {
            workers,
            members,
            control,
            scans,
            reports,
            adoptions,
            captures,
            steering,
            pool,
            far_queues,
            far_pool,
            now: Millis(0),
            _ports: [port, far_port],
        }
    }

    pub(crate) fn offer_untagged(&mut self, frame: &[u8]) {
        let mut packet = self.far_pool.allocate().unwrap();
        packet.reframe(0, frame.len()).unwrap().copy_from_slice(frame);
        let mut burst = ArrayVec::from([packet]);
        self.far_queues[0].transmit(&mut burst);
        assert!(burst.is_empty());
    }

    pub(crate) fn offer(&mut self, frame: &[u8]) {
        self.offer_untagged(&[&frame[..12], &[0x81, 0, 0, VLAN], &frame[12..]].concat());
    }

    /// Polls the first `count` workers until they are idle.
    pub(crate) fn poll(&mut self, count: usize) {
        let region = Region::new(ALLOCATOR);
        while self.workers[..count]
            .iter_mut()
            .fold(false, |busy, worker| worker.poll(self.now) | busy)
        {}
        assert_eq!(region.change(), Default::default(), "a worker used the allocator");
    }

    /// One turn of the first worker. Returns whether it was busy.
    pub(crate) fn turn(&mut self) -> bool {
        self.workers[0].poll(self.now)
    }

    /// Takes whatever the workers have sent.
    pub(crate) fn collect_raw(&mut self) -> Vec<Vec<u8>> {
        let mut frames = vec![];
        for queue in &mut self.far_queues {
            loop {
                let mut burst = ArrayVec::<Mbuf, 64>::new();
                queue.receive(&mut burst);
                if burst.is_empty() {
                    break;
                }
                frames.extend(burst.iter().map(|packet| packet.data().to_vec()));
            }
        }
        frames
    }

    /// The same, without their tags.
    pub(crate) fn collect(&mut self) -> Vec<Vec<u8>> {
        let untag = |frame: Vec<u8>| {
            assert_eq!(frame[12..16], [0x81, 0, 0, VLAN]);
            [&frame[..12], &frame[16..]].concat()
        };
        self.collect_raw().into_iter().map(untag).collect()
    }

    /// Returns the last frame that comes of it.
    pub(crate) fn send(&mut self, frame: &[u8]) -> Option<Vec<u8>> {
        self.offer(frame);
        self.poll(2);
        self.collect().pop()
    }

    pub(crate) fn wait(&mut self, milliseconds: u32) {
        self.now = self.now + milliseconds;
        self.poll(2);
    }

    pub(crate) fn dropped(&self, reason: DropReason) -> u64 {
        self.control.stats().map(|stats| stats.dropped(reason)).sum()
    }

    pub(crate) fn until(&mut self, reason: DropReason, mut step: impl FnMut(&mut Self, u32)) {
        let reached = (0..70_000).any(|round| {
            step(self, round);
            self.dropped(reason) > 0
        });
        assert!(reached, "no {reason:?}");
    }
}
