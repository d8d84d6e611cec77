//! Serves HTTP/1.1 with bounds on what a slow, idle or unknown caller can hold.

use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use axum::{Extension, Router, body::Body};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::{ServerConfig, pki_types::CertificateDer};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream, UnixListener},
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tracing::debug;

/// For a handshake, a request's head, the next piece of a body, and an idle connection.
pub(crate) const SILENCE: Duration = Duration::from_secs(5);
/// For a caller who has stopped taking an answer.
const STALL: Duration = Duration::from_secs(20);
/// For the whole connection of a caller who is never authenticated, such as a scraper.
const STRANGER_LIFETIME: Duration = Duration::from_secs(60);
/// Closing with a body unread would reset the connection before the refusal has been read.
const LINGER: Duration = Duration::from_secs(1);
const CONNECTIONS: usize = 256;
const BACKLOG: i32 = 4096;
const HEAD_BYTES: usize = 64 << 10;

/// Who is at the other end. Every request has one among its extensions.
#[derive(Clone, Default)]
pub(crate) struct Caller {
    /// `None` on the Unix socket.
    pub(crate) address: Option<IpAddr>,
    pub(crate) certificates: Arc<[CertificateDer<'static>]>,
    is_known: Arc<AtomicBool>,
}

impl Caller {
    /// The connection no longer gives way to others.
    pub(crate) fn welcome(&self) {
        self.is_known.store(true, Relaxed);
    }
}

/// Oldest first.
#[derive(Default)]
struct Connections(Vec<(Caller, JoinHandle<()>)>);

impl Connections {
    /// When all places are taken, the address with the most strangers loses its oldest.
    fn admit(&mut self, caller: Caller, connection: impl Future<Output = ()> + Send + 'static) {
        self.0.retain(|(_, task)| !task.is_finished());
        if self.0.len() >= CONNECTIONS {
            let mut strangers = HashMap::new();
            for (index, (caller, _)) in self.0.iter().enumerate() {
                if !caller.is_known.load(Relaxed) {
                    strangers.entry(caller.address).or_insert((0, index)).0 += 1;
                }
            }
            let Some((_, oldest)) = strangers.into_values().max() else { return };
            self.0.remove(oldest).1.abort();
        }
        let is_known = caller.is_known.clone();
        let task = tokio::spawn(async move {
            let mut connection = std::pin::pin!(connection);
            if timeout(STRANGER_LIFETIME, &mut connection).await.is_err() && is_known.load(Relaxed)
            {
                connection.await;
            }
        });
        self.0.push((caller, task));
    }
}

async fn converse(mut stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, caller: Caller) {
    let (address, service) = (caller.address, router.layer(Extension(caller)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(SILENCE).max_buf_size(HEAD_BYTES);
    match http.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(service)).await
    {
        Err(error) if error.is_timeout() => return,
        Err(error) => debug!(?address, "{error}"),
        Ok(()) => {}
    }
    let farewell = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, farewell).await;
}

/// An answer that is sent as it is made.
pub(crate) fn streamed(
    pieces: impl Stream<Item = impl Into<Bytes> + 'static> + Send + 'static,
) -> Body {
    // hyper 1.13 can see the end and not close until it is polled again, and a dropped channel
    // wakes nobody. An HTTP/1.0 caller, who has only the close to go by, would go on waiting.
    let wake_at_end = stream::poll_fn(|task| {
        task.waker().wake_by_ref();
        Poll::Ready(None)
    });
    Body::from_stream(pieces.chain(wake_at_end).map(Ok::<_, Infallible>))
}

/// A failure to accept, such as too many open files, passes.
async fn accepted<T>(result: io::Result<T>) -> Option<T> {
    if let Err(error) = &result {
        debug!("cannot accept a connection: {error}");
        sleep(Duration::from_millis(50)).await;
    }
    result.ok()
}

/// `tls` gives the settings for each new connection, or `None` for plain HTTP.
pub(crate) fn serve_tcp(
    address: SocketAddr,
    router: Router,
    tls: impl Fn() -> Option<Arc<ServerConfig>> + Send + 'static,
) -> io::Result<()> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    let (listener, mut connections) =
        (TcpListener::from_std(socket.into())?, Connections::default());
    tokio::spawn(async move {
        loop {
            let Some((stream, from)) = accepted(listener.accept().await).await else { continue };
            let caller = Caller { address: Some(from.ip()), ..Caller::default() };
            let connection = open(stream, tls(), router.clone(), caller.clone());
            connections.admit(caller, async move {
                connection.await.unwrap_or_else(|error| debug!(%from, "{error}"));
            });
            // Those already in get their turn before they can be pushed out.
            tokio::task::yield_now().await;
        }
    });
    Ok(())
}

async fn open(
    stream: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    router: Router,
    caller: Caller,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_user_timeout(Some(STALL))?;
    match tls {
        Some(tls) => {
            let stream = timeout(SILENCE, TlsAcceptor::from(tls).accept(stream)).await??;
            let certificates = stream.get_ref().1.peer_certificates().unwrap_or_default().into();
            converse(stream, router, Caller { certificates, ..caller }).await;
        }
        None => converse(stream, router, caller).await,
    }
    Ok(())
}

/// For the socket's owner and group.
pub(crate) fn serve_unix(path: &Path, router: Router) -> io::Result<()> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
        std::fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    // Before anybody can connect.
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o660))?;
    socket.listen(BACKLOG)?;
    let (listener, mut connections) =
        (UnixListener::from_std(socket.into())?, Connections::default());
    tokio::spawn(async move {
        loop {
            let Some((stream, _)) = accepted(listener.accept().await).await else { continue };
            let caller = Caller::default();
            connections.admit(caller.clone(), converse(stream, router.clone(), caller));
        }
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn an_http_1_0_answer_is_closed_when_its_stream_ends_between_two_polls() {
        let answer = async || {
            let mut polls = [Poll::Ready(Some("whole")), Poll::Pending].into_iter();
            streamed(stream::poll_fn(move |_| polls.next().unwrap_or(Poll::Ready(None))))
        };
        let (mut client, server) = tokio::io::duplex(1024);
        client.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
        tokio::spawn(converse(server, Router::new().route("/", get(answer)), Caller::default()));

        let mut text = String::new();
        timeout(STALL, client.read_to_string(&mut text)).await.expect("a close").unwrap();
        assert!(text.ends_with("\r\n\r\nwhole"), "{text}");
    }
}
