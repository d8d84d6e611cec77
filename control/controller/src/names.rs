//! Every name that is made from a Gateway's. None depends on a UID, so all survive a rebuilt cluster.

use std::net::IpAddr;

use hickory_proto::rr::Name;
use sha2::{Digest, Sha256};

use crate::cluster::Key;

const LABEL_LEN: usize = 63;
const HASH_LEN: usize = 12;

/// One DNS label for a name that may have dots, or up to 253 characters.
fn label(name: &str) -> String {
    if name.len() <= LABEL_LEN && !name.contains('.') {
        return name.into();
    }
    let stem: String = name.replace('.', "-").chars().take(LABEL_LEN - HASH_LEN - 1).collect();
    format!("{stem}-{}", &hex::encode(Sha256::digest(name))[..HASH_LEN])
}

/// `None` for what can't have been a Gateway, as in a slice that somebody else wrote.
pub(crate) fn host((namespace, name): &Key, zone: &Name) -> Option<Name> {
    zone.prepend_label(namespace.as_str()).and_then(|parent| parent.prepend_label(label(name))).ok()
}

pub(crate) fn instance_object((namespace, name): &Key, replica: u32) -> Key {
    (namespace.clone(), format!("{}-{replica}", label(name)))
}

pub(crate) fn in_slice((namespace, name): &Key, replica: u32) -> String {
    format!("{namespace}/{name}/{replica}")
}

pub(crate) fn from_slice(instance: &str) -> Option<(Key, u32)> {
    let [namespace, name, replica] = instance.split('/').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(((namespace.into(), name.into()), replica.parse().ok()?))
}

/// One spelling for each address, since the name is what keeps a VIP from being given out twice.
pub(crate) fn claim(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|segment| format!("{segment:04x}")).join("-"),
    }
}
