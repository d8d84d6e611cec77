//! A chassis that lacks some of a peer's flows says so, and fetches them again when it can.

use std::net::TcpStream;

use tenbin_lab::{
    Chassis, Settings, Site, Stuck,
    plan::{CHASSIS, FAMILIES, Family::V4, LAN, VIP, VIPS},
    wait_until,
};

use crate::{echoes, holder, serve, site};

/// Of lb02, which reads lb01.
#[track_caller]
fn await_reason(site: &Site, words: &str) {
    wait_until(&format!("the status to say {words:?}"), || {
        let peer = site.remote(2).status().peers.remove(0);
        assert_eq!(peer.in_sync, peer.reason == "in sync");
        peer.reason.contains(words)
    });
}

fn start(site: &Site, adjust: impl FnOnce(&mut Settings)) -> [Chassis; 2] {
    let mut spare = holder(site, 2, &[1]);
    adjust(&mut spare);
    let both = [holder(site, 1, &[2]), spare].map(|settings| site.start(&settings));
    serve(site, &echoes(site), &[1, 2]);
    await_reason(site, "in sync");
    both
}

fn open(site: &Site, count: usize) -> Vec<TcpStream> {
    FAMILIES.iter().cycle().take(count).map(|&family| site.lab.connect(family).0).collect()
}

#[test]
fn flows_that_find_no_room_are_counted_and_fetched_again_once_there_is_room() {
    let site = site();
    let [_active, spare] = start(&site, |spare| spare.flows = [100; 2]);
    let lost = || spare.metrics().sum("sync_lost_flows_total", &[("label", "lab")]);
    assert_eq!(lost(), 0);

    let _open = open(&site, 160);
    await_reason(&site, "no room");
    wait_until("each to be counted", || lost() + spare.metrics().total("listener_flows") >= 160);
    assert_eq!(spare.metrics().total("sync_peer_in_sync"), 0);

    // The flows end with their listener.
    let mut slice = echoes(&site);
    slice["instances"][0]["listeners"][0]["port"] = 8.into();
    serve(&site, &slice, &[1, 2]);
    await_reason(&site, "in sync");
}

#[test]
fn flows_that_wait_for_a_stuck_worker_are_not_in_sync() {
    let site = site();
    let [_active, spare] = start(&site, |_| ());
    let stuck = Stuck::thread(&spare, "worker0");
    let _open = open(&site, 2);
    await_reason(&site, "waiting for a worker");
    drop(stuck);
    await_reason(&site, "in sync");
    assert_eq!(spare.metrics().total("listener_flows"), 2);
}

#[test]
fn an_update_that_is_lost_between_workers_is_counted_and_made_up_for() {
    let site = site();
    let [_active, spare] = start(&site, |spare| spare.set_workers(2));
    // About half of the copies have an entry on each worker.
    let open = open(&site, 200);
    let before = spare.metrics_when("the copies", |m| m.total("listener_flows") == 200);
    assert_eq!(before.total("lost_updates_total"), 0);

    // The first worker fills the second's inbox with packets.
    site.lab.router.sh(&LAN.route(Some(VIPS), CHASSIS + 1));
    let stuck = Stuck::thread(&spare, "worker1");
    let sockets: Vec<_> = (0..64).map(|_| site.lab.client.udp_socket(V4)).collect();
    wait_until("a full inbox", || {
        for socket in sockets.iter().cycle().take(1000) {
            socket.send_to(b"x", (VIPS.host(V4, VIP), 7)).unwrap();
        }
        spare.metrics().dropped("hand_off_full") > 0
    });
    // Each FIN is news for its flow's other entry.
    drop(open);
    spare.metrics_when("a lost update", |metrics| metrics.total("lost_updates_total") > 0);
    wait_until("the status to show it", || !site.remote(2).status().peers[0].in_sync);

    drop(stuck);
    await_reason(&site, "in sync");
    let copies = "sync_bulk_copies_total";
    assert!(spare.metrics().total(copies) > before.total(copies));
}
