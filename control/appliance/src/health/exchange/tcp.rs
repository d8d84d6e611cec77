//! The course of a probe over TCP: connect, perhaps TLS, ask, and close.

use std::{io, rc::Rc};

use tenbin_slice::ProbeProtocol;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{
    ANSWER_BYTES, Failure, Progress, grpc, http,
    pattern::Pattern,
    proxy_header,
    stream::{Stream, connected, servers_turn},
    tls,
};
use crate::health::{probe::Probe, sockets::BoundSocket, verdict::Outcome};

/// Such segments fit any tunnel, and nothing would tell a probe of a smaller path MTU.
const TUNNELLED_MSS: u32 = 1200;

/// An error from this is the chassis's own.
pub(in crate::health) fn over_tcp(
    probe: &Probe,
    bound: Rc<BoundSocket>,
    progress: Rc<Progress>,
) -> io::Result<impl Future<Output = ()> + use<>> {
    let check = &probe.check;
    let sends = check.proxy_header || !check.send.is_empty();
    let is_tcp = check.protocol == Some(ProbeProtocol::Tcp);
    let only_connects = is_tcp && !sends && check.expect.is_empty();
    // With the handshake's last ACK held back, a plain connect never reaches the server.
    // Only a server that is to speak first needs it before there is a request to carry it.
    bound.socket.set_tcp_quickack(is_tcp && !sends && !only_connects)?;
    if probe.via.is_some() && check.uses_tls() {
        bound.socket.set_tcp_mss(TUNNELLED_MSS)?;
    }
    bound.begin_connecting(probe.target.endpoint())?;
    progress.awaits("connection");
    let probe = probe.clone();
    Ok(async move {
        match connected(&bound).await {
            Err(error) => progress.decide(Failure::from(error)),
            Ok(()) if only_connects => progress.decide(Outcome::Passed("connected".into())),
            // Boxed, so that a probe which only connects needs no room for it.
            Ok(()) => Box::pin(converse(&probe, &bound, &progress)).await,
        }
    })
}

async fn converse(probe: &Probe, bound: &BoundSocket, progress: &Progress) {
    let mut stream = Stream::new(bound, proxy_header(probe), progress);
    let result = match probe.check.uses_tls() {
        true => Box::pin(ask_over_tls(probe, &mut stream, progress)).await,
        false => ask(probe, &mut stream, progress).await,
    };
    result.unwrap_or_else(|failure| progress.decide(failure));
    stream.close(probe.timeout()).await;
}

async fn ask_over_tls(
    probe: &Probe,
    stream: &mut Stream<'_>,
    progress: &Progress,
) -> Result<(), Failure> {
    progress.awaits("TLS handshake");
    let mut session = tls::connect(probe, stream).await?;
    let result = ask(probe, &mut session, progress).await;
    result.unwrap_or_else(|failure| progress.decide(failure));
    // A server that has closed already would answer our `close_notify` with a reset.
    let mut sink = tokio::io::sink();
    let rest = tokio::io::copy(&mut session, &mut sink);
    if progress.until(servers_turn(probe.timeout()), rest).await.is_none() {
        session.shutdown().await?;
    }
    Ok(())
}

/// Decides the outcome unless it fails.
async fn ask(
    probe: &Probe,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    progress: &Progress,
) -> Result<(), Failure> {
    progress.awaits("answer");
    match probe.check.protocol {
        Some(ProbeProtocol::Http | ProbeProtocol::Https) => {
            http::ask(probe, stream, progress).await
        }
        Some(ProbeProtocol::Grpc) => Box::pin(grpc::ask(probe, stream, progress)).await,
        _ => send_and_expect(probe, stream, progress).await.map(|passed| progress.decide(passed)),
    }
}

async fn send_and_expect(
    Probe { check, .. }: &Probe,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    progress: &Progress,
) -> Result<Outcome, Failure> {
    stream.write_all(&check.decode(&check.send)).await?;
    stream.flush().await?;
    let (mut pattern, mut answer) = (Pattern::of(check), stream.take(ANSWER_BYTES));
    if pattern.is_found() {
        return Ok(Outcome::Passed("connected".into()));
    }
    let mut piece = vec![0; 2048];
    while !pattern.is_found() {
        match answer.read(&mut piece).await? {
            0 => return Err("the reply lacks what is expected".into()),
            len => pattern.feed(&piece[..len]),
        }
        progress.awaits("reply with what is expected");
    }
    Ok(Outcome::Passed("replied".into()))
}
