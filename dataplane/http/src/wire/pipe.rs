//! Pipes, through which a large body passes between two sockets without being copied.

use std::{
    cell::{Cell, RefCell},
    io,
    os::fd::OwnedFd,
    task::{Context, Poll, ready},
};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::{io::Interest, net::TcpStream};

const PIPE_BYTES: usize = 1 << 20;
/// For each thread. Slow readers can hold them all, and other bodies are then copied.
const MOST_PIPES: usize = 16;

thread_local! {
    static SPARE: RefCell<Vec<Pipe>> = const { RefCell::new(vec![]) };
    static OPEN: Cell<usize> = const { Cell::new(0) };
}

pub(super) struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    len: usize,
}

impl Pipe {
    pub(super) fn take() -> Option<Self> {
        SPARE.with_borrow_mut(Vec::pop).or_else(|| {
            let flags =
                (OPEN.get() < MOST_PIPES).then_some(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK);
            let (reader, writer) = pipe_with(flags?).ok()?;
            // Past the user's allowance it keeps its size, and still works.
            let _ = fcntl_setpipe_size(&writer, PIPE_BYTES);
            OPEN.set(OPEN.get() + 1);
            Some(Self { reader, writer, len: 0 })
        })
    }

    /// It must be empty.
    pub(super) fn give_back(self) {
        SPARE.with_borrow_mut(|spare| spare.push(self));
    }

    /// It must be empty, or a full pipe would pass for a socket with nothing to read.
    pub(super) fn poll_fill(
        &mut self,
        cx: &mut Context,
        from: &TcpStream,
        most: usize,
    ) -> Poll<io::Result<usize>> {
        let fill = || splice(from, None, &self.writer, None, most, SpliceFlags::NONBLOCK);
        self.len = ready!(poll_io(cx, from, Interest::READABLE, fill))?;
        Poll::Ready(Ok(self.len))
    }

    pub(super) fn poll_drain(
        &mut self,
        cx: &mut Context,
        to: &TcpStream,
        sent: &mut u64,
    ) -> Poll<io::Result<()>> {
        while self.len > 0 {
            let drain = || splice(&self.reader, None, to, None, self.len, SpliceFlags::NONBLOCK);
            let len = ready!(poll_io(cx, to, Interest::WRITABLE, drain))?;
            self.len -= len;
            *sent += len as u64;
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        OPEN.set(OPEN.get() - 1);
    }
}

fn poll_io(
    cx: &mut Context,
    socket: &TcpStream,
    interest: Interest,
    call: impl Fn() -> rustix::io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        let is_reading = interest.is_readable();
        ready!(if is_reading { socket.poll_read_ready(cx) } else { socket.poll_write_ready(cx) })?;
        match socket.try_io(interest, || Ok(call()?)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return Poll::Ready(result),
        }
    }
}
