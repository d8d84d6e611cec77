//! Keeps one tenant from using up what the authority allows the whole platform.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) const DAY: u64 = 86_400;
pub(crate) const WEEK: u64 = 7 * DAY;
const AT_ONCE: usize = 32;
const AT_ONCE_FOR_A_TENANT: usize = 2;

/// For each tenant. The first try at a renewal doesn't count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance {
    pub orders_per_day: u32,
    /// Of those, for names under the shared domain.
    pub shared_orders_per_week: u32,
}

impl Default for Allowance {
    /// Let's Encrypt allows an account 300 orders in three hours, and a domain 50 certificates a week.
    fn default() -> Self {
        Self { orders_per_day: 50, shared_orders_per_week: 5 }
    }
}

/// An order that counts.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Charge {
    pub(crate) payer: String,
    pub(crate) at: u64,
    pub(crate) is_shared: bool,
}

struct Tenant {
    charges: Vec<Charge>,
    turns: Arc<Semaphore>,
}

pub(crate) struct Usage {
    tenants: Mutex<HashMap<String, Tenant>>,
    turns: Arc<Semaphore>,
}

impl Usage {
    pub(crate) fn new<'a>(charges: impl Iterator<Item = &'a Charge>) -> Self {
        let usage = Self { tenants: Mutex::default(), turns: Semaphore::new(AT_ONCE).into() };
        charges.for_each(|charge| usage.with(&charge.payer, |it| it.charges.push(charge.clone())));
        usage
    }

    fn with<T>(&self, payer: &str, then: impl FnOnce(&mut Tenant) -> T) -> T {
        let mut all: MutexGuard<_> = self.tenants.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || Tenant { charges: vec![], turns: Semaphore::new(AT_ONCE_FOR_A_TENANT).into() };
        then(all.entry(payer.into()).or_insert_with(new))
    }

    /// For talking to the authority. A tenant waits for its own first, and so holds few of all.
    pub(crate) async fn turn(&self, payer: &str) -> [Option<OwnedSemaphorePermit>; 2] {
        let own = self.with(payer, |tenant| tenant.turns.clone()).acquire_owned().await.ok();
        [own, self.turns.clone().acquire_owned().await.ok()]
    }

    /// The error is when there will be room.
    pub(crate) fn take(&self, new: &Charge, allowance: Allowance) -> Result<(), u64> {
        self.with(&new.payer, |Tenant { charges, .. }| {
            charges.retain(|old| new.at < old.at + WEEK);
            charges.sort_by_key(|old| old.at);
            let room_at = |most: u32, span: u64, only_shared: bool| {
                let Some(before) = (most as usize).checked_sub(1) else { return new.at + span };
                let mut counted = charges.iter().rev().filter(|old| old.is_shared || !only_shared);
                counted.nth(before).map_or(0, |old| old.at + span)
            };
            let shared =
                new.is_shared.then(|| room_at(allowance.shared_orders_per_week, WEEK, true));
            let until = room_at(allowance.orders_per_day, DAY, false).max(shared.unwrap_or(0));
            (until <= new.at).then(|| charges.push(new.clone())).ok_or(until)
        })
    }

    /// For an order that the authority did not take.
    pub(crate) fn refund(&self, charge: &Charge) {
        self.with(&charge.payer, |Tenant { charges, .. }| {
            charges.iter().position(|old| old == charge).map(|place| charges.remove(place))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tenant_has_its_own_day_and_a_smaller_week_under_the_shared_domain() {
        let (usage, allowance) =
            (Usage::new([].iter()), Allowance { orders_per_day: 3, shared_orders_per_week: 1 });
        let charge = |payer: &str, at, is_shared| Charge { payer: payer.into(), at, is_shared };
        let take = |payer, at, is_shared| usage.take(&charge(payer, at, is_shared), allowance);
        assert_eq!(take("a", 10, true), Ok(()));
        assert_eq!(take("a", 11, true), Err(10 + WEEK));
        assert_eq!([12, 13, 14].map(|at| take("a", at, false)), [Ok(()), Ok(()), Err(10 + DAY)]);
        assert_eq!(take("b", 15, true), Ok(()));
        usage.refund(&charge("a", 13, false));
        assert_eq!(take("a", 16, false), Ok(()));
        assert_eq!(take("a", 10 + DAY, false), Ok(()));
        assert_eq!(take("a", 10 + WEEK, true), Ok(()));
    }
}
