//! A drain is a claim that a peer will serve the label.

use std::{sync::Barrier, thread};

use serde_json::Value;
use tenbin_api::{
    Drain,
    LabelState::{Announced, Draining},
};
use tenbin_lab::{Chassis, Settings, Site, output_of, plan::Family::V4, wait_until};

use crate::{echoes, holder, holders, label_json, serve, site};

#[track_caller]
fn await_spare(chassis: &Chassis, is_ready: bool) {
    wait_until(&format!("the spare's readiness to be {is_ready}"), || {
        label_json(chassis)["spare"]["ready"] != !is_ready
    });
}

/// For lb01.
#[track_caller]
fn assert_spare_is_not_ready(site: &Site, chassis: &Chassis, words: &str) {
    await_spare(chassis, false);
    let (spare, metrics) = (label_json(chassis)["spare"].take(), chassis.metrics());
    let fleets: [&[_]; _] = [&[1], &[1, 2]];
    let reports = fleets.map(|asked| {
        [&["status"][..], &["status", "--json"]]
            .map(|args| output_of(site.tenbin(asked).args(args)))
    });

    let refusal = site.remote(1).drain(false).expect_err("the drain to be refused");
    assert!(refusal.status() == Some(409) && refusal.to_string().contains(words), "{refusal}");
    assert_eq!(site.remote(1).label("lab").state, Announced);

    let reason = spare["reason"].as_str().unwrap();
    assert!(reason.contains(words), "{spare}");
    assert_eq!(metrics.sum("label_spare_ready", &[("label", "lab")]), 0);
    for [text, json] in reports {
        let warning = format!("Warning: lab: the spare of lb01 is not ready: {reason}");
        assert!(text.contains(&warning), "{text}");
        let findings = serde_json::from_str::<Value>(&json).unwrap()["findings"].take();
        assert!(
            findings.as_array().unwrap().iter().any(|f| f["kind"] == "spareNotReady"),
            "{json}"
        );
    }
}

#[test]
fn a_drain_is_refused_until_the_spare_has_a_stream_from_this_chassis() {
    let site = site();
    let [active, spare] = [1, 2].map(|number| site.start(&holder(&site, number, &[2])));
    serve(&site, &echoes(&site), &[2, 1]);
    wait_until("lb01 to have heard that lb02 is ready", || {
        let status = site.remote(1).status();
        status.peers[0].in_sync && !label_json(&active)["spare"].to_string().contains("announce")
    });
    assert_spare_is_not_ready(&site, &active, "no stream");

    assert!(spare.edit("peers = [", &format!("peers = ['{}', ", Site::url(1))));
    await_spare(&active, true);
    assert_eq!(active.metrics().sum("label_spare_ready", &[("label", "lab")]), 1);
    assert!(!output_of(site.tenbin(&[1]).arg("status")).contains("Warning"));
    assert_eq!(site.remote(1).drain(false).unwrap().labels[0].state, Draining);
}

#[test]
fn only_a_forced_drain_goes_to_a_spare_with_no_room_for_the_flows() {
    const FLOWS: u64 = 300;
    let site = site();
    let active = site.start(&holder(&site, 1, &[2]));
    let spare = site.start(&Settings { flows: [100; 2], ..holder(&site, 2, &[1]) });
    serve(&site, &echoes(&site), &[1, 2]);
    await_spare(&active, true);

    let _open: Vec<_> = (0..FLOWS).map(|_| site.lab.connect(V4)).collect();
    let copied = spare.metrics_when("the flows", |m| m.total("sync_received_flows_total") >= FLOWS);
    assert!(copied.total("listener_flows") < FLOWS);
    assert_spare_is_not_ready(&site, &active, "no room");
    assert_eq!(site.remote(1).drain(true).unwrap().labels[0].state, Draining);
}

#[test]
fn of_two_holders_that_are_drained_at_once_exactly_one_goes() {
    let site = site();
    let all = holders::<2>(&site, &echoes(&site));
    let (remotes, together) = ([1, 2].map(|number| site.remote(number)), Barrier::new(2));
    for _ in 0..4 {
        for (remote, chassis) in remotes.iter().zip(&all) {
            remote.label_when("lab", Announced);
            await_spare(chassis, true);
        }
        let results = thread::scope(|scope| {
            let drains = remotes.each_ref().map(|remote| {
                scope.spawn(|| {
                    // With the connection open, the requests leave within microseconds.
                    remote.status();
                    together.wait();
                    remote.drain(false).map(|status| status.labels[0].state)
                })
            });
            drains.map(|drain| drain.join().unwrap())
        });
        let (gone, stays) = match results.each_ref().map(|r| r.as_ref().map_err(|e| e.status())) {
            [Ok(Draining), Err(Some(409))] => (&remotes[0], &remotes[1]),
            [Err(Some(409)), Ok(Draining)] => (&remotes[1], &remotes[0]),
            _ => panic!("{results:?}"),
        };
        assert_eq!(stays.label("lab").state, Announced);
        gone.call(async |api| api.undrain(&Drain::default()).await).unwrap();
    }
}
