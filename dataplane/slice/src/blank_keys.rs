//! Keys with nothing after them, as a template or a commented-out block leaves them.
//!
//! YAML reads such a key as null, which for an optional field is the same as leaving it out. A
//! `null` that is written out was meant, and gets no warning.

use std::{borrow::Cow, fmt};

use serde::{Serialize, de::IgnoredAny};
use serde_saphyr::granit_parser::{Event, Parser};

use crate::{Invalid, Slice};

/// Something in a valid document that its author may not have meant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Warning {
    /// Such as `instances[0].listeners[1].healthCheck`.
    pub field: String,
    pub line: usize,
    pub reason: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} at line {} {}", self.field, self.line, self.reason)
    }
}

/// What becomes of a key with nothing after it, by the last keys of its path. The first that fits counts.
const CONSEQUENCES: &[(&str, &str)] = &[
    ("healthCheck", "the listener's backends are not checked"),
    ("healthCheck.protocol", "probes use the listener's protocol"),
    ("healthCheck.ca", "the chassis's own authorities are trusted"),
    ("perSource", "no source is limited"),
    ("perSource.maxFlows", "a source may have any number of flows"),
    ("newFlowsPerSecond", "a source may open flows at any rate"),
    ("maxFlows", "the listener has no limit of its own on flows"),
    ("endPort", "the listener has one port, and no range"),
    ("maxSegmentSize", "the MSS is not clamped"),
    ("proxyProtocol", "backends get no PROXY header"),
    ("slowStartSeconds", "a backend gets its whole weight at once"),
    ("quic", "connection IDs are not used"),
    ("serverId", "no connection ID names the backend"),
    ("owner", "the slice has no owner"),
];

impl Slice {
    /// As [`Self::parse`], with its [warnings](Self::warnings).
    pub fn parse_with_warnings(text: &str) -> Result<(Self, Vec<Warning>), Invalid> {
        Ok((Self::parse(text)?, Self::warnings(text)))
    }

    /// One for each key with nothing after it, in the text of a slice or a patch that has been parsed.
    pub fn warnings(text: &str) -> Vec<Warning> {
        blank_keys(text, CONSEQUENCES)
    }
}

/// Where the parser is in a list or a mapping.
enum Position<'a> {
    Item(usize),
    BeforeKey,
    Value { key: Cow<'a, str>, line: usize },
}

/// A warning for each key with nothing after it. Each of `consequences` is the last keys of a path,
/// and what follows from that being blank.
pub fn blank_keys(text: &str, consequences: &[(&str, &str)]) -> Vec<Warning> {
    // JSON has none, and is many times faster to read.
    if serde_json::from_str::<IgnoredAny>(text).is_ok() {
        return vec![];
    }
    let (mut path, mut warnings) = (vec![], vec![]);
    let text = text.trim_start_matches('\u{feff}');
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let mut key = Cow::default();
        match event {
            Event::MappingStart { .. } => {
                path.push(Position::BeforeKey);
                continue;
            }
            Event::SequenceStart { .. } => {
                path.push(Position::Item(0));
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => drop(path.pop()),
            Event::Scalar { style, .. } if style.is_omitted() => {
                warnings.extend(warning(&path, consequences));
            }
            Event::Scalar { value, .. } => key = value,
            Event::Alias { .. } => {}
            _ => continue,
        }
        // A whole node has been read.
        let Some(position) = path.last_mut() else { continue };
        *position = match position {
            Position::Item(index) => Position::Item(*index + 1),
            Position::BeforeKey => Position::Value { key, line: span.start.line() },
            Position::Value { .. } => Position::BeforeKey,
        };
    }
    warnings
}

fn warning(path: &[Position], consequences: &[(&str, &str)]) -> Option<Warning> {
    let &Position::Value { line, .. } = path.last()? else { return None };
    let step = |position: &Position| match position {
        Position::Item(index) => format!("[{index}]"),
        Position::Value { key, .. } => format!(".{}", key.escape_debug()),
        Position::BeforeKey => String::new(),
    };
    let field: String = path.iter().map(step).collect();
    let fits = |keys| field.strip_suffix(keys).is_some_and(|rest: &str| rest.ends_with('.'));
    let known = consequences.iter().find(|(keys, _)| fits(*keys));
    let consequence = known.map_or("it counts as left out", |(_, consequence)| consequence);
    let reason = format!("has nothing after it, so {consequence}");
    Some(Warning { field: field.trim_start_matches('.').into(), line, reason })
}
