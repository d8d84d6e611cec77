//! Names and placements over an N+1 fleet.

use std::net::IpAddr;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::{Value, json};
use tenbin_lab::{
    Site,
    cluster::{Cluster, DNS, Platform, ZONE, manifests::*},
    fleet::{LABELS, Layout},
    output_of, wait_for, wait_until,
};

#[test]
fn the_examples_give_a_name_that_follows_the_fleet() {
    let mut platform = Platform::new(Layout::n_plus_one());
    platform.fleet.site.lab.backends[0].start_dns();
    platform.apply(service("shop", &[11]));
    platform.cluster.apply(Cluster::example("gateway"));
    let vips = platform.cluster.await_addresses("shop.default", 2);
    for number in [1, 2] {
        let holders = [number, 3].map(|n| platform.fleet.site.remote(n));
        let states = holders.map(|remote| remote.label(LABELS[usize::from(number) - 1]).state);
        assert!(states.iter().any(|state| state.has_routes()), "in DNS, but {states:?}");
    }
    let assert_serves = |platform: &Platform, half: usize| {
        let (client, vip) = (&platform.fleet.lab().client, vips[half]);
        let page = output_of(client.command("curl").args(["-sSm3", &format!("http://{vip}/")]));
        let answer = output_of(client.command("dig").args([
            &format!("@{vip}"),
            "+short",
            "+tries=1",
            "TXT",
            "whoami.example",
        ]));
        assert!(page.starts_with("backend11") && answer == "\"backend11\"", "{page} {answer}");
    };
    (0..2).for_each(|half| assert_serves(&platform, half));
    let holders = |found: &Value| {
        found["status"]["targetRefs"]
            .as_array()
            .map(|all| all.iter().map(|r| r["name"].clone()).collect::<Value>())
    };
    platform.cluster.get_when("dataplanetarget target01", |found| {
        holders(found) == Some(json!(["lb01", "lb03"]))
    });
    assert_eq!(platform.cluster.resolve(DNS, "shop.default"), vips);
    the_zone_answers_as_an_authority_should(&platform.cluster);

    platform.fleet.await_holders(&vips[..1], &[1, 3]);
    platform.fleet.stop(1, SIGKILL);
    platform.expect("dataplane lb01", "", &["Reachable=False/Unreachable"]);
    platform.fleet.await_holders(&vips[..1], &[3]);
    assert_serves(&platform, 0);
    assert_eq!(platform.cluster.resolve(DNS, "shop.default"), vips);
    assert_eq!(
        holders(&platform.cluster.get("dataplanetarget target01")),
        Some(json!(["lb01", "lb03"]))
    );
    platform.fleet.stop(3, SIGKILL);
    wait_until("the dead VIP to leave", || {
        platform.cluster.resolve(DNS, "shop.default") == vips[1..]
    });
    platform.fleet.stop(2, SIGKILL);
    wait_until("all, when none is up", || platform.cluster.resolve(DNS, "shop.default") == vips);

    // They start at once, and then one flaps.
    (1..=3).for_each(|number| platform.fleet.start_again(number));
    for _ in 0..10 {
        platform.fleet.stop(2, SIGKILL);
        platform.fleet.start_again(2);
    }
    assert!(platform.fleet.chassis(2).edit("[[labels]]", &(Layout::holding(0, 50) + "[[labels]]")));
    platform.cluster.get_when("dataplanetarget target01", |found| {
        holders(found) == Some(json!(["lb01", "lb02", "lb03"]))
    });
    platform.fleet.await_holders(&vips[..1], &[1, 2, 3]);
    platform.fleet.await_holders(&vips[1..], &[2, 3]);
    (0..2).for_each(|half| assert_serves(&platform, half));
    wait_until("both VIPs", || platform.cluster.resolve(DNS, "shop.default") == vips);
    assert_eq!(
        (
            platform.vips("shop"),
            platform.cluster.get("addressclaims")["items"].as_array().unwrap().len()
        ),
        (vips, 2)
    );
}

fn the_zone_answers_as_an_authority_should(cluster: &Cluster) {
    for (question, expected) in [
        ("+tcp shop.default.ZONE A", &["NOERROR", "flags: qr aa rd;", "ANSWER: 2"][..]),
        ("SHOP.Default.ZONE AAAA", &["NOERROR", "ANSWER: 0, AUTHORITY: 1", "SOA"]),
        ("default.ZONE A", &["NOERROR", "ANSWER: 0, AUTHORITY: 1"]),
        ("none.default.ZONE A", &["NXDOMAIN", "AUTHORITY: 1"]),
        ("ZONE NS", &["ANSWER: 1", "ns.lb.example."]),
        ("elsewhere.example A", &["REFUSED", "flags: qr rd;"]),
        ("+edns=1 +noednsnegotiation ZONE SOA", &["BADVERS"]),
        ("ZONE AXFR", &["shop.default.lb.example.", "XFR size: 5 records"]),
        ("-b 127.0.0.2 ZONE AXFR", &["Transfer failed"]),
    ] {
        let answer = cluster.dig(DNS, &question.replace("ZONE", ZONE));
        assert!(expected.iter().all(|part| answer.contains(part)), "{answer}");
    }
}

