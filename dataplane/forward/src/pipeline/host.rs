//! Sorts the packets that are the kernel's.

use tenbin_slice::Protocol;

use super::Verdict;
use crate::{
    HostKind, Tables,
    wire::{Family, Tuple},
};

const BGP_PORT: u16 = 179;
/// Single-hop control, echo and multihop (RFC 5881 and RFC 5883).
const BFD_PORTS: [u16; 3] = [3784, 3785, 4784];

pub(super) fn by_address(tables: &Tables, destination: impl Family) -> Verdict {
    let is_own = tables.router.is_own(destination.into());
    Verdict::Host(if is_own { HostKind::Local } else { HostKind::Other })
}

pub(super) fn by_tuple<A: Family>(tables: &Tables, tuple: Tuple<A>) -> Verdict {
    let (from, to) = (tuple.source.port, tuple.destination.port);
    match tuple.protocol {
        Protocol::Tcp if from == BGP_PORT || to == BGP_PORT => Verdict::Host(HostKind::Bgp),
        Protocol::Udp if BFD_PORTS.contains(&to) => Verdict::Host(HostKind::Bfd),
        _ => by_address(tables, tuple.destination.address),
    }
}
