//! Keeps one tenant from using up what the authority allows the whole platform.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use serde::{Deserialize, Serialize};

pub(crate) const DAY: u64 = 86_400;
pub(crate) const WEEK: u64 = 7 * DAY;

/// For each tenant. The first try at a renewal doesn't count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance {
    pub orders_per_day: u32,
    /// Of those, for a name under the shared domain that has no certificate, unless they are refused.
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

/// By payer.
pub(crate) struct Usage(Mutex<HashMap<String, Vec<Charge>>>);

impl Usage {
    pub(crate) fn new<'a>(charges: impl Iterator<Item = &'a Charge>) -> Self {
        let usage = Self(Mutex::default());
        charges.for_each(|charge| usage.with(&charge.payer, |own| own.push(charge.clone())));
        usage
    }

    fn with<T>(&self, payer: &str, then: impl FnOnce(&mut Vec<Charge>) -> T) -> T {
        then(self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(payer.into()).or_default())
    }

    /// The error is when there will be room.
    pub(crate) fn take(&self, new: &Charge, allowance: Allowance) -> Result<(), u64> {
        self.with(&new.payer, |charges| {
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

    /// For an order that gave no certificate, which is all that a domain's limit counts.
    pub(crate) fn refund_week(&self, charge: &mut Charge) {
        self.with(&charge.payer, |charges| {
            charges.iter_mut().find(|old| **old == *charge).map(|old| old.is_shared = false)
        });
        charge.is_shared = false;
    }

    /// For an order that the authority did not take.
    pub(crate) fn refund(&self, charge: &Charge) {
        self.with(&charge.payer, |charges| {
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
