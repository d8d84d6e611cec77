//! Bounded floods from the lab's client, with forged sources that lead nowhere.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use socket2::{Domain, Protocol, Socket, Type};
use tenbin_lab::{
    Chassis, Lab, Options, Settings, listener,
    plan::{CHASSIS, Family::V4, LAN, NOWHERE, VIP, VIPS},
    slice, wait_until,
};
use tenbin_packets::{ETHERNET_LEN, Packet, SYN};

use crate::assert_echoes;

const MOST_PACKETS: u32 = 3_000_000;
/// With the backends' answers, far fewer than the port's ring holds.
const BATCH: u32 = 250;

/// Floods until `meanwhile` is done and `enough` holds. It keeps pace with the chassis, so that
/// the flood is spent on the flow table and not on overflowing the virtual port.
fn flood<T>(
    (lab, chassis): (&Lab, &Chassis),
    packet: impl Fn(SocketAddr) -> Packet + Sync,
    enough: impl Fn() -> bool + Sync,
    meanwhile: impl FnOnce() -> T + Send,
) -> T
where
    T: Send,
{
    let socket = lab
        .client
        .enter(|| Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::from(255))))
        .unwrap();
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let work = scope.spawn(|| {
            let result = meanwhile();
            done.store(true, Relaxed);
            result
        });
        let received = || chassis.metrics().total("received_packets_total");
        for batch in 0..MOST_PACKETS / BATCH {
            if work.is_finished() && (!done.load(Relaxed) || enough()) {
                return work.join().unwrap();
            }
            let before = received();
            for number in batch * BATCH..(batch + 1) * BATCH {
                let (host, port) = (1 + number % 100, 1024 + number / 100);
                let packet = packet(
                    (NOWHERE.host(V4, host.try_into().unwrap()), port.try_into().unwrap()).into(),
                );
                socket.send_to(&packet.frame()[ETHERNET_LEN..], &packet.to.into()).unwrap();
            }
            let mut latest = before;
            wait_until("the batch and its answers to be taken", || {
                let earlier = std::mem::replace(&mut latest, received());
                earlier >= before + u64::from(BATCH) * 9 / 10 && latest - earlier < 50
            });
        }
        panic!("the flood ended first");
    })
}

fn connections_survive_a_syn_flood(mode: &'static str) {
    let lab = Lab::new(Options::new(2, &[mode]));
    let addresses = lab.backend_addresses(&[V4]);
    let settings = Settings { flows: [6000; 2], ..lab.settings() };
    let first_alone = slice([listener("TCP", 7, mode, [addresses[0]])]);
    let chassis = lab.start_chassis_on(lab.add_host("chassis"), &settings, &first_alone);

    let open: Vec<_> = (0..100).map(|_| lab.connect(V4).0).collect();
    open.iter().for_each(assert_echoes);
    // From here on the hash alone would send half of them to the wrong backend.
    chassis.apply(&slice([listener("TCP", 7, mode, addresses)]));

    let table = |name| chassis.metrics().sum(name, &[("family", "ipv4")]);
    let capacity = table("flow_table_capacity");
    let vip = SocketAddr::new(VIPS.host(V4, VIP), 7);
    let new = flood(
        (&lab, &chassis),
        |from| Packet::tcp(from, vip, SYN),
        || chassis.metrics().total("listener_new_flows_total") > 10 * capacity + 200,
        || {
            wait_until("the table to fill", || table("flow_table_entries") > capacity * 9 / 10);
            let new: Vec<_> = (0..100).map(|_| lab.connect(V4).0).collect();
            open.iter().chain(&new).for_each(assert_echoes);
            new
        },
    );

    assert!(table("flow_evictions_total") > 8 * capacity);
    open.iter().chain(&new).for_each(assert_echoes);
}

#[test]
fn nat_connections_survive_a_syn_flood() {
    connections_survive_a_syn_flood("nat");
}

#[test]
fn gre_connections_survive_a_syn_flood() {
    connections_survive_a_syn_flood("gre");
}

#[test]
fn a_flood_for_the_host_does_not_starve_arp() {
    let lab = Lab::new(Options::new(1, &["nat"]));
    let chassis = lab.start_chassis(&slice([]));
    let own = LAN.host(V4, CHASSIS);
    let limited = || chassis.metrics().dropped("host_limit");
    // BFD's is the smallest budget that a packet for the chassis's own address can have.
    flood(
        (&lab, &chassis),
        |from| Packet::udp(from, (own, 3784).into()),
        || true,
        || {
            wait_until("the limit to bite", || limited() > 0);
            let neighbour = lab.add_host("neighbour");
            // One ARP request each time, with no retry.
            neighbour.sh(&(LAN.assign(50, "eth0") + "sysctl -qw net.ipv4.neigh.eth0.mcast_solicit=1 net.ipv4.neigh.eth0.retrans_time_ms=30000"));
            let before = limited();
            wait_until("more of the flood to be dropped", || {
                neighbour.sh(&format!("ip neighbour flush all; ping -c1 -W30 {own}"));
                limited() > before + 20_000
            });
        },
    );
}
