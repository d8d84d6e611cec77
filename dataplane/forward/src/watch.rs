//! Tells which frames belong in a capture of one VIP.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::{
    Tables,
    tables::Role,
    wire::{ETHER_TYPE_AT, Family, ip_of, read_u16, vlan},
};

/// A capture that is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    pub vip: IpAddr,
    /// How much of each frame is kept.
    pub snap_len: u16,
}

fn addresses(frame: &[u8]) -> Option<[IpAddr; 2]> {
    fn of<A: Family>(packet: &[u8]) -> Option<[IpAddr; 2]> {
        Some([
            A::read(packet, A::SOURCE_AT)?.into(),
            A::read(packet, A::SOURCE_AT + A::LEN)?.into(),
        ])
    }
    let frame = frame.get(if vlan::has_tag(frame, 0) { vlan::TAG_LEN.into() } else { 0 }..)?;
    match read_u16(frame, ETHER_TYPE_AT)? {
        Ipv4Addr::ETHER_TYPE => of::<Ipv4Addr>(ip_of(frame)),
        Ipv6Addr::ETHER_TYPE => of::<Ipv6Addr>(ip_of(frame)),
        _ => None,
    }
}

/// Whether an untagged frame comes from the address or goes to it.
pub fn mentions(frame: &[u8], address: IpAddr) -> bool {
    addresses(frame).is_some_and(|both| both.contains(&address))
}

impl Tables {
    #[inline]
    pub fn watch(&self) -> Option<Watch> {
        self.watch
    }

    /// Whether a frame is the VIP's, or may turn out to be once its flow is known.
    pub fn may_concern(&self, frame: &[u8], vip: IpAddr) -> bool {
        addresses(frame).is_some_and(|[source, destination]| {
            source == vip
                || destination == vip
                || self.directory.role(destination) == Some(Role::Nat)
                || self.directory.preserving_labels(source).next().is_some()
                || self.router.is_own(destination)
        })
    }
}
