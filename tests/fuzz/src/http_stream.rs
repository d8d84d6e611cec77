//! What a client or a backend might send on one HTTP/1.1 connection.

use arbitrary::Arbitrary;
use tenbin_http::parsers::{
    Decoder, RequestHead, Step, parse_request, parse_response, write_request,
};
use tenbin_route::{Fields, forwarded::clean_trailers};

const WORDS: [&str; 28] = [
    "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
    "POST /a HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\n",
    "POST /b HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n",
    "HTTP/1.1 200 OK\r\n",
    "GET ",
    "/",
    "http://a:1",
    " HTTP/1.1\r\n",
    " HTTP/1.0\r\n",
    "Host: a\r\n",
    "Content-Length: ",
    "Transfer-Encoding: ",
    "Connection: ",
    "Upgrade: ",
    "chunked",
    "upgrade",
    "5\r\nhello\r\n",
    "0\r\n\r\n",
    "hello",
    "0",
    "5",
    "ffffffffffffffff",
    "\r\n",
    "\r",
    "\n",
    " ",
    ",",
    ";",
];

#[derive(Debug, Arbitrary)]
pub enum Piece {
    Word(u8),
    /// The whole requests, so that random input has some.
    Request(u8),
    Byte(u8),
}

#[derive(Debug, Arbitrary)]
pub struct Input {
    /// How many bytes come at once.
    cut: u8,
    pieces: Vec<Piece>,
}

struct Whole {
    head: RequestHead,
    body: Vec<u8>,
    trailers: Fields,
}

/// The bytes of a connection, of which only some have come.
struct Reader<'a> {
    rest: &'a [u8],
    come: usize,
    cut: usize,
}

impl Reader<'_> {
    fn data(&self) -> &[u8] {
        &self.rest[..self.come]
    }

    fn more(&mut self) -> Option<()> {
        (self.come < self.rest.len()).then(|| self.come = self.rest.len().min(self.come + self.cut))
    }

    fn consume(&mut self, len: usize) {
        (self.rest, self.come) = (&self.rest[len..], self.come - len);
    }

    fn body(&mut self, mut decoder: Decoder) -> Option<(Vec<u8>, Fields)> {
        let (mut body, mut trailers) = (vec![], Fields::default());
        loop {
            match decoder.step(self.data()).ok()? {
                Step::Data(len) => {
                    body.extend(&self.data()[..len]);
                    decoder.took(len);
                    self.consume(len);
                }
                Step::Skip(len) => self.consume(len),
                Step::Trailers(len, fields) => {
                    trailers = fields;
                    self.consume(len);
                }
                Step::NeedMore => self.more()?,
                Step::End => return Some((body, trailers)),
            }
        }
    }

    fn request(&mut self) -> Option<Whole> {
        let mut head = loop {
            match parse_request(self.data(), ([192, 0, 2, 1], 80).into()).ok()? {
                Some(head) => break head,
                None => self.more()?,
            }
        };
        self.consume(head.bytes);
        let (body, mut trailers) = self.body(Decoder::new(head.length))?;
        head.request.fields.remove("host");
        clean_trailers(&mut trailers);
        Some(Whole { head, body, trailers })
    }
}

/// Each request as a backend would be sent it, and how many bytes were left unread.
fn forwarded(bytes: &[u8], cut: usize) -> (Vec<Vec<u8>>, usize) {
    let (mut reader, mut all, mut left) =
        (Reader { rest: bytes, come: 0, cut }, vec![], bytes.len());
    while let Some(Whole { head, body, trailers }) = reader.request() {
        let mut out = vec![];
        let encoder = write_request(&mut out, &head);
        body.chunks(7).for_each(|piece| encoder.write(&mut out, piece));
        encoder.finish(&mut out, Some(&trailers));
        all.push(out);
        left = reader.rest.len();
    }
    (all, left)
}

/// Returns how many requests it had.
pub fn run(Input { cut, pieces }: &Input) -> usize {
    let word = |index: usize| WORDS[index % WORDS.len()].as_bytes();
    let bytes = pieces.iter().flat_map(|piece| match piece {
        Piece::Word(index) => word(usize::from(*index)),
        Piece::Request(index) => word(usize::from(index % 3)),
        Piece::Byte(byte) => std::slice::from_ref(byte),
    });
    let (bytes, cut) = (Vec::from_iter(bytes.copied()), usize::from(*cut).max(1));

    let (requests, left) = forwarded(&bytes, bytes.len());
    assert_eq!(forwarded(&bytes, cut), (requests.clone(), left), "it depends on how it is cut");
    for request in &requests {
        assert_eq!(
            forwarded(request, cut),
            (vec![request.clone()], 0),
            "it reads as something else"
        );
    }
    if let Ok(Some((_, len, decoder))) = parse_response(&bytes, &"GET".parse().expect("a method")) {
        let body =
            |cut| Reader { rest: &bytes[len..], come: 0, cut }.body(decoder).map(|body| body.0);
        assert_eq!(body(cut), body(bytes.len()));
    }
    requests.len()
}
