//! A simulated chassis with tiny flow tables, and the checks on what it sends.

use std::sync::{Arc, LazyLock};

use tenbin_forward::{Capacity, Flow, FlowDetail, Millis, Origin, Sharing, Steering};
use tenbin_packets::ETHERNET_LEN;
use tenbin_replay::{SEED, Sent, Simulator};

use super::setup::Setup;

/// Longer than any flow lives, also after the loss of a peer.
const LIFETIME_MILLIS: u32 = 200_000;
/// Each takes milliseconds to make.
static STEERINGS: LazyLock<[Arc<Steering>; 2]> =
    LazyLock::new(|| [1, 2].map(|workers| Steering::new(workers, 16, SEED).into()));

pub(super) struct Chassis {
    simulator: Simulator,
    /// The largest that the port has had, since a packet may wait through a change.
    mtu: usize,
    sent: Vec<Vec<u8>>,
}

fn is_icmp(frame: &[u8]) -> bool {
    let ip = &frame[ETHERNET_LEN..];
    matches!((ip[0] >> 4, ip[9], ip[6], ip[40]), (4, 1, ..) | (6, _, 58, _) | (6, _, 44, 58))
}

impl Chassis {
    pub(super) fn new(has_two_workers: bool, now: Millis, setup: &Setup) -> Self {
        let steering = STEERINGS[usize::from(has_two_workers)].clone();
        let simulator = Simulator::new(steering, Capacity { ipv4: 1, ipv6: 1 }, now);
        let mut chassis = Self { simulator, mtu: 0, sent: vec![] };
        chassis.set_up(setup);
        chassis
    }

    pub(super) fn now(&self) -> Millis {
        self.simulator.now()
    }

    pub(super) fn sent(&self) -> &[Vec<u8>] {
        &self.sent
    }

    pub(super) fn set_up(&mut self, setup: &Setup) {
        let (network, builder) = (setup.network(), &mut self.simulator.builder);
        self.mtu = self.mtu.max(network.ports[0].mtu.into());
        builder.set_network(network);
        setup.install_labels(builder);
        self.share(self.simulator.builder.sharing);
    }

    pub(super) fn share(&mut self, sharing: Sharing) {
        self.simulator.builder.sharing = sharing;
        self.simulator.swap();
        self.wait(0);
    }

    pub(super) fn receive(&mut self, queue: usize, frames: &[Vec<u8>]) {
        let sent = self.simulator.receive(queue, frames);
        self.check(sent);
    }

    pub(super) fn adopt(&mut self, label: &str, flow: &Flow, detail: Option<FlowDetail>) {
        let sent = self.simulator.adopt(label, flow, detail);
        self.check(sent.unwrap_or_default());
    }

    pub(super) fn lose_updates(&mut self, loses: bool) {
        self.simulator.loses_updates = loses;
    }

    pub(super) fn wait(&mut self, millis: u32) {
        let sent = self.simulator.wait(millis);
        self.check(sent);
    }

    fn check(&mut self, sent: Sent) {
        for (origin, frame) in sent {
            // A ping's reply goes back over the link that has just carried as much.
            let is_ping = || origin == Origin::Generated && is_icmp(&frame);
            assert!(frame.len() <= ETHERNET_LEN + self.mtu || is_ping(), "{} bytes", frame.len());
            self.sent.push(frame);
        }
    }

    /// Lets everything expire, and returns how many packets were forwarded.
    pub(super) fn finish(mut self) -> usize {
        // Resets wait for as long as flows are awaited.
        self.share(Sharing { awaits_flows: false, ..self.simulator.builder.sharing });
        // The second time for the ports that the first put to rest.
        (0..2).for_each(|_| self.wait(LIFETIME_MILLIS));
        let simulator = self.simulator;
        assert_eq!((simulator.entries(), simulator.tally.flows, simulator.held()), (0, 0, 0));
        assert!(simulator.tables().label_usage().all(|l| l.ipv4.entries + l.ipv6.entries == 0));
        assert!(simulator.builder.traffic().all(|listener| listener.total.flows == 0));
        simulator.tally.forwarded
    }
}
