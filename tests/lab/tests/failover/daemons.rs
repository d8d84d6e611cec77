//! What the router hears through BIRD and through FRR, and what `tenbind` makes of their sessions.

use std::{fs, net::Ipv6Addr};

use nix::{
    sys::{
        ptrace,
        signal::Signal::{SIGKILL, SIGTERM},
        wait::waitpid,
    },
    unistd::Pid,
};
use serde_json::{Value, json};
use tenbin_api::LabelState::{Announced, Unconfirmed, Withdrawn};
use tenbin_lab::{
    Process, RoutingDaemon,
    crowd::Crowd,
    fleet::{Fleet, LABELS, Layout},
    output_of,
    plan::{FAMILIES, Family},
    wait_for, wait_until,
};

use crate::assert_none_lost;

const UPPER: u32 = 901;
const LOWER: u32 = 1901;
/// A VIP and a NAT address in each family.
const ADDRESSES: usize = 4;

/// One chassis, whose label has room for many IPv6 VIPs.
fn alone(daemon: RoutingDaemon) -> Fleet {
    let holdings = vec![vec![Layout::holding(0, 100).replace("/123", "/64")]];
    let fleet =
        Fleet::running(daemon, Layout { holdings, has_sync: false, ..Layout::n_plus_one() });
    fleet.push(&fleet.slice(0, 2), &[1]);
    fleet.await_order(0, &[1]);
    await_med(&fleet, UPPER, ADDRESSES);
    fleet
}

#[track_caller]
fn await_med(fleet: &Fleet, med: u32, routes: usize) {
    wait_until(&format!("the router to have {routes} routes with MED {med}"), || {
        let count = fleet.ask_router(&format!("show route where bgp_med = {med} count"));
        count.contains(&format!("Total: {routes} of {routes} routes"))
    });
}

fn move_to(fleet: &Fleet, band: u32) {
    let command: &[&str] = if band == LOWER { &["drain", "--force"] } else { &["undrain"] };
    output_of(fleet.site.tenbin(&[1]).args(command));
}

/// Stops only the thread that reads routes and links, so BFD goes on. `ptrace::detach` ends that.
fn hold_up_route_reader(fleet: &Fleet) -> Pid {
    let reader = Pid::from_raw(fleet.route_reader(1).id().cast_signed());
    ptrace::seize(reader, ptrace::Options::empty()).unwrap();
    ptrace::interrupt(reader).unwrap();
    waitpid(reader, None).unwrap();
    reader
}

/// Waits until the label has this state in a family, and returns the reason.
#[track_caller]
fn await_family(fleet: &Fleet, family: &str, state: &str) -> String {
    wait_for(&format!("{family} to be {state}"), || {
        let socket = fleet.chassis(1).state_folder().join("api.sock");
        let mut curl = fleet.chassis(1).host.command("curl");
        let status = output_of(curl.arg("--unix-socket").arg(socket).arg("localhost/v1/status"));
        let status: Value = serde_json::from_str(&status).unwrap();
        let mut families = status["labels"][0]["families"].as_array().expect("families").iter();
        let found = families.find(|one| one["family"] == family && one["state"] == state)?;
        Some(found["reason"].as_str().unwrap_or_default().into())
    })
}

with_each_daemon!(a_change_of_band_never_leaves_the_router_without_a_route);
fn a_change_of_band_never_leaves_the_router_without_a_route(daemon: RoutingDaemon) {
    let mut fleet = alone(daemon);
    let router = &fleet.lab().router;
    let monitor =
        Process::start(router.command("ip").args(["monitor", "route"]), &fleet.site.path("routes"));
    wait_until("the monitor to listen", || {
        router.sh("ip route add blackhole 192.0.2.63; ip route del blackhole 192.0.2.63");
        !monitor.log().is_empty()
    });
    for band in [LOWER, UPPER].repeat(3) {
        move_to(&fleet, band);
        await_med(&fleet, band, ADDRESSES);
    }

    // A route's only deletion must be the last that is heard of it.
    fleet.stop(1, SIGTERM);
    fleet.await_routes(0, &[]);
    for vip in Fleet::vips(0) {
        let is_deletion = |line: &String| line.starts_with("Deleted");
        let events = wait_for("the monitor to hear the end", || {
            let log = monitor.log();
            let events = log.lines().filter(|line| line.contains(&format!("{vip} ")));
            Some(events.map(String::from).collect::<Vec<_>>())
                .filter(|events| events.last().is_some_and(is_deletion))
        });
        assert_eq!(events.iter().filter(|line| is_deletion(line)).count(), 1, "{events:#?}");
    }
}

