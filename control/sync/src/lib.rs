//! The flow-sync stream, version 1. Numbers are big-endian.
//!
//! It opens with `tenbin flows 1\n`. Each frame is a kind (1 byte), a length (4) and a payload,
//! and a reader skips kinds that it doesn't know.
//!
//! | Kind | Payload |
//! |---|---|
//! | 1 | A [`Beat`], as JSON. The first frame is one |
//! | 2 | A label's length (1) and name, then flows |
//! | 3 | None: the bulk copy is complete |
//!
//! A flow is flags (1), phase (1), witness (1), sequence number (4) and lease (4, on the sender's
//! clock), then the VIP, the client, the backend and in `nat` the NAT address, each with its port.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, BytesMut};
use serde::{Deserialize, Serialize};
use tenbin_api::LabelStatus;
use tenbin_forward::{Flow, Millis, Phase, Service, State, Witness};
use tenbin_slice::Protocol;

pub const VERSION: u16 = 1;
pub const PREAMBLE: &[u8] = b"tenbin flows 1\n";
pub const COPIED_FRAME: &[u8] = &[COPIED, 0, 0, 0, 0];
const BEAT: u8 = 1;
const FLOWS: u8 = 2;
const COPIED: u8 = 3;
const FLOWS_PER_FRAME: usize = 1024;
const FRAME_BYTES: usize = 4 << 20;

const IS_UDP: u8 = 1;
const VIP_IS_V6: u8 = 2;
const BACKEND_IS_V6: u8 = 4;
const HAS_NAT: u8 = 8;
const IS_GUESSED: u8 = 16;

/// What a chassis says of itself, ten times a second.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Beat {
    pub chassis: String,
    /// New for each process, so that a chassis knows its own stream.
    pub incarnation: u64,
    /// The time that leases are measured in.
    pub clock: u32,
    pub unix_millis: u64,
    pub labels: Vec<LabelStatus>,
    /// A planned move of the sender's, whose half-open flows came before this beat.
    pub asks: Option<u64>,
    /// Others' moves for which the same is true.
    pub grants: Vec<u64>,
    /// Labels that the reader asked for and the sender holds, but that its credential leaves out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Frame {
    Beat(Beat),
    Flows(String, Vec<Flow>),
    Copied,
}

fn put_frame(out: &mut Vec<u8>, kind: u8, fill: impl FnOnce(&mut Vec<u8>)) {
    out.extend([kind, 0, 0, 0, 0]);
    let start = out.len();
    fill(out);
    let len = u32::try_from(out.len() - start).expect("frames are small");
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
}

pub fn put_beat(out: &mut Vec<u8>, beat: &Beat) {
    put_frame(out, BEAT, |out| serde_json::to_writer(out, beat).expect("a beat is plain data"));
}

pub fn put_flows(out: &mut Vec<u8>, label: &str, flows: &[&Flow]) {
    for flows in flows.chunks(FLOWS_PER_FRAME) {
        put_frame(out, FLOWS, |out| {
            out.put_u8(label.len().try_into().expect("a label's name is short"));
            out.extend(label.as_bytes());
            flows.iter().for_each(|flow| put_flow(out, flow));
        });
    }
}

fn put_flow(out: &mut Vec<u8>, &Flow { service, client, backend, nat, state }: &Flow) {
    let flags = [
        (IS_UDP, service.protocol == Protocol::Udp),
        (VIP_IS_V6, service.address.is_ipv6()),
        (BACKEND_IS_V6, backend.is_ipv6()),
        (HAS_NAT, nat.is_some()),
        (IS_GUESSED, state.guessed),
    ];
    let flags = flags.iter().map(|&(flag, is_set)| flag * u8::from(is_set)).sum();
    out.extend([flags, state.phase as u8, state.witness as u8]);
    out.put_u32(state.sequence);
    out.put_u32(state.renew_at.0);
    for endpoint in [service.endpoint(), client, backend].into_iter().chain(nat) {
        match endpoint.ip() {
            IpAddr::V4(address) => out.put_u32(address.into()),
            IpAddr::V6(address) => out.put_u128(address.into()),
        }
        out.put_u16(endpoint.port());
    }
}

fn take_flow(bytes: &mut &[u8]) -> Result<Flow> {
    let flags = bytes.try_get_u8()?;
    let has = |flag| flags & flag != 0;
    let state = State {
        phase: Phase::from_repr(bytes.try_get_u8()?).context("an unknown phase")?,
        witness: Witness::from_repr(bytes.try_get_u8()?).context("an unknown witness")?,
        sequence: bytes.try_get_u32()?,
        renew_at: Millis(bytes.try_get_u32()?),
        guessed: has(IS_GUESSED),
    };
    let mut endpoint = |is_v6| -> Result<SocketAddr> {
        let address = match is_v6 {
            true => IpAddr::V6(bytes.try_get_u128()?.into()),
            false => IpAddr::V4(bytes.try_get_u32()?.into()),
        };
        Ok(SocketAddr::new(address, bytes.try_get_u16()?))
    };
    let (vip, client) = (endpoint(has(VIP_IS_V6))?, endpoint(has(VIP_IS_V6))?);
    let backend = endpoint(has(BACKEND_IS_V6))?;
    let nat = has(HAS_NAT).then(|| endpoint(has(VIP_IS_V6))).transpose()?;
    let protocol = if has(IS_UDP) { Protocol::Udp } else { Protocol::Tcp };
    Ok(Flow {
        service: Service { address: vip.ip(), protocol, port: vip.port() },
        client,
        backend,
        nat,
        state,
    })
}

