//! A client's connection, from the socket to its requests.

mod client;
mod connection;
mod handshake;
mod http1;
mod http2;
mod proxy_header;
mod stream;

use std::{future::poll_fn, io, net::SocketAddr, rc::Rc, sync::Arc, task::Poll};

use tokio::{
    net::{TcpListener, TcpStream},
    task::{spawn_local, yield_now},
    time::Instant,
};

pub(crate) use self::client::Client;
use self::{connection::Connection, handshake::Opened};
use crate::{
    Event, Listen,
    failure::{Failure, is_out_of_descriptors},
    limits::Limits,
    timer::Timer,
    wire::Wire,
    worker::Worker,
};

/// Then those that are already in get a turn.
const ACCEPTS_PER_TURN: u32 = 16;

/// Why a connection ends before its first request, as the metrics say it. `None` if the client left.
type Closed = Option<&'static str>;

pub(crate) fn accept(
    worker: Rc<Worker>,
    listen: Listen,
    index: usize,
) -> io::Result<impl Future<Output = ()>> {
    let listener = TcpListener::from_std(listen.sockets[index].try_clone()?)?;
    Ok(async move {
        loop {
            for _ in 0..ACCEPTS_PER_TURN {
                match listener.accept().await {
                    Ok((socket, from)) => admit(&worker, &listen, socket, canonical(from)),
                    Err(error) if is_out_of_descriptors(&error) => worker.free_descriptors().await,
                    Err(error) => tracing::debug!("cannot accept a connection: {error}"),
                }
            }
            yield_now().await;
        }
    })
}

fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

fn admit(worker: &Rc<Worker>, listen: &Listen, socket: TcpStream, from: SocketAddr) {
    let refuse = |reason| worker.note(&worker.proxy.nowhere, Event::Closed(reason));
    let senders = listen.proxy_protocol_from.as_deref();
    if senders.is_some_and(|senders| !tenbin_slice::Prefix::any_contains(senders, from.ip())) {
        return refuse("source");
    }
    let Some(connection) = Connection::admit(worker) else { return refuse("limit") };
    let has_header = senders.is_some();
    spawn_local(async move {
        connection.entry.waker.replace(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
        let mut timer = Timer::default();
        // What the opening needs is freed before the connection settles down.
        match Box::pin(open(connection, socket, from, has_header, &mut timer)).await {
            Some((client, wire, Opened::Http1)) => http1::serve(client, wire, timer).await,
            Some((client, wire, Opened::Http2)) => {
                Box::pin(http2::serve(client, wire, timer)).await
            }
            Some((client, wire, Opened::Stream(to))) => {
                Box::pin(stream::serve(client, wire, to, timer)).await
            }
            None => {}
        }
    });
}

/// Finds the site, and shakes hands if its port has TLS.
async fn open(
    connection: Connection,
    socket: TcpStream,
    peer: SocketAddr,
    has_header: bool,
    timer: &mut Timer,
) -> Option<(Client, Wire, Opened)> {
    let (worker, started) = (connection.worker.clone(), Instant::now());
    let mut counted = worker.proxy.nowhere.clone();
    let opening = async {
        let own = if has_header { None } else { Some(socket.local_addr().or(Err(None))?) };
        let mut wire = Wire::plain(socket);
        let deadline = started + Limits::default().head;
        let (from, to) = match own {
            Some(own) => (peer, own),
            None => match proxy_header::read(&connection, &mut wire, timer, deadline).await? {
                Some(addresses) => addresses,
                None => {
                    return Err(
                        proxy_header::answer_probe(&connection, wire, timer, deadline).await
                    );
                }
            },
        };
        let mut client = Client::new(connection, canonical(from), canonical(to));
        let (is_tls, site) = client.port().ok_or(Some("no_site"))?;
        if let Some(site) = site {
            counted = Arc::clone(&site.router.unrouted);
            if !client.connection.charge(&site) {
                worker.note(&counted, Event::Closed("limit"));
                if is_tls {
                    handshake::refuse(&mut wire)
                } else {
                    http1::refuse(&mut wire, Failure::CONNECTIONS)
                }
                client.connection.linger(&mut wire).await;
                return Err(None);
            }
        }
        if !is_tls {
            return Ok((client, wire, Opened::Http1));
        }
        let (wire, opened) = handshake::accept(&mut client, wire, timer, &mut counted).await?;
        Ok((client, wire, opened))
    };
    let opened: Result<_, Closed> = opening.await;
    opened.map_err(|why| why.map(|why| worker.note(&counted, Event::Closed(why)))).ok()
}
