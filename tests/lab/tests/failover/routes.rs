//! The kernel's table of announcements, on one chassis with no BIRD.

use std::fs;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::json;
use tenbin_api::LabelState::{Announced, Unconfirmed, Withdrawn};
use tenbin_lab::{
    Chassis, Device, Options, Process, Site, Stuck, binary, label, listener,
    plan::{FAMILIES, Family::V4},
    slice, wait_until,
};

fn start(device: Device) -> (Site, Chassis) {
    let site = Site::new(Options { device, backends: 1, ..Options::new(2, &["nat"]) });
    let chassis = site.start(&site.settings(1, &[label("lab", 0, 100)]));
    site.remote(1).put(&slice([listener("TCP", 80, "nat", site.lab.backend_addresses(&FAMILIES))]));
    site.remote(1).label_when("lab", Announced);
    (site, chassis)
}

#[test]
fn routes_come_after_forwarding_starts_and_go_before_it_stops() {
    let (site, mut chassis) = start(Device::AfPacket);
    assert_eq!(chassis.route_metrics(), [901; 4]);
    chassis.stop(SIGKILL);
    assert_eq!(chassis.route_metrics(), [901; 4]);

    // A start that gets no further than the ports has cleared them already, and only them.
    chassis
        .host
        .sh("ip route add blackhole 203.0.113.0/24 table 179; ip link set eth0 down name away");
    let mut failing = Process::start(
        chassis.host.command(binary("tenbind")).arg("--config").arg(&chassis.config),
        &site.path("failing.log"),
    );
    assert!(!failing.wait().success());
    assert_eq!(
        chassis.host.sh("ip route show table 179; ip link set away name eth0 up"),
        "blackhole 203.0.113.0/24"
    );

    assert!(
        fs::write(
            &chassis.config,
            fs::read_to_string(&chassis.config).unwrap() + "[routing]\nbird_socket = 'none'\n"
        )
        .is_ok()
    );
    chassis.start_again();
    wait_until("the routes", || !chassis.route_metrics().is_empty());
    assert_eq!(site.lab.whoami(V4).0, "backend11");
    assert_eq!(
        chassis.metrics().dropped("no_listener") + chassis.metrics().dropped("no_neighbour"),
        0
    );

    // For as long as requests keep coming, it goes on serving them without routes.
    chassis.process.signal(SIGTERM);
    wait_until("the routes to go", || {
        site.lab.whoami(V4).0 == "backend11" && chassis.route_metrics().is_empty()
    });
    assert!((0..10).all(|_| site.lab.whoami(V4).0 == "backend11"));
    assert!(chassis.process.wait().success());
}

#[test]
fn a_stuck_worker_holds_a_new_vip_back_and_then_withdraws_all() {
    let (site, chassis) = start(Device::AfPacket);
    let (remote, stuck) = (site.remote(1), Stuck::thread(&chassis, "worker1"));
    let mut monitor = chassis.host.command("ip");
    let monitor = Process::start(monitor.args(["monitor", "route"]), &site.path("routes.log"));
    let patch = json!({"upsert": [{"name": "new", "addresses": ["192.0.2.11"], "listeners": []}]});
    assert_eq!(remote.patch("lab", &patch).unwrap_err().status(), Some(503));
    assert_eq!(remote.label_when("lab", Withdrawn).reason, "worker 1 is stuck");
    assert!(chassis.route_metrics().is_empty() && chassis.get("/readyz").is_none());
    assert!(
        monitor.log().contains("192.0.2.10") && !monitor.log().contains("192.0.2.11"),
        "{}",
        monitor.log()
    );

    drop(stuck);
    remote.label_when("lab", Announced);
    assert_eq!(chassis.route_metrics(), [901; 5]);
}

#[test]
fn the_loss_of_all_links_withdraws_the_routes() {
    let (site, chassis) = start(Device::Tap);
    chassis.host.sh("ip link set dpdk0 down");
    assert_eq!(site.remote(1).label_when("lab", Withdrawn).reason, "every link is down");
    wait_until("the routes to go", || chassis.route_metrics().is_empty());
    chassis.host.sh("ip link set dpdk0 up");
    site.remote(1).label_when("lab", Announced);
    assert_eq!(chassis.route_metrics(), [901; 4]);
}

#[test]
fn a_slice_from_the_disk_is_in_the_lower_band_until_a_push_vouches_for_it() {
    let (site, mut chassis) = start(Device::AfPacket);
    chassis.stop(SIGTERM);
    chassis.start_again();
    site.remote(1).label_when("lab", Unconfirmed);
    assert_eq!(chassis.route_metrics(), [1901; 4]);
    let digest = site.remote(1).patch("lab", &json!({})).unwrap().digest;
    assert_eq!(site.remote(1).label("lab").state, Unconfirmed, "a blind patch vouched for it");
    let condition = tenbin_api::Condition { if_match: Some(digest), takeover: false };
    site.remote(1)
        .call(async |api| api.patch("lab", &Default::default(), &condition).await)
        .unwrap();
    assert_eq!(
        (site.remote(1).label("lab").state, chassis.route_metrics()),
        (Announced, vec![901; 4])
    );
}
