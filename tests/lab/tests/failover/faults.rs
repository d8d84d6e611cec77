//! Failures of one part alone.

use std::fs;

use nix::sys::signal::Signal::SIGKILL;
use tenbin_api::LabelState;
use tenbin_lab::{
    RoutingDaemon, Site,
    crowd::Crowd,
    fleet::{ECHO_PORTS, Fleet, LABELS, Layout},
    output_of, wait_until,
};

use crate::{assert_none_lost, pinned_crowds};

#[test]
fn a_cut_in_the_sync_link_moves_nothing_and_its_repair_brings_the_missed_flows() {
    let mut fleet = Fleet::with_spare(Layout::n_plus_one());
    let mut crowds = pinned_crowds(&fleet, 0, &[1, 3], 100);
    let copies = |fleet: &Fleet| {
        fleet.chassis(3).metrics().sum("sync_bulk_copies_total", &[("peer", &Site::url(1))])
    };
    let before = copies(&fleet);

    let spare = Site::address(3);
    fleet.chassis(1).host.sh(&format!("ip route add blackhole {spare}"));
    // A stream is behind for a while before it is given up.
    for (number, peer) in [(3, 1), (1, 3)] {
        wait_until("the stream to end", || {
            let peers = fleet.site.remote(number).status().peers;
            peers.iter().any(|other| other.url == Site::url(peer) && other.lag_millis.is_none())
        });
    }
    crowds.extend(
        ECHO_PORTS.map(|(_, port)| Crowd::open(&fleet.lab().client, &Fleet::vips(0), port, 100)),
    );
    assert_none_lost(&crowds, "the cut");
    assert_eq!(
        (fleet.chassis(3).metrics().total("listener_flows"), fleet.next_hops(Fleet::vips(0)[0])),
        (200, [1].into())
    );
    wait_until("the other streams to show as in sync", || {
        output_of(fleet.site.tenbin(&[1, 2, 3]).arg("status")).matches("in sync").count() == 4
    });

    fleet.chassis(1).host.sh(&format!("ip route del blackhole {spare}"));
    fleet.await_sync(3, 2);
    assert!(copies(&fleet) > before);
    fleet.stop(1, SIGKILL);
    fleet.await_routes(0, &[3]);
    assert_none_lost(&crowds, "a crash after the repair");
}

with_each_daemon!(the_routing_daemon_alone_is_killed);
fn the_routing_daemon_alone_is_killed(daemon: RoutingDaemon) {
    let mut fleet = Fleet::with_spare_running(daemon, Layout::n_plus_one());
    let mut crowds = pinned_crowds(&fleet, 0, &[1, 3], 100);
    fleet.member(1).bird.signal(SIGKILL);
    let reason = fleet.site.remote(1).label_when(LABELS[0], LabelState::Withdrawn).reason;
    assert!(reason.contains(&format!("cannot ask {}", daemon.name())), "{reason}");
    fleet.await_routes(0, &[3]);
    crowds.extend(
        ECHO_PORTS.map(|(_, port)| Crowd::open(&fleet.lab().client, &Fleet::vips(0), port, 100)),
    );
    assert_none_lost(&crowds, "the daemon's death");
    fleet.restart_bird(1);
    fleet.await_order(0, &[1, 3]);
    assert_none_lost(&crowds, "the daemon's return");
}

#[test]
fn all_three_start_at_once_with_no_controller_one_stale_and_one_blank() {
    let mut fleet = Fleet::with_spare(Layout { confirm_seconds: 3, ..Layout::n_plus_one() });
    fleet.stop(1, SIGKILL);
    fleet.push(&fleet.slice(0, 3), &[3]);
    let digests = LABELS.map(|label| fleet.site.remote(3).label(label).digest);
    [2, 3].into_iter().for_each(|number| fleet.stop(number, SIGKILL));
    fs::remove_dir_all(fleet.chassis(2).state_folder()).unwrap();

    (1..=3).for_each(|number| fleet.start_again(number));
    for (half, leader) in [(0, 1), (1, 2)] {
        fleet.await_order(half, &[leader, 3]);
        assert_eq!(
            fleet.site.remote(leader).label(LABELS[usize::from(half)]).digest,
            digests[usize::from(half)]
        );
        assert_none_lost(
            &[Crowd::open(&fleet.lab().client, &Fleet::vips(half), 8, 10)],
            "the start",
        );
    }
}
