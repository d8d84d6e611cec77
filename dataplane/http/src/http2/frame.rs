//! Frames (RFC 9113, 4 and 6), with every check that needs no state.

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// The protocol's default, which is neither raised nor passed.
pub(super) const PAYLOAD_BYTES: usize = 16 << 10;
const HEADER_BYTES: usize = 9;
/// Of a window, and of a stream's number.
pub(super) const MOST: u32 = (1 << 31) - 1;

pub(super) const DATA: u8 = 0;
pub(super) const HEADERS: u8 = 1;
const PRIORITY: u8 = 2;
pub(super) const RST_STREAM: u8 = 3;
pub(super) const SETTINGS: u8 = 4;
const PUSH_PROMISE: u8 = 5;
pub(super) const PING: u8 = 6;
pub(super) const GOAWAY: u8 = 7;
pub(super) const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;

pub(super) const END_STREAM: u8 = 1;
pub(super) const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const HAS_PRIORITY: u8 = 0x20;

pub(super) const HEADER_TABLE_SIZE: u16 = 1;
pub(super) const ENABLE_PUSH: u16 = 2;
pub(super) const MAX_CONCURRENT_STREAMS: u16 = 3;
pub(super) const INITIAL_WINDOW_SIZE: u16 = 4;
pub(super) const MAX_FRAME_SIZE: u16 = 5;

/// An error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub(super) u32);

impl Code {
    pub(crate) const NO_ERROR: Self = Self(0);
    pub(super) const PROTOCOL_ERROR: Self = Self(1);
    pub(crate) const INTERNAL_ERROR: Self = Self(2);
    pub(super) const FLOW_CONTROL_ERROR: Self = Self(3);
    pub(super) const STREAM_CLOSED: Self = Self(5);
    pub(super) const FRAME_SIZE_ERROR: Self = Self(6);
    pub(super) const REFUSED_STREAM: Self = Self(7);
    pub(super) const CANCEL: Self = Self(8);
    pub(super) const COMPRESSION_ERROR: Self = Self(9);
    pub(crate) const ENHANCE_YOUR_CALM: Self = Self(11);
}

pub(super) enum Frame<'a> {
    /// `cost` is what it takes of a window, padding and all.
    Data {
        data: &'a [u8],
        cost: usize,
        is_end: bool,
    },
    Headers {
        fragment: &'a [u8],
        is_end: bool,
        is_whole: bool,
    },
    Continuation {
        fragment: &'a [u8],
        is_whole: bool,
    },
    Reset(Code),
    Settings(&'a [[u8; 6]]),
    Ping {
        payload: &'a [u8],
        is_ack: bool,
    },
    /// With the last stream that may have been processed.
    GoAway(u32),
    WindowUpdate(u32),
    Ignored,
}

fn number(bytes: &[u8]) -> u32 {
    bytes.iter().take(4).fold(0, |number, &byte| number << 8 | u32::from(byte))
}

fn unpadded(payload: &[u8], flags: u8) -> Result<&[u8], Code> {
    if flags & PADDED == 0 {
        return Ok(payload);
    }
    let (&padding, rest) = payload.split_first().ok_or(Code::FRAME_SIZE_ERROR)?;
    Ok(&rest[..rest.len().checked_sub(padding.into()).ok_or(Code::PROTOCOL_ERROR)?])
}

/// With its stream and its size, once the whole of it has come. An error is the connection's.
pub(super) fn parse(input: &[u8]) -> Result<Option<(Frame<'_>, u32, usize)>, Code> {
    let Some((header, rest)) = input.split_first_chunk::<HEADER_BYTES>() else { return Ok(None) };
    let (len, kind, flags, id) =
        (number(&header[..3]) as usize, header[3], header[4], number(&header[5..]) & MOST);
    if len > PAYLOAD_BYTES {
        return Err(Code::FRAME_SIZE_ERROR);
    }
    let Some(payload) = rest.get(..len) else { return Ok(None) };
    let (is_end, is_whole) = (flags & END_STREAM != 0, flags & END_HEADERS != 0);
    let frame = match (kind, id, len) {
        (DATA | HEADERS | PRIORITY | RST_STREAM | CONTINUATION, 0, _)
        | (SETTINGS | PING | GOAWAY, 1.., _)
        | (PUSH_PROMISE, ..) => return Err(Code::PROTOCOL_ERROR),
        (DATA, ..) => Frame::Data { data: unpadded(payload, flags)?, cost: len, is_end },
        (HEADERS, ..) => {
            let fragment =
                unpadded(payload, flags)?.get(if flags & HAS_PRIORITY == 0 { 0.. } else { 5.. });
            Frame::Headers { fragment: fragment.ok_or(Code::FRAME_SIZE_ERROR)?, is_end, is_whole }
        }
        (CONTINUATION, ..) => Frame::Continuation { fragment: payload, is_whole },
        (RST_STREAM, _, 4) => Frame::Reset(Code(number(payload))),
        (SETTINGS, ..) if flags & ACK == 0 && len % 6 == 0 => {
            Frame::Settings(payload.as_chunks().0)
        }
        (PING, _, 8) => Frame::Ping { payload, is_ack: flags & ACK != 0 },
        (GOAWAY, _, 8..) => Frame::GoAway(number(payload) & MOST),
        (WINDOW_UPDATE, _, 4) => Frame::WindowUpdate(number(payload) & MOST),
        (SETTINGS, _, 0) | (PRIORITY, _, 5) | (10.., ..) => Frame::Ignored,
        _ => return Err(Code::FRAME_SIZE_ERROR),
    };
    Ok(Some((frame, id, HEADER_BYTES + len)))
}

pub(super) fn setting([high, low, value @ ..]: [u8; 6]) -> (u16, u32) {
    (u16::from_be_bytes([high, low]), u32::from_be_bytes(value))
}

fn header(kind: u8, flags: u8, id: u32, len: usize) -> [u8; HEADER_BYTES] {
    let ([.., high, middle, low], [a, b, c, d]) = (len.to_be_bytes(), id.to_be_bytes());
    [high, middle, low, kind, flags, a, b, c, d]
}

pub(super) fn write(out: &mut Vec<u8>, kind: u8, flags: u8, id: u32, payload: &[u8]) {
    out.extend_from_slice(&header(kind, flags, id, payload.len()));
    out.extend_from_slice(payload);
}

/// `encode` adds the block, which is cut into as many frames as it needs.
pub(super) fn write_block(
    out: &mut Vec<u8>,
    id: u32,
    is_end: bool,
    encode: impl FnOnce(&mut Vec<u8>),
) {
    let (start, block) = (out.len(), out.len() + HEADER_BYTES);
    out.resize(block, 0);
    encode(out);
    let len = (out.len() - block).min(PAYLOAD_BYTES);
    let rest = out.split_off(block + len);
    let whole = |is_last| if is_last { END_HEADERS } else { 0 };
    out[start..block].copy_from_slice(&header(
        HEADERS,
        u8::from(is_end) | whole(rest.is_empty()),
        id,
        len,
    ));
    let mut fragments = rest.chunks(PAYLOAD_BYTES);
    while let Some(fragment) = fragments.next() {
        write(out, CONTINUATION, whole(fragments.len() == 0), id, fragment);
    }
}
