//! The values of flags and variables.

use std::{ffi::OsStr, time::Duration};

use clap::{Arg, Command, Error, builder::TypedValueParser, parser::ValueSource};

/// It knows whether a flag gave it, so that a flag can beat another setting's variable.
#[derive(Clone)]
pub(crate) struct Setting<T> {
    pub(crate) value: T,
    pub(crate) source: ValueSource,
}

#[derive(Clone)]
pub(crate) struct WithSource<P>(pub(crate) P);

impl<P: TypedValueParser> TypedValueParser for WithSource<P> {
    type Value = Setting<P::Value>;

    fn parse_ref(
        &self,
        c: &Command,
        arg: Option<&Arg>,
        text: &OsStr,
    ) -> Result<Self::Value, Error> {
        self.parse_ref_(c, arg, text, ValueSource::CommandLine)
    }

    fn parse_ref_(
        &self,
        c: &Command,
        arg: Option<&Arg>,
        text: &OsStr,
        source: ValueSource,
    ) -> Result<Self::Value, Error> {
        self.0.parse_ref(c, arg, text).map(|value| Setting { value, source })
    }
}

/// Of settings that stand in for each other, only those from the strongest source count.
#[derive(Clone, Copy)]
pub(crate) struct Strongest(ValueSource);

impl Strongest {
    /// A default never counts.
    pub(crate) fn of(sources: impl IntoIterator<Item = ValueSource>) -> Self {
        Self(sources.into_iter().fold(ValueSource::EnvVariable, Ord::max))
    }

    pub(crate) fn value<T>(self, setting: Setting<T>) -> Option<T> {
        (setting.source >= self.0).then_some(setting.value)
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(text).ok());
    let is_sound = |time: &Duration| !time.is_zero() && time.as_secs() <= 30 * 86_400;
    time.filter(is_sound).ok_or("expected seconds, or a time such as 90s or 5m, of up to 30 days")
}
