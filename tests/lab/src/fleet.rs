//! Several chassis behind a router, with the BIRD or FRR files from `conf/`.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tenbin_api::LabelState;

use crate::{
    Chassis, Host, Lab, Options, Process, RoutingDaemon, Site, label, listener,
    plan::{CHASSIS, FAMILIES, Family, LAN, NAT, VIP, VIPS},
    routing::{replaced, start_bird},
    wait_until,
};

pub const LABELS: [&str; 2] = ["dataplane1", "dataplane2"];
/// Each label's VIP has an echo listener in each mode, on these ports.
pub const ECHO_PORTS: [(&str, u16); 2] = [("gre", 7), ("nat", 8)];

pub struct Layout {
    /// Each chassis's labels.
    pub holdings: Vec<Vec<String>>,
    pub has_sync: bool,
    /// A busy machine can starve BFD at the shipped 100 ms × 3, so only measurements use that.
    pub has_quick_bfd: bool,
    pub confirm_seconds: u32,
}

impl Layout {
    /// The table of one of [`LABELS`].
    pub fn holding(half: u8, preference: u16) -> String {
        label(LABELS[usize::from(half)], half, preference)
    }

    /// lb01 and lb02 have a label each, and lb03 is their spare.
    pub fn n_plus_one() -> Self {
        let holdings = [&[(0, 200)][..], &[(1, 200)], &[(0, 100), (1, 100)]];
        let holdings =
            holdings.map(|all| all.iter().map(|&(half, rank)| Self::holding(half, rank)).collect());
        Self {
            holdings: holdings.into(),
            has_sync: true,
            has_quick_bfd: false,
            confirm_seconds: 600,
        }
    }
}

pub struct Member {
    pub chassis: Chassis,
    /// BIRD, or FRR's bgpd.
    pub bird: Process,
}

pub struct Fleet {
    pub members: Vec<Member>,
    layout: Layout,
    daemon: RoutingDaemon,
    /// The daemon's other processes, by chassis.
    helpers: BTreeMap<u8, Vec<Process>>,
    _router: Process,
    pub site: Site,
}

impl Fleet {
    pub fn new(layout: Layout) -> Self {
        Self::running(RoutingDaemon::Bird, layout)
    }

    /// With this daemon on the chassis. The router always has BIRD.
    pub fn running(daemon: RoutingDaemon, layout: Layout) -> Self {
        crate::allow_many_files();
        let site =
            Site::new(Options { backends: 3, far_backends: true, ..Options::new(1, &["gre"]) });
        for backend in &site.lab.backends {
            backend
                .host
                .sh(&Self::vips(1).map(|vip| format!("ip address add {vip} dev lo\n")).concat());
        }
        // Only BGP leads to a chassis.
        let ranges = [VIPS.prefixed(0), NAT.prefixed(0)].concat();
        site.lab.router.sh(&ranges
            .iter()
            .map(|net| format!("ip route replace blackhole {net}\n"))
            .collect::<String>());
        site.lab.router.sh(
            "sysctl -qw net.ipv4.fib_multipath_hash_policy=1 net.ipv6.fib_multipath_hash_policy=1",
        );
        let config = include_str!("../../../conf/bird/router.conf");
        let _router = start_bird(&site.lab.router, site.lab.folder(), config, layout.has_quick_bfd);

        let mut fleet =
            Self { members: vec![], layout, daemon, helpers: BTreeMap::new(), _router, site };
        for (number, labels) in (1..).zip(fleet.layout.holdings.clone()) {
            let mut settings = fleet.site.settings(number, &labels);
            // Flows must cross between different numbers of workers.
            settings.set_workers(1 + usize::from(number) % 3);
            settings.extra += &format!(
                "[routing]\n{}\nconfirm_seconds = {}\n",
                daemon.setting(),
                fleet.layout.confirm_seconds
            );
            if fleet.layout.has_sync {
                let peers: Vec<_> = fleet.numbers().map(Site::url).collect();
                settings.extra += &format!("[sync]\npeers = {peers:?}\nca = '../ca.pem'\n");
            }
            let chassis = fleet.site.start(&settings);
            let bird = fleet.start_daemon(number, &chassis.host);
            fleet.members.push(Member { bird, chassis });
        }
        fleet
    }

    /// In service, with two backends for each label.
    pub fn with_spare(layout: Layout) -> Self {
        Self::with_spare_running(RoutingDaemon::Bird, layout)
    }

