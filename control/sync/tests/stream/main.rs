//! The stream's formats, byte for byte, and what readers make of a later release's.

mod beats;
mod version_1;
mod version_2;

use std::net::SocketAddr;

use anyhow::Result;
use tenbin_forward::{Flow, Millis, Phase, SeenBy, Service, State};
use tenbin_slice::Protocol;
use tenbin_sync::{Batch, Decoder, Frame, Message, Reader, Record};

fn flows() -> [Flow; 2] {
    let at = |text: &str| text.parse::<SocketAddr>().unwrap();
    let service =
        |vip: SocketAddr, protocol| Service { address: vip.ip(), protocol, port: vip.port() };
    let state = State {
        phase: Phase::Established,
        sequence: 7,
        renew_at: Millis(9),
        witness: SeenBy::Us,
        guessed: false,
    };
    let nat = Flow {
        service: service(at("192.0.2.1:80"), Protocol::Tcp),
        client: at("203.0.113.2:3"),
        backend: at("198.51.100.4:5"),
        nat: Some(at("192.0.2.65:6")),
        state,
    };
    let tunnelled = Flow {
        service: service(at("[2001:db8::1]:53"), Protocol::Udp),
        client: at("[2001:db8::2]:3"),
        nat: None,
        state: State { phase: Phase::Young, witness: SeenBy::Presumed, guessed: true, ..state },
        ..nat
    };
    [nat, tunnelled]
}

fn framed(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind], &u32::try_from(payload.len()).unwrap().to_be_bytes()[..], payload].concat()
}

/// Of the label `a`.
fn batch(records: &[Record], skipped: usize) -> Message {
    Message::Flows(Batch { label: "a".into(), records: records.into(), skipped })
}

fn decode(stream: &[u8], piece_len: usize) -> Result<Vec<Frame>> {
    let (mut decoder, mut frames) = (Decoder::default(), vec![]);
    for piece in stream.chunks(piece_len) {
        decoder.feed(piece);
        while let Some(frame) = decoder.next_frame()? {
            frames.push(frame);
        }
    }
    Ok(frames)
}

fn read(stream: &[u8], piece_len: usize) -> Result<Vec<Message>> {
    let (mut reader, mut messages) = (Reader::default(), vec![]);
    for piece in stream.chunks(piece_len) {
        reader.feed(piece);
        while let Some(message) = reader.next_message()? {
            messages.push(message);
        }
    }
    Ok(messages)
}
