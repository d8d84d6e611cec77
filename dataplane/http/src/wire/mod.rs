//! One TCP connection, in the clear or under TLS, with a buffer each way.

mod buffer;
mod pipe;

use std::{
    future::poll_fn,
    io,
    os::fd::AsRawFd,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::BufMut;
use socket2::SockRef;
use tokio::{io::AsyncWrite, net::TcpStream, time::timeout};
use tokio_rustls::TlsStream;
use tokio_util::{either::Either, io::poll_read_buf};

pub(crate) use self::buffer::{BUFFER_BYTES, Buffer};
use self::pipe::Pipe;

/// For a peer to read its answer before the close, which would reset it if more has come.
const LINGER: Duration = Duration::from_secs(2);

/// So many times in a row it may pass with some of the answer unsent, and none taken.
const MOST_STALLS: u8 = 15;

const HEAD_READ_BYTES: usize = 8 << 10;

pub(crate) struct Wire {
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    pub(crate) input: Buffer,
    pub(crate) output: Buffer,
    /// What it holds goes out before the output.
    pipe: Option<Pipe>,
    /// All that has been written.
    pub(crate) sent: u64,
    flushed: u64,
    /// A write has failed since the peer reset the connection with no FIN before.
    was_reset: bool,
}

impl Wire {
    pub(crate) fn plain(socket: TcpStream) -> Self {
        Self::new(Either::Left(socket))
    }

    pub(crate) fn tls(stream: impl Into<TlsStream<TcpStream>>) -> Self {
        Self::new(Either::Right(Box::new(stream.into())))
    }

    fn new(stream: Either<TcpStream, Box<TlsStream<TcpStream>>>) -> Self {
        let (input, output) = Default::default();
        Self { stream, input, output, pipe: None, sent: 0, flushed: 0, was_reset: false }
    }

    /// For a handshake, with what has been read so far.
    pub(crate) fn into_plain(self) -> Option<(TcpStream, Buffer)> {
        if let Either::Left(socket) = self.stream { Some((socket, self.input)) } else { None }
    }

    pub(crate) fn as_plain(&self) -> Option<&TcpStream> {
        if let Either::Left(socket) = &self.stream { Some(socket) } else { None }
    }

    fn socket(&self) -> &TcpStream {
        match &self.stream {
            Either::Left(socket) => socket,
            Either::Right(tls) => tls.get_ref().0,
        }
    }

    /// Adds to the input. Zero is its end.
    pub(crate) fn poll_fill(&mut self, cx: &mut Context) -> Poll<io::Result<usize>> {
        self.poll_read(cx, usize::MAX)
    }

    /// The same, with little of the body after the head, which may yet be spliced.
    pub(crate) fn poll_head(&mut self, cx: &mut Context) -> Poll<io::Result<usize>> {
        self.poll_read(cx, HEAD_READ_BYTES)
    }

    fn poll_read(&mut self, cx: &mut Context, most: usize) -> Poll<io::Result<usize>> {
        // Most polls find nothing, and need no buffer.
        if let Either::Left(socket) = &self.stream {
            ready!(socket.poll_read_ready(cx))?;
        }
        let read = poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.input.vec().limit(most));
        self.input.consume(0);
        match read {
            // Many peers send no close_notify, and HTTP's own framing shows what was cut short.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0).into(),
            // The kernel reports a reset once, and the write has had it.
            Poll::Ready(Ok(0)) if self.was_reset => {
                Err(io::ErrorKind::ConnectionReset.into()).into()
            }
            read => read,
        }
    }

    /// Whether the peer has neither closed nor sent anything, as far as the runtime has heard.
    pub(crate) fn is_quiet(&mut self) -> bool {
        self.input.is_empty()
            && self.poll_fill(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    /// How much more the output takes, once it takes any.
    pub(crate) fn poll_room(&mut self, cx: &mut Context) -> Poll<io::Result<usize>> {
        if self.output.len() >= BUFFER_BYTES {
            ready!(self.poll_flush(cx))?;
        }
        Poll::Ready(Ok(BUFFER_BYTES - self.output.len()))
    }

    pub(crate) fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        let flushed = ready!(self.poll_write_out(cx));
        self.was_reset |=
            flushed.as_ref().is_err_and(|e| e.kind() == io::ErrorKind::ConnectionReset);
        Poll::Ready(flushed)
    }

    fn poll_write_out(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        if let (Some(pipe), Either::Left(socket)) = (&mut self.pipe, &self.stream) {
            ready!(pipe.poll_drain(cx, socket, &mut self.sent))?;
            self.pipe.take().into_iter().for_each(Pipe::give_back);
        }
        while !self.output.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, self.output.data()))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                len => {
                    self.output.consume(len);
                    self.sent += len as u64;
                }
            }
        }
        if self.flushed != self.sent {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.flushed = self.sent;
        }
        Poll::Ready(Ok(()))
    }

    /// Takes up to `most` bytes from the socket, to go out with the next flush. Both must be plain,
    /// and this must have been flushed. `None` if no pipe is free; an error is the socket's.
    pub(crate) fn poll_splice(
        &mut self,
        cx: &mut Context,
        from: &TcpStream,
        most: usize,
    ) -> Option<Poll<io::Result<usize>>> {
        let mut pipe = Pipe::take()?;
        let filled = pipe.poll_fill(cx, from, most);
        match filled {
            Poll::Ready(Ok(1..)) => self.pipe = Some(pipe),
            _ => pipe.give_back(),
        }
        Some(filled)
    }

    /// Ends this direction.
    pub(crate) fn poll_shutdown(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.poll_flush(cx))?;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }

    /// Sends what it can without waiting, and says goodbye under TLS.
    pub(crate) fn close_at_once(&mut self) {
        let _ = self.poll_shutdown(&mut Context::from_waker(Waker::noop()));
    }

    /// Closes so that the peer gets to read the output even if it is still sending.
    pub(crate) async fn linger(&mut self) {
        let (mut unsent, mut stalls) = (u64::MAX, 0);
        while unsent > 0
            && stalls < MOST_STALLS
            && Box::pin(timeout(LINGER, self.close())).await.is_err()
        {
            let left = self.output.len() as u64 + self.unacknowledged();
            stalls = if std::mem::replace(&mut unsent, left) == left { stalls + 1 } else { 0 };
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_shutdown(cx)).await?;
        while poll_fn(|cx| self.poll_fill(cx)).await? > 0 {
            self.input.clear();
        }
        Ok(())
    }

    /// The connection fails if the peer takes nothing of what it is sent for so long.
    pub(crate) fn give_up_after(&self, time: Duration) {
        let _ = SockRef::from(self.socket()).set_tcp_user_timeout(Some(time));
    }

    /// The close will be a reset, which no peer takes for the end of a body.
    pub(crate) fn reset_on_close(&self) {
        let _ = SockRef::from(self.socket()).set_linger(Some(Duration::ZERO));
    }

    /// Of what was written, how much the peer's TCP has not acknowledged.
    #[expect(unsafe_code, reason = "no crate wraps SIOCOUTQ; no request that goes well calls it")]
    pub(crate) fn unacknowledged(&self) -> u64 {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the socket is open, and this request writes one int.
        unsafe { libc::ioctl(self.socket().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes.try_into().unwrap_or(0)
    }
}
