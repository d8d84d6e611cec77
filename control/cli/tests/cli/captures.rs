//! Every kind of capture gives the same output. The files are built byte by byte, so that the
//! reader is not checked against its own library.

use std::{fs, process::Command};

use serde_json::json;
use tenbin_packets::{ETHERNET_LEN, Packet, SYN};

use crate::{Desk, SLICE};

const SECONDS: u32 = 1_700_000_000;

pub(crate) fn frames() -> Vec<Vec<u8>> {
    let end = |text: &str| text.parse().unwrap();
    vec![
        Packet::tcp(end("203.0.113.5:40000"), end("192.0.2.10:443"), SYN).frame(),
        Packet::udp(end("[2001:db8:c::5]:40000"), end("[2001:db8::10]:53")).sized(101).frame(),
        Packet::udp(end("203.0.113.5:40000"), end("192.0.2.10:54")).frame(),
        Packet::udp(end("203.0.113.5:40000"), end("198.51.100.99:53")).frame(),
    ]
}

#[derive(Clone, Copy)]
pub(crate) struct Format {
    big_endian: bool,
    nanoseconds: bool,
    link: u16,
    snap_len: u32,
}

pub(crate) const PLAIN: Format =
    Format { big_endian: false, nanoseconds: false, link: 1, snap_len: 65_535 };

impl Format {
    fn words(self, words: &[u32]) -> Vec<u8> {
        words
            .iter()
            .flat_map(|word| if self.big_endian { word.to_be_bytes() } else { word.to_le_bytes() })
            .collect()
    }

    /// Two 16-bit fields, as the word that holds them in this byte order.
    fn pair(self, first: u16, second: u16) -> u32 {
        let (high, low) = if self.big_endian { (first, second) } else { (second, first) };
        u32::from(high) << 16 | u32::from(low)
    }

    /// The packet's ticks within its second, its captured and original lengths, and its bytes.
    fn record(self, index: u32, packet: &[u8]) -> (u32, [u32; 2], Vec<u8>) {
        let len = u32::try_from(packet.len()).unwrap();
        let captured = len.min(self.snap_len);
        (
            index * if self.nanoseconds { 1000 } else { 1 },
            [captured, len],
            packet[..captured as usize].into(),
        )
    }

    pub(crate) fn pcap(self, packets: &[Vec<u8>]) -> Vec<u8> {
        let magic = if self.nanoseconds { 0xa1b2_3c4d } else { 0xa1b2_c3d4 };
        let mut file = self.words(&[magic, self.pair(2, 4), 0, 0, self.snap_len, self.link.into()]);
        for (index, packet) in (0..).zip(packets) {
            let (ticks, [captured, len], data) = self.record(index, packet);
            file.extend([self.words(&[SECONDS, ticks, captured, len]), data].concat());
        }
        file
    }

    fn block(self, kind: u32, words: &[u32], data: &[u8]) -> Vec<u8> {
        let mut body = [&self.words(words), data].concat();
        body.resize(body.len().next_multiple_of(4), 0);
        let len = u32::try_from(body.len() + 12).unwrap();
        [self.words(&[kind, len]), body, self.words(&[len])].concat()
    }

    fn option(self, code: u16, value: &[u8]) -> Vec<u8> {
        let mut option = self.words(&[self.pair(code, value.len().try_into().unwrap())]);
        option.extend(value);
        option.resize(option.len().next_multiple_of(4), 0);
        option
    }

    fn section(self, options: &[u8]) -> Vec<u8> {
        self.block(0x0a0d_0d0a, &[0x1a2b_3c4d, self.pair(1, 0), u32::MAX, u32::MAX], options)
    }

    /// A section whose packets are on its second interface.
    pub(crate) fn pcapng(self, packets: &[Vec<u8>]) -> Vec<u8> {
        let resolution = [self.option(9, &[if self.nanoseconds { 9 } else { 6 }]), vec![0; 4]];
        let mut file = [
            self.section(&[]),
            self.block(1, &[self.pair(105, 0), 0], &[]),
            self.block(1, &[self.pair(self.link, 0), self.snap_len], &resolution.concat()),
            self.block(0x8000_0001, &[7], b"a block that nobody knows"),
        ]
        .concat();
        for (index, packet) in (0..).zip(packets) {
            let (ticks, [captured, len], data) = self.record(index, packet);
            let time = u64::from(SECONDS)
                * if self.nanoseconds { 1_000_000_000 } else { 1_000_000 }
                + u64::from(ticks);
            let (high, low) = ((time >> 32) as u32, (time & 0xffff_ffff) as u32);
            file.extend(self.block(6, &[1, high, low, captured, len], &data));
        }
        file
    }
}

