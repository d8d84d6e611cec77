//! `check` and `explain`, and what all commands share.

use std::{fs, time::Duration};

use serde_json::json;
use tenbin_packets::{Packet, SYN, Seen, pcap};

use crate::{Desk, Outcome, SLICE};

#[test]
fn check_lists_the_listeners_or_names_the_mistake() {
    let desk = Desk::new();
    let valid = desk.tenbin(&["check", SLICE]);
    assert_eq!(valid.status, 0);
    assert!(valid.stdout.contains("TCP [2001:db8::10]:443") && valid.stdout.contains("Digest: "));

    let text = fs::read_to_string(SLICE).unwrap();
    desk.write("wrong.yaml", text.replace("weight", "wait"));
    desk.tenbin(&["check", "wrong.yaml"])
        .assert_fails(1, "wrong.yaml: instances[0].listeners[0].backends[1]");
    desk.tenbin(&["check", "absent.yaml"]).assert_fails(1, "absent.yaml: No such file");
    desk.tenbin(&["check"]).assert_fails(2, "Usage");

    desk.write("odd.yaml", text.replace("shop/web/0", r#""\e[2J\nx""#));
    assert!(desk.tenbin(&["check", "odd.yaml"]).stdout.contains(r"\u{1b}[2J\nx"));
}

#[test]
fn check_warns_of_a_key_with_nothing_after_it() {
    let (desk, text) = (Desk::new(), fs::read_to_string(SLICE).unwrap());
    desk.write("blank.yaml", text.replace("port: 443", "port: 443\n        healthCheck:"));
    let (field, reason) = (
        "instances[0].listeners[0].healthCheck",
        "has nothing after it, so the listener's backends are not checked",
    );
    let checked = desk.tenbin(&["check", "blank.yaml"]);
    let expected = format!("\nWarning: {field} at line 8 {reason}\n");
    assert!(checked.status == 0 && checked.stdout.ends_with(&expected), "{}", checked.stdout);

    let [blank, clean] =
        ["blank.yaml", SLICE].map(|file| desk.tenbin(&["check", "--json", file]).json());
    assert_eq!(blank["warnings"], json!([{"field": field, "line": 8, "reason": reason}]));
    assert_eq!((&clean["warnings"], &clean["digest"]), (&json!([]), &blank["digest"]));

    desk.write(
        "sites.yaml",
        "sites:\n- {name: a, listeners: [{name: b, port: 80, protocol: HTTP, hostname: }]}",
    );
    let checked = desk.tenbin(&["check", "sites.yaml"]);
    let expected = "Warning: sites[0].listeners[0].hostname at line 2 has nothing after it";
    assert!(checked.status == 0 && checked.stdout.contains(expected), "{}", checked.stdout);
}

#[test]
fn explain_names_the_backend_that_replay_uses() {
    let desk = Desk::new();
    let clients: Vec<_> = (40_000..40_012).map(|port| format!("203.0.113.5:{port}")).collect();
    let vip = "192.0.2.10:443";
    let frames: Vec<_> = clients
        .iter()
        .map(|c| Packet::tcp(c.parse().unwrap(), vip.parse().unwrap(), SYN).frame())
        .collect();
    pcap::write(&desk.path("in.pcap"), frames.iter().map(|frame| (Duration::ZERO, &frame[..])));
    let table = desk
        .tenbin(&["replay", "--slice", SLICE, "--source", "198.51.100.2", "in.pcap", "out.pcap"])
        .stdout;
    assert!(table.lines().any(|line| line.split_whitespace().eq(["forwarded", "12"])), "{table}");

    for (client, frame) in clients.iter().zip(pcap::read(&desk.path("out.pcap"))) {
        let outer = Seen::new(&frame).tunnel.unwrap().outer;
        let explained =
            desk.tenbin(&["explain", "--slice", SLICE, "tcp", client, vip, "--json"]).json();
        assert_eq!(explained["backend"], json!({"address": outer.to, "port": 443}));
        assert_eq!(outer.from.to_string(), "198.51.100.2");
    }
}

#[test]
fn explain_says_why_there_is_no_backend() {
    let desk = Desk::new();
    let explain = |slice, protocol, client, vip| {
        desk.tenbin(&["explain", "--slice", slice, protocol, client, vip])
    };
    let (client, dns) = ("[2001:db8:c::5]:1", "[2001:db8::10]:53");
    assert!(explain(SLICE, "UDP", client, dns).stdout.contains("[2001:db8:100::13]:5353 by nat"));
    explain(SLICE, "tcp", client, dns).assert_fails(1, "has no listener on TCP [2001:db8::10]:53");
    explain(SLICE, "udp", "203.0.113.5:1", dns).assert_fails(1, "different families");
    explain(SLICE, "udp", "203.0.113.5", dns).assert_fails(2, "ADDRESS:PORT");
    explain(SLICE, "sctp", client, dns).assert_fails(2, "tcp or udp");

    desk.write(
        "drained.yaml",
        fs::read_to_string(SLICE).unwrap().replace("port: 5353", "weight: 0"),
    );
    assert!(explain("drained.yaml", "udp", client, dns).stdout.contains("no_backend"));
}

#[test]
fn check_and_explain_show_the_proxy_protocol() {
    let desk = Desk::new();
    let text = fs::read_to_string(SLICE).unwrap();
    desk.write("proxied.yaml", text.replace("forwarding: gre", "proxyProtocol: v2"));
    assert!(desk.tenbin(&["check", "proxied.yaml"]).stdout.contains("nat with PROXY v2"));
    let explain = ["explain", "--slice", "proxied.yaml", "tcp", "203.0.113.5:1", "192.0.2.10:443"];
    assert!(desk.tenbin(&explain).stdout.contains(":443 by nat with PROXY v2"));
    assert_eq!(desk.tenbin(&[&explain[..], &["--json"]].concat()).json()["proxyProtocol"], "v2");
}

#[test]
fn replay_never_writes_over_its_input() {
    let desk = Desk::new();
    pcap::write(&desk.path("in.pcap"), []);
    fs::hard_link(desk.path("in.pcap"), desk.path("alias.pcap")).unwrap();
    desk.tenbin(&["replay", "--slice", SLICE, "in.pcap", "alias.pcap"])
        .assert_fails(1, "one of the inputs");
    assert_eq!(fs::metadata(desk.path("in.pcap")).unwrap().len(), 24);
}

#[test]
fn the_manual_lists_every_drop_reason() {
    use strum::VariantArray;
    let manual = include_str!("../../../../docs/drop-reasons.md");
    let mut listed: Vec<_> =
        manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    let mut known: Vec<_> = tenbin_forward::DropReason::VARIANTS.iter().map(|r| r.name()).collect();
    listed.sort_unstable();
    known.sort_unstable();
    assert_eq!(listed, known);
}

#[test]
fn check_explain_and_replay_show_the_optional_fields() {
    let slice =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../dataplane/slice/tests/optional-fields.yaml");
    let (desk, client) = (Desk::new(), "198.18.1.1:4000");
    let assert_has = |outcome: Outcome, parts: &[&str]| {
        let text = outcome.stdout + &outcome.stderr;
        assert!(parts.iter().all(|part| text.contains(part)), "{parts:?}: {text}");
    };
    let range =
        ["client affinity", "2 prefix(es) denied", "10 flow(s) per source", "preserveSource"];
    let quic = ["leastFlows", "slow start of 30 s", "translateFamily", "QUIC server IDs of 2"];
    let all =
        [&range[..], &quic, &["192.0.2.2:30000-30999", "perPacket", "withdrawWhenDown"]].concat();
    assert_has(desk.tenbin(&["check", slice]), &all);

    let explain = |rest: &[&str]| desk.tenbin(&[&["explain", "--slice", slice], rest].concat());
    assert_has(explain(&["tcp", client, "192.0.2.2:30500"]), &range);
    assert_has(explain(&["tcp", client, "192.0.2.2:30500"]), &["198.51.100.1:30500 by nat"]);
    assert_has(
        explain(&["tcp", "203.0.113.5:1", "192.0.2.2:30500"]),
        &["by 203.0.113.0/24 (denied)"],
    );
    let with_id = |id| explain(&["udp", client, "192.0.2.2:443", "--connection-id", id]);
    assert_has(with_id("070a01aabbccddee"), &["names [2001:db8:100::1]:443"]);
    assert_has(with_id("070a02aabbccddee"), &["decides nothing"]);
    with_id("0x07").assert_fails(2, "in hex");

    let [client, denied, vip, quic_vip] =
        [client, "203.0.113.5:1", "192.0.2.2:30500", "192.0.2.2:443"].map(|it| it.parse().unwrap());
    let packets = [
        Packet::tcp(client, vip, SYN),
        Packet::tcp(denied, vip, SYN),
        Packet::udp(client, quic_vip),
    ];
    let frames = packets.map(|packet| packet.frame());
    pcap::write(&desk.path("in.pcap"), frames.iter().map(|frame| (Duration::ZERO, &frame[..])));
    let report = desk.tenbin(&["replay", "--slice", slice, "in.pcap", "out.pcap"]);
    assert_has(
        report,
        &[&range[..], &quic, &["192.0.2.2:30000-30999", "in deniedSources"]].concat(),
    );
}
