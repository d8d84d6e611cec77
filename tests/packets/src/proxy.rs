//! The PROXY protocol's header, version 2, as a backend reads it.

use std::net::{IpAddr, SocketAddr};

use crate::{TCP, UDP};

const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const VERSION_2_PROXY: u8 = 0x21;
const NOOP: u8 = 0x04;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub protocol: u8,
    pub client: SocketAddr,
    pub destination: SocketAddr,
}

/// The header that `data` starts with, and what follows. Panics if it is unsound, or has any TLV
/// but padding.
pub fn split(data: &[u8]) -> (Header, &[u8]) {
    let Some([VERSION_2_PROXY, kind, high, low, rest @ ..]) = data.strip_prefix(SIGNATURE) else {
        panic!("no PROXY header: {data:02x?}");
    };
    let (mut fields, rest) = rest.split_at(u16::from_be_bytes([*high, *low]).into());
    let [from, to] = [(); 2].map(|()| match kind >> 4 {
        1 => IpAddr::from(take::<4>(&mut fields)),
        2 => IpAddr::from(take::<16>(&mut fields)),
        family => panic!("address family {family}"),
    });
    let [client, destination] =
        [from, to].map(|address| SocketAddr::new(address, u16::from_be_bytes(take(&mut fields))));
    while !fields.is_empty() {
        assert_eq!(take(&mut fields), [NOOP]);
        let len = u16::from_be_bytes(take(&mut fields));
        fields = &fields[len.into()..];
    }
    let protocol = match kind & 0xf {
        1 => TCP,
        2 => UDP,
        transport => panic!("transport {transport}"),
    };
    (Header { protocol, client, destination }, rest)
}

fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let (taken, rest) = bytes.split_first_chunk().expect("a whole field");
    *bytes = rest;
    *taken
}
