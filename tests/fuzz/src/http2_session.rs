//! The frames that a client or a backend might send on one HTTP/2 connection.

use arbitrary::Arbitrary;
use tenbin_http::parsers::{RequestHead, Session, Settings, parse_request, write_request};
use tenbin_site::Scheme;

/// Pieces of header blocks.
const WORDS: [&[u8]; 12] = [
    // GET, http, / and an authority, which goes into the table.
    b"\x82\x86\x84\x41\x01a",
    b"\x83\x86\x84\xbe",
    b"\x88",
    b"\x08\x03103",
    b"\x0f\x0d\x015",
    b"\x0f\x11\x03a=b",
    b"\x00\x02te\x08trailers",
    b"\x00\x04host\x01a",
    b"\x40\x01x\x83\x1c\x64\xff",
    b"\x20",
    b"\x00\x00\x00\x01",
    b"hello",
];

#[derive(Debug, Arbitrary)]
pub enum Frame {
    /// A sound one, on the next stream, with these pieces after its pseudo-header fields.
    Request {
        is_end: bool,
        more: Option<Result<u8, u8>>,
    },
    /// Each piece is a word, or else a byte.
    Any {
        kind: u8,
        flags: u8,
        stream: u8,
        payload: Vec<Result<u8, u8>>,
    },
    Goodbye,
}

#[derive(Debug, Arbitrary)]
pub struct Input {
    is_client: bool,
    frames: Vec<Frame>,
}

fn bytes(pieces: &[Result<u8, u8>]) -> impl Iterator<Item = u8> {
    let pieces = pieces.iter().flat_map(|piece| match piece {
        Ok(index) => WORDS[usize::from(*index) % WORDS.len()],
        Err(byte) => std::slice::from_ref(byte),
    });
    pieces.copied()
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&payload.len().to_be_bytes()[5..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

fn read_http1(text: &[u8]) -> Option<RequestHead> {
    parse_request(text, ([192, 0, 2, 1], 80).into()).expect("a sound head")
}

/// An HTTP/1.1 backend must read it as the same request.
fn check(mut head: RequestHead) {
    head.request.fields.remove("host");
    let (mut sent, mut again) = (vec![], vec![]);
    write_request(&mut sent, &head);
    let mut read = read_http1(&sent).expect("a whole head");
    read.request.fields.remove("host");
    write_request(&mut again, &read);
    assert_eq!((read.bytes, again), (sent.len(), sent));
}

/// Returns how many requests it had.
pub fn run(Input { is_client, frames }: &Input) -> usize {
    let settings = Settings { is_server: !is_client, streams: 8, head_bytes: 200 };
    let (mut session, mut requests, mut next) = (Session::new(settings), 0, (1..).step_by(2));
    let get = read_http1(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").expect("a whole head");
    let preface = (!is_client).then_some(&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..]);
    for start in preface.into_iter().chain([&frame(4, 0, 0, &[])[..]]) {
        session.receive(start).expect("a sound start");
    }
    for one in frames {
        let input = match one {
            Frame::Request { is_end, more } => {
                let id = if *is_client { session.open(&get, Scheme::Http) } else { next.next() };
                let start = WORDS[if *is_client { 2 } else { 0 }].iter().copied();
                let block = Vec::from_iter(start.chain(bytes(more.as_slice())));
                frame(1, 4 | u8::from(*is_end), id.unwrap_or(1), &block)
            }
            Frame::Any { kind, flags, stream, payload } => {
                frame(kind % 11, *flags, (stream % 8).into(), &Vec::from_iter(bytes(payload)))
            }
            Frame::Goodbye => {
                session.say_goodbye();
                continue;
            }
        };
        assert!(!matches!(session.receive(&input[..input.len() - 1]), Ok(Some(_))));
        match session.receive(&input).map(|frame| frame.expect("a whole frame")) {
            Ok((len, opened)) => {
                assert_eq!(len, input.len());
                requests += opened.and_then(|(_, head)| head.ok()).map(check).iter().count();
            }
            Err(code) => {
                session.close(code);
                break;
            }
        }
    }
    requests
}
