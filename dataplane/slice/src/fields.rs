//! How documents read and write their fields, for serde's attributes.

use serde::{Deserialize, Deserializer};

use crate::Prefix;
pub use crate::scalar::{Quotable, unquoted};

pub const fn constant<const N: u32>() -> u32 {
    N
}

pub fn equals<const N: u32>(value: &u32) -> bool {
    *value == N
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// YAML reads `key:` with nothing after it as an empty list; emptying a list takes `[]` here.
pub fn written_out<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    Option::deserialize(deserializer)?
        .ok_or_else(|| serde::de::Error::custom("has no value; write [] for an empty list"))
}

/// The same, with each IPv4-mapped prefix as the IPv4 one.
pub(crate) fn unmapped<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Prefix>, D::Error> {
    Ok(written_out(deserializer)?.into_iter().map(Prefix::unmapped).collect())
}

/// A list whose entries were all commented out must not come to mean what leaving it out does,
/// such as "everyone".
pub fn some_written_out<'de, D, T>(deserializer: D) -> Result<Option<Vec<T>>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    Ok(Some(Option::deserialize(deserializer)?.unwrap_or_default()))
}
