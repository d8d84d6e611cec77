//! What only one listener may have: a port on a VIP.

use std::{net::IpAddr, ops::RangeInclusive};

use rpds::RedBlackTreeMapSync;

use crate::{Instance, Protocol};

#[derive(Clone, Debug)]
pub(crate) struct Claim {
    vip: IpAddr,
    protocol: Protocol,
    ports: RangeInclusive<u16>,
}

impl Claim {
    /// Why `name` can't have this, which overlaps what `holder` has.
    pub(crate) fn conflict(&self, name: &str, holder: &str, held: &Self) -> String {
        let Self { vip, protocol, ports } = self;
        let shared = *ports.start().max(held.ports.start())..=*ports.end().min(held.ports.end());
        let wanted = describe(&shared);
        let reason = format!("{name:?} wants {protocol} {wanted} on {vip}, which {holder:?} has");
        if shared == held.ports {
            reason
        } else {
            format!("{reason} as part of {}", describe(&held.ports))
        }
    }
}

fn describe(ports: &RangeInclusive<u16>) -> String {
    let (first, last) = (ports.start(), ports.end());
    if first == last { format!("port {first}") } else { format!("ports {first} to {last}") }
}

impl Instance {
    /// Each with the index of its listener.
    pub(crate) fn claims(&self) -> impl Iterator<Item = (usize, Claim)> {
        self.listeners.iter().enumerate().flat_map(|(index, listener)| {
            let (protocol, ports) = (listener.protocol, listener.ports());
            let claim = move |&vip| (index, Claim { vip, protocol, ports: ports.clone() });
            self.addresses.iter().map(claim)
        })
    }
}

/// Claims that don't overlap, each with its holder. Its clones share what they have in common.
#[derive(Clone, Debug)]
pub(crate) struct Claims<H>(RedBlackTreeMapSync<(IpAddr, Protocol, u16), (u16, H)>);

impl<H> Default for Claims<H> {
    fn default() -> Self {
        Self(RedBlackTreeMapSync::new_sync())
    }
}

impl<H> Claims<H> {
    pub(crate) fn insert(&mut self, Claim { vip, protocol, ports }: Claim, holder: H) {
        self.0.insert_mut((vip, protocol, *ports.start()), (*ports.end(), holder));
    }

    pub(crate) fn remove(&mut self, Claim { vip, protocol, ports }: Claim) {
        self.0.remove_mut(&(vip, protocol, *ports.start()));
    }

    /// Those who have any of its ports, each with the whole of their claim.
    pub(crate) fn rivals(&self, claim: &Claim) -> impl Iterator<Item = (&H, Claim)> + use<'_, H> {
        let (&Claim { vip, protocol, .. }, (first, last)) =
            (claim, claim.ports.clone().into_inner());
        let from_the_top = self.0.range((vip, protocol, 0)..=(vip, protocol, last)).rev();
        from_the_top.map_while(move |(&(.., start), (end, holder))| {
            (*end >= first).then_some((holder, Claim { vip, protocol, ports: start..=*end }))
        })
    }
}