    pub fn with_spare_running(daemon: RoutingDaemon, layout: Layout) -> Self {
        let (fleet, orders) = (Self::running(daemon, layout), [(0, [1, 3]), (1, [2, 3])]);
        orders.iter().for_each(|(half, holders)| fleet.push(&fleet.slice(*half, 2), holders));
        orders.iter().for_each(|(half, holders)| fleet.await_order(*half, holders));
        fleet
    }

    /// Two chassis that share the first label, in service with two backends.
    pub fn of_equals(layout: Layout) -> Self {
        let direct = Layout::holding(0, 100).replace("nat_addresses", "#");
        let fleet = Self::new(Layout { holdings: vec![vec![direct]; 2], ..layout });
        fleet.push(&fleet.direct_slice(2), &[1, 2]);
        fleet
            .numbers()
            .for_each(|n| drop(fleet.site.remote(n).label_when(LABELS[0], LabelState::Announced)));
        fleet.await_routes(0, &[1, 2]);
        wait_until("BFD", || fleet.has_bfd_with(&[1, 2]));
        fleet
    }

    /// Returns the process that speaks BGP.
    fn start_daemon(&mut self, number: u8, host: &Host) -> Process {
        self.helpers.remove(&number);
        let id = LAN.host(Family::V4, CHASSIS + number - 1);
        let folder = self.site.folder_of(number);
        let (speaker, helpers) = self.daemon.start(host, &folder, id, self.layout.has_quick_bfd);
        self.helpers.insert(number, helpers);
        speaker
    }

    /// For BIRD with the shipped timers, on the router and on each chassis.
    pub fn retime_bfd(&self, millis: u32, multiplier: u32) {
        let chassis = self.numbers().map(|n| (&self.chassis(n).host, self.site.folder_of(n)));
        for (host, folder) in chassis.chain([(&self.lab().router, self.lab().folder().into())]) {
            let path = folder.join("bird.conf");
            let config = std::fs::read_to_string(&path).expect("BIRD's file");
            let timers = format!("{millis} ms; multiplier {multiplier};");
            std::fs::write(path, replaced(&config, "100 ms; multiplier 3;", &timers))
                .expect("to write");
            assert!(RoutingDaemon::Bird.tell(host, &folder, "configure").contains("Reconfigured"));
        }
    }

    /// Or FRR, after it was killed.
    pub fn restart_bird(&mut self, number: u8) {
        self.member(number).bird = self.start_daemon(number, &self.chassis(number).host.clone());
    }

    /// The process that learns a chassis's routes from its kernel: BIRD, or FRR's zebra.
    pub fn route_reader(&self, number: u8) -> &Process {
        self.helpers[&number].first().unwrap_or(&self.members[usize::from(number) - 1].bird)
    }

    /// Gives commands to a chassis's `birdc` or `vtysh`, and returns the answer.
    pub fn tell_daemon(&self, number: u8, commands: &str) -> String {
        self.daemon.tell(&self.chassis(number).host, &self.site.folder_of(number), commands)
    }

    pub fn numbers(&self) -> impl Iterator<Item = u8> + use<> {
        (1..).take(self.layout.holdings.len())
    }

    pub fn lab(&self) -> &Lab {
        &self.site.lab
    }

    pub fn member(&mut self, number: u8) -> &mut Member {
        &mut self.members[usize::from(number) - 1]
    }

    pub fn chassis(&self, number: u8) -> &Chassis {
        &self.members[usize::from(number) - 1].chassis
    }

    pub fn stop(&mut self, number: u8, signal: Signal) {
        self.member(number).chassis.stop(signal);
    }

    pub fn start_again(&mut self, number: u8) {
        self.member(number).chassis.start_again();
    }

    pub fn vips(half: u8) -> [IpAddr; 2] {
        VIPS.hosts(VIP + 32 * half)
    }

    /// A label's slice with the first `backends`, whose count is also its generation.
    pub fn slice(&self, half: u8, backends: usize) -> Value {
        let listeners = ECHO_PORTS.map(|(mode, port)| {
            let chosen = self.lab().backends[..backends].iter();
            let mut echo =
                listener("TCP", port, mode, chosen.flat_map(|b| FAMILIES.map(|f| b.address(f))));
            (0..2 * backends).for_each(|index| echo["backends"][index]["port"] = 7.into());
            echo
        });
        let instance =
            json!({"name": "lab/echo/0", "addresses": Self::vips(half), "listeners": listeners});
        json!({"label": LABELS[usize::from(half)], "generation": backends, "instances": [instance]})
    }

