//! `withdrawWhenDown`, as the router hears it.

use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};
use tenbin_api::LabelState::Announced;
use tenbin_lab::{
    RoutingDaemon,
    crowd::{self, Crowd},
    fleet::{Fleet, LABELS, Layout},
    listener, output_of,
    plan::{CHASSIS, FAMILIES, LAN, VIP, VIPS},
    wait_until,
};

use crate::assert_none_lost;

const GRE: (&str, u16) = ("gre", 7);
const NAT: (&str, u16) = ("nat", 7);

/// On this host of the VIPs, with one backend, which fails open.
fn withdrawing(fleet: &Fleet, host: u8, backend: usize, ports: &[(&str, u16)]) -> Value {
    let backend = &fleet.lab().backends[backend];
    let checked = |&(mode, port): &(&str, u16)| {
        let mut listener = listener("TCP", port, mode, FAMILIES.map(|it| backend.address(it)));
        listener["healthCheck"] = json!({
            "protocol": "HTTP", "port": 80, "path": "/health", "whenAllDown": "useAll",
            "intervalMillis": 500, "rise": 1, "fall": 2,
        });
        listener
    };
    json!({
        "name": format!("site{host}"), "addresses": VIPS.hosts(host), "withdrawWhenDown": true,
        "listeners": ports.iter().map(checked).collect::<Value>(),
    })
}

fn set_healthy(fleet: &Fleet, is_healthy: bool) {
    fleet.lab().backends.iter().for_each(|backend| backend.set_healthy(is_healthy));
}

#[track_caller]
fn await_routes(fleet: &Fleet, host: u8, to: &[u8]) {
    wait_until(&format!("the routes of VIP {host} to lead to {to:?}"), || {
        VIPS.hosts(host).into_iter().all(|vip| fleet.next_hops(vip).iter().eq(to))
    });
}

#[track_caller]
fn assert_served_by(fleet: &Fleet, host: u8, chassis: u8) {
    await_routes(fleet, host, &[chassis]);
    for vip in VIPS.hosts(host) {
        crowd::connect(&fleet.lab().client, (vip, 7).into()).unwrap();
    }
}

/// In `tenbin status`, the log and the metrics of lb01.
fn assert_operator_sees(fleet: &Fleet, host: u8) {
    let (vip, chassis) = (VIPS.hosts(host)[0].to_string(), fleet.chassis(1));
    let words = [&vip, &format!("site{host}"), "every backend is down"];
    let says_why = |text: &str| text.lines().any(|line| words.iter().all(|it| line.contains(it)));
    let status = output_of(fleet.site.tenbin(&[1]).arg("status"));
    assert!(says_why(&status) && status.contains("6 VIPs withdrawn"), "{status}");
    wait_until("the log", || says_why(&chassis.process.log()));
    assert_eq!(chassis.metrics().sum("vip_withdrawn", &[("vip", &vip), ("cause", "down")]), 1);
}

#[test]
fn a_vip_is_announced_only_by_holders_that_can_serve_it_before_and_after_a_failover() {
    let holdings = [200, 100].map(|preference| vec![Layout::holding(0, preference)]).into();
    let mut fleet = Fleet::new(Layout { holdings, ..Layout::n_plus_one() });
    let [direct, nat, crossed, bystander] = [VIP, VIP + 1, VIP + 2, VIP + 3];
    // It fails open, as it has not asked to be withdrawn.
    let mut plain = withdrawing(&fleet, bystander, 2, &[NAT]);
    plain["withdrawWhenDown"] = false.into();
    let instances = [
        plain,
        withdrawing(&fleet, direct, 0, &[GRE]),
        withdrawing(&fleet, nat, 0, &[NAT]),
        withdrawing(&fleet, crossed, 1, &[NAT, ("nat", 9)]),
    ];
    fleet.push(&json!({"label": LABELS[0], "instances": instances}), &[1, 2]);
    fleet.await_order(0, &[1, 2]);
    fleet.await_holders(&VIPS.hosts(bystander), &[1, 2]);
    let crowds = [Crowd::open(&fleet.lab().client, &VIPS.hosts(bystander), 7, 10)];

    set_healthy(&fleet, false);
    [direct, nat, crossed].into_iter().for_each(|host| await_routes(&fleet, host, &[]));
    assert_operator_sees(&fleet, direct);
    let label = fleet.site.remote(1).label(LABELS[0]);
    assert!(label.state == Announced && label.spare.unwrap().ready);
    assert_served_by(&fleet, bystander, 1);

    // Each holder can probe only one backend, so neither steps down.
    for (backend, chassis) in fleet.lab().backends.iter().zip([CHASSIS, CHASSIS + 1]) {
        let [ipv4, ipv6] = LAN.hosts(chassis);
        backend.host.filter("input", &format!("ip saddr {ipv4} drop"));
        backend.host.filter("input", &format!("ip6 saddr {ipv6} drop"));
    }
    set_healthy(&fleet, true);
    assert_served_by(&fleet, direct, 2);
    assert_served_by(&fleet, crossed, 1);
    wait_until("the spare to go by lb01's word in nat", || {
        let all = fleet.site.remote(2).label(LABELS[0]).withdrawn_vips;
        all.iter().filter(|vip| vip.reason.contains("nat replies")).count() == 2
    });
    await_routes(&fleet, nat, &[]);
    let drain = fleet.site.tenbin(&[1]).arg("drain").output().unwrap();
    let refusal = format!("lb02 finds no backend up for {}", VIPS.hosts(crossed)[0]);
    assert!(String::from_utf8_lossy(&drain.stderr).contains(&refusal), "{drain:?}");

    fleet.stop(1, SIGKILL);
    [bystander, direct, nat].into_iter().for_each(|host| assert_served_by(&fleet, host, 2));
    await_routes(&fleet, crossed, &[]);
    assert_none_lost(&crowds, "a failover");

    fleet.start_again(1);
    [bystander, crossed].into_iter().for_each(|host| assert_served_by(&fleet, host, 1));
    assert_served_by(&fleet, direct, 2);
}

with_each_daemon!(a_label_with_nothing_left_to_export_stays_ready);
fn a_label_with_nothing_left_to_export_stays_ready(daemon: RoutingDaemon) {
    let holdings = vec![vec![Layout::holding(0, 100).replace("nat_addresses", "#")]];
    let fleet =
        Fleet::running(daemon, Layout { holdings, has_sync: false, ..Layout::n_plus_one() });
    let instances = [withdrawing(&fleet, VIP, 0, &[GRE])];
    fleet.push(&json!({"label": LABELS[0], "instances": instances}), &[1]);
    fleet.await_order(0, &[1]);
    let logged = fleet.chassis(1).process.log().len();

    set_healthy(&fleet, false);
    fleet.await_routes(0, &[]);
    // A round of probes is several polls of the daemon.
    let attempts = fleet.chassis(1).metrics().total("health_attempts_total");
    fleet.chassis(1).metrics_when("probes", |it| it.total("health_attempts_total") > attempts + 4);
    set_healthy(&fleet, true);
    fleet.await_order(0, &[1]);
    let log = fleet.chassis(1).process.log().split_off(logged);
    assert!(log.contains("VIP withdrawn") && !log.contains("exports no route"), "{log}");
}
