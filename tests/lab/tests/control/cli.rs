//! `tenbin` against running chassis.

use std::{fs, process::Command};

use serde_json::{Value, json};
use tenbin_lab::{
    Options, Process, Site, label, listener, output_of,
    plan::{Family::V4, LAN, VIP, VIPS},
    slice, wait_until,
};

use crate::{serve, start};

pub(crate) fn json_of(tenbin: &mut Command) -> Value {
    serde_json::from_str(&output_of(tenbin.arg("--json"))).unwrap()
}

#[track_caller]
pub(crate) fn assert_fails(tenbin: &mut Command, message: &str) -> String {
    let output = tenbin.output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(1) && errors.contains(message),
        "{}: {errors}",
        output.status
    );
    String::from_utf8(output.stdout).unwrap()
}

fn echo(mode: &str, backends: std::ops::Range<u8>) -> Value {
    listener("TCP", 7, mode, backends.map(|number| LAN.host(V4, number)))
}

#[test]
fn status_get_push_and_diff_work_over_several_chassis() {
    let site = Site::new(Options { backends: 0, ..Options::new(1, &[]) });
    let labels = [label("lab", 0, 200), label("other", 1, 100), label("lab", 0, 100)];
    let chassis =
        [1, 2, 3].map(|n| site.start(&site.settings(n, &[labels[usize::from(n) - 1].clone()])));
    chassis.iter().for_each(|chassis| chassis.wait_until_ready());
    let all = || site.tenbin(&[1, 2, 3]);
    let findings = || {
        let status = json_of(all().arg("status"));
        status["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|f| f["kind"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let save = |name: &str, backends| {
        let mut slice = slice([echo("gre", backends)]);
        slice["instances"][0]["name"] = "no: [\"a\"\n\u{1b}[2J #".into();
        fs::write(site.path(name), slice.to_string()).unwrap();
    };
    save("three.json", 11..14);
    save("four.json", 11..15);

    let pushed = json_of(all().args(["push", "three.json"]));
    assert_eq!(
        [&pushed[0]["chassis"], &pushed[1]["chassis"], &pushed[2]],
        [&json!("lb01"), &json!("lb03"), &Value::Null]
    );
    assert_eq!(findings(), [""; 0]);
    fs::write(site.path("got.yaml"), output_of(all().args(["get", "lab"])) + "\n").unwrap();
    assert_eq!(output_of(all().args(["diff", "got.yaml"])), "lb01, lb03: no change");

    let changes = &json_of(all().args(["diff", "four.json"]))[0]["changes"];
    assert_eq!(changes[0]["details"], json!(["+ backend 198.51.100.14:7, weight 1"]));
    assert!((0.25..0.27).contains(&changes[0]["shareMoved"].as_f64().unwrap()), "{changes}");
    let shown = output_of(all().args(["diff", "four.json"]));
    assert!(shown.contains("% of new flows move") && !shown.contains('\u{1b}'), "{shown}");

    output_of(site.tenbin(&[3]).args(["push", "four.json"]));
    assert!(
        chassis[2].edit("preference = 100", "preference = 200")
            && chassis[2].edit("0.2.65", "0.2.67")
    );
    assert_eq!(findings(), ["digestsDiffer", "natAddressesDiffer", "natTie"]);
    assert_fails(all().args(["get", "lab"]), "the slices differ");
    assert_fails(all().args(["push", "three.json", "--if-match", "0"]), "412");
    assert_fails(
        site.tenbin(&[2]).args(["push", "three.json"]),
        "no listed chassis holds label \"lab\"",
    );
    assert_fails(all().args(["status", "--token-file", "three.json"]), "no spaces");

    let [_first, _second, third] = chassis;
    drop(third);
    assert!(assert_fails(all().args(["push", "four.json"]), &Site::url(3)).contains("lb01"));
    assert!(
        assert_fails(all().arg("status"), "cannot connect")
            .contains("Warning: lab: it has no spare: only lb01 is ready")
    );
}

#[test]
fn flows_explain_backends_and_top_show_live_traffic() {
    let (site, _chassis) = start(Options::new(2, &["nat"]));
    serve(&site, &slice([echo("nat", 11..12)]));
    let connections: Vec<_> = (0..5).map(|_| site.lab.connect(V4).0).collect();
    let mut moved = echo("nat", 11..13);
    (moved["backends"][0]["weight"], moved["healthCheck"]) = (0.into(), json!({"port": 9}));
    serve(&site, &slice([moved]));
    let _newer = site.lab.connect(V4);
    let tenbin = |arguments: &str| {
        let mut tenbin = site.tenbin(&[1]);
        tenbin.args(arguments.split(' '));
        tenbin
    };

    let count =
        |filter| json_of(&mut tenbin(filter))[0]["found"]["flows"].as_array().unwrap().len();
    let filters = [
        "flows",
        "flows --backend 198.51.100.11",
        "flows --client 203.0.113.0/24 --port 7",
        "flows --protocol udp",
        "flows --label other",
        "flows --limit 2",
    ];
    assert_eq!(filters.map(count), [6, 5, 6, 0, 0, 2]);
    assert!(output_of(&mut tenbin("flows --limit 2")).contains("lb01 has more than 2"));

    let client = connections[0].local_addr().unwrap();
    let explanation =
        &json_of(&mut tenbin(&format!("explain tcp {client} 192.0.2.10:7")))[0]["explanation"];
    assert_eq!(explanation["backend"], json!({"address": "198.51.100.11", "port": 7}));
    assert_eq!(
        [&explanation["chosen"]["address"], &explanation["pinned"]["phase"]],
        ["198.51.100.12", "established"]
    );
    assert!(
        output_of(&mut tenbin("explain tcp 203.0.113.9:1 192.0.2.10:7"))
            .contains("Backend   198.51.100.12:7 by nat")
    );
    assert_fails(
        &mut tenbin("explain udp 203.0.113.9:1 192.0.2.10:7"),
        "no listed chassis has a listener",
    );
    wait_until("both verdicts", || {
        output_of(&mut tenbin("backends --down")).matches("connection refused").count() == 2
    });

    let mut top =
        Process::start(&mut tenbin("top --json --interval 0.2 --rows 1"), &site.path("top.log"));
    wait_until("a rate", || {
        site.lab.connect(V4);
        assert_eq!(top.exit_status(), None);
        top.log().lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).any(
            |screen| {
                let busiest = &screen["listeners"][0];
                busiest["listener"] == "TCP 192.0.2.10:7"
                    && busiest["newFlowsPerSecond"].as_f64() > Some(0.0)
            },
        )
    });
    assert!(output_of(&mut tenbin("top -n 1 --interval 0.1")).contains("lab/web/0"));
}

