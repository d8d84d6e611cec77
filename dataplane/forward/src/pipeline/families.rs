//! What a worker keeps once for each address family.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::tracking::FamilyState;
use crate::flow::FlowFamily;

pub(super) struct Families {
    pub(super) v4: FamilyState<Ipv4Addr>,
    pub(super) v6: FamilyState<Ipv6Addr>,
}

pub(super) trait PerFamily: FlowFamily {
    fn state(both: &mut Families) -> &mut FamilyState<Self>;
}

impl PerFamily for Ipv4Addr {
    #[inline(always)]
    fn state(both: &mut Families) -> &mut FamilyState<Self> {
        &mut both.v4
    }
}

impl PerFamily for Ipv6Addr {
    #[inline(always)]
    fn state(both: &mut Families) -> &mut FamilyState<Self> {
        &mut both.v6
    }
}
