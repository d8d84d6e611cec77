//! Version 2's records. Each carries its length, so a later release may add fields at the end, and
//! values to the fields that there are.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use bytes::{Buf, BufMut};
use tenbin_forward::{Flow, FlowDetail, Millis, Phase, ProxyHeader, SeenBy, Service, State};
use tenbin_slice::Protocol;

use crate::Record;

pub(crate) const PREAMBLE: &[u8] = b"tenbin flows 2\n";

const IS_GUESSED: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const NO_ENDPOINT: u8 = 0;
const IPV4: u8 = 4;
const IPV6: u8 = 6;

#[inline(always)]
fn put_endpoint(out: &mut Vec<u8>, endpoint: SocketAddr) {
    let [high, low] = endpoint.port().to_be_bytes();
    match endpoint.ip() {
        IpAddr::V4(address) => {
            let [a, b, c, d] = address.octets();
            out.extend_from_slice(&[IPV4, a, b, c, d, high, low]);
        }
        IpAddr::V6(address) => {
            out.push(IPV6);
            out.extend_from_slice(&address.octets());
            out.extend_from_slice(&[high, low]);
        }
    }
}

pub(crate) fn put_record(out: &mut Vec<u8>, (flow, detail): &(Flow, FlowDetail)) {
    let (Flow { service, state, .. }, start) = (flow, out.len());
    out.extend_from_slice(&[
        0,
        0,
        IS_GUESSED * u8::from(state.guessed),
        if service.protocol == Protocol::Udp { UDP } else { TCP },
        state.phase as u8,
        state.witness as u8,
        detail.proxy_header as u8,
    ]);
    let numbers = [
        state.renew_at.0,
        detail.started_at.0,
        detail.client_initial,
        detail.backend_initial,
        detail.client_next,
        detail.acknowledged,
    ];
    out.extend_from_slice(numbers.map(u32::to_be_bytes).as_flattened());
    put_endpoint(out, service.endpoint());
    put_endpoint(out, flow.client);
    put_endpoint(out, flow.backend);
    match flow.nat {
        Some(nat) => put_endpoint(out, nat),
        None => out.put_u8(NO_ENDPOINT),
    }
    let len = u16::try_from(out.len() - start - 2).expect("records are small");
    out[start..start + 2].copy_from_slice(&len.to_be_bytes());
}

/// `None` for a record that this release doesn't understand.
#[inline]
pub(crate) fn take_record(bytes: &mut &[u8]) -> Result<Option<Record>> {
    let len = usize::from(bytes.try_get_u16()?);
    Ok(parse(bytes.split_off(..len).context("a record runs past its frame")?))
}

#[inline(always)]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

#[inline(always)]
fn take_endpoint(bytes: &mut &[u8]) -> Option<SocketAddr> {
    let address = match take(bytes)? {
        [IPV4] => IpAddr::from(take::<4>(bytes)?),
        [IPV6] => IpAddr::from(take::<16>(bytes)?),
        _ => return None,
    };
    Some(SocketAddr::new(address, u16::from_be_bytes(take(bytes)?)))
}

#[inline(always)]
fn parse(mut bytes: &[u8]) -> Option<Record> {
    let [flags @ (0 | IS_GUESSED), protocol, phase, seen_by, proxy_header] = take(&mut bytes)?
    else {
        return None;
    };
    let protocol = match protocol {
        TCP => Protocol::Tcp,
        UDP => Protocol::Udp,
        _ => return None,
    };
    let mut number = || take(&mut bytes).map(u32::from_be_bytes);
    let state = State {
        phase: Phase::from_repr(phase)?,
        sequence: 0,
        renew_at: Millis(number()?),
        witness: SeenBy::from_repr(seen_by)?,
        guessed: flags == IS_GUESSED,
    };
    let detail = FlowDetail {
        started_at: Millis(number()?),
        client_initial: number()?,
        backend_initial: number()?,
        client_next: number()?,
        acknowledged: number()?,
        proxy_header: ProxyHeader::from_repr(proxy_header)?,
    };
    let vip = take_endpoint(&mut bytes)?;
    let flow = Flow {
        service: Service { address: vip.ip(), protocol, port: vip.port() },
        client: take_endpoint(&mut bytes)?,
        backend: take_endpoint(&mut bytes)?,
        nat: if *bytes.first()? == NO_ENDPOINT { None } else { Some(take_endpoint(&mut bytes)?) },
        state,
    };
    Some(Record { flow, detail: Some(detail) })
}
