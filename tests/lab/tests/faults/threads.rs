//! A part of the control side that is stuck keeps no beat, answer or withdrawal waiting.

use std::fs;

use tenbin_api::LabelState::{Announced, Withdrawn};
use tenbin_lab::{Stuck, Subscriber, plan::Family::V4};

use crate::{UPPER_BAND, alone};

#[test]
fn beats_and_answers_come_whichever_part_is_stuck() {
    let (site, chassis) = alone();
    fs::write(site.path("wrong"), "not-the-token").unwrap();
    for name in ["kernel", "tables", "labels", "routes"] {
        let mut stream = Subscriber::new(site.remote(1), &["lab"]);
        stream.bulk_copy();
        let _stuck = Stuck::thread(&chassis, name);
        // Longer than a peer waits, and than the period of any upkeep.
        for _ in 0..25 {
            assert_eq!(stream.beat().labels[0].name, "lab");
        }
        assert_eq!(site.remote(1).status().name, "lb01");
        let stranger = site.remote_with(1, "wrong").call(async |api| api.status().await);
        assert_eq!(stranger.unwrap_err().status(), Some(401));
        assert!(chassis.metrics().total("unauthenticated_requests_total") > 0);
        assert!(chassis.get("/healthz").is_some());
    }
    site.remote(1).label_when("lab", Announced);
    site.lab.connect(V4);
}

#[test]
fn a_stuck_worker_withdraws_the_routes_while_the_other_parts_are_stuck_too() {
    let (site, chassis) = alone();
    let stuck = ["kernel", "tables", "labels", "worker0"].map(|name| Stuck::thread(&chassis, name));
    chassis.await_route_metrics(&[]);
    assert_eq!(site.remote(1).label_when("lab", Withdrawn).reason, "worker 0 is stuck");
    drop(stuck);
    chassis.await_route_metrics(&[UPPER_BAND; 4]);
}