#[test]
fn instances_move_gracefully_and_chassis_that_were_cut_off_catch_up() {
    let platform = Platform::new(Layout { has_sync: false, ..Layout::n_plus_one() });
    let (cluster, fleet) = (&platform.cluster, &platform.fleet);
    platform.await_targets();
    platform.apply(service("app", &[11]).into_iter().chain(echo_gateway("app", "app")));
    let old = platform.vips("app")[0];
    platform.apply(["b", "c"].map(|name| gateway(name, &[("TCP", 7)])));
    let doomed = ["b", "c"].map(|name| platform.vips(name)[0]);
    let label_on = |number| fleet.site.remote(number).label(LABELS[0]);
    wait_until("the spare", || label_on(3).instances == 2);

    // A spare is cut off, with a deletion that it must not block, nor miss.
    let cut = |verb| cluster.host.sh(&format!("ip route {verb} unreachable {}", Site::address(3)));
    cut("add");
    platform.apply([endpoints("app", "", &[12])]);
    cluster.run("delete gateway b c");
    platform.await_backends("TCP", (old, 7), &[Some(12)]);
    cluster.get_when("gatewayinstances", |found| found["items"].as_array().unwrap().len() == 1);
    cluster.get_when("gatewayinstance app-0", |found| {
        found["status"]["tenbin"]["chassis"][1]["state"] == "Unreachable"
    });
    assert_eq!(cluster.get(&format!("addressclaim {}", doomed[1]))["spec"]["phase"], "Released");
    cut("del");
    wait_until("equal digests", || {
        label_on(3).digest == label_on(1).digest && label_on(3).instances == 1
    });
    cluster.get_when("addressclaims", |found| found["items"].as_array().unwrap().len() == 1);

    // A spare that hangs holds up no other chassis.
    fleet.chassis(3).process.signal(SIGSTOP);
    for backend in [13, 12] {
        platform.apply([endpoints("app", "", &[backend])]);
        platform.await_backends("TCP", (old, 7), &[Some(backend)]);
    }
    fleet.chassis(3).process.signal(SIGCONT);

    // Drift.
    let ours = label_on(1);
    fleet.site.remote(1).put(&json!({"label": LABELS[0], "owner": ours.owner, "generation": ours.generation, "instances": []}));
    wait_until("the repair", || label_on(1).digest == ours.digest);

    platform.apply([policy("app", json!({"network": {"replicas": 3}}))]);
    platform.expect(
        "gateway app",
        "",
        &["Programmed=True/Programmed", "tenbin.example/Scheduled=False/NoResources"],
    );
    cluster.await_addresses("app.default", 2);
    platform.apply([policy("app", json!({}))]);
    cluster.get_when("addressclaims", |found| found["items"].as_array().unwrap().len() == 1);

    let without_target01 = "      - {kind: CycloudNetworkDataplaneTarget, name: target01}\n";
    cluster.apply(Cluster::example("fleet").replace(without_target01, ""));
    let new = await_move(&platform, old);
    assert_eq!(label_on(1).instances, 0);

    let other_class = Cluster::example("fleet").replace("name: network}", "name: other}");
    cluster.apply(other_class.replace(&without_target01.replace("01", "02"), ""));
    cluster.run(r#"patch gateway app --type=merge -p {"spec":{"gatewayClassName":"other"}}"#);
    await_move(&platform, new);

    nothing_is_written_while_nothing_changes(cluster);
    assert!(cluster.run("get events").contains("Programmed"));
    the_published_resources_work(&platform);
}

/// At every moment the name has an address, and whatever it has is served. Returns the new one.
fn await_move(platform: &Platform, old: IpAddr) -> IpAddr {
    let cluster = &platform.cluster;
    let new = wait_for("the move", || {
        let vips = cluster.resolve(DNS, "app.default");
        let is_served = |vip| platform.backend_of("TCP", (vip, 7).into()) == Some(12);
        assert!(!vips.is_empty() && vips.iter().copied().all(is_served), "{vips:?}");
        (!vips.contains(&old)).then(|| vips[0])
    });
    cluster.get_when("addressclaims", |found| found["items"].as_array().unwrap().len() == 1);
    new
}

fn nothing_is_written_while_nothing_changes(cluster: &Cluster) {
    let counts = || {
        let metrics = cluster.metrics();
        let total = |name| metrics.total(&format!("controller_{name}"));
        (total("writes_total") + total("pushes_total"), total("planning_seconds_count"))
    };
    let mut quiet_since = counts();
    wait_until("twelve passes with no write", || {
        let now = counts();
        quiet_since = if now.0 == quiet_since.0 { quiet_since } else { now };
        now.1 >= quiet_since.1 + 12
    });
    let manual = include_str!("../../../../docs/metrics.md");
    let (without_pools, _) = manual.split_once("### With proxy pools").unwrap();
    cluster
        .metrics()
        .assert_documented_in(without_pools.split_once("## The controller").unwrap().1);
}

/// CYCLOUD_EXAMPLE names a copy of them, which this project doesn't have. Otherwise our own
/// example stands in, under their names.
fn the_published_resources_work(platform: &Platform) {
    let class = Cluster::example("fleet").replace("name: network}", "name: network-internal}");
    match std::env::var_os("CYCLOUD_EXAMPLE") {
        Some(path) => {
            platform.cluster.apply(std::fs::read_to_string(path).unwrap());
            platform
                .cluster
                .apply(class.split("---").find(|o| o.contains("controllerName")).unwrap());
        }
        None => {
            platform.cluster.apply(class);
            platform.apply([policy("target-gw", json!({"network": {"replicas": 2}}))]);
        }
    }
    let [route, mut gateway] = echo_gateway("target-gw", "app");
    gateway["spec"]["gatewayClassName"] = "network-internal".into();
    platform.apply([route, gateway]);
    let vips = platform.cluster.await_addresses("target-gw.default", 2);
    for vip in vips {
        assert_eq!(platform.backend_of("TCP", (vip, 7).into()), Some(12));
    }
}
