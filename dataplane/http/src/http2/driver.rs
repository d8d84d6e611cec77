//! Moves a session's bytes from and to its connection.

use std::{
    cell::RefCell,
    rc::Rc,
    task::{Context, Poll},
};

use super::{Code, Session, Settings, Stream};
use crate::{
    failure::Failure,
    message::RequestHead,
    wire::{BUFFER_BYTES, Wire},
};

/// Read, or unpacked from header blocks. Then the streams and other connections get a turn.
const BYTES_PER_TURN: usize = 2 * BUFFER_BYTES;

pub(crate) struct Driver {
    pub(crate) session: Rc<RefCell<Session>>,
    wire: Wire,
    read_bytes: usize,
}

/// A new stream with its request; or the connection's end, with the error that the peer was told.
type Next = Result<(Stream, Result<RequestHead, Failure>), Code>;

impl Driver {
    pub(crate) fn new(wire: Wire, settings: Settings) -> Self {
        Self { session: Rc::new(Session::new(settings).into()), wire, read_bytes: 0 }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context) -> Poll<Next> {
        let (session, wire) = (&mut *self.session.borrow_mut(), &mut self.wire);
        session.streams.output.driver = None;
        let is_held_back = loop {
            // A peer that provokes output and reads none is not read.
            if session.is_over() || session.streams.output.is_backed_up() {
                break true;
            }
            if self.read_bytes + session.decoded_bytes > BYTES_PER_TURN {
                cx.waker().wake_by_ref();
                break false;
            }
            if let Some((len, opened)) = session.receive(wire.input.data())? {
                wire.input.consume(len);
                let Some((id, head)) = opened else { continue };
                return Poll::Ready(Ok((Stream::new(self.session.clone(), id), head)));
            }
            match wire.poll_fill(cx) {
                Poll::Ready(Ok(len @ 1..)) => self.read_bytes += len,
                Poll::Ready(_) => return Poll::Ready(Err(Code::NO_ERROR)),
                Poll::Pending => break false,
            }
        };
        (self.read_bytes, session.decoded_bytes) = (0, 0);

        let output = &mut session.streams.output;
        let is_flushed = loop {
            let flushed = wire.poll_flush(cx);
            // The peer's last frames may still be there to read, and after them the error.
            if let Poll::Ready(Err(_)) = flushed {
                wire.output.clear();
            }
            if flushed.is_pending() || output.buffer.is_empty() {
                break flushed.is_ready();
            }
            std::mem::swap(&mut wire.output, &mut output.buffer);
        };
        let has_room = !output.is_backed_up();
        output.driver = Some(cx.waker().clone());
        session.streams.give_turns();
        match session.is_over() {
            true if is_flushed => return Poll::Ready(Err(Code::NO_ERROR)),
            false if is_held_back && has_room => cx.waker().wake_by_ref(),
            _ => {}
        }
        Poll::Pending
    }

    /// Ends every stream. The connection's output has whatever is still to be sent.
    pub(crate) fn close(mut self, code: Code) -> Wire {
        let mut session = self.session.borrow_mut();
        session.close(code);
        let rest = &mut session.streams.output.buffer;
        self.wire.output.vec().extend_from_slice(rest.data());
        rest.clear();
        self.wire
    }
}

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, io::Write, net::TcpListener, time::Duration};

    use socket2::SockRef;
    use tokio::{io::Interest, net::TcpStream};

    use super::*;
    use crate::http2::frame::{self, PREFACE, SETTINGS};

    #[tokio::test]
    async fn a_turn_ends_after_so_much_work_and_a_failed_write_loses_no_frame_that_has_come() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut client, mut frames) = (listener.accept().unwrap().0, PREFACE.to_vec());
        frame::write(&mut frames, SETTINGS, 0, 0, &[]);
        // A field of 126 bytes goes into the table, and each byte after it stands for it again.
        let field = [&[0x40, 1, b'a', 126][..], &[b'b'; 126]].concat();
        frame::write_block(&mut frames, 1, true, |out| {
            out.extend(field.iter().chain(&[0xbe; 2000]))
        });
        frame::write_block(&mut frames, 3, true, |_| {});
        client.write_all(&frames).unwrap();
        SockRef::from(&client).set_linger(Some(Duration::ZERO)).unwrap();
        drop(client);
        socket.ready(Interest::ERROR).await.unwrap();

        let settings = Settings { is_server: true, streams: 10, head_bytes: 1024 };
        let (mut driver, mut polls) = (Driver::new(Wire::plain(socket), settings), vec![]);
        while polls.last() != Some(&"end") {
            polls.push(match poll_fn(|cx| Poll::Ready(driver.poll(cx))).await {
                Poll::Ready(Ok(_)) => "stream",
                Poll::Pending => "pause",
                Poll::Ready(Err(_)) => "end",
            });
            assert!(polls.len() < 10, "{polls:?}");
        }
        assert_eq!(polls, ["stream", "pause", "stream", "end"]);
    }
}
