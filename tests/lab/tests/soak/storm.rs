//! The events, and what must hold after each.

use std::collections::VecDeque;

use nix::sys::signal::Signal::{self, SIGKILL, SIGTERM};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use strum::VariantArray;
use tenbin_api::{FlowQuery, Health, ListenerQuery};
use tenbin_lab::{
    Metrics, binary,
    crowd::Crowd,
    fleet::{ECHO_PORTS, Fleet, LABELS, Layout},
    listener,
    plan::FAMILIES,
    released_binary, wait_until,
};

use crate::{
    footprint::Footprint,
    quiet::{self, Quiet},
};

const BACKENDS: usize = 3;
const SPARE: u8 = 3;
/// The chassis that is sometimes of the first release, and then syncs in version 1.
const ROLLED_BACK: u8 = 1;
/// Against the others' 200.
const SPARE_PREFERENCES: [u16; 2] = [100, 300];
const ECHO_SOCKETS: &str = "ss -Htno '( sport = :7 or dport = :7 or dport = :8 )'";
const CROWDS: usize = 16;
const CROWD_SIZE: u32 = 30;

#[derive(Clone, Copy, Debug, VariantArray)]
pub(crate) enum Event {
    Push,
    BackendFailure,
    LabelMove,
    Kill,
    Restart,
    ChangeOfRelease,
    BackendRemoval,
}

pub(crate) struct Storm {
    crowds: VecDeque<Crowd>,
    quiet: Quiet,
    has_quiet_backends: bool,
    is_rolled_back: bool,
    pub(crate) fleet: Fleet,
    pub(crate) opened: u32,
    random: StdRng,
    generation: u64,
    /// For each label.
    spare_leads: [bool; 2],
    /// Never stopped, since a new process would hide a leak.
    survivor: u8,
}

impl Drop for Storm {
    fn drop(&mut self) {
        for number in self.fleet.numbers().filter(|_| std::thread::panicking()) {
            let some = FlowQuery { limit: Some(5), ..FlowQuery::default() };
            let flows = self.fleet.site.remote(number).call(async |api| api.flows(&some).await);
            eprintln!("--- some flows of lb{number:02}: {flows:?}");
        }
    }
}

impl Storm {
    pub(crate) fn new(seed: u64) -> Self {
        let (fleet, mut random) =
            (Fleet::with_spare(Layout::n_plus_one()), StdRng::seed_from_u64(seed));
        let (crowds, survivor) = (VecDeque::new(), random.random_range(ROLLED_BACK + 1..=SPARE));
        println!("lb{survivor:02} is never stopped");
        let mut storm = Self {
            crowds,
            quiet: Quiet::new(fleet.lab()),
            has_quiet_backends: false,
            is_rolled_back: false,
            fleet,
            opened: 0,
            random,
            generation: 10,
            spare_leads: [false; 2],
            survivor,
        };
        [0, 1].into_iter().for_each(|half| storm.push(half, [1; BACKENDS], 0));
        storm
    }

    pub(crate) fn next_event(&mut self) -> Event {
        *Event::VARIANTS.choose(&mut self.random).unwrap()
    }

    pub(crate) fn suffer(&mut self, event: Event) {
        self.open_quiet_connections();
        self.renew_crowds();
        let half = self.random.random_range(0..2);
        let victim = (self.survivor + self.random.random_range(0..2)) % SPARE + 1;
        println!("{event:?}, with label {half} or lb{victim:02}");
        match event {
            Event::Push => {
                let mut weights = [0; BACKENDS].map(|_| self.random.random_range(0..4));
                // One always has weight, so that new connections are never refused.
                weights[self.random.random_range(0..BACKENDS)] += 1;
                let extras = self.random.random_range(0..40);
                self.push(half, weights, extras);
            }
            Event::BackendFailure => self.fail_a_backend(),
            Event::LabelMove => self.move_label(half),
            Event::Kill => self.stop_and_start(victim, SIGKILL),
            Event::Restart => self.stop_and_start(victim, SIGTERM),
            Event::ChangeOfRelease => self.change_release(),
            Event::BackendRemoval => self.remove_quiet_backends(),
        }
        self.await_order();
        self.quiet.assert_none_lost();
        self.take_stock();
    }

    /// Returns each chassis's footprint, once it has the first slices and no flows.
    pub(crate) fn calm_down(&mut self) -> Vec<Footprint> {
        if self.is_rolled_back {
            self.change_release();
            self.await_order();
        }
        self.remove_quiet_backends();
        self.crowds.clear();
        [0, 1].into_iter().for_each(|half| self.push(half, [1; BACKENDS], 0));
        // Each retransmission renews its flow. After the last, a copy may live for two timeouts.
        let lab = self.fleet.lab();
        let hosts = lab.backends.iter().map(|backend| &backend.host).chain([&lab.client]);
        for host in hosts {
            wait_until("TCP to stop retransmitting", || {
                !host.sh(ECHO_SOCKETS).contains("timer:(on")
            });
        }
        let footprint = |number| {
            let chassis = self.fleet.chassis(number);
            chassis.metrics_when("the flows to end", |m| m.total("flow_table_entries") == 0);
            Footprint::of(chassis)
        };
        self.fleet.numbers().map(footprint).collect()
    }

    /// The leader first.
    fn holders(&self, half: u8) -> [u8; 2] {
        if self.spare_leads[usize::from(half)] { [SPARE, half + 1] } else { [half + 1, SPARE] }
    }