#[test]
fn every_format_byte_order_resolution_and_link_gives_the_same_bytes() {
    let desk = Desk::new();
    let report = json!({"received": 4, "forwarded": 2, "toHost": 1, "generated": 0, "dropped": {"no_listener": 1}});
    assert_eq!(desk.replay(&PLAIN.pcap(&frames())).json(), report);
    let expected = fs::read(desk.path("out.pcap")).unwrap();

    type Header = fn(&[u8]) -> Vec<u8>;
    let links: [(u16, Header); 8] = [
        (1, |kind| [&[9; 12], kind].concat()),
        (1, |kind| [&[9; 12][..], &[0x81, 0, 0, 7], kind].concat()),
        (1, |kind| [&[9; 12][..], &[0x88, 0xa8, 0, 7, 0x81, 0, 0, 8], kind].concat()),
        (113, |kind| [&[0, 0, 0, 1, 0, 6][..], &[9; 8], kind].concat()),
        (276, |kind| [kind, &[0, 0, 0, 0, 0, 2, 0, 1, 0, 6], &[9; 8]].concat()),
        (101, |_| vec![]),
        (0, |kind| vec![if kind[0] == 8 { 2 } else { 30 }, 0, 0, 0]),
        (108, |kind| vec![0, 0, 0, if kind[0] == 8 { 2 } else { 24 }]),
    ];
    for (link, header) in links {
        let packets: Vec<_> =
            frames().iter().map(|f| [&header(&f[12..14]), &f[ETHERNET_LEN..]].concat()).collect();
        for (big_endian, nanoseconds) in
            [(false, false), (false, true), (true, false), (true, true)]
        {
            let format = Format { big_endian, nanoseconds, link, ..PLAIN };
            for file in [format.pcap(&packets), format.pcapng(&packets)] {
                assert_eq!(desk.replay(&file).json(), report, "link {link}");
                assert_eq!(fs::read(desk.path("out.pcap")).unwrap(), expected, "link {link}");
            }
        }
    }
}

#[test]
fn sections_may_differ_and_time_may_step_back() {
    let raw: Vec<_> = frames().iter().map(|frame| frame[ETHERNET_LEN..].to_vec()).collect();
    let file =
        [PLAIN.pcapng(&frames()), Format { big_endian: true, link: 101, ..PLAIN }.pcapng(&raw)]
            .concat();
    assert_eq!(Desk::new().replay(&file).json()["forwarded"], 4);
}

#[test]
fn text_that_is_not_utf8_is_no_obstacle_in_any_block() {
    let (desk, latin1, frame) = (Desk::new(), b"caf\xe9", &frames()[0]);
    let len = frame.len().try_into().unwrap();
    let mut padded = frame.clone();
    padded.resize(frame.len().next_multiple_of(4), 0);
    for format in [PLAIN, Format { big_endian: true, ..PLAIN }] {
        // A comment and a custom string may be in any block.
        let texts = |codes: &[u16]| {
            let own = codes.iter().chain(&[1]).flat_map(|&code| format.option(code, latin1));
            Vec::from_iter(own.chain(format.option(2988, b"\0\0\0\0\xff")).chain([0; 4]))
        };
        let name = [format.option(1, b"\xc0\0\x02\x0acaf\xe9\0"), vec![0; 4], texts(&[2])];
        let section = [
            format.section(&texts(&[2, 3, 4])),
            format.block(1, &[format.pair(1, 0), 0], &texts(&[2, 3, 11, 12, 15])),
            format.block(4, &[], &name.concat()),
            format.block(6, &[0, 0, 0, len, len], &[padded.clone(), texts(&[])].concat()),
            format.block(2, &[0, 0, 0, len, len], &[padded.clone(), texts(&[])].concat()),
            format.block(5, &[0, 0, 0], &texts(&[])),
        ];
        let outcome = desk.replay(&section.concat().repeat(2));
        assert_eq!((outcome.status, &outcome.json()["forwarded"]), (0, &json!(4)));
    }
}

