//! The workers follow the kernel's routes one by one, and only those that lead out of a port.

use std::{collections::BTreeSet, fs, net::UdpSocket};

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use tenbin_lab::{
    Chassis, Options, Site, label, listener,
    plan::{FAMILIES, Family, Family::*, GATEWAY, LAN, MANAGEMENT, NOWHERE, VIP, VIPS},
    slice, wait_for, wait_until,
};

use crate::serve;

/// Of different flows, so that each next hop of a route gets some.
const DATAGRAMS: u64 = 32;

/// The router and two more hosts on the link all have the backend's address, so whichever the
/// workers take for the next hop gets the datagram.
struct NextHops {
    sockets: Vec<(u8, UdpSocket)>,
    chassis: Chassis,
    site: Site,
}

impl NextHops {
    fn new() -> Self {
        let site = Site::new(Options::new(1, &["nat"]));
        let others = site.lab.backends.iter().map(|backend| (backend.number, &backend.host));
        let sockets = others.chain([(GATEWAY, &site.lab.router)]).map(|(number, host)| {
            host.sh(&NOWHERE.hosts(1).map(|own| format!("ip address add {own} dev lo\n")).concat());
            let socket = host.enter(|| UdpSocket::bind("[::]:9")).unwrap();
            socket.set_nonblocking(true).unwrap();
            (number, socket)
        });
        let sockets = sockets.collect();
        let chassis = site.start(&site.settings(1, &[label("lab", 0, 100)]));
        serve(&site, &slice([listener("UDP", 9, "nat", NOWHERE.hosts(1))]), &[1]);
        let this = Self { sockets, chassis, site };
        FAMILIES.into_iter().for_each(|family| this.await_in_use(family, &[GATEWAY], "the start"));
        this
    }

    fn in_use(&self, family: Family) -> BTreeSet<u8> {
        let dropped = || {
            let metrics = self.chassis.metrics();
            metrics.dropped("no_route") + metrics.dropped("no_neighbour")
        };
        let (before, mut arrived, mut hops) = (dropped(), 0, BTreeSet::new());
        for _ in 0..DATAGRAMS {
            let socket = self.site.lab.client.udp_socket(family);
            socket.send_to(b"x", (VIPS.host(family, VIP), 9)).unwrap();
        }
        wait_until("each datagram to arrive or be dropped", || {
            for (number, socket) in &self.sockets {
                while socket.recv(&mut [0]).is_ok() {
                    arrived += 1;
                    hops.insert(*number);
                }
            }
            arrived + dropped() - before >= DATAGRAMS
        });
        hops
    }

    #[track_caller]
    fn await_in_use(&self, family: Family, hops: &[u8], after: &str) {
        wait_until(&format!("{hops:?} after `{after}`"), || self.in_use(family).iter().eq(hops));
    }

    /// Runs each `ip route` command, and waits for the next hops that it leaves.
    #[track_caller]
    fn follow(&self, family: Family, steps: &[(String, &[u8])]) {
        for (command, hops) in steps {
            self.chassis.host.sh(&format!("ip route {command}"));
            self.await_in_use(family, hops, command);
        }
    }

    /// Many `ip route` commands, as fast as a routing daemon would give them.
    fn batch(&self, commands: impl Iterator<Item = String>) {
        let path = self.site.path("batch");
        fs::write(&path, commands.map(|c| format!("route {c}\n")).collect::<String>()).unwrap();
        self.chassis.host.sh(&format!("ip -batch {}", path.display()));
    }

    fn full_reads(&self) -> u64 {
        self.chassis.metrics().total("kernel_full_reads_total")
    }
}

/// The backend's subnet, and the two other next hops.
fn addresses(family: Family) -> [String; 3] {
    let subnet = NOWHERE.prefixed(0)[usize::from(family == V6)].clone();
    [subnet, LAN.host(family, 11).to_string(), LAN.host(family, 12).to_string()]
}

#[test]
fn routes_are_added_and_deleted_without_a_full_read() {
    let lab = NextHops::new();
    let before = lab.full_reads();
    for family in FAMILIES {
        let ([subnet, first, second], backend) = (addresses(family), NOWHERE.host(family, 1));
        let steps: [(_, &[_]); _] = [
            (format!("add {subnet} via {first} metric 50"), &[11]),
            (format!("add {backend} via {second}"), &[12]),
            (format!("delete {backend}"), &[11]),
            (format!("add blackhole {subnet} metric 40"), &[]),
            (format!("delete {subnet} metric 40"), &[11]),
            (format!("delete {subnet}"), &[GATEWAY]),
        ];
        lab.follow(family, &steps);
    }
    assert_eq!(lab.full_reads(), before);
}

