//! From a ClientHello to its listener, and on to the handshake unless the listener passes it through.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use rustls::{
    AlertDescription,
    server::{Accepted, Acceptor},
};
use tenbin_route::Route;
use tenbin_site::Protocol;
use tokio::time::Instant;
use tokio_rustls::server::StartHandshake;

use super::{Client, Closed, http1, stream::Destination};
use crate::{
    failure::Failure,
    timer::Timer,
    wire::{BUFFER_BYTES, Wire},
};

const FAILED: Closed = Some("handshake");

/// What the connection speaks from here on.
pub(super) enum Opened {
    Http1,
    Http2,
    Stream(Destination),
}

/// A fatal one, in the clear, since no keys have been agreed.
fn alert(wire: &mut Wire, description: AlertDescription) {
    let (alert, tls_1_2, length, fatal) = ([21], [3, 3], [0, 2], [2]);
    let parts: [&[u8]; 5] = [&alert, &tls_1_2, &length, &fatal, &[description.into()]];
    wire.output.vec().extend(parts.concat());
}

/// For a reason that is not the client's.
pub(super) fn refuse(wire: &mut Wire) {
    alert(wire, AlertDescription::InternalError);
}

/// The input keeps all that was read, for a listener that passes it on. `fed` is how much of it
/// the acceptor has.
fn poll_hello(
    cx: &mut Context,
    wire: &mut Wire,
    acceptor: &mut Acceptor,
    fed: &mut usize,
) -> Poll<Result<Accepted, Closed>> {
    loop {
        if wire.input.data().first().is_some_and(u8::is_ascii_uppercase) {
            http1::refuse(wire, Failure::bad_request("this port takes TLS, and not plain HTTP"));
            wire.close_at_once();
            return Poll::Ready(Err(FAILED));
        }
        while *fed < wire.input.len() {
            *fed += acceptor.read_tls(&mut &wire.input.data()[*fed..]).or(Err(FAILED))?;
            match acceptor.accept() {
                Ok(Some(accepted)) => return Poll::Ready(Ok(accepted)),
                Ok(None) if *fed < BUFFER_BYTES => {}
                Ok(None) => return Poll::Ready(Err(FAILED)),
                Err((_, mut alert)) => {
                    let _ = alert.write_all(wire.output.vec());
                    wire.close_at_once();
                    return Poll::Ready(Err(FAILED));
                }
            }
        }
        ready!(wire.poll_fill(cx)).ok().filter(|&len| len > 0).ok_or(None)?;
    }
}

/// `counted` becomes the site's, once that is known.
pub(super) async fn accept(
    client: &mut Client,
    mut wire: Wire,
    timer: &mut Timer,
    counted: &mut Arc<Route>,
) -> Result<(Wire, Opened), Closed> {
    let (connection, deadline) = (&client.connection, Instant::now() + client.limits.get().head);
    let (mut acceptor, mut fed) = (Acceptor::default(), 0);
    let hello = connection
        .wait(timer, deadline, |cx| poll_hello(cx, &mut wire, &mut acceptor, &mut fed))
        .await?;
    let name =
        hello.client_hello().server_name().unwrap_or_default().trim_end_matches('.').to_owned();

    let chosen = choose(client, &name, counted);
    let to = match chosen {
        Ok(to) => to,
        Err((description, why)) => {
            if let Some(description) = description {
                alert(&mut wire, description);
            }
            connection.linger(&mut wire).await;
            return Err(Some(why));
        }
    };
    let Some(termination) = &to.site.terminations[to.listener] else {
        return Ok((wire, Opened::Stream(to)));
    };

    let (socket, input) = wire.into_plain().ok_or(FAILED)?;
    let mut rest = &input.data()[fed..];
    let start = StartHandshake::from_parts(hello, socket);
    let mut handshake = start.into_stream_with(termination.config.clone(), |tls| {
        while !rest.is_empty()
            && tls.read_tls(&mut rest).is_ok()
            && tls.process_new_packets().is_ok()
        {}
    });
    { input }.clear();
    let poll = |cx: &mut Context| {
        Pin::new(&mut handshake).poll(cx).map_err(|error| {
            tracing::debug!(client = %client.from, name, "a handshake failed: {error}");
            FAILED
        })
    };
    let stream = connection.wait(timer, deadline, poll).await?;
    let tls = stream.get_ref().1;
    client.session = Some(termination.session(&name, tls).ok_or(FAILED)?);
    let opened = match to.site.router.site.listeners[to.listener].protocol {
        Protocol::Tls => Opened::Stream(to),
        _ if tls.alpn_protocol() == Some(b"h2") => Opened::Http2,
        _ => Opened::Http1,
    };
    Ok((Wire::tls(stream), opened))
}

/// An error has the alert to send, if any, and the reason to count.
fn choose(
    client: &Client,
    name: &str,
    counted: &mut Arc<Route>,
) -> Result<Destination, (Option<AlertDescription>, &'static str)> {
    let sites = client.connection.worker.proxy.sites.load();
    let port = sites.table.port(client.to).filter(|port| port.is_tls);
    let has_streams = port.is_some_and(|port| port.has_streams);
    let unknown = ((!has_streams).then_some(AlertDescription::UnrecognisedName), "server_name");
    let listener = port.and_then(|port| port.listener(name)).ok_or(unknown)?;
    let (site, document) = (&listener.site, listener.document());
    counted.clone_from(&site.router.unrouted);
    client.limits.set(site.limits);
    if !client.connection.charge(site) {
        Err((Some(AlertDescription::InternalError), "limit"))
    } else if document.invalid
        || document.terminates_tls() && site.terminations[listener.index].is_none()
        || document.acme
            && document.certificates.is_none()
            && site.managed.certificate(crate::tenant(site.name()), name).is_none()
    {
        Err((Some(AlertDescription::InternalError), "certificate"))
    } else if document.protocol == Protocol::Tls
        && site.router.find_stream(listener.index, name).is_none()
    {
        Err(unknown)
    } else {
        Ok(Destination { site: site.clone(), listener: listener.index, server_name: name.into() })
    }
}