with_each_daemon!(ten_thousand_vips_change_band_while_the_daemon_is_busy);
fn ten_thousand_vips_change_band_while_the_daemon_is_busy(daemon: RoutingDaemon) {
    let (fleet, routes) = (alone(daemon), 10_000 + ADDRESSES);
    let mut slice = fleet.slice(0, 3);
    slice["instances"].as_array_mut().unwrap().extend((0..10_000).map(|number| {
        let vip = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 1, number);
        json!({"name": format!("vip{number}"), "addresses": [vip], "listeners": []})
    }));
    fleet.push(&slice, &[1]);
    await_med(&fleet, UPPER, routes);

    let reader = hold_up_route_reader(&fleet);
    move_to(&fleet, LOWER);
    wait_until("the kernel to have the change", || {
        let all = fleet.chassis(1).host.sh("ip route show table all proto 179");
        all.lines().count() == routes && all.matches(&format!("metric {LOWER}")).count() == routes
    });
    ptrace::detach(reader, None).unwrap();
    // The lab puts BIRD's next scan an hour off, and zebra never scans.
    await_med(&fleet, LOWER, routes);

    move_to(&fleet, UPPER);
    await_med(&fleet, UPPER, routes);
}

with_each_daemon!(sessions_come_up_on_a_tap_that_is_made_while_the_daemon_is_busy);
fn sessions_come_up_on_a_tap_that_is_made_while_the_daemon_is_busy(daemon: RoutingDaemon) {
    let mut fleet = alone(daemon);
    let kill = |fleet: &mut Fleet| {
        fleet.stop(1, SIGKILL);
        fleet.await_routes(0, &[]);
    };
    let restart = |fleet: &mut Fleet, reader| {
        fleet.start_again(1);
        ptrace::detach(reader, None).unwrap();
        fleet.push(&fleet.slice(0, 2), &[1]);
        fleet.await_order(0, &[1]);
    };

    kill(&mut fleet);
    let reader = hold_up_route_reader(&fleet);
    restart(&mut fleet, reader);

    // Now it has yet to hear that the old tap has gone, too.
    let reader = hold_up_route_reader(&fleet);
    kill(&mut fleet);
    restart(&mut fleet, reader);
}

#[test]
fn frr_gets_back_the_addresses_that_it_loses_when_the_tap_is_renamed() {
    let fleet = alone(RoutingDaemon::Frr);
    let (host, reader) = (&fleet.chassis(1).host, hold_up_route_reader(&fleet));
    host.sh("ip link set tenbin0 down; ip link set tenbin0 name other");
    wait_until("the name to be put back", || host.sh("ip link").contains("tenbin0"));
    fleet.await_routes(0, &[]);
    host.sh("ip link set tenbin0 up");
    ptrace::detach(reader, None).unwrap();
    fleet.await_order(0, &[1]);
}

#[test]
fn an_ipv6_session_whose_next_hop_frr_has_lost_does_not_count() {
    let fleet = alone(RoutingDaemon::Frr);
    let [_, v6] = Fleet::vips(0);
    fleet.chassis(1).host.sh("ip -6 address flush dev tenbin0 scope global");
    wait_until("the router to lose the route", || fleet.next_hops(v6).is_empty());
    let reason = await_family(&fleet, "ipv6", "withdrawn");
    await_family(&fleet, "ipv4", "announced");

    let cure = reason.split('`').nth(1).unwrap_or_else(|| panic!("no command in {reason:?}"));
    fleet.tell_daemon(1, cure);
    fleet.await_order(0, &[1]);
}

