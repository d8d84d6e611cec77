//! `tenbin flows 1`, as the release sent it to a peer and as it saved it.

use std::fs;

use serde_json::{Value, json};
use tenbin_api::Place;
use tenbin_sync::{Decoder, Frame, put_flows};

use crate::{chassis::assert_released_flows, facts::assert_whole, fixture};

/// Every frame is read, and nothing in it is lost on the way.
fn assert_reads_whole(name: &str) {
    let bytes = fs::read(fixture(name)).unwrap();
    let (preamble, mut rest) = bytes.split_at(b"tenbin flows 1\n".len());
    let (mut decoder, mut found, mut is_copied) = (Decoder::default(), vec![], false);
    decoder.feed(preamble);
    while let Some(&[_, len @ ..]) = rest.first_chunk::<5>() {
        let frame = rest.split_off(..5 + u32::from_be_bytes(len) as usize).unwrap();
        decoder.feed(frame);
        match decoder.next_frame().unwrap().expect("a frame of a known kind") {
            Frame::Beat(beat) => {
                let written: Value = serde_json::from_slice(&frame[5..]).unwrap();
                assert_whole("a beat", &written, &json!(beat));
            }
            Frame::Flows(label, flows) => {
                let mut again = vec![];
                put_flows(&mut again, &label, &Vec::from_iter(&flows));
                assert_eq!(again, frame);
                found.extend(flows.iter().map(|flow| {
                    json!({
                        "label": label,
                        "protocol": flow.service.protocol,
                        "client": Place::from(flow.client),
                        "vip": Place::from(flow.service.endpoint()),
                        "backend": Place::from(flow.backend),
                        "nat": flow.nat.map(Place::from),
                        "phase": <&str>::from(flow.state.phase),
                    })
                }));
            }
            other => is_copied |= other == Frame::Copied,
        }
    }
    assert!(is_copied && rest.is_empty());
    assert_released_flows(&found, |_, _| ());
}

#[test]
fn a_sync_stream_reads_whole() {
    assert_reads_whole("sync-stream");
}

#[test]
fn a_flows_file_reads_whole() {
    assert_reads_whole("state/flows");
}
