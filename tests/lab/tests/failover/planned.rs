//! Restarts, drains and moves of labels.

use std::{fs, net::SocketAddr};

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use socket2::{Domain, Socket, Type};
use tenbin_api::LabelState;
use tenbin_lab::{
    RoutingDaemon,
    crowd::Crowd,
    fleet::{Fleet, LABELS, Layout},
    output_of,
    plan::Family::V4,
    wait_until,
};

use crate::{assert_none_lost, pinned_crowds, with_newcomers};

with_each_daemon!(all_three_are_restarted_in_turn);
fn all_three_are_restarted_in_turn(daemon: RoutingDaemon) {
    let mut fleet = Fleet::with_spare_running(daemon, Layout::n_plus_one());
    let mut crowds = pinned_crowds(&fleet, 0, &[1, 3], 1000);
    crowds.extend(pinned_crowds(&fleet, 1, &[2, 3], 100));
    with_newcomers(&fleet.lab().client.clone(), || {
        for number in 1..=3 {
            fleet.stop(number, SIGTERM);
            assert_eq!(fleet.chassis(number).host.sh("ip route show table all proto 179"), "");
            // The peers alone must give it its flows.
            fs::remove_file(fleet.chassis(number).state_folder().join("flows")).unwrap();
            fleet.start_again(number);
            fleet.await_order(0, &[1, 3]);
            fleet.await_order(1, &[2, 3]);
        }
    });
    assert_none_lost(&crowds, "the restarts");
}

with_each_daemon!(the_spares_role_moves_by_editing_labels_alone);
fn the_spares_role_moves_by_editing_labels_alone(daemon: RoutingDaemon) {
    let mut fleet = Fleet::with_spare_running(daemon, Layout::n_plus_one());
    let mut crowds = pinned_crowds(&fleet, 0, &[1, 3], 1000);
    crowds.extend(pinned_crowds(&fleet, 1, &[2, 3], 100));
    // lb03 comes to lead the first label, and lb01 becomes the spare. No controller helps.
    with_newcomers(&fleet.lab().client, || {
        let [first, second] = [0, 1].map(|half| Layout::holding(half, 100));
        assert!(fleet.chassis(3).edit(&first, &Layout::holding(0, 300)));
        fleet.await_order(0, &[3, 1]);
        assert!(fleet.chassis(1).edit(&Layout::holding(0, 200), &(first + &second)));
        fleet.await_order(1, &[2, 1]);
        assert!(fleet.chassis(3).edit(&second, ""));
        // A label that is removed from its leader moves too.
        assert!(fleet.chassis(2).edit(&Layout::holding(1, 200), ""));
        fleet.await_order(1, &[1]);
        // And it moves back, to a chassis whose streams have stayed up.
        assert!(fleet.chassis(3).edit("[[labels]]", &(Layout::holding(1, 300) + "[[labels]]")));
        fleet.await_order(1, &[3, 1]);
    });
    assert_none_lost(&crowds, "the move");
    fleet.stop(3, SIGKILL);
    fleet.await_routes(0, &[1]);
    assert_none_lost(&crowds, "a crash after the move");
}

with_each_daemon!(
    a_drain_moves_even_half_open_flows_lasts_through_a_restart_and_spares_the_last_holder
);
fn a_drain_moves_even_half_open_flows_lasts_through_a_restart_and_spares_the_last_holder(
    daemon: RoutingDaemon,
) {
    let mut fleet = Fleet::with_spare_running(daemon, Layout::n_plus_one());
    let crowds = pinned_crowds(&fleet, 0, &[1, 3], 100);
    let opening_on_spare = |fleet: &Fleet| {
        let flows = fleet.site.remote(3).flows();
        flows.iter().filter(|flow| flow.client.port == 999).count()
    };
    // A SYN that no backend answers, once the moves of the start are over. Its DSCP marks it.
    for backend in &fleet.lab().backends {
        backend.host.filter("input", "ip dscp cs1 drop");
    }
    wait_until("strays to be reset again", || {
        let before = fleet.chassis(1).metrics();
        fleet.lab().client.udp_socket(V4).send_to(b"", "192.0.2.65:9").unwrap();
        let strays = |metrics: &tenbin_lab::Metrics| {
            metrics.dropped("no_flow") + metrics.dropped("awaiting_sync")
        };
        fleet
            .chassis(1)
            .metrics_when("the stray", |now| strays(now) > strays(&before))
            .dropped("no_flow")
            > before.dropped("no_flow")
    });
    let socket = fleet
        .lab()
        .client
        .enter(|| Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None))
        .unwrap();
    socket.set_tos_v4(0x20).unwrap();
    socket.bind(&SocketAddr::from(([0; 4], 999)).into()).unwrap();
    socket.connect(&SocketAddr::new(Fleet::vips(0)[0], 8).into()).unwrap_err();
    assert_none_lost(&crowds, "a SYN");
    assert_eq!(opening_on_spare(&fleet), 0);

    with_newcomers(&fleet.lab().client, || {
        assert!(output_of(fleet.site.tenbin(&[1]).arg("drain")).contains("draining"));
        assert!(Fleet::vips(0).into_iter().all(|vip| fleet.next_hops(vip) == [3].into()));
    });
    let synced = fleet.site.remote(3).flows();
    assert_eq!(opening_on_spare(&fleet), 1);
    // Had the spare opened it afresh, it would have another NAT port.
    let own = fleet.site.remote(1).flows();
    let nat_of =
        |flows: &[tenbin_api::Flow]| flows.iter().find(|flow| flow.client.port == 999).unwrap().nat;
    assert_eq!(nat_of(&synced), nat_of(&own));

    let refusal = fleet.site.tenbin(&[3]).arg("drain").output().unwrap();
    assert!(
        !refusal.status.success()
            && String::from_utf8(refusal.stderr)
                .unwrap()
                .contains("last ready holder of label \"dataplane1\"")
    );
    assert_eq!(fleet.site.remote(3).label(LABELS[1]).state, LabelState::Announced);

    fleet.stop(1, SIGKILL);
    fleet.start_again(1);
    wait_until("lb01 to be confirmed", || {
        fleet.site.remote(1).label_when(LABELS[0], LabelState::Draining).confirmed
    });
    fleet.await_routes(0, &[3]);
    // With both in the lower band, the order is the old one.
    output_of(fleet.site.tenbin(&[3]).args(["drain", LABELS[0], "--force"]));
    fleet.await_routes(0, &[1]);
    output_of(fleet.site.tenbin(&[3]).arg("undrain"));
    fleet.await_order(0, &[3]);
    assert_none_lost(&crowds, "the drains");
}

#[test]
fn with_no_peer_a_clean_restart_keeps_its_flows_once() {
    let holdings = vec![vec![Layout::holding(0, 100)]];
    let mut fleet = Fleet::new(Layout { holdings, has_sync: false, ..Layout::n_plus_one() });
    fleet.push(&fleet.slice(0, 2), &[1]);
    fleet.await_order(0, &[1]);
    let crowds: Vec<Crowd> = pinned_crowds(&fleet, 0, &[1], 200);
    for (signal, lost) in [(SIGTERM, 0), (SIGKILL, 200)] {
        fleet.stop(1, signal);
        fleet.start_again(1);
        fleet.await_routes(0, &[1]);
        assert_eq!(
            fleet.site.remote(1).label_when(LABELS[0], LabelState::Unconfirmed).generation,
            3
        );
        assert!(lost > 0 || crowds[0].roll_call().lost == 0);
        assert_eq!(crowds[1].roll_call().lost, lost, "{signal}");
    }
}
