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

use axum::{Extension, Router, body::Body, serve::Listener};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryFutureExt, stream};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::{ServerConfig, pki_types::CertificateDer};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpSocket, TcpStream, UnixSocket, UnixStream},
    task::JoinHandle,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tracing::debug;

/// For a handshake, a request's head, the next piece of a body, and an idle connection.
pub(crate) const SILENCE: Duration = Duration::from_secs(5);
/// For a caller who has stopped taking an answer.
const STALL: Duration = Duration::from_secs(20);
/// For the whole connection of a caller who is never authenticated, such as a scraper.
const ANONYMOUS_LIFETIME: Duration = Duration::from_secs(60);
/// Closing with a body unread would reset the connection before the refusal has been read.
const LINGER: Duration = Duration::from_secs(1);
const CONNECTIONS: usize = 256;
const BACKLOG: u32 = 4096;
const HEAD_BYTES: usize = 64 << 10;

/// Who is at the other end. Every request has one among its extensions.
#[derive(Clone, Default)]
pub(crate) struct Remote {
    /// `None` on the Unix socket.
    pub(crate) address: Option<IpAddr>,
    /// On the Unix socket.
    pub(crate) uid: Option<u32>,
    pub(crate) certificates: Arc<[CertificateDer<'static>]>,
    is_known: Arc<AtomicBool>,
}

impl Remote {
    /// The connection no longer gives way to others.
    pub(crate) fn mark_known(&self) {
        self.is_known.store(true, Relaxed);
    }
}

/// Oldest first.
#[derive(Default)]
struct Connections(Vec<(Remote, JoinHandle<()>)>);

impl Connections {
    /// When all places are taken, the address with the most anonymous callers loses its oldest.
    fn admit(&mut self, caller: Remote, connection: impl Future<Output = ()> + Send + 'static) {
        self.0.retain(|(_, task)| !task.is_finished());
        if self.0.len() >= CONNECTIONS {
            let mut anonymous = HashMap::new();
            for (index, (caller, _)) in self.0.iter().enumerate() {
                if !caller.is_known.load(Relaxed) {
                    anonymous.entry(caller.address).or_insert((0, index)).0 += 1;
                }
            }
            let Some((_, oldest)) = anonymous.into_values().max() else { return };
            self.0.remove(oldest).1.abort();
        }
        let is_known = caller.is_known.clone();
        let task = tokio::spawn(async move {
            let mut connection = std::pin::pin!(connection);
            if timeout(ANONYMOUS_LIFETIME, &mut connection).await.is_err() && is_known.load(Relaxed)
            {
                connection.await;
            }
        });
        self.0.push((caller, task));
    }
}

async fn serve_connection(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    caller: Remote,
) {
    let (address, service) = (caller.address, router.layer(Extension(caller)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(SILENCE).max_buf_size(HEAD_BYTES);
    match http.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(service)).await
    {
        Err(error) if error.is_timeout() => return,
        Err(error) => debug!(?address, "{error}"),
        Ok(()) => {}
    }
    let close = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, close).await;
}

/// An answer that is sent as it is made.
pub fn streamed(pieces: impl Stream<Item = impl Into<Bytes> + 'static> + Send + 'static) -> Body {
    // hyper 1.13 can see the end and not close until it is polled again, and a dropped channel
    // wakes nobody. An HTTP/1.0 caller, who has only the close to go by, would go on waiting.
    let wake_at_end = stream::poll_fn(|task| {
        task.waker().wake_by_ref();
        Poll::Ready(None)
    });
    Body::from_stream(pieces.chain(wake_at_end).map(Ok::<_, Infallible>))
}

/// `open` gives each connection's caller, and the future that serves it.
async fn accept<L: Listener, F: Future<Output = ()> + Send + 'static>(
    mut listener: L,
    open: impl Fn(L::Io, L::Addr) -> (Remote, F),
) -> anyhow::Result<()> {
    let mut connections = Connections::default();
    loop {
        let (stream, from) = listener.accept().await;
        let (caller, connection) = open(stream, from);
        connections.admit(caller, connection);
        // Those already in get their turn before they can be pushed out.
        tokio::task::yield_now().await;
    }
}

/// Binds now, and returns the task that serves. `tls` gives the settings for each new connection,
/// or `None` for plain HTTP.
pub fn serve_tcp(
    address: SocketAddr,
    router: Router,
    tls: impl Fn() -> Option<Arc<ServerConfig>> + Send + Sync + 'static,
) -> io::Result<impl Future<Output = anyhow::Result<()>>> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(accept(socket.listen(BACKLOG)?, move |stream, from: SocketAddr| {
        let caller = Remote { address: Some(from.ip()), ..Remote::default() };
        let connection = open(stream, tls(), router.clone(), caller.clone());
        (caller, connection.unwrap_or_else(move |error| debug!(%from, "{error}")))
    }))
}

async fn open(
    stream: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    router: Router,
    caller: Remote,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_user_timeout(Some(STALL))?;
    match tls {
        Some(tls) => {
            let stream = timeout(SILENCE, TlsAcceptor::from(tls).accept(stream)).await??;
            let certificates = stream.get_ref().1.peer_certificates().unwrap_or_default().into();
            serve_connection(stream, router, Remote { certificates, ..caller }).await;
        }
        None => serve_connection(stream, router, caller).await,
    }
    Ok(())
}

/// For the socket's owner and group.
pub fn serve_unix(
    path: &Path,
    router: Router,
) -> io::Result<impl Future<Output = anyhow::Result<()>> + use<>> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
        std::fs::remove_file(path)?;
    }
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    // Before anybody can connect.
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o660))?;
    Ok(accept(socket.listen(BACKLOG)?, move |stream: UnixStream, _| {
        let caller =
            Remote { uid: stream.peer_cred().ok().map(|it| it.uid()), ..Remote::default() };
        (caller.clone(), serve_connection(stream, router.clone(), caller))
    }))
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
        tokio::spawn(serve_connection(
            server,
            Router::new().route("/", get(answer)),
            Remote::default(),
        ));

        let mut text = String::new();
        timeout(STALL, client.read_to_string(&mut text)).await.expect("a close").unwrap();
        assert!(text.ends_with("\r\n\r\nwhole"), "{text}");
    }
}
