//! The server ID in a QUIC packet. It needs only what no version changes (RFC 8999), and the
//! plaintext form of draft-ietf-quic-load-balancers: a first byte, the server ID, and a nonce.

use super::{read, write};

const LONG_HEADER: u8 = 0x80;
/// After a long header's flags and version.
const ID_LENGTH_AT: usize = 5;
/// In a connection ID's first byte: the server had no ID to put in.
const UNROUTABLE: u8 = 0xe0;

#[inline(always)]
pub(crate) fn has_long_header(datagram: &[u8]) -> bool {
    datagram.first().is_some_and(|flags| flags & LONG_HEADER != 0)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ServerId(u128);

impl ServerId {
    /// No packet has it, since an ID has at most 15 bytes.
    pub(crate) const NONE: Self = Self(u128::MAX);

    pub(crate) fn new(id: tenbin_slice::ServerId) -> Self {
        Self(u128::from_le_bytes(padded(id.as_bytes())))
    }

    /// That of the destination connection ID, if it has one of `len` bytes.
    #[inline(always)]
    pub(crate) fn in_packet(datagram: &[u8], len: u8) -> Option<Self> {
        let mut id = datagram.get(1..)?;
        if has_long_header(datagram) {
            let (&id_len, rest) = datagram.get(ID_LENGTH_AT..)?.split_first()?;
            id = rest.get(..id_len.into())?;
        }
        (id.len() > len.into()).then_some(())?;
        let bytes @ [first, ..] = read(id, 0).unwrap_or_else(|| padded(id));
        let mask = (1 << (8 * (len % 16))) - 1;
        (first & UNROUTABLE != UNROUTABLE).then_some(Self(u128::from_le_bytes(bytes) >> 8 & mask))
    }
}

#[cold]
fn padded(short: &[u8]) -> [u8; 16] {
    let mut bytes = [0; 16];
    write(&mut bytes, 0, short);
    bytes
}
