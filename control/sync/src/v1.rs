//! Version 1, which every release reads and writes. It never changes.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut};
use tenbin_forward::{Flow, Millis, Phase, SeenBy, Service, State};
use tenbin_slice::Protocol;

use crate::{
    Beat,
    frame::{self, BEAT, COPIED, Splitter, V1_FLOWS},
};

/// The version that [`Decoder`] reads. See also [`LATEST_VERSION`](crate::LATEST_VERSION).
pub const VERSION: u16 = 1;
pub const PREAMBLE: &[u8] = b"tenbin flows 1\n";

const IS_UDP: u8 = 1;
const VIP_IS_V6: u8 = 2;
const BACKEND_IS_V6: u8 = 4;
const HAS_NAT: u8 = 8;
const IS_GUESSED: u8 = 16;

/// In version 1.
pub fn put_beat(out: &mut Vec<u8>, beat: &Beat) {
    frame::put(out, BEAT, |out| serde_json::to_writer(out, beat).expect("a beat is plain data"));
}

/// In version 1.
pub fn put_flows(out: &mut Vec<u8>, label: &str, flows: &[&Flow]) {
    frame::put_batches(out, V1_FLOWS, label, flows, |out, flow| put_record(out, flow));
}

pub(crate) fn put_record(out: &mut Vec<u8>, &Flow { service, client, backend, nat, state }: &Flow) {
    // One flag says the family of both. No reader of only this version can have such a listener.
    if nat.is_some_and(|nat| nat.is_ipv6() != service.address.is_ipv6()) {
        return;
    }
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

/// `None` for a record in an unknown state. The flags give its length, so it can be skipped.
pub(crate) fn take_record(bytes: &mut &[u8]) -> Result<Option<Flow>> {
    let [flags, phase, seen_by] = [bytes.try_get_u8()?, bytes.try_get_u8()?, bytes.try_get_u8()?];
    let (sequence, renew_at) = (bytes.try_get_u32()?, Millis(bytes.try_get_u32()?));
    let has = |flag| flags & flag != 0;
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
    Ok(Phase::from_repr(phase).zip(SeenBy::from_repr(seen_by)).map(|(phase, witness)| Flow {
        service: Service { address: vip.ip(), protocol, port: vip.port() },
        client,
        backend,
        nat,
        state: State { phase, sequence, renew_at, witness, guessed: has(IS_GUESSED) },
    }))
}

#[derive(Debug, PartialEq)]
pub enum Frame {
    Beat(Beat),
    Flows(String, Vec<Flow>),
    Copied,
}

/// Takes a stream of version 1 in pieces of any size. A [`Reader`](crate::Reader) takes any version.
#[derive(Default)]
pub struct Decoder {
    splitter: Splitter,
    has_begun: bool,
}

impl Decoder {
    pub fn feed(&mut self, piece: &[u8]) {
        self.splitter.feed(piece);
    }

    /// `None` until a whole frame has been fed.
    pub fn next_frame(&mut self) -> Result<Option<Frame>> {
        let check = |start: &[u8]| {
            ensure!(start == PREAMBLE, "this is not version {VERSION} of the flow-sync stream");
            Ok(())
        };
        self.has_begun = self.has_begun || self.splitter.preamble(check)?.is_some();
        if !self.has_begun {
            return Ok(None);
        }
        self.splitter.find_map(|kind, payload| {
            Ok(Some(match kind {
                BEAT => Frame::Beat(serde_json::from_slice(payload).context("a damaged beat")?),
                V1_FLOWS => {
                    let (label, flows, _) = frame::take_batch(payload, take_record)?;
                    Frame::Flows(label, flows)
                }
                COPIED => Frame::Copied,
                _ => return Ok(None),
            }))
        })
    }
}
