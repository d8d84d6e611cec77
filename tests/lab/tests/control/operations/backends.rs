//! Taking a server out, and finding one that can't answer.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tenbin_lab::{
    Process, Prometheus, Site, listener, output_of,
    plan::{
        FAMILIES,
        Family::{V4, V6},
        LAN, NAT,
    },
    slice, wait_until,
};

use super::{ALL, Fleet, assert_says, web};
use crate::{
    answer, authorized,
    cli::{assert_fails, json_of},
};

const ELEVEN: &str = "--backend 198.51.100.11 --backend 2001:db8:100::b";

/// With an echo and a web listener.
fn served_by(backends: &[u8]) -> Value {
    let addresses = || backends.iter().flat_map(|&number| LAN.hosts(number));
    slice([7, 80].map(|port| listener("TCP", port, "nat", addresses())))
}

#[test]
fn a_server_is_taken_out_everywhere_until_it_is_put_back() {
    let mut fleet = Fleet::in_sync(2);
    fleet.save("one.json", &served_by(&[11]));
    let digest = fleet.save("both.json", &served_by(&[11, 12]));
    output_of(&mut fleet.tenbin(ALL, "push one.json"));
    let (connection, _) = fleet.site.lab.connect(V4);
    let (has_succeeded, shown) = fleet.at_a_terminal(&format!("tenbin drain {ELEVEN}"), "n\n");
    assert!(
        !has_succeeded && shown.contains("no healthy backend is left for TCP 192.0.2.10:7"),
        "{shown}"
    );
    output_of(&mut fleet.tenbin(ALL, "push both.json"));

    assert_fails(
        &mut fleet.tenbin(ALL, &format!("drain {ELEVEN} --wait --timeout 2")),
        "still has 1 open flow",
    );
    // One that doesn't answer is no reason to patch a server under its flows.
    let mut with_a_dead_one = fleet.tenbin(
        ALL,
        &format!("drain {ELEVEN} --wait --timeout 2 --chassis 192.0.2.101,192.0.2.101:1"),
    );
    let said = String::from_utf8(with_a_dead_one.output().unwrap().stderr).unwrap();
    let (before, after) = said.split_once("Waiting for flows").unwrap();
    assert_says(before, &["192.0.2.101:1"]);
    assert_says(after, &["error: 192.0.2.101:1", "error: a chassis still has 1 open flow"]);
    let log = fleet.site.path("drain.log");
    let mut drain = Process::start(&mut fleet.tenbin(ALL, &format!("drain {ELEVEN} --wait")), &log);
    wait_until("the wait", || drain.log().contains("Waiting for flows"));
    let assert_out = |fleet: &Fleet| {
        FAMILIES
            .repeat(6)
            .into_iter()
            .for_each(|it| assert_eq!(fleet.site.lab.whoami(it).0, "backend12"));
    };
    assert_out(&fleet);
    assert_eq!(drain.exit_status(), None);
    drop(connection);
    assert!(drain.wait().success(), "{}", drain.log());
    assert_eq!(fleet.digests(), [&*digest; 3]);
    fleet
        .chassis
        .iter()
        .for_each(|it| assert!(!it.config.with_file_name("state/labels/lab.drained").exists()));

    for command in ["diff one.json", "push one.json"] {
        assert_says(&output_of(&mut fleet.tenbin(ALL, command)), &["has only drained backends"]);
    }
    assert_says(&fleet.findings(ALL, "noHealthyBackend").concat(), &["has only drained backends"]);
    output_of(&mut fleet.tenbin(ALL, "push both.json"));
    fleet.chassis[0].stop(Signal::SIGKILL);
    fleet.chassis[0].start_again();
    fleet.chassis[0].wait_until_ready();
    assert_out(&fleet);
    assert_says(&fleet.findings(ALL, "backendDrained")[0], &["198.51.100.11", "alice"]);
    let shown = output_of(&mut fleet.tenbin(ALL, "backends --drained"));
    assert_eq!(
        (shown.matches("drained since").count(), shown.lines().count()),
        (12, 13),
        "{shown}"
    );
    assert_eq!(
        fleet.chassis[2].metrics().values("backend_drained", &[("address", "198.51.100.11")]),
        [1]
    );

    assert_says(
        &output_of(&mut fleet.tenbin(&[1, 2], &format!("undrain {ELEVEN}"))),
        &["lb03 was not told"],
    );
    assert_says(&fleet.findings(ALL, "backendDrainsDiffer")[0], &["but not on lb01 or lb02"]);
    wait_until("its return", || fleet.site.lab.whoami(V6).0 == "backend11");
    assert_says(
        &output_of(&mut fleet.tenbin(ALL, "drain --backend 198.51.100.99")),
        &["no listener has a backend at"],
    );

    // A script's list that has come out empty must not mean every label.
    for (body, why) in [
        (json!({"backends": []}), "is empty"),
        (json!({"backends": ["198.51.100.11"], "labels": ["lab"]}), "in place of"),
        (json!({"backends": ["0.0.0.0"]}), "0.0.0.0 is"),
        (json!({"backends": ["web-1"]}), "backends[0]"),
    ] {
        answer(authorized(&fleet.site, "POST", "/v1/drain").args(["--json", &body.to_string()]))
            .assert_problem(422, &[why]);
    }
}