#[test]
fn a_capture_has_one_vips_packets_before_and_after_with_reasons_for_drops() {
    for mode in ["nat", "gre"] {
        let (site, _chassis) = start(Options::new(2, &[mode]));
        let mut two_vips = slice([listener("UDP", 7, mode, [LAN.host(V4, 11)])]);
        two_vips["instances"][0]["addresses"][1] = "192.0.2.11".into();
        serve(&site, &two_vips);
        let (nat, tunnel) = ("192.0.2.65", "198.51.100.2,203.0.113.10\t198.51.100.11,192.0.2.10");
        let forwarded = match mode {
            "nat" => format!(
                "sent\t{nat}\t198.51.100.11\nreceived\t198.51.100.11\t{nat}\nsent\t192.0.2.10\t203.0.113.10"
            ),
            _ => format!("sent\t{tunnel}"),
        };
        let (ends, reason) = (
            "203.0.113.10\t192.0.2.10",
            "no_listener (No listener has this address, protocol and port)",
        );
        let expected =
            format!("received\t{ends}\n{forwarded}\nreceived\t{ends}\ndropped: {reason}\t{ends}\n")
                .repeat(8);

        let limit = expected.lines().count().to_string();
        let arguments =
            ["capture", "192.0.2.10", "out.pcapng", "--seconds", "60", "--packets", &limit];
        let mut capture =
            Process::start(site.tenbin(&[1]).args(arguments), &site.path("capture.log"));
        wait_until("the capture to begin", || capture.log().contains("Capturing on lb01"));
        assert_fails(
            site.tenbin(&[1]).args(["capture", "192.0.2.11", "second.pcapng"]),
            "another capture is running",
        );
        // From many ports, so that some packets are handed between workers.
        for _ in 0..8 {
            let socket = site.lab.client.udp_socket(V4);
            socket.send_to(b"other", "192.0.2.11:7").unwrap();
            socket.send_to(b"ours", (VIPS.host(V4, VIP), 7)).unwrap();
            while socket.recv(&mut [0; 9]).unwrap() != 4 {}
            socket.send_to(b"stray", (VIPS.host(V4, VIP), 9)).unwrap();
        }
        assert!(capture.wait().success());

        let mut tshark = Command::new("tshark");
        tshark.args(["-T", "fields", "-e", "frame.comment", "-e", "ip.src", "-e", "ip.dst", "-r"]);
        let sorted = |text: &str| {
            let mut lines: Vec<_> = text.lines().map(String::from).collect();
            lines.sort();
            lines
        };
        assert_eq!(sorted(&output_of(tshark.arg(site.path("out.pcapng")))), sorted(&expected));
    }
}
