//! A token bucket.

use crate::Millis;

/// Allows `per_second` events, of which a quarter of a second's worth may come at once.
pub struct Budget {
    per_second: u64,
    /// In thousandths of an event, so that a millisecond earns a whole number.
    spent: u64,
    updated: Millis,
}

impl Budget {
    const BURST_MILLIS: u64 = 250;

    pub fn per_second(per_second: u32) -> Self {
        Self { per_second: per_second.into(), spent: 0, updated: Millis::default() }
    }

    pub fn spend(&mut self, now: Millis) -> bool {
        let earned = u64::from(now.since(self.updated)) * self.per_second;
        self.spent = self.spent.saturating_sub(earned);
        self.updated = now;
        let allowed = self.spent < self.per_second * Self::BURST_MILLIS;
        self.spent += if allowed { 1000 } else { 0 };
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allows_a_burst_then_the_rate_across_the_clocks_wrap() {
        let mut budget = Budget::per_second(100);
        let start = Millis(u32::MAX - 500);
        assert_eq!((0..1000).filter(|_| budget.spend(start)).count(), 25);
        assert_eq!((1..=1000).filter(|&elapsed| budget.spend(start + elapsed)).count(), 100);
    }
}
