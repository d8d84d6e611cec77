//! A probe's TCP connection. It needs no waker, since the prober polls on every event of a socket.

use std::{
    future::poll_fn,
    io::{self, ErrorKind, Read},
    pin::Pin,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{ANSWER_BYTES, Progress};
use crate::health::sockets::BoundSocket;

/// Leaves room for a TLS handshake and for framing.
const WIRE_BYTES: u64 = 2 * ANSWER_BYTES;
/// How long a server has to close first, which leaves the TIME-WAIT with it.
const SERVERS_TURN: Duration = Duration::from_millis(100);
const LAST_ACK: Duration = Duration::from_secs(1);
/// A SYN-ACK, and the acknowledgements of a request and of a FIN.
const BARE_PACKETS: u64 = 3;

pub(super) fn pending_if_blocked<T>(result: io::Result<T>) -> Poll<io::Result<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        result => Poll::Ready(result),
    }
}

/// Until when to wait for the server to close.
pub(super) fn servers_turn(timeout: Duration) -> Instant {
    Instant::now() + SERVERS_TURN.min(timeout / 4)
}

pub(super) async fn connected(bound: &BoundSocket) -> io::Result<()> {
    poll_fn(|_| match bound.is_connected() {
        true => Poll::Ready(Ok(())),
        false => bound.socket.take_error()?.map_or(Poll::Pending, |error| Poll::Ready(Err(error))),
    })
    .await
}

pub(super) struct Stream<'a> {
    bound: &'a BoundSocket,
    progress: &'a Progress,
    /// It goes in one piece with the first write, since some servers read a header only so.
    proxy_header: &'static [u8],
    received: u64,
}

impl<'a> Stream<'a> {
    pub(super) fn new(
        bound: &'a BoundSocket,
        proxy_header: &'static [u8],
        progress: &'a Progress,
    ) -> Self {
        progress.count_packets(BARE_PACKETS);
        Self { bound, progress, proxy_header, received: 0 }
    }

    /// Reads what is left, and exchanges FINs. Whatever is open after this gets a reset.
    pub(super) async fn close(&mut self, timeout: Duration) -> Option<()> {
        let (bound, progress) = (self.bound, self.progress);
        let turn = servers_turn(timeout);
        let has_server_closed =
            progress.until(turn, self.drain()).await.transpose().ok()?.is_some();
        bound.send_fin().ok()?;
        // A probe of a VIP has one source port, which a TIME-WAIT here could block for a minute.
        // The server reads the FIN all the same.
        if !has_server_closed && bound.source.port() != 0 {
            return None;
        }
        let closed = async {
            self.drain().await.ok()?;
            poll_fn(|_| if bound.is_connected() { Poll::Pending } else { Poll::Ready(Some(())) })
                .await
        };
        progress.until(Instant::now() + LAST_ACK, closed).await?
    }

    async fn drain(&mut self) -> io::Result<()> {
        poll_fn(|_| {
            while ready!(self.read_some(&mut [0; 4096]))? > 0 {}
            Poll::Ready(Ok(()))
        })
        .await
    }

    fn read_some(&mut self, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if self.received >= WIRE_BYTES {
            return Poll::Ready(Err(ErrorKind::QuotaExceeded.into()));
        }
        let len = ready!(pending_if_blocked((&self.bound.socket).read(buffer)))?;
        self.received += len as u64;
        self.progress.count_read(len as u64);
        Poll::Ready(Ok(len))
    }

    /// Returns how much of `bytes` was sent.
    fn write_some(&mut self, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            let (header, socket) = (self.proxy_header, &self.bound.socket);
            let parts = [header, bytes].map(io::IoSlice::new);
            let len = ready!(pending_if_blocked(socket.send_vectored(&parts)))?;
            self.proxy_header = header.get(len..).unwrap_or_default();
            if len > header.len() || (bytes.is_empty() && len == header.len()) {
                return Poll::Ready(Ok(len - header.len()));
            }
        }
    }
}

impl AsyncRead for Stream<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.read_some(buffer.initialize_unfilled()).map_ok(|len| buffer.advance(len))
    }
}

impl AsyncWrite for Stream<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write_some(bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        match self.proxy_header {
            [] => Poll::Ready(Ok(())),
            _ => self.write_some(&[]).map_ok(drop),
        }
    }

    /// The FIN is left to `close`.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
