//! HTTP/1.1 on one connection, to a client or to a backend.

pub(crate) mod framing;
pub(crate) mod head;

use std::task::{Context, Poll, ready};

use tenbin_route::Fields;
use tokio::net::TcpStream;

use self::framing::{Decoder, Encoder, Step};
use crate::{
    body::{Broken, Sink, Source},
    wire::Wire,
};

/// A connection, with the framing of the body that is coming in and of the one that is going out.
pub(crate) struct Framed {
    pub(crate) wire: Wire,
    pub(crate) decoder: Decoder,
    pub(crate) encoder: Encoder,
    /// How much of the input is the body's.
    available: usize,
    trailers: Option<Box<Fields>>,
    owes_shutdown: bool,
}

impl Framed {
    pub(crate) fn new(wire: Wire) -> Self {
        let (decoder, encoder) = (Decoder::ENDED, Encoder::Plain);
        Self { wire, decoder, encoder, available: 0, trailers: None, owes_shutdown: false }
    }

    /// The input starts with a head of this size, and then its body.
    pub(crate) fn begin_body(&mut self, head_bytes: usize, decoder: Decoder) {
        self.wire.input.consume(head_bytes);
        (self.decoder, self.available, self.trailers) = (decoder, 0, None);
    }

    /// From here on, bytes pass as they are.
    pub(crate) fn switch_to_tunnel(&mut self) {
        self.begin_body(0, Decoder::UntilClose);
        self.encoder = Encoder::UntilClose;
    }

    pub(crate) fn has_read_body(&self) -> bool {
        self.decoder == Decoder::ENDED
    }
}

impl Source for Framed {
    fn poll_data(&mut self, cx: &mut Context) -> Poll<Result<(), Broken>> {
        while self.available == 0 {
            match self.decoder.step(self.wire.input.data()).map_err(Broken::Malformed)? {
                Step::Data(len) => self.available = len,
                Step::Skip(len) => self.wire.input.consume(len),
                Step::Trailers(len, fields) => {
                    self.wire.input.consume(len);
                    self.trailers = Some(fields.into());
                }
                Step::End => break,
                Step::NeedMore => match (ready!(self.wire.poll_fill(cx))?, self.decoder) {
                    (0, Decoder::UntilClose) => self.decoder = Decoder::ENDED,
                    (0, _) => return Poll::Ready(Err(Broken::Closed)),
                    _ => {}
                },
            }
        }
        Poll::Ready(Ok(()))
    }

    fn data(&self) -> &[u8] {
        &self.wire.input.data()[..self.available]
    }

    fn is_last(&self) -> bool {
        self.decoder == Decoder::Length(self.available as u64)
    }

    fn consume(&mut self, len: usize) {
        self.available -= len;
        self.wire.input.consume(len);
        self.decoder.took(len);
    }

    fn trailers(&mut self) -> Option<&mut Fields> {
        self.trailers.as_deref_mut()
    }

    fn unread(&self) -> Option<(&TcpStream, u64)> {
        let Decoder::Length(left) = self.decoder else { return None };
        Some((self.wire.as_plain().filter(|_| self.wire.input.is_empty())?, left))
    }

    fn skip(&mut self, len: usize) {
        self.decoder.took(len);
    }
}

impl Sink for Framed {
    fn poll_write(
        &mut self,
        cx: &mut Context,
        data: &[u8],
        _: bool,
    ) -> Poll<Result<usize, Broken>> {
        let len = ready!(self.wire.poll_room(cx))?.min(data.len());
        self.encoder.write(self.wire.output.vec(), &data[..len]);
        Poll::Ready(Ok(len))
    }

    fn finish(&mut self, trailers: Option<&Fields>) -> Result<(), Broken> {
        match self.encoder {
            Encoder::Plain => {}
            Encoder::Chunked => self.encoder.finish(self.wire.output.vec(), trailers),
            Encoder::UntilClose => self.owes_shutdown = true,
        }
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), Broken>> {
        if self.owes_shutdown {
            ready!(self.wire.poll_shutdown(cx))?;
            self.owes_shutdown = false;
        }
        self.wire.poll_flush(cx).map_err(Into::into)
    }

    fn progress(&self) -> u64 {
        self.wire.sent
    }

    fn unframed(&mut self) -> Option<&mut Wire> {
        (self.encoder == Encoder::Plain && self.wire.as_plain().is_some()).then_some(&mut self.wire)
    }
}