    fn await_order(&self) {
        [0, 1].into_iter().for_each(|half| self.fleet.await_order(half, &self.holders(half)));
        self.fleet.numbers().for_each(|number| self.fleet.await_sync(number, 2));
    }

    fn open_quiet_connections(&mut self) {
        if !std::mem::replace(&mut self.has_quiet_backends, true) {
            self.push(quiet::HALF, [1; BACKENDS], 0);
            self.quiet.open();
        }
    }

    fn remove_quiet_backends(&mut self) {
        self.has_quiet_backends = false;
        self.push(quiet::HALF, [1; BACKENDS], 0);
        self.quiet.await_resets();
    }

    fn change_release(&mut self) {
        self.is_rolled_back ^= true;
        let signal = *[SIGKILL, SIGTERM].choose(&mut self.random).unwrap();
        self.stop_and_start(ROLLED_BACK, signal);
    }

    fn renew_crowds(&mut self) {
        for (half, (_, port)) in [0, 1].into_iter().flat_map(|h| ECHO_PORTS.map(|mode| (h, mode))) {
            let crowd = Crowd::open(&self.fleet.lab().client, &Fleet::vips(half), port, CROWD_SIZE);
            self.crowds.push_back(crowd);
            self.opened += CROWD_SIZE;
        }
        // Any may go, so that some connections live through many events.
        while self.crowds.len() > CROWDS {
            self.crowds.remove(self.random.random_range(0..self.crowds.len()));
        }
        // A message there and back takes far longer than a flow's record does.
        self.take_stock();
    }

    #[track_caller]
    fn assert_none_lost(&self) {
        let reports = Crowd::roll_call_of(&self.crowds);
        assert!(reports.iter().all(|report| report.lost == 0), "{reports:?}");
    }

    #[track_caller]
    fn take_stock(&self) {
        self.assert_none_lost();
        for number in self.fleet.numbers() {
            self.fleet
                .chassis(number)
                .metrics_when("every packet to be counted", Metrics::balances);
        }
    }

    /// `extras` are further listeners, whose series and probes come and go.
    fn push(&mut self, half: u8, weights: [u32; BACKENDS], extras: u16) {
        let mut slice = self.fleet.slice(half, BACKENDS);
        let listeners = slice["instances"][0]["listeners"].as_array_mut().unwrap();
        for listener in listeners.iter_mut() {
            (listener["healthCheck"], listener["idleTimeoutSeconds"]) =
                (json!({"port": 80, "intervalMillis": 500, "timeoutMillis": 500}), 20.into());
        }
        if half == quiet::HALF {
            let backends = self.fleet.lab().backend_addresses(&FAMILIES);
            listeners.extend(Quiet::listeners(if self.has_quiet_backends {
                &backends
            } else {
                &[]
            }));
        }
        for listener in listeners.iter_mut() {
            let backends = listener["backends"].as_array_mut().unwrap().chunks_mut(FAMILIES.len());
            for (same, weight) in backends.zip(weights) {
                same.iter_mut().for_each(|backend| backend["weight"] = weight.into());
            }
        }
        listeners.extend((0..extras).map(|index| {
            let mut extra: Value =
                listener("TCP", 1000 + index, "gre", self.fleet.lab().backend_addresses(&FAMILIES));
            extra["healthCheck"] = json!({"port": 8080});
            extra
        }));
        self.generation += 1;
        slice["generation"] = self.generation.into();
        self.fleet.push(&slice, &self.holders(half));
    }

    fn fail_a_backend(&mut self) {
        let index = self.random.random_range(0..BACKENDS);
        let backend = &self.fleet.lab().backends[index];
        let await_health = |health: Health| {
            for (half, label) in (0..).zip(LABELS) {
                let query = ListenerQuery { label: Some(label.into()), ..ListenerQuery::default() };
                let remote = self.fleet.site.remote(self.holders(half)[0]);
                wait_until(&format!("the backend to be {health}"), || {
                    let listeners = remote.backends(&query);
                    let checked =
                        listeners.iter().filter(|listener| listener.vip.port < quiet::FIRST_PORT);
                    let all = checked.flat_map(|l| l.backends.iter().flatten());
                    let mut own = all.filter(|b| {
                        FAMILIES.iter().any(|&f| backend.address(f) == b.place.address)
                    });
                    own.all(|own| own.health == health)
                });
            }
        };
        self.crowds.iter().for_each(|crowd| crowd.part_from(backend.number));
        backend.host.filter("input", "meta l4proto tcp reject with tcp reset");
        await_health(Health::Down);
        self.assert_none_lost();
        backend.host.unfilter();
        await_health(Health::Up);
    }

    fn move_label(&mut self, half: u8) {
        let leads = &mut self.spare_leads[usize::from(half)];
        let [from, to] =
            [*leads, !*leads].map(|l| Layout::holding(half, SPARE_PREFERENCES[usize::from(l)]));
        *leads = !*leads;
        assert!(self.fleet.chassis(SPARE).edit(&from, &to));
    }

    fn stop_and_start(&mut self, victim: u8, signal: Signal) {
        self.fleet.stop(victim, signal);
        for half in [0, 1] {
            let heir = self.holders(half).into_iter().find(|&holder| holder != victim);
            self.fleet.await_routes(half, heir.as_slice());
        }
        self.assert_none_lost();
        let is_released = victim == ROLLED_BACK && self.is_rolled_back;
        let program = if is_released { released_binary } else { binary }("tenbind");
        self.fleet.member(victim).chassis.start_again_as(&program);
    }
}
