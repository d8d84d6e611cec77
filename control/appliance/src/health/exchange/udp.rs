//! A datagram, and either its reply or proof that the host would have refused it.
//!
//! The proof is a TCP SYN to the same address by the same way: a live host answers with a reset or
//! accepts it. A ping could not follow a tunnel, and an ICMP error is subject to a rate limit.

use std::{
    future::poll_fn,
    io::{self, ErrorKind, Read},
    pin::pin,
    rc::Rc,
    time::{Duration, Instant},
};

use futures_util::future::{Either, select};
use tenbin_slice::{Forwarding, Protocol};

use super::{
    Failure, Progress,
    pattern::Pattern,
    proxy_header,
    stream::{connected, pending_if_blocked},
};
use crate::health::{closed_ports::UdpPort, probe::Probe, sockets::BoundSocket, verdict::Outcome};

pub(in crate::health) const PORT_UNREACHABLE: &str = "port unreachable";
const REPLY_BYTES: usize = 4096;
/// How much later than the host's answer its ICMP error may come, by another path or worker.
const REORDERING: Duration = Duration::from_millis(250);

/// An error from this is the chassis's own.
pub(in crate::health) fn over_udp(
    probe: &Probe,
    open: &mut dyn FnMut(Protocol) -> io::Result<BoundSocket>,
    port: Rc<UdpPort>,
    progress: Rc<Progress>,
) -> io::Result<impl Future<Output = ()> + use<>> {
    let (check, datagrams, sent) = (&probe.check, open(Protocol::Udp)?, Instant::now());
    let liveness = probe.liveness_target().map(|target| open(target.protocol).map(|s| (s, target)));
    let liveness = liveness.transpose()?;
    datagrams.begin_connecting(probe.target.endpoint())?;
    datagrams.socket.send(&[proxy_header(probe), &check.decode(&check.send)].concat())?;
    if let Some((stream, target)) = &liveness {
        limit_hops(probe, stream)?;
        // So the server, if there is one, never sees the connection.
        stream.socket.set_tcp_quickack(false)?;
        stream.begin_connecting(target.endpoint())?;
        progress.count_packets(2);
    }
    progress.awaits(if liveness.is_some() { "answer from the host" } else { "answer" });
    let probe = probe.clone();
    Ok(async move {
        let outcome = match &liveness {
            None => expect_reply(&probe, &datagrams, &port).await,
            Some((stream, _)) => {
                let deadline = sent + probe.timeout();
                expect_no_error((&datagrams, stream), (sent, deadline), &port, &progress).await
            }
        };
        progress.decide(outcome.unwrap_or_else(Outcome::from));
    })
}

/// A backend that lacks the VIP might forward the SYN to someone who has it.
fn limit_hops(probe: &Probe, stream: &BoundSocket) -> io::Result<()> {
    let hops = match probe.via {
        None => return Ok(()),
        // Without a tunnel the chassis counts as a hop.
        Some((_, Forwarding::L2, _)) => 2,
        Some(_) => 1,
    };
    match stream.source.is_ipv4() {
        true => stream.socket.set_ttl_v4(hops),
        false => stream.socket.set_unicast_hops_v6(hops),
    }
}

async fn receive(datagrams: &BoundSocket) -> io::Result<Vec<u8>> {
    poll_fn(|_| {
        let mut reply = [0; REPLY_BYTES];
        pending_if_blocked((&datagrams.socket).read(&mut reply)).map_ok(|len| reply[..len].into())
    })
    .await
}

fn is_refusal(error: &io::Error) -> bool {
    error.kind() == ErrorKind::ConnectionRefused
}

async fn expect_reply(
    probe: &Probe,
    datagrams: &BoundSocket,
    port: &UdpPort,
) -> Result<Outcome, Failure> {
    let reply = receive(datagrams).await;
    if reply.as_ref().is_err_and(is_refusal) {
        port.count_error(Instant::now());
    }
    let mut pattern = Pattern::of(&probe.check);
    pattern.feed(&reply?);
    match pattern.is_found() {
        true => Ok(Outcome::Passed("replied".into())),
        false => Err("the reply lacks what is expected".into()),
    }
}

async fn expect_no_error(
    (datagrams, stream): (&BoundSocket, &BoundSocket),
    (sent, deadline): (Instant, Instant),
    port: &UdpPort,
    progress: &Progress,
) -> Result<Outcome, Failure> {
    let host_answers = pin!(async {
        match connected(stream).await {
            Err(error) if !is_refusal(&error) => {
                Err(Failure(format!("no answer from the host: {}", error.kind()).into()))
            }
            // At once, since the handshake's last ACK is held back only briefly.
            _ => Ok(stream.reset()?),
        }
    });
    let reply = match select(pin!(receive(datagrams)), host_answers).await {
        Either::Left((reply, _)) => Some(reply),
        Either::Right((answer, _)) => {
            answer?;
            progress.until(deadline.min(Instant::now() + REORDERING), receive(datagrams)).await
        }
    };
    match reply {
        Some(Ok(_)) => port.set_open(),
        Some(Err(error)) if is_refusal(&error) => {
            port.set_unreachable(Instant::now());
            return Err(PORT_UNREACHABLE.into());
        }
        Some(Err(error)) => return Err(error.into()),
        None if port.set_silent(sent) => {}
        // The host may have had no error to spare, so this shows nothing.
        None => return Ok(Outcome::NotTried(PORT_UNREACHABLE.into())),
    }
    Ok(Outcome::Passed("the host answers, and the port is not unreachable".into()))
}
