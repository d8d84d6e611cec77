//! Fragments packets that have no options or extension headers, and joins them again.

use std::ops::Range;

use crate::{ETHERNET_LEN, Ip, be16, checksum};

/// The packet with another payload; `fragment` is the ID, the offset, and whether more follow.
fn rebuild(ip: &Ip, payload: &[u8], fragment: Option<(u32, usize, bool)>) -> Vec<u8> {
    if ip.from.is_ipv4() {
        let (id, offset, more) = fragment.unwrap_or_default();
        let mut header = ip.bytes[..20].to_vec();
        header[0] = 0x45;
        header[2..4].copy_from_slice(&be16(20 + payload.len()));
        header[4..6].copy_from_slice(&id.to_be_bytes()[2..]);
        header[6..8].copy_from_slice(&be16(usize::from(more) << 13 | (offset / 8)));
        header[10..12].fill(0);
        let sum = checksum(&header);
        header[10..12].copy_from_slice(&sum);
        return [&header, payload].concat();
    }
    let extension = fragment.map_or(vec![], |(id, offset, more)| {
        [&[ip.protocol, 0][..], &be16(offset | usize::from(more)), &id.to_be_bytes()].concat()
    });
    let mut header = ip.bytes[..40].to_vec();
    header[4..6].copy_from_slice(&be16(extension.len() + payload.len()));
    header[6] = if fragment.is_some() { 44 } else { ip.protocol };
    [&header, &extension, payload].concat()
}

/// A frame for each range of the packet's payload. A range that passes the end is cut there.
pub fn fragments(frame: &[u8], id: u32, ranges: &[Range<usize>]) -> Vec<Vec<u8>> {
    let ip = Ip::parse(&frame[ETHERNET_LEN..]);
    let piece = |&Range { start, end }: &Range<usize>| {
        let len = ip.payload.len();
        let packet = rebuild(&ip, &ip.payload[start..end.min(len)], Some((id, start, end < len)));
        [&frame[..ETHERNET_LEN], &packet].concat()
    };
    ranges.iter().map(piece).collect()
}

/// Joins the fragments of one datagram, in order, into a frame. Panics unless they fit together.
pub fn reassemble<'a>(pieces: impl IntoIterator<Item = &'a Ip>) -> Vec<u8> {
    let pieces: Vec<_> = pieces.into_iter().collect();
    let (first, mut payload) = (pieces[0], vec![]);
    let id = first.fragment.expect("a fragment").0;
    for (index, piece) in pieces.iter().enumerate() {
        assert_eq!(piece.fragment, Some((id, payload.len(), index + 1 < pieces.len())));
        assert_eq!((piece.from, piece.to), (first.from, first.to));
        payload.extend(&piece.payload);
    }
    let ether_type = if first.from.is_ipv4() { [0x08, 0x00] } else { [0x86, 0xdd] };
    [&[0; 12][..], &ether_type, &rebuild(first, &payload, None)].concat()
}
