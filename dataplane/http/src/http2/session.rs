//! One connection's protocol, in either role, with no I/O.

use tenbin_site::Scheme;

use super::{
    STREAM_WINDOW,
    frame::{self, Code, Frame, MOST, PREFACE},
    head::{Block, encode_request},
    hpack::Decoder,
    state::{Reset, State},
    streams::Streams,
    window::DEFAULT_WINDOW,
};
use crate::{failure::Failure, message::RequestHead};

/// Of one header block. Far more than the largest head needs.
const MOST_FRAGMENTS: usize = 64;
/// Streams that were reset, and whose tasks have not even heard of it, beyond the limit on streams.
const SPARE_RESETS: usize = 100;
const GOODBYE: &[u8] = b"good bye";

#[derive(Clone, Copy)]
pub struct Settings {
    pub is_server: bool,
    /// At once.
    pub streams: u32,
    pub head_bytes: usize,
}

/// A stream that a client has opened, with its request.
type Opened = (u32, Result<RequestHead, Failure>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Preface,
    Settings,
    Open,
    /// We have sent a first GOAWAY. Streams that are on their way are still taken.
    Leaving,
    /// No stream is opened.
    Draining,
    Closed,
}

/// A header block that goes on in the next frame.
struct Partial {
    id: u32,
    is_end: bool,
    bytes: Vec<u8>,
    fragments: usize,
}

pub struct Session {
    settings: Settings,
    phase: Phase,
    pub(super) streams: Streams,
    decoder: Decoder,
    partial: Option<Partial>,
    /// The highest that the client has used.
    last_id: u32,
    /// The highest that we have taken.
    last_taken: u32,
    peer_streams: u32,
    /// Of header blocks, once unpacked. The driver takes it as a measure of work.
    pub(super) decoded_bytes: usize,
}

impl Session {
    pub fn new(settings: Settings) -> Self {
        // Every stream's window fits, so one that is held up holds up no other.
        let window = settings.streams * STREAM_WINDOW;
        let mut streams = Streams::new(window);
        let (phase, own) = if settings.is_server {
            (Phase::Preface, (frame::MAX_CONCURRENT_STREAMS, settings.streams))
        } else {
            streams.output.bytes().extend_from_slice(PREFACE);
            (Phase::Settings, (frame::ENABLE_PUSH, 0))
        };
        let pairs = [own, (frame::INITIAL_WINDOW_SIZE, STREAM_WINDOW)];
        let payload =
            pairs.map(|(name, value)| [&name.to_be_bytes()[..], &value.to_be_bytes()].concat());
        streams.output.frame(frame::SETTINGS, 0, 0, &payload.concat());
        streams.output.window_update(0, Some(window - DEFAULT_WINDOW));
        let (decoder, peer_streams) = (Decoder::default(), u32::MAX);
        Self {
            settings,
            phase,
            streams,
            decoder,
            partial: None,
            last_id: 0,
            last_taken: 0,
            peer_streams,
            decoded_bytes: 0,
        }
    }

    /// Takes one frame, if a whole one has come, and says how long it was. After an error,
    /// [close](Self::close) with it.
    pub fn receive(&mut self, input: &[u8]) -> Result<Option<(usize, Option<Opened>)>, Code> {
        if self.phase == Phase::Preface {
            let Some(start) = input.get(..PREFACE.len()) else { return Ok(None) };
            self.phase = Phase::Settings;
            return (start == PREFACE)
                .then_some(Some((start.len(), None)))
                .ok_or(Code::PROTOCOL_ERROR);
        }
        let Some((frame, id, len)) = frame::parse(input)? else { return Ok(None) };
        let is_idle = id > self.last_id || id.is_multiple_of(2);
        match (frame, self.partial.take()) {
            (Frame::Continuation { fragment, is_whole }, Some(partial)) if partial.id == id => {
                return Ok(Some((len, self.receive_fragment(partial, fragment, is_whole)?)));
            }
            (Frame::Continuation { .. }, _) | (_, Some(_)) => return Err(Code::PROTOCOL_ERROR),
            (Frame::Settings(settings), _) => self.receive_settings(settings)?,
            _ if self.phase == Phase::Settings => return Err(Code::PROTOCOL_ERROR),
            (Frame::Headers { fragment, is_end, is_whole }, _) => {
                let partial = Partial { id, is_end, bytes: vec![], fragments: 0 };
                return Ok(Some((len, self.receive_fragment(partial, fragment, is_whole)?)));
            }
            (Frame::Data { .. } | Frame::Reset(_) | Frame::WindowUpdate(_), _)
                if id > 0 && is_idle =>
            {
                return Err(Code::PROTOCOL_ERROR);
            }
            (Frame::Data { data, cost, is_end }, _) => {
                self.streams.receive_data(id, data, cost, is_end)?
            }
            (Frame::Reset(Code::REFUSED_STREAM), _) => self.streams.reset(id, Reset::Refused, None),
            (Frame::Reset(_), _) => self.streams.reset(id, Reset::Stream, None),
            (Frame::WindowUpdate(bytes), _) => self.streams.receive_window_update(id, bytes)?,
            (Frame::Ping { payload, is_ack: false }, _) => {
                self.streams.output.frame(frame::PING, frame::ACK, 0, payload);
            }
            (Frame::Ping { payload: GOODBYE, .. }, _) if self.phase == Phase::Leaving => {
                self.streams.output.go_away(self.last_taken, Code::NO_ERROR);
                self.phase = Phase::Draining;
            }
            (Frame::GoAway(last_id), _) => {
                self.phase = self.phase.max(Phase::Draining);
                if !self.settings.is_server {
                    self.streams.reset_after(last_id, Reset::Refused);
                }
            }
            (Frame::Ping { .. } | Frame::Ignored, _) => {}
        }
        Ok(Some((len, None)))
    }

