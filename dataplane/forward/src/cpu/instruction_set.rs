//! One program for any x86-64: each hot loop is compiled twice, and chosen when it starts.

use std::fmt;

/// Instructions that this CPU has, which is why only [`available`](Self::available) makes one. Every
/// set forwards the same bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstructionSet(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Aes,
    /// With AES, BMI2 and the others that came with it.
    #[cfg(target_arch = "x86_64")]
    Avx2,
}

impl InstructionSet {
    pub const PORTABLE: Self = Self(Level::Portable);

    /// From the slowest to the fastest.
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let levels = {
            use std::is_x86_feature_detected as has;
            let has_bit_tricks = has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt");
            let has_avx2 = has!("aes") && has!("avx2") && has!("movbe") && has_bit_tricks;
            [has!("aes").then_some(Self(Level::Aes)), has_avx2.then_some(Self(Level::Avx2))]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let levels = [None];
        [Self::PORTABLE].into_iter().chain(levels.into_iter().flatten())
    }

    pub fn best() -> Self {
        Self::available().last().unwrap_or(Self::PORTABLE)
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub(super) fn has_aes(self) -> bool {
        self.0 != Level::Portable
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub(super) fn has_avx2(self) -> bool {
        self.0 == Level::Avx2
    }

    /// Makes a function of `work`, compiled for this set. That reaches only as far as the inlining
    /// does, so the closure must be `#[inline(always)]`. It gets the set back as a constant.
    #[inline(always)]
    pub(crate) fn run<T>(self, work: impl FnOnce(Self) -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2() {
            // SAFETY: `available` has found each of the features.
            return unsafe { with_avx2(work) };
        }
        with_baseline(self, work)
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "aes,avx2,bmi1,bmi2,lzcnt,movbe,popcnt")]
#[inline(never)]
fn with_avx2<T>(work: impl FnOnce(InstructionSet) -> T) -> T {
    work(InstructionSet(Level::Avx2))
}

#[inline(never)]
fn with_baseline<T>(set: InstructionSet, work: impl FnOnce(InstructionSet) -> T) -> T {
    // Saying which it can't be spares the loop a branch.
    #[cfg(target_arch = "x86_64")]
    let set = if set.has_aes() { InstructionSet(Level::Aes) } else { InstructionSet::PORTABLE };
    work(set)
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.into())
    }
}
