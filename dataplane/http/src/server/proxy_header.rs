//! The PROXY header that starts a connection from a chassis, and the chassis's health probes.

use std::{
    net::SocketAddr,
    task::{Context, Poll, ready},
};

use http::StatusCode;
use ppp::{HeaderResult, PartialResult, v1, v2};
use tenbin_route::Response;
use tokio::time::Instant;

use super::{Closed, connection::Connection};
use crate::{
    http1::head::{parse_request, write_response},
    message::{Length, Version},
    timer::Timer,
    wire::Wire,
};

const MALFORMED: Closed = Some("proxy_header");
/// For a header with its TLVs, and for a probe's request.
const MOST_BYTES: usize = 4096;

type Addresses = Option<(SocketAddr, SocketAddr)>;

/// Parses the input each time that it has grown, until `parse` has enough.
fn poll_parse<T>(
    cx: &mut Context,
    wire: &mut Wire,
    parse: impl Fn(&[u8]) -> Result<Option<T>, Closed>,
) -> Poll<Result<T, Closed>> {
    loop {
        if !wire.input.is_empty()
            && let Some(parsed) = parse(wire.input.data())?
        {
            return Poll::Ready(Ok(parsed));
        }
        if wire.input.len() > MOST_BYTES {
            return Poll::Ready(Err(MALFORMED));
        }
        ready!(wire.poll_fill(cx)).ok().filter(|&len| len > 0).ok_or(None)?;
    }
}

/// With its length.
fn parse(input: &[u8]) -> Result<Option<(usize, Addresses)>, Closed> {
    let four = |a: v1::IPv4| {
        (
            (a.source_address, a.source_port).into(),
            (a.destination_address, a.destination_port).into(),
        )
    };
    let six = |a: v1::IPv6| {
        (
            (a.source_address, a.source_port).into(),
            (a.destination_address, a.destination_port).into(),
        )
    };
    // `ppp` takes some beginnings of version 1's line for errors.
    if input.starts_with(b"PROXY") && !input.contains(&b'\n') {
        return Ok(None);
    }
    Ok(Some(match HeaderResult::parse(input) {
        HeaderResult::V2(Ok(header)) => match (header.command, header.protocol, header.addresses) {
            (v2::Command::Local, ..) => (header.len(), None),
            (_, v2::Protocol::Stream, v2::Addresses::IPv4(both)) => {
                (header.len(), Some(four(both)))
            }
            (_, v2::Protocol::Stream, v2::Addresses::IPv6(both)) => (header.len(), Some(six(both))),
            _ => return Err(MALFORMED),
        },
        HeaderResult::V1(Ok(header)) => match header.addresses {
            v1::Addresses::Unknown => (header.header.len(), None),
            v1::Addresses::Tcp4(both) => (header.header.len(), Some(four(both))),
            v1::Addresses::Tcp6(both) => (header.header.len(), Some(six(both))),
        },
        other if other.is_incomplete() => return Ok(None),
        _ => return Err(MALFORMED),
    }))
}

/// The client and its destination, or `None` for the sender's own connection.
pub(super) async fn read(
    connection: &Connection,
    wire: &mut Wire,
    timer: &mut Timer,
    deadline: Instant,
) -> Result<Addresses, Closed> {
    let (len, addresses) =
        connection.wait(timer, deadline, |cx| poll_parse(cx, wire, parse)).await?;
    wire.input.consume(len);
    Ok(addresses)
}

/// No site's routes answer here, so no tenant can make a proxy look up or down.
pub(super) async fn answer_probe(
    connection: &Connection,
    mut wire: Wire,
    timer: &mut Timer,
    deadline: Instant,
) -> Closed {
    let parse = |input: &[u8]| parse_request(input, ([0; 4], 0).into()).or(Err(MALFORMED));
    let status = match connection.wait(timer, deadline, |cx| poll_parse(cx, &mut wire, parse)).await
    {
        Ok(head) if head.request.path() != tenbin_site::HEALTH_PATH => StatusCode::NOT_FOUND,
        Ok(_) if connection.worker.proxy.check() => StatusCode::OK,
        Ok(_) => StatusCode::SERVICE_UNAVAILABLE,
        Err(closed) => return closed,
    };
    write_response(
        wire.output.vec(),
        &(Response::new(status), Length::of(0)).into(),
        Version::Http11,
        false,
    );
    wire.close_at_once();
    None
}
