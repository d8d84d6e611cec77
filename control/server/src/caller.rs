//! Who made a request, in words for the log and the history.

use std::fmt;

use axum::http::{HeaderMap, header};

/// Of what a caller says of itself, and of what its certificate does.
const MOST_CHARACTERS: usize = 100;

/// Every request that was let in has one among its extensions.
#[derive(Clone, Debug)]
pub struct Caller(String);

/// In quotes, with no control character.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(MOST_CHARACTERS).collect::<String>())
}

impl Caller {
    /// `proven` is what the server has seen for itself. Many people may share a token, so a client
    /// may say in `From` who is at it.
    pub(crate) fn new(proven: String, headers: &HeaderMap) -> Self {
        Self(match headers.get(header::FROM) {
            Some(user) => {
                format!("{proven}, who says {}", quoted(&String::from_utf8_lossy(user.as_bytes())))
            }
            None => proven,
        })
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
