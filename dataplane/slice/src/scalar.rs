//! Numbers and booleans, which templates often write in quotes.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{Error, Unexpected, Visitor},
};

/// Reads a field the same with quotes and without: `port: "80"` is `port: 80`.
pub fn unquoted<'de, D: Deserializer<'de>, T: Quotable>(deserializer: D) -> Result<T, D::Error> {
    T::read(deserializer)
}

/// A type that [`unquoted`] reads.
pub trait Quotable: Sized {
    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error>;
}

macro_rules! numbers {
    ($($number:ty),+) => {$(
        impl Quotable for $number {
            fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_any(Number { most: Self::MAX.into(), target: PhantomData })
            }
        }
    )+};
}
numbers!(u8, u16, u32, u64);

impl Quotable for bool {
    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Boolean)
    }
}

#[derive(Deserialize)]
#[serde(transparent, bound = "T: Quotable")]
struct Inner<T>(#[serde(deserialize_with = "unquoted")] T);

impl<T: Quotable> Quotable for Option<T> {
    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Option::deserialize(from)?.map(|Inner(value)| value))
    }
}

impl<T: Quotable> Quotable for Vec<T> {
    fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().map(|Inner(value)| value).collect())
    }
}

struct Number<T> {
    most: u64,
    target: PhantomData<T>,
}

impl<T: TryFrom<u64>> Visitor<'_> for Number<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a whole number from 0 to {}", self.most)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        T::try_from(number).map_err(|_| E::invalid_value(Unexpected::Unsigned(number), &self))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        let wrong = |_| E::invalid_value(Unexpected::Signed(number), &self);
        let number = number.try_into().map_err(wrong)?;
        self.visit_u64(number)
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<T, E> {
        let wrong = || E::invalid_value(Unexpected::Float(number), &self);
        let number = large_and_whole(number).ok_or_else(wrong)?;
        self.visit_u64(number)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        let digits = text.trim();
        let number = digits.parse().ok().or_else(|| large_and_whole(digits.parse().ok()?));
        let number = number.ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))?;
        if digits.len() > 1 && digits.starts_with('0') {
            return Err(E::custom(format_args!("{digits} has a leading zero, and could be octal")));
        }
        self.visit_u64(number)
    }

    fn visit_unit<E: Error>(self) -> Result<T, E> {
        Err(E::custom("has no value; write a number"))
    }
}

/// Helm writes numbers from a million as `1e+06`. A smaller float is refused, since `10.000` may
/// be meant as ten thousand, and a far larger one has lost digits.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is in range")]
fn large_and_whole(number: f64) -> Option<u64> {
    ((1e6..1e15).contains(&number) && number.fract() == 0.).then_some(number as u64)
}

struct Boolean;

impl Visitor<'_> for Boolean {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("true or false")
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<bool, E> {
        Ok(value)
    }

    /// Jinja writes `True`.
    fn visit_str<E: Error>(self, text: &str) -> Result<bool, E> {
        let word = text.trim().to_ascii_lowercase();
        word.parse().map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
    }

    fn visit_unit<E: Error>(self) -> Result<bool, E> {
        Err(E::custom("has no value; write true or false"))
    }
}
