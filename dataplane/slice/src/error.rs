//! Why a slice was refused.

use std::{fmt::Display, io, path::PathBuf};

/// A field and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}{}{reason}", if field.is_empty() { "" } else { ": " })]
pub struct Invalid {
    /// Such as `instances[0].listeners[1].port`; empty for the document as a whole.
    pub field: String,
    pub reason: String,
}

impl Invalid {
    pub fn new(field: impl Display, reason: impl Display) -> Self {
        Self { field: field.to_string(), reason: reason.to_string() }
    }

    /// Places the field inside an element of a list.
    pub fn within(self, list: &str, index: usize) -> Self {
        self.under(format_args!("{list}[{index}]"))
    }

    pub fn under(self, parent: impl Display) -> Self {
        let dot = if self.field.is_empty() { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), ..self }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
    #[error("{}: {error}", path.display())]
    Invalid { path: PathBuf, error: Invalid },
}

/// Returns early with an [`Invalid`] unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $field:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Invalid::new($field, format_args!($($reason)+)));
        }
    };
}
