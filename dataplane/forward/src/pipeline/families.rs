//! What a worker keeps once for each address family.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::{
    indexes::PerPacket,
    metadata::Metadata,
    tracking::{FamilyState, Tracking},
};
use crate::flow::{FlowFamily, Key};

pub(super) struct Families {
    pub(super) v4: FamilyState<Ipv4Addr>,
    pub(super) v6: FamilyState<Ipv6Addr>,
}

pub(super) trait PerFamily: FlowFamily {
    fn tracking(both: &mut Families) -> Tracking<'_, Self>;
    fn keys(burst: &Metadata) -> &PerPacket<Key<Self>>;
    fn keys_mut(burst: &mut Metadata) -> &mut PerPacket<Key<Self>>;
}

macro_rules! per_family {
    ($address:ty, $state:ident, $other:ident, $keys:ident) => {
        impl PerFamily for $address {
            #[inline(always)]
            fn tracking(both: &mut Families) -> Tracking<'_, Self> {
                Tracking { state: &mut both.$state, other: &mut both.$other.flows }
            }

            #[inline(always)]
            fn keys(burst: &Metadata) -> &PerPacket<Key<Self>> {
                &burst.$keys
            }

            #[inline(always)]
            fn keys_mut(burst: &mut Metadata) -> &mut PerPacket<Key<Self>> {
                &mut burst.$keys
            }
        }
    };
}

per_family!(Ipv4Addr, v4, v6, keys_v4);
per_family!(Ipv6Addr, v6, v4, keys_v6);
