//! Sorts the packets that are the kernel's.

use tenbin_slice::Protocol;

use super::Verdict;
use crate::{
    HostKind, Tables,
    tables::LabelId,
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
    routing_kind(&tuple)
        .map_or_else(|| by_address(tables, tuple.destination.address), Verdict::Host)
}

pub(super) fn routing_kind<A: Family>(tuple: &Tuple<A>) -> Option<HostKind> {
    let (from, to) = (tuple.source.port, tuple.destination.port);
    match tuple.protocol {
        Protocol::Tcp if from == BGP_PORT || to == BGP_PORT => Some(HostKind::Bgp),
        Protocol::Udp if BFD_PORTS.contains(&to) => Some(HostKind::Bfd),
        _ => None,
    }
}

/// For a packet that is not for our addresses: the label whose backend may be answering a client, with
/// `preserveSource`. Of several, it is one that awaits flows if any does.
pub(super) fn reply_label<A: Family>(tables: &Tables, from: A, to: A) -> Option<LabelId> {
    let labels = tables.directory.preserving_labels(from.into());
    let label = labels.max_by_key(|&label| tables.awaits_flows_of(label))?;
    (to.is_one_host() && !tables.is_kernels(to.into())).then_some(label)
}