with_each_daemon!(bgp_loses_one_family_and_keeps_the_other);
fn bgp_loses_one_family_and_keeps_the_other(daemon: RoutingDaemon) {
    let fleet = Fleet::with_spare_running(daemon, Layout::n_plus_one());
    let crowds = crate::pinned_crowds(&fleet, 0, &[1, 3], 100);
    let [v4, v6] = Fleet::vips(0);

    fleet.ask_router("disable lb01_6");
    let reason = fleet.site.remote(1).label_when(LABELS[0], Unconfirmed).reason;
    assert!(reason.starts_with("IPv6: "), "{reason}");
    let reason = await_family(&fleet, "ipv6", "withdrawn");
    assert!(reason.contains(daemon.name()), "{reason}");
    await_family(&fleet, "ipv4", "announced");
    wait_until("IPv6 to move", || fleet.next_hops(v6) == [3].into());
    assert_none_lost(&crowds, "the loss of IPv6");
    // At preference 200.
    let route = fleet.ask_router(&format!("show route all for {v4} protocol lb01_4"));
    assert!(route.contains("med: 801") && fleet.next_hops(v4) == [1].into(), "{route}");

    fleet.ask_router("enable lb01_6");
    fleet.await_order(0, &[1, 3]);
    await_family(&fleet, "ipv6", "announced");
    assert_none_lost(&crowds, "the return of IPv6");
}

with_each_daemon!(a_session_that_is_sent_nothing_does_not_count);
fn a_session_that_is_sent_nothing_does_not_count(daemon: RoutingDaemon) {
    let fleet = alone(daemon);
    let file = fleet.site.folder_of(1).join("bird.conf");
    let swap = |from, to| {
        fs::write(&file, fs::read_to_string(&file).unwrap().replace(from, to)).unwrap();
        fleet.tell_daemon(1, "configure");
    };
    let set_exports = |is_on| match (daemon, is_on) {
        (RoutingDaemon::Bird, false) => swap("filter with_med;", "where false;"),
        (RoutingDaemon::Bird, true) => swap("where false;", "filter with_med;"),
        _ => {
            let action = if is_on { "permit" } else { "deny" };
            let maps = format!("route-map tenbin4 {action} 10\nroute-map tenbin6 {action} 10");
            fleet.tell_daemon(1, &format!("configure\nbgp route-map delay-timer 1\n{maps}"));
        }
    };

    set_exports(false);
    fleet.await_routes(0, &[]);
    let reason = fleet.site.remote(1).label_when(LABELS[0], Withdrawn).reason;
    assert!(reason.contains(daemon.name()) && !reason.contains("cannot ask"), "{reason}");
    assert_eq!(fleet.ask_router("show protocols").matches("Established").count(), 2);

    set_exports(true);
    fleet.site.remote(1).label_when(LABELS[0], Announced);
    await_med(&fleet, UPPER, ADDRESSES);
}

#[test]
fn frr_is_sent_only_vips_and_their_black_holes_stop_neither_probes_nor_forwarding() {
    let fleet = alone(RoutingDaemon::Frr);
    let (chassis, [v4, _]) = (fleet.chassis(1), Fleet::vips(0));
    // The router would take either of these.
    chassis.host.sh("ip route add blackhole 192.0.2.48/28
        ip route add 192.0.2.40 dev management
        sysctl -qw net.ipv4.conf.all.rp_filter=2");
    assert!(chassis.host.sh(&format!("ip route get {v4}")).contains("dev tenbin0"));

    let mut slice = fleet.slice(0, 3);
    slice["instances"][0]["listeners"][0]["healthCheck"] = json!({"port": 7});
    fleet.push(&slice, &[1]);
    wait_until("a direct-return probe in each family to pass", || {
        let listeners = fleet.site.remote(1).backends(&Default::default());
        let direct = listeners.iter().filter(|listener| listener.vip.port == 7);
        let backends: Vec<_> = direct.flat_map(|l| l.backends.iter().flatten()).collect();
        FAMILIES.iter().all(|&family| {
            backends.iter().any(|backend| {
                backend.place.address.is_ipv4() == (family == Family::V4)
                    && backend.health == tenbin_api::Health::Up
            })
        })
    });
    let crowd = Crowd::open(&fleet.lab().client, &Fleet::vips(0), 7, 10);
    assert_none_lost(&[crowd], "the probes");
    // FRR passes routes on in order, so the others would have come by now.
    move_to(&fleet, LOWER);
    await_med(&fleet, LOWER, ADDRESSES);
}