    fn receive_settings(&mut self, settings: &[[u8; 6]]) -> Result<(), Code> {
        let mut window = None;
        for setting in settings {
            match frame::setting(*setting) {
                (frame::HEADER_TABLE_SIZE, _) => self.streams.output.has_no_table = false,
                (frame::MAX_CONCURRENT_STREAMS, most) => self.peer_streams = most,
                (frame::INITIAL_WINDOW_SIZE, bytes @ ..=MOST) => window = Some(bytes),
                (frame::INITIAL_WINDOW_SIZE, _) => return Err(Code::FLOW_CONTROL_ERROR),
                (frame::ENABLE_PUSH, 2..) | (frame::MAX_FRAME_SIZE, ..0x4000 | 0x100_0000..) => {
                    return Err(Code::PROTOCOL_ERROR);
                }
                _ => {}
            }
        }
        window.into_iter().for_each(|bytes| self.streams.set_initial_send_window(bytes));
        self.streams.output.frame(frame::SETTINGS, frame::ACK, 0, &[]);
        self.phase = self.phase.max(Phase::Open);
        Ok(())
    }

    fn receive_fragment(
        &mut self,
        mut partial: Partial,
        fragment: &[u8],
        is_whole: bool,
    ) -> Result<Option<Opened>, Code> {
        let Partial { id, is_end, .. } = partial;
        if is_whole && partial.fragments == 0 {
            return self.receive_block(id, fragment, is_end);
        }
        partial.bytes.extend_from_slice(fragment);
        partial.fragments += 1;
        // Within this, a head that is too large can still be told so.
        if partial.fragments > MOST_FRAGMENTS
            || partial.bytes.len() > 4 * self.settings.head_bytes + frame::PAYLOAD_BYTES
        {
            return Err(Code::ENHANCE_YOUR_CALM);
        }
        if is_whole {
            return self.receive_block(id, &partial.bytes, is_end);
        }
        self.partial = Some(partial);
        Ok(None)
    }

    fn receive_block(
        &mut self,
        id: u32,
        block: &[u8],
        is_end: bool,
    ) -> Result<Option<Opened>, Code> {
        // Even one that is dropped may have changed the table.
        let block = Block::decode(&mut self.decoder, block, self.settings.head_bytes)?;
        self.decoded_bytes += block.bytes;
        let (is_server, is_new) = (self.settings.is_server, id > self.last_id);
        match self.streams.live(id) {
            Some(state) => {
                if let Err(code) = state.receive_block(block, is_end) {
                    self.streams.reset(id, Reset::Malformed, Some(code));
                }
                Ok(None)
            }
            None if id.is_multiple_of(2) => Err(Code::PROTOCOL_ERROR),
            None if is_server && is_new => self.take_stream(id, block, is_end),
            None if is_new || is_server && block.has_pseudo_fields() => Err(Code::PROTOCOL_ERROR),
            None => Ok(None),
        }
    }