    /// The first label's, without `nat`.
    pub fn direct_slice(&self, backends: usize) -> Value {
        let mut slice = self.slice(0, backends);
        slice["instances"][0]["listeners"].as_array_mut().expect("a list").truncate(1);
        slice
    }

    /// Does a controller's work.
    pub fn push(&self, slice: &Value, to: &[u8]) {
        to.iter().for_each(|&number| drop(self.site.remote(number).put(slice)));
    }

    /// Waits until these chassis are ready for a label, and the routes lead to the first.
    #[track_caller]
    pub fn await_order(&self, half: u8, holders: &[u8]) {
        for &number in holders {
            self.site.remote(number).label_when(LABELS[usize::from(half)], LabelState::Announced);
        }
        self.await_holders(&Self::vips(half), holders);
    }

    /// Waits until the router could fail over from the first of these chassis to the others.
    #[track_caller]
    pub fn await_holders(&self, vips: &[IpAddr], holders: &[u8]) {
        // A spare is of use only once the router has its routes, and a death is seen only by a BFD
        // session that has come up.
        wait_until("the router to hear every holder", || {
            let heard = |&address: &IpAddr| {
                let routes = self.ask_router(&format!("show route for {address}"));
                holders.iter().all(|number| routes.contains(&format!("lb{number:02}_")))
                    && self.next_hops(address).iter().eq(&holders[..1])
            };
            vips.iter().all(heard) && self.has_bfd_with(holders)
        });
    }

    fn has_bfd_with(&self, chassis: &[u8]) -> bool {
        let sessions = self.ask_router("show bfd sessions");
        let mut addresses = chassis.iter().flat_map(|number| LAN.hosts(CHASSIS + number - 1));
        addresses.all(|address| {
            sessions.lines().any(|s| s.starts_with(&format!("{address} ")) && s.contains(" Up "))
        })
    }

    pub fn ask_router(&self, question: &str) -> String {
        RoutingDaemon::Bird.tell(&self.lab().router, self.lab().folder(), question)
    }

    /// The chassis that the router sends an address to.
    pub fn next_hops(&self, address: IpAddr) -> BTreeSet<u8> {
        let (flag, family) =
            if address.is_ipv4() { ("-4", Family::V4) } else { ("-6", Family::V6) };
        let route = self.lab().router.sh(&format!("ip {flag} route show exact {address}"));
        self.numbers()
            .filter(|n| route.contains(&format!("via {} ", LAN.host(family, CHASSIS + n - 1))))
            .collect()
    }

    #[track_caller]
    pub fn await_routes(&self, half: u8, to: &[u8]) {
        wait_until(&format!("the routes of label {half} to lead to {to:?}"), || {
            Self::vips(half).into_iter().all(|vip| self.next_hops(vip).iter().eq(to))
        });
    }

    /// Waits until a chassis has the flows of this many peers.
    #[track_caller]
    pub fn await_sync(&self, number: u8, peers: u64) {
        self.chassis(number)
            .metrics_when("flow sync", |metrics| metrics.total("sync_peer_in_sync") == peers);
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let kernel = self.lab().router.sh("ip route show table all proto bird");
            eprintln!("--- the router\n{kernel}\n{}", self.ask_router("show route"));
            eprintln!("{}", self.ask_router("show bfd sessions"));
            eprintln!("{}", self.ask_router("show protocols"));
            for number in self.numbers() {
                let (remote, host) = (self.site.remote(number), &self.chassis(number).host);
                for label in LABELS.into_iter().filter_map(|name| remote.try_label(name)) {
                    eprintln!("lb{number:02}: {} is {}: {}", label.name, label.state, label.reason);
                }
                eprintln!("{}", host.sh("ip route show table all type blackhole"));
                eprintln!("{}", self.tell_daemon(number, self.daemon.report()));
            }
            for (number, scrape) in
                self.numbers().filter_map(|n| Some((n, self.chassis(n).get("/metrics")?)))
            {
                let drops = scrape
                    .lines()
                    .filter(|l| l.starts_with("tenbin_dropped") && !l.ends_with(" 0"));
                drops.for_each(|line| eprintln!("lb{number:02}: {line}"));
            }
        }
    }
}
