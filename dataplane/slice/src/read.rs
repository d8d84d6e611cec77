//! From a file or text to a valid slice.

use std::{borrow::Cow, fs::File, io::Read, path::Path};

use serde::de::DeserializeOwned;
use serde_path_to_error::{Deserializer as Tracked, Track};

use crate::{Invalid, ReadError, Slice, limits};

/// More than the densest slice within the limits has, and a bound on what aliases may expand to.
const MAX_EVENTS: usize = 16_000_000;

/// Reads a text file of at most `limit` bytes, honouring a byte-order mark.
pub fn read_text(path: &Path, limit: u64) -> Result<String, ReadError> {
    let file = File::open(path).map_err(|error| ReadError::Io { path: path.into(), error })?;
    read_text_from(file, path, limit)
}

/// The same for one that is open. `path` names it in errors.
pub fn read_text_from(file: impl Read, path: &Path, limit: u64) -> Result<String, ReadError> {
    let invalid =
        |reason| ReadError::Invalid { path: path.into(), error: Invalid::new("", reason) };
    let mut bytes = Vec::new();
    (file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| ReadError::Io { path: path.into(), error })?;
    if bytes.len() as u64 > limit {
        return Err(invalid(format!("the file is past the limit of {} MiB", limit >> 20)));
    }
    match decode_text(&bytes) {
        Ok(text) => Ok(text.into_owned()),
        Err(error) => Err(ReadError::Invalid { path: path.into(), error }),
    }
}

pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, Invalid> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (text, _, true) => {
            let line = text.lines().take_while(|line| !line.contains('\u{fffd}')).count() + 1;
            Err(Invalid::new("", format!("line {line} is not UTF-8; save the file as UTF-8")))
        }
    }
}

/// Adds to a parser's error what pasted text often has, and what the error alone would not show.
pub fn with_likely_cause(error: String, text: &str) -> String {
    let cause = |(line, number): (&str, usize)| {
        let content = line.split('#').next()?;
        // With a space, since a line of PEM may start with slashes.
        if content.trim_start().starts_with("// ") {
            return Some(format!("line {number} starts with //, which makes no comment here"));
        }
        let odd =
            content.chars().find(|&c| !c.is_ascii() && c.is_whitespace() || c == '\u{200b}')?;
        Some(format!("line {number} has U+{:04X}, which only looks like a space", u32::from(odd)))
    };
    match text.lines().zip(1..).find_map(cause) {
        Some(cause) => format!("{}; {cause}", error.trim_end()),
        None => error,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// Takes JSON too.
    Yaml,
    /// Many times faster.
    Json,
}

impl Syntax {
    /// An error names the field and the line.
    pub fn parse<T: DeserializeOwned>(self, text: &str) -> Result<T, Invalid> {
        let mut track = Track::new();
        let parsed = match self {
            Self::Yaml => parse_yaml(text, &mut track),
            Self::Json => parse_json(text, &mut track).map_err(|error| error.to_string()),
        };
        parsed.map_err(|reason| {
            let reason = with_likely_cause(reason, text);
            Invalid::new(track.path().to_string().trim_matches(['.', '?']).escape_debug(), reason)
        })
    }
}

fn parse_json<T: DeserializeOwned>(text: &str, track: &mut Track) -> serde_json::Result<T> {
    let mut json = serde_json::Deserializer::from_str(text);
    let value = T::deserialize(Tracked::new(&mut json, track))?;
    json.end().map(|()| value)
}

fn parse_yaml<T: DeserializeOwned>(text: &str, track: &mut Track) -> Result<T, String> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        // Or `0443` would be a float.
        leading_zero_numbers_as_strings: true,
        budget: serde_saphyr::budget! {
            max_events: MAX_EVENTS,
            max_nodes: MAX_EVENTS,
            max_aliases: limits::BACKENDS,
            max_merge_keys: limits::BACKENDS,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::with_deserializer_from_str_with_options(text, options, |yaml| {
        T::deserialize(Tracked::new(yaml, track))
    })
    .map_err(|error| error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
}

impl Slice {
    /// Reads and validates a YAML or JSON file.
    pub fn read(path: &Path) -> Result<Self, ReadError> {
        let text = read_text(path, limits::SLICE_BYTES)?;
        Self::parse(&text).map_err(|error| ReadError::Invalid { path: path.into(), error })
    }

    /// Parses and validates YAML, of which JSON is a subset.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let slice: Self = Syntax::Yaml.parse(text)?;
        slice.validate().map(|()| slice)
    }
}
