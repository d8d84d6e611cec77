//! One spelling for each path, so that the route and the backend see the same (RFC 3986, 6.2.2).

use std::{borrow::Cow, fmt::Write};

use crate::Malformed;

fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}

/// Those that a path may have as they are, though an escaped one is not the same.
fn is_delimiter(byte: u8) -> bool {
    matches!(byte, b'!' | b'$' | b'&'..=b',' | b'/' | b':' | b';' | b'=' | b'@' | b'[' | b']')
}

pub(crate) fn push_escaped(text: &mut String, byte: u8) {
    let _ = write!(text, "%{byte:02X}");
}

/// Each byte, and whether it was escaped.
fn decoded(path: &[u8]) -> impl Iterator<Item = Result<(u8, bool), Malformed>> {
    let mut bytes = path.iter().copied();
    std::iter::from_fn(move || {
        let byte = bytes.next()?;
        if byte != b'%' {
            return Some(Ok((byte, false)));
        }
        let mut digit = || u8::try_from(char::from(bytes.next()?).to_digit(16)?).ok();
        Some(match digit().zip(digit()) {
            None | Some((0, 0)) => Err(Malformed("the path has a bad % escape")),
            Some((high, low)) => Ok((high << 4 | low, true)),
        })
    })
}

/// Decodes what needs no escape and escapes what does, merges slashes, and resolves `.` and `..`.
pub(crate) fn normalised(path: &[u8]) -> Result<String, Malformed> {
    if path.first() != Some(&b'/') {
        return Err(Malformed("the path must start with /"));
    }
    let mut text = String::with_capacity(path.len());
    for item in decoded(path) {
        match item? {
            (byte, _) if is_unreserved(byte) => text.push(byte.into()),
            (byte, false) if is_delimiter(byte) => text.push(byte.into()),
            (byte, _) => push_escaped(&mut text, byte),
        }
    }
    Ok(if let Cow::Owned(resolved) = resolved(&text) { resolved } else { text })
}

fn resolved(path: &str) -> Cow<'_, str> {
    if !path.as_bytes().windows(2).any(|pair| matches!(pair, b"//" | b"/.")) {
        return path.into();
    }
    let mut text = String::with_capacity(path.len());
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => text.truncate(text.rfind('/').unwrap_or(0)),
            name => text.extend(["/", name]),
        }
    }
    if matches!(path.rsplit('/').next(), Some("" | "." | "..")) {
        text.push('/');
    }
    text.into()
}

/// How the most lenient of backends reads a normalised path, if that differs: it decodes
/// delimiters, takes `\` for `/`, and drops each segment's `;parameters`.
pub(crate) fn lenient_reading(path: &str) -> Result<Option<String>, Malformed> {
    if !path.bytes().any(|byte| matches!(byte, b'%' | b';')) {
        return Ok(None);
    }
    let mut text = String::with_capacity(path.len());
    for item in decoded(path.as_bytes()) {
        match item? {
            (b'\\', _) => text.push('/'),
            (byte, is_escaped) if !is_escaped || is_delimiter(byte) => text.push(byte.into()),
            (byte, _) => push_escaped(&mut text, byte),
        }
    }
    let segments: Vec<_> = text.split('/').flat_map(|segment| segment.split(';').next()).collect();
    if segments.iter().any(|&segment| matches!(segment, "." | "..")) {
        return Err(Malformed("the path hides a . or .. segment"));
    }
    Ok(Some(resolved(&segments.join("/")).into_owned()).filter(|reading| reading != path))
}