fn take_flows(mut bytes: &[u8]) -> Result<Frame> {
    let len = bytes.try_get_u8()?;
    let label = str::from_utf8(bytes.split_off(..usize::from(len)).context("no label")?)?;
    let flows = std::iter::from_fn(|| (!bytes.is_empty()).then(|| take_flow(&mut bytes)));
    Ok(Frame::Flows(label.into(), flows.collect::<Result<_>>()?))
}

/// Takes the stream in pieces of any size.
#[derive(Default)]
pub struct Decoder {
    unread: BytesMut,
    has_begun: bool,
}

impl Decoder {
    pub fn feed(&mut self, piece: &[u8]) {
        self.unread.extend_from_slice(piece);
    }

    /// `None` until a whole frame has been fed.
    pub fn next_frame(&mut self) -> Result<Option<Frame>> {
        if !self.has_begun {
            let Some(start) = self.unread.get(..PREAMBLE.len()) else { return Ok(None) };
            ensure!(start == PREAMBLE, "this is not version {VERSION} of the flow-sync stream");
            self.unread.advance(PREAMBLE.len());
            self.has_begun = true;
        }
        while let Some((&[kind, len @ ..], rest)) = self.unread.split_first_chunk::<5>() {
            let len = u32::from_be_bytes(len) as usize;
            ensure!(
                len <= FRAME_BYTES,
                "a frame of {len} bytes is past the limit of {FRAME_BYTES}"
            );
            let Some(payload) = rest.get(..len) else { break };
            let frame = match kind {
                BEAT => {
                    Some(Frame::Beat(serde_json::from_slice(payload).context("a damaged beat")?))
                }
                FLOWS => Some(take_flows(payload).context("a damaged batch of flows")?),
                COPIED => Some(Frame::Copied),
                _ => None,
            };
            self.unread.advance(5 + len);
            if frame.is_some() {
                return Ok(frame);
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;

    fn flows() -> [Flow; 2] {
        let at = |text: &str| text.parse::<SocketAddr>().unwrap();
        let service =
            |vip: SocketAddr, protocol| Service { address: vip.ip(), protocol, port: vip.port() };
        let state = State {
            phase: Phase::Established,
            sequence: 7,
            renew_at: Millis(9),
            witness: Witness::Us,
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
            state: State {
                phase: Phase::Young,
                witness: Witness::Presumed,
                guessed: true,
                ..state
            },
            ..nat
        };
        [nat, tunnelled]
    }

    fn version_1() -> Vec<u8> {
        let beat = br#"{"chassis":"a","incarnation":1,"clock":2,"unixMillis":3,"labels":[],"asks":4,"grants":[5]}"#;
        let flows = hex::decode(concat!(
            "0200000058",
            "0161",
            "080300",
            "00000007",
            "00000009",
            "c00002010050",
            "cb0071020003",
            "c63364040005",
            "c00002410006",
            "130202",
            "00000007",
            "00000009",
            "20010db80000000000000000000000010035",
            "20010db80000000000000000000000020003",
            "c63364040005",
        ));
        let mut flows = flows.unwrap();
        flows[4] = (flows.len() - 5).try_into().unwrap();
        let head = [1, 0, 0, 0, beat.len().try_into().unwrap()];
        [&b"tenbin flows 1\n"[..], &head, beat, &flows, &[3, 0, 0, 0, 0]].concat()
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

    #[test]
    fn every_release_reads_and_writes_version_1() {
        let (chassis, grants) = ("a".into(), vec![5]);
        let beat = Beat {
            chassis,
            incarnation: 1,
            clock: 2,
            unix_millis: 3,
            labels: vec![],
            asks: Some(4),
            grants,
            withheld: vec![],
        };
        let mut written = PREAMBLE.to_vec();
        put_beat(&mut written, &beat);
        put_flows(&mut written, "a", &flows().each_ref());
        assert_eq!([&written, COPIED_FRAME].concat(), version_1());

        let with_a_new_kind =
            [PREAMBLE, &[99, 0, 0, 0, 1, 0], &version_1()[PREAMBLE.len()..]].concat();
        let expected = [Frame::Beat(beat), Frame::Flows("a".into(), flows().into()), Frame::Copied];
        for piece_len in [1, 7, 1000] {
            assert_eq!(decode(&with_a_new_kind, piece_len).unwrap(), expected);
        }
    }

    #[test]
    fn a_damaged_stream_gives_errors_and_no_panic() {
        let refusal = |stream: &[u8]| decode(stream, 64).unwrap_err().to_string();
        assert!(refusal(b"tenbin flows 2\n").contains("not version 1"));
        assert!(refusal(&[PREAMBLE, &[2, 255, 0, 0, 0]].concat()).contains("past the limit"));
        let mut random = SmallRng::seed_from_u64(5);
        let refused = (0..5000).filter(|_| {
            let mut stream = version_1();
            let at = random.random_range(PREAMBLE.len()..stream.len());
            stream[at] = random.random();
            decode(&stream, 64).is_err()
        });
        assert!(refused.count() > 1000);
    }
}
