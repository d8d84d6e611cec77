//! Chassis that die without warning, and come back.

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::json;
use tenbin_api::{Health, ListenerQuery};
use tenbin_lab::{
    RoutingDaemon,
    crowd::Crowd,
    fleet::{ECHO_PORTS, Fleet, LABELS, Layout},
    plan::FAMILIES,
    wait_until,
};

use crate::{assert_none_lost, pinned_crowds};

with_each_daemon!(no_connection_is_lost_when_active_chassis_die_and_return);
fn no_connection_is_lost_when_active_chassis_die_and_return(daemon: RoutingDaemon) {
    let mut fleet = Fleet::with_spare_running(daemon, Layout::n_plus_one());
    let mut crowds = pinned_crowds(&fleet, 0, &[1, 3], 1000);

    fleet.stop(1, SIGKILL);
    fleet.await_routes(0, &[3]);
    assert_none_lost(&crowds, "SIGKILL");
    // lb01 has never seen these.
    crowds.extend(
        ECHO_PORTS.map(|(_, port)| Crowd::open(&fleet.lab().client, &Fleet::vips(0), port, 50)),
    );
    fleet.start_again(1);
    fleet.await_order(0, &[1, 3]);
    assert_none_lost(&crowds, "the return");

    fleet.chassis(1).process.signal(SIGSTOP);
    fleet.await_routes(0, &[3]);
    assert_none_lost(&crowds, "SIGSTOP");
    crowds.extend(
        ECHO_PORTS.map(|(_, port)| Crowd::open(&fleet.lab().client, &Fleet::vips(0), port, 50)),
    );
    fleet.chassis(1).process.signal(SIGCONT);
    fleet.await_order(0, &[1, 3]);
    assert_none_lost(&crowds, "SIGCONT");

    crowds.extend(pinned_crowds(&fleet, 1, &[2, 3], 200));
    fleet.await_sync(3, 2);
    [1, 2].into_iter().for_each(|number| fleet.stop(number, SIGKILL));
    [0, 1].into_iter().for_each(|half| fleet.await_routes(half, &[3]));
    assert_none_lost(&crowds, "the death of both");
}

#[test]
fn without_flow_sync_the_same_crash_breaks_connections() {
    let mut fleet = Fleet::with_spare(Layout { has_sync: false, ..Layout::n_plus_one() });
    let crowds = pinned_crowds(&fleet, 0, &[1, 3], 1000);
    // The spare knows no client, so it can reset only those that send.
    crowds.iter().for_each(Crowd::keep_alive);
    fleet.stop(1, SIGKILL);
    fleet.await_routes(0, &[3]);
    let [gre, nat] = [0, 1].map(|mode| crowds[mode].roll_call().lost);
    assert!((250..450).contains(&gre) && nat == 1000, "gre lost {gre} and nat {nat}");
}

#[test]
fn one_of_two_equal_chassis_goes_and_comes() {
    let mut fleet = Fleet::of_equals(Layout::n_plus_one());
    let crowd = [Crowd::open(&fleet.lab().client, &Fleet::vips(0), 7, 1000)];
    fleet.push(&fleet.direct_slice(3), &[1, 2]);
    assert_none_lost(&crowd, "a push");
    for number in [1, 2] {
        assert!(fleet.chassis(number).metrics().total("listener_new_flows_total") > 300, "no ECMP");
    }

    fleet.stop(2, SIGKILL);
    fleet.await_routes(0, &[1]);
    assert_none_lost(&crowd, "the removal");
    fleet.start_again(2);
    fleet.await_routes(0, &[1, 2]);
    assert_none_lost(&crowd, "the addition");
}

#[test]
fn a_chassis_takes_traffic_back_only_with_the_current_slice_health_and_flows() {
    let mut fleet = Fleet::with_spare(Layout::n_plus_one());
    fleet.stop(1, SIGKILL);
    fleet.await_routes(0, &[3]);

    // All this happens behind lb01's back, and no controller tells it. The third backend is new to
    // it, and the first is found dead only by a probe that times out.
    let mut slice = fleet.slice(0, 3);
    let check = json!({"port": 80, "timeoutMillis": 4000, "intervalMillis": 4000});
    (0..2)
        .for_each(|index| slice["instances"][0]["listeners"][index]["healthCheck"] = check.clone());
    fleet.lab().backends[0].host.filter("input", "tcp dport 80 drop");
    let digest = fleet.site.remote(3).put(&slice).digest;
    let crowds =
        ECHO_PORTS.map(|(_, port)| Crowd::open(&fleet.lab().client, &Fleet::vips(0), port, 200));

    fleet.start_again(1);
    let remote = fleet.site.remote(1);
    wait_until("lb01 to lead", || {
        Fleet::vips(0).into_iter().any(|vip| fleet.next_hops(vip).contains(&1))
    });
    let listeners = remote.backends(&ListenerQuery::default());
    assert_eq!(remote.label(LABELS[0]).digest, digest);
    assert_eq!(listeners.iter().map(|listener| listener.counts.flows).sum::<u64>(), 400);
    for backend in listeners.iter().flat_map(|listener| listener.backends.iter().flatten()) {
        let is_dead =
            FAMILIES.map(|f| fleet.lab().backends[0].address(f)).contains(&backend.place.address);
        assert_eq!(backend.health, if is_dead { Health::Down } else { Health::Up }, "{backend:?}");
    }
    assert_none_lost(&crowds, "the return");
}

#[test]
fn a_connection_outlives_several_idle_timeouts_after_a_fail_back() {
    let mut fleet = Fleet::with_spare(Layout::n_plus_one());
    let with_timeout = |fleet: &Fleet, backends| {
        let mut slice = fleet.slice(0, backends);
        (0..2).for_each(|index| {
            slice["instances"][0]["listeners"][index]["idleTimeoutSeconds"] = 5.into()
        });
        fleet.push(&slice, &[1, 3]);
    };
    with_timeout(&fleet, 2);
    let crowds =
        ECHO_PORTS.map(|(_, port)| Crowd::open(&fleet.lab().client, &Fleet::vips(0), port, 50));
    with_timeout(&fleet, 3);
    assert_none_lost(&crowds, "a push");
    fleet.stop(1, SIGKILL);
    fleet.await_routes(0, &[3]);
    fleet.start_again(1);
    fleet.await_order(0, &[1, 3]);

    // Each silent connection measures out one timeout, on the spare too.
    for _ in 0..3 {
        let _silent =
            tenbin_lab::crowd::connect(&fleet.lab().client, (Fleet::vips(0)[0], 8).into()).unwrap();
        for flows in [101, 100] {
            fleet.chassis(3).metrics_when("the spare's copies", |metrics| {
                metrics.total("listener_flows") == flows
            });
        }
    }
    assert_none_lost(&crowds, "three timeouts");
    fleet.stop(1, SIGKILL);
    fleet.await_routes(0, &[3]);
    assert_none_lost(&crowds, "the second crash");
}
