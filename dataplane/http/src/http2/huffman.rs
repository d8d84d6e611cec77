//! Reads HPACK's Huffman code (RFC 7541, appendix B).

/// The bytes that have codes of each length. The code is canonical: counting up through this list,
/// and adding zeros where the length grows, gives each its own.
#[rustfmt::skip]
const BY_LENGTH: [(u32, &[u8]); 21] = [
    (5, b"012aceiost"),
    (6, b" %-./3456789=A_bdfghlmnpru"),
    (7, b":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz"),
    (8, b"&*,;XZ"),
    (10, b"!\"()?"),
    (11, b"'+|"),
    (12, b"#>"),
    (13, b"\x00$@[]~"),
    (14, b"^}"),
    (15, b"<`{"),
    (19, b"\\\xc3\xd0"),
    (20, b"\x80\x82\x83\xa2\xb8\xc2\xe0\xe2"),
    (21, b"\x99\xa1\xa7\xac\xb0\xb1\xb3\xd1\xd8\xd9\xe3\xe5\xe6"),
    (22, b"\x81\x84\x85\x86\x88\x92\x9a\x9c\xa0\xa3\xa4\xa9\xaa\xad\xb2\xb5\xb9\xba\xbb\xbd\
        \xbe\xc4\xc6\xe4\xe8\xe9"),
    (23, b"\x01\x87\x89\x8a\x8b\x8c\x8d\x8f\x93\x95\x96\x97\x98\x9b\x9d\x9e\xa5\xa6\xa8\xae\
        \xaf\xb4\xb6\xb7\xbc\xbf\xc5\xe7\xef"),
    (24, b"\x09\x8e\x90\x91\x94\x9f\xab\xce\xd7\xe1\xec\xed"),
    (25, b"\xc7\xcf\xea\xeb"),
    (26, b"\xc0\xc1\xc8\xc9\xca\xcd\xd2\xd5\xda\xdb\xee\xf0\xf2\xf3\xff"),
    (27, b"\xcb\xcc\xd3\xd4\xd6\xdd\xde\xdf\xf1\xf4\xf5\xf6\xf7\xf8\xfa\xfb\xfc\xfd\xfe"),
    (28, b"\x02\x03\x04\x05\x06\x07\x08\x0b\x0c\x0e\x0f\x10\x11\x12\x13\x14\x15\x17\x18\x19\
        \x1a\x1b\x1c\x1d\x1e\x1f\x7f\xdc\xf9"),
    (30, b"\x0a\x0d\x16"),
];

/// For the next eight bits: the byte and its code's length, or a length of zero if that is more.
static SHORT: [(u8, u32); 256] = {
    let (mut table, mut bits) = ([(0, 0); 256], 0);
    while bits < 256 {
        if let Some(found @ (_, ..=8)) = first(bits << 56) {
            table[(bits & 0xff) as usize] = found;
        }
        bits += 1;
    }
    table
};

/// The byte whose code these bits start with, and that code's length. `None` for EOS.
const fn first(bits: u64) -> Option<(u8, u32)> {
    let (mut row, mut code, mut last_len) = (0, 0, 0);
    while row < BY_LENGTH.len() {
        let (len, bytes) = BY_LENGTH[row];
        code <<= len - last_len;
        let place = (bits >> (64 - len)) - code;
        if place < bytes.len() as u64 {
            return Some((bytes[(place & 0xff) as usize], len));
        }
        (row, code, last_len) = (row + 1, code + bytes.len() as u64, len);
    }
    None
}

/// `None` unless it ends in fewer than eight ones.
pub(super) fn decode(mut input: &[u8], out: &mut Vec<u8>) -> Option<()> {
    // The next bits are the highest.
    let (mut bits, mut count) = (0_u64, 0);
    loop {
        while let (..=56, [byte, rest @ ..]) = (count, input) {
            (bits, count, input) = (bits | u64::from(*byte) << (56 - count), count + 8, rest);
        }
        let short = Some(SHORT[(bits >> 56) as usize]).filter(|&(_, len)| len > 0);
        let Some((byte, len)) = short.or_else(|| first(bits)).filter(|&(_, len)| len <= count)
        else {
            return (count < 8 && bits.leading_ones() == count).then_some(());
        };
        out.push(byte);
        (bits, count) = (bits << len, count - len);
    }
}