#[test]
fn backends_counts_only_open_flows_and_picks_by_address() {
    let fleet = Fleet::apart(2);
    fleet.site.remote(1).put(&served_by(&[11, 12]));
    let _open = fleet.site.lab.connect(V4);
    (0..5).for_each(|_| drop(fleet.site.lab.whoami(V4)));
    let backends = |filter: &str| {
        let listeners =
            json_of(&mut fleet.tenbin(&[1], &format!("backends{filter}")))[0]["listeners"].take();
        Vec::from_iter(
            listeners
                .as_array()
                .unwrap()
                .iter()
                .flat_map(|it| it["backends"].as_array().unwrap().clone()),
        )
    };
    let total =
        |field| backends("").iter().filter_map(|it| it["counts"][field].as_u64()).sum::<u64>();
    wait_until("one open flow", || total("flows") == 1);
    assert_eq!((total("closedFlows"), fleet.chassis[0].metrics().total("backend_flows")), (5, 6));
    assert_eq!(
        backends(" --backend 198.51.100.12").iter().map(|it| &it["address"]).collect::<Vec<_>>(),
        ["198.51.100.12"; 2]
    );
    assert_eq!(backends(" --backend 2001:db8:100::/64").len(), 4);
}

#[test]
fn a_backend_with_no_route_to_the_nat_address_is_up_and_its_handshakes_are_counted() {
    let site = Site::new(tenbin_lab::Options::new(2, &["nat"]));
    let chassis = site.start(&site.settings(1, &[tenbin_lab::label("lab", 0, 100)]));
    let prometheus = Prometheus::start(&chassis, site.lab.folder());
    let mut slice = web(80..81, 11);
    slice["instances"].as_array_mut().unwrap().push(web(81..82, 12)["instances"][0].take());
    slice["instances"][0]["listeners"][0]["healthCheck"] = json!({});
    crate::serve(&site, &slice);
    site.lab.backends[0].host.sh(&format!("ip route add unreachable {}", NAT.host(V4, 1)));
    prometheus.series("tenbin_backend_new_flows_total", |_| true);
    site.lab.client.sh(
        "curl -s 192.0.2.10:81; for try in 1 2 3; do ! curl -s --max-time 0.3 192.0.2.10; done",
    );

    let shown = || output_of(site.tenbin(&[1]).arg("backends"));
    wait_until("the handshakes to be given up", || shown().contains("3 SYN(s) unanswered"));
    assert_says(&shown(), &[" up ", "no route to the label's NAT addresses"]);
    assert_eq!(shown().matches("unanswered").count(), 1);
    assert_says(
        &output_of(site.tenbin(&[1]).arg("status")),
        &["lab: SYNs from lb01 have lately got no answer"],
    );
    let browser = tenbin_lab::Browser::start(&chassis.host, site.lab.folder());
    browser.open("http://127.0.0.1:9464/#problems=1&open=TCP+192.0.2.10:80");
    browser.rows_when("#listeners", |rows| {
        rows.first().is_some_and(|it| it["Backends"] == "1 of 1 up, SYNs unanswered")
    });
    browser.rows_when("#backends", |rows| {
        rows.iter().any(|it| it["Last probe"].contains("3 SYNs unanswered, the last"))
    });
    let unfinished = chassis.metrics().values("backend_unfinished_handshakes_total", &[]);
    assert_eq!(unfinished, [3, 0]);
    let alert = prometheus.series("ALERTS{alertname='TenbinHandshakesUnanswered'}", |_| true);
    assert_eq!(alert["metric"]["backend"], "198.51.100.11:80");
}
