//! Gateway API's durations (GEP-2257), such as `1m30s`.

use std::{fmt, str::FromStr, time};

use serde_with::{DeserializeFromStr, SerializeDisplay};

/// With their milliseconds. `ms` must be tried before `m`.
const UNITS: [(&str, u64); 4] = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000)];
/// The longest that can be written back in five digits of hours.
const MOST_MILLIS: u64 = 100_000 * 3_600_000 - 1;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, DeserializeFromStr, SerializeDisplay,
)]
pub struct Duration(pub time::Duration);

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("{text:?} is not a duration such as 500ms, 10s or 1h30m");
        let (mut rest, mut millis) = (text, 0);
        for _ in 0..4 {
            let digits = rest.bytes().take_while(u8::is_ascii_digit).count().min(5);
            let (number, after) = rest.split_at(digits);
            let number: u64 = number.parse().map_err(|_| wrong())?;
            let (unit, size) =
                UNITS.iter().find(|(unit, _)| after.starts_with(unit)).ok_or_else(wrong)?;
            (rest, millis) = (&after[unit.len()..], millis + number * size);
            if rest.is_empty() {
                return Ok(Self(time::Duration::from_millis(millis.min(MOST_MILLIS))));
            }
        }
        Err(wrong())
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut rest = self.0.as_millis();
        if rest == 0 {
            return f.write_str("0s");
        }
        for &(unit, size) in UNITS.iter().rev() {
            match rest / u128::from(size) {
                0 => {}
                count => write!(f, "{count}{unit}")?,
            }
            rest %= u128::from(size);
        }
        Ok(())
    }
}
