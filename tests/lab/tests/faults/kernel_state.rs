//! What `tenbind` puts in the kernel is put back, and what it can't put back it doesn't announce.

use std::collections::BTreeSet;

use serde_json::json;
use tenbin_api::{
    Health,
    LabelState::{Announced, Withdrawn},
    ListenerQuery,
};
use tenbin_lab::{
    Chassis, Site, listener,
    plan::{FAMILIES, Family::V4, LAN, MANAGEMENT},
    slice, wait_for, wait_until,
};

use crate::{LOWER_BAND, UPPER_BAND, alone, label_json, serve};

/// Everything of `tenbind`'s in the kernel.
fn kernel_state(chassis: &Chassis) -> BTreeSet<String> {
    let text = chassis.host.sh("
        ip link show tenbin0 | grep -Eo 'mtu [0-9]+|ether [^ ]+'
        ip -oneline address show tenbin0 scope global | grep -Eo 'inet6? [^ ]+' || true
        ip route show table all | grep -E 'tenbin0|proto 179' | grep -Ev 'table local|^fe80' || true
        ip -4 rule | sed 's/^/4 /'; ip -6 rule | sed 's/^/6 /'
        ip neighbour show nud permanent
        sysctl -a -r 'tenbin0.(rp_filter|accept_dad|ignore_routes_with_linkdown)'");
    text.lines().map(String::from).collect()
}

#[track_caller]
fn await_kernel_state(chassis: &Chassis, wanted: &BTreeSet<String>, after: &str) {
    let mut last = wanted.clone();
    wait_until(&format!("repairs after `{after}`"), || {
        let now = kernel_state(chassis);
        if now != last && now != *wanted {
            eprintln!("{after}: lacks {:#?}, has {:#?}", wanted - &now, &now - wanted);
        }
        last = now;
        last == *wanted
    });
}

#[track_caller]
fn assert_served(site: &Site, chassis: &Chassis) {
    site.remote(1).label_when("lab", Announced);
    chassis.await_route_metrics(&[UPPER_BAND; 4]);
    FAMILIES.into_iter().for_each(|family| drop(site.lab.connect(family)));
}

/// Each script in turn, on one chassis.
#[track_caller]
fn assert_undone(site: &Site, chassis: &Chassis, scripts: &[&str]) {
    let wanted = kernel_state(chassis);
    let repairs = || chassis.metrics().values("kernel_repairs_total", &[]);
    for script in scripts {
        let before = repairs();
        chassis.host.sh(script);
        await_kernel_state(chassis, &wanted, script);
        wait_until(&format!("the repair of `{script}` to be counted"), || repairs() > before);
        assert_served(site, chassis);
    }
}

/// Waits until one family of the label is in this state, and returns the reason.
#[track_caller]
fn family_when(chassis: &Chassis, family: &str, state: &str) -> String {
    let reason = wait_for(&format!("{family} to be {state}"), || {
        let label = label_json(chassis);
        let mut families = label["families"].as_array()?.iter();
        let found = families.find(|f| f["family"] == family && f["state"] == state)?;
        Some(found["reason"].as_str()?.to_owned())
    });
    let series = [("label", "lab"), ("family", family), ("state", state)];
    assert_eq!(chassis.metrics().sum("label_family_state", &series), 1);
    reason
}

#[test]
fn a_tap_that_is_set_down_withdraws_the_label_until_it_is_up_and_whole_again() {
    let (site, chassis) = alone();
    let wanted = kernel_state(&chassis);
    chassis.host.sh("ip link set tenbin0 down");
    wait_until("the label to be withdrawn for its tap", || {
        let label = site.remote(1).label("lab");
        label.state == Withdrawn && label.reason.contains("tenbin0 is down")
    });
    chassis.await_route_metrics(&[]);
    assert_eq!(chassis.host.sh("ip link show tenbin0 up"), "");

    chassis.host.sh("ip link set tenbin0 up");
    await_kernel_state(&chassis, &wanted, "up");
    assert_served(&site, &chassis);
}

#[test]
fn a_tap_that_is_down_for_only_a_moment_is_made_whole() {
    let (site, chassis) = alone();
    assert_undone(&site, &chassis, &["printf 'link set tenbin0 %s\\n' down up | ip -batch -"]);
}

#[test]
fn a_tap_that_is_deleted_ends_the_daemon_and_its_routes() {
    let (_site, mut chassis) = alone();
    chassis.host.sh("ip link delete tenbin0");
    assert!(!chassis.process.wait().success());
    let log = chassis.process.log();
    assert!(log.lines().any(|line| line.contains("ERROR") && line.contains("tenbin0")), "{log}");
    assert!(chassis.route_metrics().is_empty());
}

#[test]
fn the_taps_mac_address_is_put_back() {
    let (site, chassis) = alone();
    assert_undone(&site, &chassis, &["ip link set tenbin0 address 02:00:00:00:77:77"]);
}

#[test]
fn the_taps_mtu_addresses_and_settings_are_put_back() {
    let (site, chassis) = alone();
    let scripts = [
        "ip link set tenbin0 mtu 1400",
        // Below 1,280 the kernel forgets all of IPv6 on the link.
        "ip link set tenbin0 mtu 1000",
        "ip address delete 198.51.100.2/25 dev tenbin0",
        "ip address delete 2001:db8:100::2/64 dev tenbin0",
        "sysctl -qw net.ipv4.conf.tenbin0.rp_filter=1",
        "sysctl -qw net.ipv6.conf.tenbin0.accept_dad=1",
        "sysctl -qw net.ipv4.conf.tenbin0.ignore_routes_with_linkdown=0",
        "sysctl -qw net.ipv6.conf.tenbin0.ignore_routes_with_linkdown=0",
    ];
    assert_undone(&site, &chassis, &scripts);
}

#[test]
fn the_gateways_routes_are_put_back() {
    let (site, chassis) = alone();
    let scripts = [
        "ip -4 route delete default",
        "ip -6 route delete default",
        "ip -4 route replace default via 198.51.100.99 metric 4096",
        "ip -6 route replace default via 2001:db8:100::99 metric 4096",
        "ip -4 route replace default dev management metric 4096",
        // Without the subnet's route the kernel takes no route through a gateway.
        "printf 'route delete %s\\n' 198.51.100.0/25 default | ip -4 -batch -",
        "printf 'route delete %s\\n' 2001:db8:100::/64 default | ip -6 -batch -",
    ];
    assert_undone(&site, &chassis, &scripts);
}

#[test]
fn announcements_are_put_back() {
    let (site, chassis) = alone();
    let scripts = [
        "ip -4 route flush table 179",
        "ip -6 route flush table 179",
        "ip route delete 192.0.2.10 table 179",
        "ip route replace unreachable 192.0.2.10 table 179 metric 901",
        "ip route replace unreachable 2001:db8::a table 179 metric 901",
    ];
    assert_undone(&site, &chassis, &scripts);
}

#[test]
fn the_probes_rule_route_and_neighbour_are_put_back() {
    let (site, chassis) = alone();
    chassis.host.sh(&MANAGEMENT.route(None, 30));
    let mut echo = listener("TCP", 7, "gre", site.lab.backend_addresses(&FAMILIES));
    echo["healthCheck"] = json!({"intervalMillis": 500, "rise": 1, "fall": 1});
    serve(&site, &slice([echo.clone()]), &[1]);
    let scripts = [
        "ip -4 rule delete priority 100",
        "ip -6 rule delete priority 100",
        "ip -4 route flush table 32433",
        "ip -6 route flush table 32433",
        "ip route replace default dev management table 32433 metric 1",
        "ip neighbour delete 192.0.0.8 dev tenbin0",
        "ip neighbour replace fe80::7eb1 lladdr 02:00:00:00:77:77 dev tenbin0 nud permanent",
    ];
    assert_undone(&site, &chassis, &scripts);

    // Only a probe that is sent after the repairs can give this reason.
    echo["healthCheck"] = json!({"protocol": "HTTP", "port": 80, "path": "/health"});
    site.remote(1).put(&slice([echo]));
    wait_until("the probes to pass", || {
        site.remote(1).backends(&ListenerQuery::default()).into_iter().all(|listener| {
            let backends = listener.backends.unwrap();
            backends.iter().all(|b| b.health == Health::Up && b.reason == "HTTP 204")
        })
    });
}

#[test]
fn a_family_that_the_tap_cannot_have_is_withdrawn_alone() {
    let (site, chassis) = alone();
    let (wanted, monitor) = (kernel_state(&chassis), chassis.monitor_routes());
    chassis.host.sh("sysctl -qw net.ipv6.conf.tenbin0.disable_ipv6=1");
    chassis.await_route_metrics(&[UPPER_BAND; 2]);
    assert!(family_when(&chassis, "ipv6", "withdrawn").contains("tenbin0"));
    family_when(&chassis, "ipv4", "announced");
    site.lab.connect(V4);

    chassis.host.sh("sysctl -qw net.ipv6.conf.tenbin0.disable_ipv6=0");
    await_kernel_state(&chassis, &wanted, "disable_ipv6=0");
    assert_served(&site, &chassis);
    let changes = monitor.changes();
    assert!(changes.iter().all(|change| change.contains("2001:db8:")), "{changes:#?}");
}

#[test]
fn a_family_whose_gateway_does_not_answer_steps_down_alone() {
    let (site, chassis) = alone();
    let router = &site.lab.router;
    router.sh("sysctl -qw net.ipv4.conf.lan.arp_ignore=8");
    chassis.host.sh("ip neighbour flush dev tenbin0");
    chassis.await_route_metrics(&[LOWER_BAND, LOWER_BAND, UPPER_BAND, UPPER_BAND]);
    assert!(family_when(&chassis, "ipv4", "unconfirmed").contains("gateway"));
    family_when(&chassis, "ipv6", "announced");

    router.sh("sysctl -qw net.ipv4.conf.lan.arp_ignore=0");
    router.filter("input", "iifname lan icmpv6 type nd-neighbor-solicit drop");
    chassis.host.sh("ip neighbour flush dev tenbin0");
    chassis.await_route_metrics(&[UPPER_BAND, UPPER_BAND, LOWER_BAND, LOWER_BAND]);
    assert!(family_when(&chassis, "ipv6", "unconfirmed").contains("gateway"));

    router.unfilter();
    assert_served(&site, &chassis);
}

#[test]
fn a_subnet_that_another_interface_shares_is_put_back() {
    let (site, chassis) = alone();
    let subnets = LAN.prefixed(0).map(|subnet| format!("ip route delete {subnet} dev tenbin0"));
    chassis.host.sh(&LAN.assign(99, "management"));
    assert_undone(&site, &chassis, &subnets.each_ref().map(String::as_str));
}