    fn take_stream(&mut self, id: u32, block: Block, is_end: bool) -> Result<Option<Opened>, Code> {
        let (most, streams) = (self.settings.streams as usize, &mut self.streams);
        self.last_id = id;
        if streams.resets > most + SPARE_RESETS {
            return Err(Code::ENHANCE_YOUR_CALM);
        }
        if streams.all.len() - streams.resets >= most || self.phase > Phase::Leaving {
            streams.output.reset(id, Code::REFUSED_STREAM);
            return Ok(None);
        }
        let (head, mut state) = (block.into_request(is_end), State::new(true));
        state.left = head.as_ref().ok().and_then(|head| head.length.declared);
        (state.has_received_end, self.last_taken) = (is_end, id);
        streams.all.insert(id, state);
        Ok(Some((id, head)))
    }

    /// Whether the peer has sent its settings, or never will.
    pub(crate) fn has_begun(&self) -> bool {
        self.phase >= Phase::Open
    }

    /// How many streams a client may have in all.
    pub(crate) fn stream_limit(&self) -> usize {
        let is_usable =
            self.phase == Phase::Open && self.last_id < MOST && !self.streams.output.is_backed_up();
        if is_usable { self.settings.streams.min(self.peer_streams) as usize } else { 0 }
    }

    /// A client's next stream.
    pub fn open(&mut self, head: &RequestHead, scheme: Scheme) -> Option<u32> {
        if self.streams.all.len() >= self.stream_limit() {
            return None;
        }
        let (id, mut state) = ((self.last_id + 1) | 1, State::new(false));
        (state.asked, state.has_sent_end) =
            (Some(head.request.method.clone()), head.length.is_empty);
        self.streams
            .output
            .block(id, head.length.is_empty, |out| encode_request(out, head, scheme));
        self.streams.all.insert(id, state);
        self.last_id = id;
        Some(id)
    }

    /// A server's graceful end (RFC 9113, 6.8). The answer to the PING comes after any stream that
    /// the client opened before it heard.
    pub fn say_goodbye(&mut self) {
        if self.phase == Phase::Open {
            self.streams.output.go_away(MOST, Code::NO_ERROR);
            self.streams.output.frame(frame::PING, 0, 0, GOODBYE);
            self.phase = Phase::Leaving;
        }
    }

    pub fn close(&mut self, code: Code) {
        if std::mem::replace(&mut self.phase, Phase::Closed) != Phase::Closed {
            let why = if code == Code::NO_ERROR { Reset::Closed } else { Reset::Malformed };
            self.streams.reset_after(0, why);
            self.streams.output.go_away(self.last_taken, code);
        }
    }

    /// Nothing more will be written to the output.
    pub(super) fn is_over(&self) -> bool {
        self.phase == Phase::Closed || self.phase == Phase::Draining && self.streams.all.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http1::head::parse_request;

    #[test]
    fn a_backend_that_reads_nothing_is_given_no_more_heads() {
        let mut session =
            Session::new(Settings { is_server: false, streams: 10, head_bytes: 1024 });
        let mut settings = vec![];
        frame::write(&mut settings, frame::SETTINGS, 0, 0, &[]);
        session.receive(&settings).unwrap();
        let text = format!("GET / HTTP/1.1\r\nHost: a\r\nb: {}\r\n\r\n", "c".repeat(10_000));
        let head = parse_request(text.as_bytes(), ([0; 4], 0).into()).unwrap().unwrap();
        // Each client gives up, so the limit on streams is never reached.
        let give_up = |session: &mut Session| {
            session.open(&head, Scheme::Http).map(|id| session.streams.remove(id)).is_some()
        };
        assert_eq!((0..100).filter(|_| give_up(&mut session)).count(), 27);
        session.streams.output.buffer.clear();
        assert!(give_up(&mut session));
    }

    #[test]
    fn a_head_after_the_streams_end_resets_it_as_closed() {
        let mut session = Session::new(Settings { is_server: true, streams: 10, head_bytes: 1024 });
        session.receive(PREFACE).unwrap();
        // GET http://a/, with END_STREAM and END_HEADERS.
        let get = (1, 5, 1, &b"\x82\x86\x84\x01\x01a"[..]);
        for (kind, flags, id, payload) in [(frame::SETTINGS, 0, 0, &[][..]), get, get] {
            let mut input = vec![];
            frame::write(&mut input, kind, flags, id, payload);
            session.receive(&input).unwrap();
        }
        assert!(session.streams.output.buffer.data().ends_with(b"\x03\0\0\0\0\x01\0\0\0\x05"));
    }
}