#[test]
fn every_kind_of_packet_block_has_its_time_by_its_interface() {
    let (desk, frame) = (Desk::new(), &frames()[0]);
    let len = frame.len().try_into().unwrap();
    for format in [PLAIN, Format { big_endian: true, ..PLAIN }] {
        let interface = |resolution, offset: i64| {
            let offset =
                if format.big_endian { offset.to_be_bytes() } else { offset.to_le_bytes() };
            let options = [format.option(9, &[resolution]), format.option(14, &offset)];
            format.block(1, &[format.pair(1, 0), 0], &options.concat())
        };
        let file = [
            format.section(&[]),
            interface(3, 100),
            // In 1,024ths of a second.
            interface(0x8a, -1),
            format.block(6, &[0, 0, 1250, len, len], frame),
            format.block(2, &[format.pair(1, 7), 0, 102 * 1024 + 512, len, len], frame),
            format.block(3, &[len], frame),
            // Later than a pcap can say.
            format.block(6, &[0, u32::MAX, 0, len, len], frame),
        ];
        assert_eq!(desk.replay(&file.concat()).json()["forwarded"], 4);
        let written = fs::read(desk.path("out.pcap")).unwrap();
        let records = written[24..].chunks((written.len() - 24) / 4);
        let times = [[101, 250_000_000], [101, 500_000_000], [101, 500_000_000], [u32::MAX, 0]];
        assert_eq!(Vec::from_iter(records.map(|r| &r[..8])), times.map(|time| PLAIN.words(&time)));
    }
}

#[test]
fn a_damaged_block_ends_the_replay_after_the_packets_before_it() {
    let desk = Desk::new();
    for (block, cause) in [
        (PLAIN.words(&[6, 8, 8]), "length"),
        (PLAIN.words(&[6, u32::MAX - 3, 0]), "length"),
        (PLAIN.words(&[5, 16, 0, 20]), "length"),
        (PLAIN.block(6, &[1, 0, 0, 99, 99], b"too few"), "shorter than"),
        (PLAIN.block(6, &[2, 0, 0, 0, 0], &[]), "an interface that the file lacks"),
        (PLAIN.block(0x0a0d_0d0a, &[0; 4], &[]), "byte order"),
    ] {
        let outcome = desk.replay(&[PLAIN.pcapng(&frames()), block].concat());
        outcome.assert_fails(1, "after 4 whole packet(s): the file is damaged");
        outcome.assert_fails(1, cause);
    }
}

#[test]
fn a_packet_cut_by_the_snap_length_is_a_counted_drop() {
    let (desk, format) = (Desk::new(), Format { snap_len: 60, ..PLAIN });
    for file in [format.pcap(&frames()), format.pcapng(&frames())] {
        let outcome = desk.replay(&file);
        assert_eq!(
            (outcome.status, &outcome.json()["dropped"]),
            (0, &json!({"truncated": 1, "no_listener": 1}))
        );
    }
}

#[test]
fn a_file_cut_short_gives_its_whole_packets_and_then_an_error() {
    let desk = Desk::new();
    for file in [PLAIN.pcap(&frames()), PLAIN.pcapng(&frames())] {
        for missing in [1, 50] {
            let outcome = desk.replay(&file[..file.len() - missing]);
            outcome.assert_fails(1, "capture.txt: after 3 whole packet(s): the file is cut short");
            assert_eq!(outcome.json()["received"], 3);
            assert_eq!(tenbin_packets::pcap::read(&desk.path("out.pcap")).len(), 2);
        }
        for kept in [0, 3, 10] {
            desk.replay(&file[..kept]).assert_fails(1, "the file is cut short");
        }
    }
}

#[test]
fn what_is_no_capture_or_no_known_link_is_named() {
    let desk = Desk::new();
    desk.replay(b"PK\x03\x04 a zip archive").assert_fails(1, "not a pcap or pcapng file");
    assert!(!desk.path("out.pcap").exists());
    desk.replay(&Format { link: 105, ..PLAIN }.pcap(&frames()))
        .assert_fails(1, "link type IEEE802_11 (105)");
}

#[test]
fn progress_shows_only_on_a_terminal() {
    let desk = Desk::new();
    assert_eq!(desk.replay(&PLAIN.pcap(&frames())).stderr, "");
    let replay =
        format!("'{}' replay --slice '{SLICE}' capture.txt out.pcap", env!("CARGO_BIN_EXE_tenbin"));
    let mut terminal = Command::new("script");
    terminal
        .args(["--quiet", "--command", &replay, "/dev/null"])
        .env("TERM", "xterm")
        .current_dir(&desk.0);
    assert!(String::from_utf8_lossy(&terminal.output().unwrap().stdout).contains(" left"));
}
