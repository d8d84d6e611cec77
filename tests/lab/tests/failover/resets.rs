//! Both ends of a silent `nat` connection are told of its end, by the chassis that carries it.

use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};
use tenbin_lab::{
    Acceptor, Pair,
    fleet::{Fleet, LABELS, Layout},
    listener,
    plan::FAMILIES,
    wait_until,
};

const PORT: u16 = 9000;

/// lb01 carries the label, and lb02 is its spare.
struct Scene {
    acceptor: Acceptor,
    fleet: Fleet,
}

impl Scene {
    fn new() -> Self {
        let holdings = [200, 100].map(|preference| vec![Layout::holding(0, preference)]).into();
        let fleet = Fleet::new(Layout { holdings, ..Layout::n_plus_one() });
        let scene = Self { acceptor: Acceptor::new(fleet.lab(), PORT), fleet };
        scene.fleet.push(&scene.slice(0, 900), &[1, 2]);
        scene.fleet.await_order(0, &[1, 2]);
        scene
    }

    fn slice(&self, backend: usize, idle_seconds: u32) -> Value {
        let backend = FAMILIES.map(|family| self.fleet.lab().backends[backend].address(family));
        let mut silent = listener("TCP", PORT, "nat", backend);
        silent["idleTimeoutSeconds"] = idle_seconds.into();
        let instance =
            json!({"name": "silent", "addresses": Fleet::vips(0), "listeners": [silent]});
        json!({"label": LABELS[0], "instances": [instance]})
    }

    /// In each family: one that has carried data each way, and one that never has.
    fn open(&self) -> Vec<Pair> {
        let connect = || Fleet::vips(0).map(|vip| self.acceptor.connect((vip, PORT).into()));
        let (used, unused) = (connect(), connect());
        for pair in &used {
            pair.assert_uploads();
            pair.assert_downloads();
        }
        // A delayed ACK would break the silence.
        for host in [&self.fleet.lab().client, &self.fleet.lab().backends[0].host] {
            wait_until("silence", || !host.sh("ss -Htno state established").contains("timer:"));
        }
        used.into_iter().chain(unused).collect()
    }

    #[track_caller]
    fn await_flows(&self, chassis: u8, count: u64) {
        let entries = |metrics: &tenbin_lab::Metrics| metrics.total("flow_table_entries");
        self.fleet.chassis(chassis).metrics_when("the flows", |now| entries(now) == 2 * count);
    }

    fn sent_by(&self, chassis: u8) -> u64 {
        self.fleet.chassis(chassis).metrics().total("generated_packets_total")
    }

    fn open_and_fail_over(&mut self) -> Vec<Pair> {
        let pairs = self.open();
        self.await_flows(2, 4);
        self.fleet.stop(1, SIGKILL);
        self.fleet.await_routes(0, &[2]);
        pairs
    }
}

#[test]
fn the_carrier_resets_the_connections_of_a_removed_backend_and_expired_ones() {
    let scene = Scene::new();
    let pairs = scene.open();
    scene.await_flows(2, 4);
    scene.fleet.push(&scene.slice(1, 900), &[2]);
    scene.await_flows(2, 0);
    assert_eq!(scene.sent_by(2), 0);
    scene.fleet.push(&scene.slice(1, 900), &[1]);
    pairs.iter().for_each(Pair::await_reset);

    scene.fleet.push(&scene.slice(0, 3), &[1, 2]);
    scene.open().iter().for_each(Pair::await_reset);
    scene.await_flows(2, 0);
    assert_eq!([1, 2].map(|chassis| scene.sent_by(chassis)), [16, 0]);
}

#[test]
fn after_a_crash_the_heir_resets_the_connections_of_a_removed_backend() {
    let mut scene = Scene::new();
    let pairs = scene.open_and_fail_over();
    scene.fleet.push(&scene.slice(1, 900), &[2]);
    pairs.iter().for_each(Pair::await_reset);
}

#[test]
fn after_a_crash_the_heir_resets_connections_that_expire() {
    let mut scene = Scene::new();
    scene.fleet.push(&scene.slice(0, 8), &[1, 2]);
    scene.open_and_fail_over().iter().for_each(Pair::await_reset);
    assert!(scene.sent_by(2) >= 8);
}

#[test]
fn after_a_drain_the_heir_resets_connections_and_the_drained_chassis_does_not() {
    let scene = Scene::new();
    let pairs = scene.open();
    wait_until("the drain", || scene.fleet.site.remote(1).drain(false).is_ok());
    scene.fleet.await_routes(0, &[2]);
    scene.fleet.push(&scene.slice(1, 900), &[1]);
    scene.await_flows(1, 0);
    assert_eq!(scene.sent_by(1), 0);
    scene.fleet.push(&scene.slice(1, 900), &[2]);
    pairs.iter().for_each(Pair::await_reset);
}
