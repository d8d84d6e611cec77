//! Choosing a NAT address and port for a new flow.
//!
//! There is no pool to keep: a port is taken while the flow table has the entry for the backend's
//! replies to it. Ports are drawn at random from those whose replies this worker owns, so workers
//! never contend, and a port need only be unique for its backend.

use rand_chacha::rand_core::Rng;

use super::{Pass, Stack};
use crate::{
    DropReason, Millis, NAT_PORTS, Outlet,
    flow::{Entry, Side, Slot},
    tables::Target,
    wire::Endpoint,
};

/// With 60,000 of an address's 64,512 ports taken, a search this long fails once in 10^8.
const PROBES: usize = 256;
/// After a search has failed, a flood must not pay for a long one with every packet. For a while
/// the search then settles for an unproven flow after a few probes, and gives up sooner.
const CROWDED_MILLIS: u32 = 100;
const CROWDED_PROBES: usize = 64;
const CROWDED_PATIENCE: usize = 8;

impl<O: Outlet> Pass<'_, O> {
    pub(super) fn find_nat_port<A: Stack>(
        &mut self,
        target: Target,
    ) -> Result<Endpoint<A>, DropReason> {
        let ran_out = target.counters.ports_ran_out.get().checked_sub(1).map(u32::try_from);
        let crowded =
            matches!(ran_out, Some(Ok(at)) if self.now.since(Millis(at)) < CROWDED_MILLIS);
        let (probes, patience) =
            if crowded { (CROWDED_PROBES, CROWDED_PATIENCE) } else { (PROBES, PROBES) };

        let mut victim: Option<(Millis, Slot, Endpoint<A>)> = None;
        let workers = self.pipeline.steering.workers();
        for draw in 1..=probes * workers {
            if victim.is_some() && draw > patience * workers {
                break;
            }
            let nat = self.draw_endpoint(target).ok_or(DropReason::NatPortsExhausted)?;
            let replies = Entry { nat, side: Side::Backend, ..Entry::VACANT }.tuple(target.member);
            let Some(replies) = replies.filter(|tuple| self.other_owner(tuple).is_none()) else {
                continue;
            };
            let Some(holder) = self.look_up(&replies) else { return Ok(nat) };
            let expires = holder.entry.state.expires_at(holder.target.member.listener.idle_millis);
            if !holder.entry.state.is_proven()
                && victim.is_none_or(|(at, ..)| expires.is_before(at))
            {
                victim = Some((expires, holder.slot, nat));
            }
        }

        if !crowded {
            target.counters.ports_ran_out.set(u64::from(self.now.0) + 1);
        }
        let (_, slot, nat) = victim.ok_or(DropReason::NatPortsExhausted)?;
        self.evict::<A>(slot);
        Ok(nat)
    }

    fn draw_endpoint<A: Stack>(&mut self, target: Target) -> Option<Endpoint<A>> {
        let addresses = &target.member.listener.nat_addresses;
        let mut below = |bound: usize| (self.pipeline.random.next_u32() as usize * bound) >> 32;
        let address = A::from_ip(*addresses.get(below(addresses.len()))?)?;
        Some(Endpoint { address, port: NAT_PORTS.clone().nth(below(NAT_PORTS.len()))? })
    }
}
