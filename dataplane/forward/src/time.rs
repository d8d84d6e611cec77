//! The pipeline's time: milliseconds that wrap every 49 days.

use std::{ops::Add, time::Duration};

/// Two times compare correctly while they are under 24 days apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Millis(pub u32);

impl Millis {
    #[inline]
    pub fn is_before(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0).cast_signed() < 0
    }

    #[inline]
    pub fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0)
    }
}

impl From<Duration> for Millis {
    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "the count wraps by design")]
    fn from(elapsed: Duration) -> Self {
        Self(elapsed.as_millis() as u32)
    }
}

impl Add<u32> for Millis {
    type Output = Self;

    #[inline]
    fn add(self, milliseconds: u32) -> Self {
        Self(self.0.wrapping_add(milliseconds))
    }
}
