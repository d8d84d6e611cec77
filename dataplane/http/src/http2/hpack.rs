//! HPACK (RFC 7541). What is sent uses only the static table, as HAProxy's and nginx's does, so no
//! header can be guessed from the size of another's.

use std::collections::VecDeque;

use super::huffman;

/// The protocol's default, which is never changed.
const TABLE_BYTES: usize = 4096;
/// What each field counts for, beyond its name and value.
pub(super) const OVERHEAD: usize = 32;
/// It starts a block, and shrinks the peer's copy of our table to nothing.
pub(super) const NO_TABLE: u8 = 0x20;

#[rustfmt::skip]
static STATIC: [(&str, &str); 61] = [
    (":authority", ""), (":method", "GET"), (":method", "POST"), (":path", "/"),
    (":path", "/index.html"), (":scheme", "http"), (":scheme", "https"), (":status", "200"),
    (":status", "204"), (":status", "206"), (":status", "304"), (":status", "400"),
    (":status", "404"), (":status", "500"), ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"), ("accept-language", ""), ("accept-ranges", ""),
    ("accept", ""), ("access-control-allow-origin", ""), ("age", ""), ("allow", ""),
    ("authorization", ""), ("cache-control", ""), ("content-disposition", ""),
    ("content-encoding", ""), ("content-language", ""), ("content-length", ""),
    ("content-location", ""), ("content-range", ""), ("content-type", ""), ("cookie", ""),
    ("date", ""), ("etag", ""), ("expect", ""), ("expires", ""), ("from", ""), ("host", ""),
    ("if-match", ""), ("if-modified-since", ""), ("if-none-match", ""), ("if-range", ""),
    ("if-unmodified-since", ""), ("last-modified", ""), ("link", ""), ("location", ""),
    ("max-forwards", ""), ("proxy-authenticate", ""), ("proxy-authorization", ""), ("range", ""),
    ("referer", ""), ("refresh", ""), ("retry-after", ""), ("server", ""), ("set-cookie", ""),
    ("strict-transport-security", ""), ("transfer-encoding", ""), ("user-agent", ""), ("vary", ""),
    ("via", ""), ("www-authenticate", ""),
];

/// After the `flags` in the first byte, it starts in the bits of `mask`.
fn write_integer(out: &mut Vec<u8>, flags: u8, mask: u8, number: usize) {
    let Some(mut rest) = number.checked_sub(mask.into()) else {
        return out.push(flags | number.to_le_bytes()[0]);
    };
    out.push(flags | mask);
    while rest >= 0x80 {
        out.push(rest.to_le_bytes()[0] | 0x80);
        rest >>= 7;
    }
    out.push(rest.to_le_bytes()[0]);
}

fn write_string(out: &mut Vec<u8>, text: &[u8]) {
    write_integer(out, 0, 0x7f, text.len());
    out.extend_from_slice(text);
}

pub(super) fn encode(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    let has_name = |known: &str| {
        known.len() == name.len()
            && known.as_bytes().first() == name.first()
            && known.as_bytes() == name
    };
    match STATIC.iter().position(|(known, _)| has_name(known)) {
        Some(place) if STATIC[place].1.as_bytes() == value => {
            return write_integer(out, 0x80, 0x7f, place + 1);
        }
        Some(place) => write_integer(out, 0, 0x0f, place + 1),
        None => {
            out.push(0);
            write_string(out, name);
        }
    }
    write_string(out, value);
}

fn read_integer(input: &mut &[u8], mask: u8) -> Option<usize> {
    let mut number = usize::from(input.split_off_first()? & mask);
    if number < mask.into() {
        return Some(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = input.split_off_first()?;
        number += usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(number);
        }
    }
    None
}

fn read_string(input: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    let is_coded = input.first()? & 0x80 != 0;
    let len = read_integer(input, 0x7f)?;
    let text = input.split_off(..len)?;
    if is_coded {
        return huffman::decode(text, out);
    }
    out.extend_from_slice(text);
    Some(())
}

pub(super) struct Decoder {
    /// The newest first. Each is a name and a value, with the name's length.
    table: VecDeque<(Box<[u8]>, usize)>,
    bytes: usize,
    capacity: usize,
}

impl Default for Decoder {
    fn default() -> Self {
        Self { table: VecDeque::new(), bytes: 0, capacity: TABLE_BYTES }
    }
}

impl Decoder {
    fn entry(&self, index: usize) -> Option<(&[u8], &[u8])> {
        let place = index.checked_sub(1)?;
        match STATIC.get(place) {
            Some((name, value)) => Some((name.as_bytes(), value.as_bytes())),
            None => self.table.get(place - STATIC.len()).map(|(both, len)| both.split_at(*len)),
        }
    }

    fn evict(&mut self) {
        while self.bytes > self.capacity
            && let Some((oldest, _)) = self.table.pop_back()
        {
            self.bytes -= oldest.len() + OVERHEAD;
        }
    }

    /// Gives each field to `take`. After `None`, from either, the connection can't go on.
    pub(super) fn decode(
        &mut self,
        mut block: &[u8],
        mut take: impl FnMut(&[u8], &[u8]) -> Option<()>,
    ) -> Option<()> {
        let (input, mut both) = (&mut block, vec![]);
        while let Some(0x20..0x40) = input.first() {
            self.capacity = read_integer(input, 0x1f).filter(|&bytes| bytes <= TABLE_BYTES)?;
            self.evict();
        }
        while let Some(&first) = input.first() {
            let (mask, is_kept) = match first {
                0x80.. => {
                    let (name, value) = self.entry(read_integer(input, 0x7f)?)?;
                    take(name, value)?;
                    continue;
                }
                0x40.. => (0x3f, true),
                0x20.. => return None,
                _ => (0x0f, false),
            };
            both.clear();
            both.reserve(128);
            match read_integer(input, mask)? {
                0 => read_string(input, &mut both)?,
                index => both.extend_from_slice(self.entry(index)?.0),
            }
            let name_len = both.len();
            read_string(input, &mut both)?;
            take(&both[..name_len], &both[name_len..])?;
            if is_kept {
                self.bytes += both.len() + OVERHEAD;
                self.table.push_front((both[..].into(), name_len));
                self.evict();
            }
        }
        Some(())
    }
}
