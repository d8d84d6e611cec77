//! A fingerprint of what a slice forwards, whatever its order, spelling or history.
//!
//! Every release must compute the same digest: a fleet is upgraded one chassis at a time.

use std::fmt;

use sha2::{Digest as _, Sha256};

use crate::{Instance, Listener, Prefix, Slice, Tunnel};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest([u8; 32]);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// The hashes of a slice's instances, in order.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Hashes(Vec<[u8; 32]>);

impl Hashes {
    pub(crate) fn changed(&self, removed: &[Fingerprint], added: &[Fingerprint]) -> Self {
        let removals = removed.iter().map(|fingerprint| (fingerprint.hash, false));
        let additions = added.iter().map(|fingerprint| (fingerprint.hash, true));
        let mut edits: Vec<_> = removals.chain(additions).collect();
        edits.sort_unstable();
        let (mut hashes, mut rest) = (Vec::with_capacity(self.0.len() + added.len()), &self.0[..]);
        for (hash, is_added) in edits {
            let (before, after) = rest.split_at(rest.partition_point(|other| *other < hash));
            hashes.extend_from_slice(before);
            hashes.extend(is_added.then_some(hash));
            rest = if is_added { after } else { after.strip_prefix(&[hash]).unwrap_or(after) };
        }
        hashes.extend_from_slice(rest);
        Self(hashes)
    }

    pub(crate) fn digest(&self, label: &str) -> Digest {
        let hash = Sha256::new().chain_update(label).chain_update([0]);
        Digest(hash.chain_update(self.0.as_flattened()).finalize().into())
    }
}

impl Slice {
    /// SHA-256 of the label, a zero byte and the sorted SHA-256 of each instance's canonical JSON.
    pub fn digest(&self) -> Digest {
        let mut hashes: Vec<_> = self.instances.iter().map(|i| Fingerprint::of(i).hash).collect();
        hashes.sort_unstable();
        Hashes(hashes).digest(&self.label)
    }
}

/// The hash and the length of an instance's canonical JSON.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fingerprint {
    hash: [u8; 32],
    pub(crate) bytes: u64,
}

impl Fingerprint {
    pub(crate) fn of(instance: &Instance) -> Self {
        let json = serde_json::to_vec(&instance.canonical()).expect("an instance is plain data");
        Self { hash: Sha256::digest(&json).into(), bytes: json.len() as u64 }
    }
}

impl Instance {
    /// The one spelling of this instance, so that those which forward alike compare equal.
    pub fn canonical(&self) -> Self {
        let mut instance = self.clone();
        instance.addresses.sort_unstable();
        instance.listeners.sort_unstable_by_key(|listener| (listener.protocol, listener.port));
        instance.listeners.iter_mut().for_each(canonicalize);
        instance
    }
}

/// Sorts the lists, and unsets whatever spells out a default.
fn canonicalize(listener: &mut Listener) {
    for backend in &mut listener.backends {
        backend.port.take_if(|port| *port == listener.port);
    }
    listener.backends.sort_unstable();
    for sources in listener.allowed_sources.iter_mut().chain([&mut listener.denied_sources]) {
        *sources = Prefix::aggregate(&*sources);
    }
    listener.end_port.take_if(|last| *last == listener.port);
    let default_timeout = listener.protocol.default_idle_timeout_seconds();
    listener.idle_timeout_seconds.take_if(|seconds| *seconds == default_timeout);
    listener.tunnel.port.take_if(|port| Some(*port) == listener.forwarding.default_udp_port());
    listener.tunnel.vni.take_if(|vni| *vni == Tunnel::DEFAULT_VNI);
    listener.tunnel.mac.take_if(|mac| *mac == Tunnel::DEFAULT_MAC);
    listener.health_check =
        listener.health_check.as_ref().map(|check| check.canonical(listener).into());
}
