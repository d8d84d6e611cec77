//! What tells a listener's backends apart, where that is less than an address and a port. A chassis
//! would refuse the whole instance for two that are alike.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use tenbin_slice::{Affinity, Listener, ServerId};

use crate::kinds::Fault;

/// Says why some backend is left out, or is without its ID.
pub(super) fn assign(listener: &mut Listener) -> Option<Fault> {
    let (protocol, port) = (listener.protocol, listener.port);
    let (twice, shared) = (keep_each_host_once(listener), assign_server_ids(listener));
    twice.or(shared).map(|why| ("Invalid", format!("on {protocol} port {port}, {why}")))
}

fn keep_each_host_once(listener: &mut Listener) -> Option<String> {
    if listener.affinity != Affinity::Client {
        return None;
    }
    let (mut seen, mut lost) = (HashSet::new(), None);
    listener.backends.sort_by_key(|it| (it.weight == 0, it.backup, Reverse(it.weight), it.port));
    listener.backends.retain(|backend| {
        let is_first = seen.insert(backend.address);
        lost = lost.or((!is_first && backend.weight > 0).then_some(backend.address));
        is_first
    });
    lost.map(|host| format!("{host} serves on several ports, and `affinity: client` uses only one"))
}

/// The last bytes of its address, which a server knows without being told, with zeros in front.
fn server_id(address: IpAddr, length: u8) -> Option<ServerId> {
    let bits = match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    };
    hex::encode(bits.to_be_bytes().rchunks(length.into()).next()?).parse().ok()
}

/// Two that would share an ID get none, or one would be sent the other's connections.
fn assign_server_ids(listener: &mut Listener) -> Option<String> {
    let length = listener.quic.map(|quic| quic.server_id_length);
    let mut users = HashMap::<_, usize>::new();
    for backend in &mut listener.backends {
        backend.server_id = length.and_then(|length| server_id(backend.address, length));
        if let Some(id) = backend.server_id {
            *users.entry((id, backend.address.is_ipv4())).or_default() += 1;
        }
    }
    let mut shared = None;
    for backend in &mut listener.backends {
        let is_ipv4 = backend.address.is_ipv4();
        shared = shared.or(backend.server_id.take_if(|id| users[&(*id, is_ipv4)] > 1));
    }
    if shared.is_some() && listener.backends.iter().all(|backend| backend.server_id.is_none()) {
        listener.quic = None;
    }
    shared.map(|id| format!("several endpoints end in {id}, so they have no QUIC server ID"))
}
