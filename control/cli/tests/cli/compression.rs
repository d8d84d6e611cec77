//! Compressed captures, as the formats' own programs write them.

use std::{fs, process::Command};

use tenbin_packets::pcap;

use crate::{
    Desk,
    captures::{PLAIN, frames},
};

/// lz4's blocks are of 64 KiB, so that a small file has several.
const PROGRAMS: [&[&str]; 3] = [&["gzip"], &["zstd"], &["lz4", "-B4"]];

fn compressed(desk: &Desk, command: &[&str], bytes: &[u8]) -> Vec<u8> {
    desk.write("plain", bytes);
    let mut program = Command::new(command[0]);
    let output = program.args(&command[1..]).arg("-c").arg(desk.path("plain")).output().unwrap();
    assert!(output.status.success(), "{command:?}");
    output.stdout
}

#[test]
fn each_format_gives_what_the_plain_file_does_under_any_name() {
    let desk = Desk::new();
    for file in [PLAIN.pcap(&frames()), PLAIN.pcapng(&frames())] {
        let report = desk.replay(&file).json();
        let expected = fs::read(desk.path("out.pcap")).unwrap();
        for program in PROGRAMS {
            let outcome = desk.replay(&compressed(&desk, program, &file));
            assert_eq!((outcome.status, &outcome.json()), (0, &report), "{program:?}");
            assert_eq!(fs::read(desk.path("out.pcap")).unwrap(), expected, "{program:?}");
        }
    }
}

#[test]
fn files_that_were_joined_are_read_whole_or_said_not_to_be() {
    let desk = Desk::new();
    let [gzip, zstd, lz4] = PROGRAMS.map(|program| {
        desk.replay(&compressed(&desk, program, &PLAIN.pcapng(&frames())).repeat(2))
    });
    for outcome in [gzip, zstd] {
        assert_eq!((outcome.status, outcome.json()["received"].as_u64()), (0, Some(8)));
    }
    lz4.assert_fails(1, "after 4 whole packet(s): more follows the compressed stream");
}

#[test]
fn a_file_that_is_cut_or_damaged_gives_its_whole_packets_and_then_an_error() {
    let desk = Desk::new();
    let file = PLAIN.pcap(&vec![frames(); 2000].concat());
    desk.replay(&file);
    let all = pcap::read(&desk.path("out.pcap"));
    for program in PROGRAMS {
        let whole = compressed(&desk, program, &file);
        let mut damaged = whole.clone();
        // In each format's trailer.
        damaged[whole.len() - 2] ^= 1;
        for (bytes, error) in [
            (&whole[..whole.len() * 3 / 4], "whole packet(s): the file is cut short"),
            (&damaged[..], "whole packet(s): the file is damaged"),
        ] {
            let outcome = desk.replay(bytes);
            outcome.assert_fails(1, error);
            let sent = pcap::read(&desk.path("out.pcap"));
            assert!(sent.len() > all.len() / 2 && all.starts_with(&sent), "{program:?}: {error}");
            assert_eq!(outcome.json()["forwarded"], sent.len());
        }
        desk.replay(&whole[..6]).assert_fails(1, "capture.txt: the file is cut short");
        desk.replay(&compressed(&desk, program, b"some text")).assert_fails(1, "not a pcap");
    }
}
