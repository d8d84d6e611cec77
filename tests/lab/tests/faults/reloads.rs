//! A reload is taken whole, or changes nothing.

use std::{fs, process::Command, thread, time::Duration};

use nix::sys::signal::Signal::SIGHUP;
use serde_json::json;
use tenbin_api::LabelState::Announced;
use tenbin_lab::{
    Chassis, Site, alongside, label, output_of,
    plan::{Family::V4, VIP, VIPS},
};

use crate::{UPPER_BAND, echoes, holder, other_echoes, serve, site};

/// It holds `lab` and `other`. With flow sync on, a label that is removed is served for as long as
/// its packets come.
fn start(site: &Site, is_lab_file_owned: bool) -> Chassis {
    let mut settings = holder(site, 1, &[1]);
    settings.extra += "linger_seconds = 600\n";
    let mut lab = label("lab", 0, 100);
    if is_lab_file_owned {
        fs::write(site.path("lab.json"), echoes(site).to_string()).unwrap();
        lab += "slice = '../lab.json'\n";
    }
    settings.labels = Some(vec![lab, label("other", 1, 100)]);
    let chassis = site.start(&settings);
    if !is_lab_file_owned {
        site.remote(1).put(&echoes(site));
    }
    serve(site, &other_echoes(site), &[1]);
    site.remote(1).label_when("lab", Announced);
    chassis
}

fn rewrite(chassis: &Chassis, from: &str, to: &str) {
    let text = fs::read_to_string(&chassis.config).unwrap();
    assert!(text.contains(from), "no {from:?} in {text}");
    fs::write(&chassis.config, text.replace(from, to)).unwrap();
}

/// Removes `other`, and runs `meanwhile` when its routes have gone but its traffic has not.
#[track_caller]
fn assert_removal_outlasts(site: &Site, chassis: &Chassis, meanwhile: impl FnOnce()) {
    let socket = site.lab.client.udp_socket(V4);
    let traffic = |goes_on: &(dyn Fn() -> bool + Sync)| {
        while goes_on() {
            socket.send_to(b"x", (VIPS.host(V4, VIP + 32), 7)).unwrap();
            thread::sleep(Duration::from_millis(10));
        }
    };
    rewrite(chassis, &label("other", 1, 100), "");
    alongside(traffic, || {
        chassis.process.signal(SIGHUP);
        chassis.await_route_metrics(&[UPPER_BAND; 4]);
        meanwhile();
        assert_eq!(chassis.metrics().total("reloads_total"), 0, "the reload did not wait");
    });
    let metrics = chassis.metrics_when("the reload", |now| now.total("reloads_total") == 1);
    assert_eq!(metrics.sum("reloads_total", &[("result", "applied")]), 1, "it failed halfway");
    assert!(site.remote(1).try_label("other").is_none());
    site.lab.connect(V4);
}

#[test]
fn a_refused_reload_saves_nothing_and_moves_no_traffic() {
    let site = site();
    let chassis = start(&site, true);
    let saved = || {
        let mut find = Command::new("find");
        output_of(find.arg(chassis.state_folder()).args(["-type", "f", "-printf", "%P %s %T@\n"]))
    };
    let (before, labels, monitor) =
        (saved(), site.remote(1).status().labels, chassis.monitor_routes());
    // The first change would store a slice and the second move routes, but the third can't be made.
    rewrite(&chassis, "slice = '../lab.json'", "");
    rewrite(&chassis, "preference = 100", "preference = 200");
    assert!(!chassis.edit("192.0.2.32/27", "192.0.2.48/28"));
    assert_eq!(saved(), before);
    assert_eq!(site.remote(1).status().labels, labels);
    assert_eq!(monitor.changes(), [""; 0]);
}

#[test]
fn a_file_that_is_spoilt_while_a_reload_moves_traffic_does_not_fail_it() {
    let site = site();
    let chassis = start(&site, true);
    assert_removal_outlasts(&site, &chassis, || {
        for path in [&site.path("lab.json"), &chassis.config] {
            fs::write(path, "{").unwrap();
        }
    });
}

#[test]
fn while_a_reload_moves_traffic_a_push_must_fit_the_new_file() {
    let site = site();
    let chassis = start(&site, false);
    rewrite(&chassis, "192.0.2.0/27", "192.0.2.0/28");
    let add = |name: &str, vip| {
        let instance = json!({"name": name, "addresses": [VIPS.host(V4, vip)], "listeners": []});
        site.remote(1).patch("lab", &json!({"upsert": [instance]})).map_err(|e| e.status()).err()
    };
    let mut refusals = [None; 2];
    assert_removal_outlasts(&site, &chassis, || refusals = [add("outside", 20), add("inside", 11)]);
    assert_eq!(refusals, [Some(Some(422)), None]);
    assert_eq!(site.remote(1).label("lab").instances, 2);
}
