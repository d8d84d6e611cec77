//! Captures whose clock is not steady. Each has one UDP flow, which lasts for 60 s without traffic.

use std::time::Duration;

use serde_json::{Value, json};
use tenbin_packets::{Packet, pcap};

use crate::{Desk, SLICE};

/// How often the flow began, and the report's glitches, for packets at these seconds.
fn replay(seconds: &[f64], flags: &[&str]) -> (u32, Value) {
    let desk = Desk::new();
    let ends = ["203.0.113.5:40000", "192.0.2.10:53"].map(|end| end.parse().unwrap());
    let frame = Packet::udp(ends[0], ends[1]).frame();
    let times = seconds.iter().map(|second| Duration::from_secs_f64(1.7e9 + second));
    pcap::write(&desk.path("in"), times.map(|time| (time, &frame[..])));
    let run = |json: &[&str]| {
        desk.tenbin(&[&["replay", "--slice", SLICE, "in", "out"], json, flags].concat())
    };
    let (text, glitches) = (run(&[]).stdout, run(&["--json"]).json()["clockGlitches"].take());
    assert_eq!(text.matches("\nWarning: ").count(), glitches.as_array().map_or(0, Vec::len));
    let row = text.lines().find(|line| line.starts_with("UDP")).unwrap();
    (row.split_whitespace().nth(3).unwrap().parse().unwrap(), glitches)
}

fn once(kind: &str, packet: u32, seconds: f64) -> Value {
    json!([{"kind": kind, "count": 1, "firstPacket": packet, "largestSeconds": seconds}])
}

#[test]
fn a_real_gap_ends_flows() {
    assert_eq!(replay(&[0., 40., 80., 120.], &[]), (1, Value::Null));
    assert_eq!(replay(&[0., 1., 3601., 3602., 3702., 3703.], &[]), (3, Value::Null));
}

#[test]
fn flows_still_end_after_a_step_back() {
    assert_eq!(replay(&[3600., 3601., 1., 2., 3.], &[]), (1, once("stepBack", 3, 3600.)));
    assert_eq!(replay(&[3600., 3601., 1., 2., 102., 103.], &[]), (2, once("stepBack", 3, 3600.)));
    // The clock soon passes where it had been.
    assert_eq!(replay(&[100., 50., 60., 130., 140.], &[]), (2, once("stepBack", 2, 50.)));
}

#[test]
fn one_timestamp_out_of_line_neither_ends_flows_nor_keeps_them() {
    for (stray, off) in [(3640., 3600.), (-3560., 3600.), (-1.7e9, 1.7e9 + 40.)] {
        let glitch = once("outlier", 2, off);
        assert_eq!(replay(&[0., stray, 80., 81.], &[]), (1, glitch.clone()));
        assert_eq!(replay(&[0., stray, 80., 180., 181.], &[]), (2, glitch));
    }
    let (flows, glitches) = replay(&[0., 1., 3602., 3603., 3604., 5., 105., 106.], &[]);
    assert_eq!((flows, &glitches[0]["count"], &glitches[1]), (2, &json!(3), &Value::Null));
}

#[test]
fn the_first_timestamp_may_be_an_hour_ahead() {
    assert_eq!(replay(&[3600., 0., 1., 2.], &[]), (1, once("stepBack", 2, 3600.)));
    assert_eq!(replay(&[3600., 0., 100., 101.], &[]), (2, once("stepBack", 2, 3600.)));
}

#[test]
fn a_jump_that_could_be_a_real_gap_counts_unless_it_is_past_the_longest() {
    let (last, for_good) = ([0., 1., 2., 3602.], [0., 3600., 3601., 3701., 3702.]);
    assert_eq!(replay(&last, &[]), (2, once("gapAtEnd", 4, 3600.)));
    assert_eq!(replay(&last, &["--max-gap=600"]), (1, once("stepAhead", 4, 3600.)));
    assert_eq!(replay(&for_good, &["--max-gap=600"]), (2, once("stepAhead", 2, 3600.)));
}

#[test]
fn packets_slightly_out_of_order_add_no_time() {
    let mut seconds = [0.5, 0.].repeat(200);
    seconds.extend([50., 51.]);
    assert_eq!(replay(&seconds, &[]), (1, Value::Null));
}
