//! What tshark reads in the messages.

use std::{collections::BTreeSet, process::Command};

use etherparse::PacketBuilder;
use pcap_file::pcap::{PcapPacket, PcapWriter};

use super::{message::MAX_LEN, *};
use crate::flow_log::record::{EndReason, Event};

const REFRESH: Duration = Duration::from_secs(10);
const CLIENT_SIDES: [[&str; 2]; 2] =
    [["203.0.113.7:51000", "192.0.2.10:443"], ["[2001:db8:1::7]:51000", "[2001:db8:2::10]:443"]];
const BACKEND_SIDES: [[&str; 2]; 4] = [
    ["192.0.2.65:40001", "198.51.100.11:8443"],
    ["[2001:db8:3::65]:40001", "[2001:db8:4::11]:8443"],
    ["", "198.51.100.11:443"],
    ["", "[2001:db8:4::11]:443"],
];

/// A line for each message, with these fields.
fn dissect(messages: &[Vec<u8>], fields: &str) -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut capture = PcapWriter::new(file.as_file()).unwrap();
    for message in messages {
        let (link, mut frame) = (PacketBuilder::ethernet2([2; 6], [4; 6]), vec![]);
        let headers = link.ipv4([192, 0, 2, 1], [192, 0, 2, 50], 64).udp(50_000, 4739);
        headers.write(&mut frame, message).unwrap();
        let len = frame.len().try_into().unwrap();
        capture.write_packet(&PcapPacket::new(Duration::ZERO, len, frame).unwrap()).unwrap();
    }
    let mut tshark = Command::new("tshark");
    tshark.env("TZ", "UTC").arg("-r").arg(file.path()).args(["-Tfields", "-Eseparator=/s"]);
    tshark.args(fields.split_whitespace().map(|field| format!("-ecflow.{field}")));
    let output = tshark.arg("-e_ws.expert.message").output().expect("tshark");
    assert!(output.status.success(), "{output:?}");
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

/// In every pair of families, through `nat` and with direct return.
fn examples(event: Event) -> impl Iterator<Item = Record> + Clone {
    CLIENT_SIDES.into_iter().flat_map(move |[client, vip]| {
        BACKEND_SIDES.map(|[nat, backend]| Record::example(event, [client, vip, nat, backend]))
    })
}

#[test]
fn tshark_reads_every_template() {
    let (mut encoder, mut messages, mut expected) = (Encoder::new(REFRESH), vec![], vec![]);
    // With firewallEvent, natEvent for NAT44 and NAT64, and flowEndReason.
    for (event, firewall, [nat44, nat64], reason) in [
        (Event::Start, 1, ["4", "6"], ""),
        (Event::Active, 5, ["", ""], "2"),
        (Event::End(EndReason::Closed), 2, ["5", "7"], "3"),
        (Event::Stop, 2, ["5", "7"], "4"),
    ] {
        for record in examples(event) {
            let place = |place: SocketAddr| format!("{} {}", place.ip(), place.port());
            let beyond = match record.nat {
                Some(nat) => format!("{} {}", place(nat), place(record.backend)),
                None => record.backend.ip().to_string(),
            };
            let nat_event = match (record.client, record.nat) {
                (SocketAddr::V4(_), Some(SocketAddr::V4(_))) => nat44,
                (SocketAddr::V6(_), Some(SocketAddr::V4(_))) => nat64,
                _ => "",
            };
            let line = format!(
                "Jan 1, 2027 03:13:00.250000000 UTC Jan 1, 2027 03:11:00.001000000 UTC \
                 Jan 1, 2027 03:12:00.120000000 UTC 6 {} {} {beyond} {firewall} {nat_event} {reason}",
                place(record.client),
                place(record.service.endpoint()),
            );
            expected.push(Vec::from_iter(line.split_whitespace()).join(" "));
            messages.push(encoder.encode(&[record], Instant::now(), 0).0);
        }
    }
    let fields = "observation_time_milliseconds abstimestart abstimeend protocol srcaddr srcaddrv6 \
        srcport dstaddr dstaddrv6 dstport post_natsource_ipv4_address post_nat_source_ipv6_address \
        post_naptsource_transport_port post_natdestination_ipv4_address \
        post_nat_destination_ipv6_address post_naptdestination_transport_port nexthop nexthopv6 \
        firewall_event nat_event flow_end_reason";
    assert_eq!(dissect(&messages, fields), expected);
}

#[test]
fn messages_fit_a_datagram_count_their_records_and_repeat_templates_when_due() {
    let events = [Event::Start, Event::Active, Event::Stop];
    let mixed = events.into_iter().flat_map(examples).cycle().take(240);
    let records =
        Vec::from_iter(mixed.chain(examples(Event::Start).take(1).flat_map(|it| vec![it; 60])));
    let (mut encoder, start, mut messages) = (Encoder::new(REFRESH), Instant::now(), vec![]);
    for elapsed in [Duration::ZERO, REFRESH / 2, REFRESH] {
        let mut rest = &records[..];
        while !rest.is_empty() {
            let (message, count) = encoder.encode(rest, start + elapsed, 0);
            assert!(message.len() <= MAX_LEN);
            messages.push(message);
            rest = &rest[count..];
        }
    }
    let (mut count, mut templates) = (0, [const { vec![] }; 3]);
    for line in dissect(&messages, "sequence protocol template_id") {
        let words = Vec::from_iter(line.split(' '));
        assert!(words.len() <= 3 && words[0] == count.to_string(), "{count}: {line}");
        let ids = words.get(2).into_iter().flat_map(|ids| ids.split(','));
        templates[count / records.len()].extend(ids.map(String::from));
        count += words[1].split(',').count();
    }
    assert_eq!(count, 3 * records.len());
    assert_eq!(templates.each_ref().map(Vec::len), [24, 0, 24]);
    assert_eq!(BTreeSet::from_iter(&templates[0]).len(), 24);
}