#[test]
fn replaced_appended_and_multipath_routes_are_followed() {
    let lab = NextHops::new();
    for family in FAMILIES {
        let ([subnet, first, second], operator) = (addresses(family), MANAGEMENT.host(family, 30));
        let route = format!("{subnet} metric 50");
        let steps: [(_, &[_]); _] = [
            (format!("add {route} via {first}"), &[11]),
            (format!("replace {route} via {second}"), &[12]),
            (format!("replace {route} nexthop via {first} nexthop via {second}"), &[11, 12]),
            (format!("replace {route} via {operator}"), &[GATEWAY]),
            (format!("replace {route} nexthop via {operator} nexthop via {second}"), &[12]),
            (format!("replace blackhole {route}"), &[]),
            (format!("delete {route}"), &[GATEWAY]),
            (format!("add {route} via {first}"), &[11]),
            // The workers share flows between routes of one metric, in IPv4 too.
            (format!("append {route} via {second}"), &[11, 12]),
            (format!("delete {route} via {first}"), &[12]),
            (format!("prepend {route} via {first}"), &[11, 12]),
            (format!("delete {route} via {second}"), &[11]),
            (format!("replace {route} nexthop via {first} nexthop via {second}"), &[11, 12]),
            (format!("delete {route}"), &[GATEWAY]),
        ];
        lab.follow(family, &steps);
    }
}

#[test]
fn routes_on_the_management_link_cause_no_full_read_and_no_new_tables() {
    let lab = NextHops::new();
    let (before, operator) = (lab.chassis.metrics(), MANAGEMENT.host(V6, 30));
    lab.batch(
        (0..200_000)
            .map(|n| format!("add 2001:db8:f{:03x}:{:x}::/64 via {operator}", n >> 16, n & 0xffff)),
    );
    // Once this has been followed, so has all before it.
    lab.follow(V6, &[(format!("add blackhole {}", NOWHERE.host(V6, 1)), &[])]);
    assert_eq!(lab.full_reads(), before.total("kernel_full_reads_total"));
    // That route made one, and the router's link-local address may have become a neighbour.
    let swaps =
        lab.chassis.metrics().total("table_swaps_total") - before.total("table_swaps_total");
    assert!(swaps <= 3, "{swaps} swaps");
}

#[test]
fn lost_netlink_messages_cause_a_full_read() {
    let lab = NextHops::new();
    let ([subnet, first, _], [subnet6, _, second6]) = (addresses(V4), addresses(V6));
    lab.follow(V4, &[(format!("add {subnet} via {first}"), &[11])]);
    let (before, host) = (lab.chassis.metrics(), &lab.chassis.host);

    // Additions alone: a deletion that came late would call for a second full read.
    let mut metrics = 1..;
    let mut churn = |count| {
        let add =
            |metric| format!("add 203.0.113.{} via {first} metric {metric}", 200 + metric % 50);
        lab.batch(metrics.by_ref().take(count).map(add));
    };
    lab.chassis.process.signal(SIGSTOP);
    // This addition is still in the socket when the full read has been made.
    churn(2000);
    host.sh(&format!("ip route add {subnet} via {first} metric 5"));
    wait_for("its socket to be overrun", || {
        churn(10_000);
        Some(host.sh("awk 'NR > 1 && $9 > 0' /proc/net/netlink")).filter(|drops| !drops.is_empty())
    });
    host.sh(&format!(
        "ip route flush {subnet}; ip route add {subnet6} via {second6}
         ip rule delete priority 100; ip route flush table 179"
    ));
    lab.chassis.process.signal(SIGCONT);

    lab.await_in_use(V6, &[12], "an addition that was not heard");
    // Once this has been followed, so has all that was left in the socket.
    lab.follow(V6, &[(format!("delete {subnet6}"), &[GATEWAY])]);
    lab.await_in_use(V4, &[GATEWAY], "deletions that were not heard");
    lab.chassis.await_route_metrics(&[crate::UPPER_BAND; 4]);
    wait_until("the probes' rule", || host.sh("ip rule").contains("fwmark"));
    assert!(lab.full_reads() > before.total("kernel_full_reads_total"));
}
