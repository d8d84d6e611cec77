//! Where an HTTP/1.1 body ends (RFC 9112, 6 and 7). Nothing of one side's framing reaches the other.

use std::io::Write;

use tenbin_route::Fields;

use super::head::{MOST_FIELDS, fields};
use crate::message::Length;

/// With its extensions, which are dropped.
const SIZE_LINE_BYTES: usize = 1024;
const TRAILER_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoder {
    /// So much is left.
    Length(u64),
    UntilClose,
    ChunkSize,
    ChunkData(u64),
    ChunkEnd,
    Trailers,
}

#[derive(Debug)]
pub enum Step {
    /// The input starts with this much of the body. Say how much was [taken](Decoder::took).
    Data(usize),
    /// Drop this much of the input, which was framing.
    Skip(usize),
    /// The same, and these came with it.
    Trailers(usize, Fields),
    NeedMore,
    End,
}

impl Decoder {
    pub const ENDED: Self = Self::Length(0);

    /// A body of unknown length is taken to be chunked.
    pub fn new(length: Length) -> Self {
        if length.is_empty {
            Self::ENDED
        } else {
            length.declared.map_or(Self::ChunkSize, Self::Length)
        }
    }

    pub fn step(&mut self, input: &[u8]) -> Result<Step, &'static str> {
        Ok(match *self {
            Self::ENDED => Step::End,
            _ if input.is_empty() => Step::NeedMore,
            Self::UntilClose => Step::Data(input.len()),
            Self::Length(left) | Self::ChunkData(left) => {
                Step::Data(usize::try_from(left).map_or(input.len(), |left| left.min(input.len())))
            }
            Self::ChunkSize => {
                let start = &input[..input.len().min(SIZE_LINE_BYTES)];
                let Some(end) = start.iter().position(|&byte| byte == b'\n') else {
                    let may_end = start.len() < SIZE_LINE_BYTES;
                    return may_end.then_some(Step::NeedMore).ok_or(BAD_SIZE);
                };
                *self = match chunk_size(&input[..end]).ok_or(BAD_SIZE)? {
                    0 => Self::Trailers,
                    size => Self::ChunkData(size),
                };
                Step::Skip(end + 1)
            }
            Self::ChunkEnd if input == b"\r" => Step::NeedMore,
            Self::ChunkEnd | Self::Trailers if input.starts_with(b"\r\n") => {
                *self = if *self == Self::ChunkEnd { Self::ChunkSize } else { Self::ENDED };
                Step::Skip(2)
            }
            Self::ChunkEnd => return Err("a chunk is longer than its size"),
            Self::Trailers => {
                let step = trailers(input).ok_or("the trailers are malformed or too large")?;
                if let Step::Trailers(..) = step {
                    *self = Self::ENDED;
                }
                step
            }
        })
    }

    pub fn took(&mut self, len: usize) {
        match self {
            Self::ChunkData(left) if *left == len as u64 => *self = Self::ChunkEnd,
            Self::Length(left) | Self::ChunkData(left) => *left -= len as u64,
            _ => {}
        }
    }
}

const BAD_SIZE: &str = "a chunk's size is malformed";

/// Of a line without its LF. Parsers disagree on bare CRs and LFs, so none is let through.
fn chunk_size(line: &[u8]) -> Option<u64> {
    let line = line.strip_suffix(b"\r")?;
    let (digits, rest) = line.split_at(line.iter().take_while(|b| b.is_ascii_hexdigit()).count());
    let is_text = rest.iter().all(|&byte| byte == b'\t' || !byte.is_ascii_control());
    let is_extension = matches!(rest.trim_ascii_start().first(), None | Some(b';'));
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().filter(|_| is_text && is_extension)
}

fn trailers(input: &[u8]) -> Option<Step> {
    let (start, mut room) =
        (&input[..input.len().min(TRAILER_BYTES)], [httparse::EMPTY_HEADER; MOST_FIELDS]);
    match httparse::parse_headers(start, &mut room).ok()? {
        httparse::Status::Partial => (start.len() < TRAILER_BYTES).then_some(Step::NeedMore),
        httparse::Status::Complete((len, headers)) => {
            let mut lines = input[..len].split_inclusive(|&byte| byte == b'\n');
            lines
                .all(|line| line.ends_with(b"\r\n"))
                .then(|| Step::Trailers(len, fields(headers, len)))
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoder {
    /// The head has the length, to which the source keeps.
    Plain,
    Chunked,
    UntilClose,
}

impl Encoder {
    pub fn write(self, out: &mut Vec<u8>, data: &[u8]) {
        if self == Self::Chunked {
            let _ = write!(out, "{:x}\r\n", data.len());
            out.extend_from_slice(data);
            out.extend_from_slice(b"\r\n");
        } else {
            out.extend_from_slice(data);
        }
    }

    /// Only chunks can be followed by trailers.
    pub fn finish(self, out: &mut Vec<u8>, trailers: Option<&Fields>) {
        if self == Self::Chunked {
            out.extend_from_slice(b"0\r\n");
            trailers.inspect(|trailers| trailers.write(out));
            out.extend_from_slice(b"\r\n");
        }
    }
}
