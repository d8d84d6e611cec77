//! Errors, as RFC 9457 has them.

use std::fmt::Display;

use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use tenbin_slice::Invalid;
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema, thiserror::Error)]
#[error("{detail} ({status} {title})")]
pub struct Problem {
    /// Always `about:blank`: the status says what kind of problem it is.
    #[serde(default)]
    pub r#type: String,
    pub title: String,
    pub status: u16,
    pub detail: String,
    /// With 422, such as `upsert[0].listeners[1].port`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

impl Problem {
    pub const CONTENT_TYPE: &str = "application/problem+json";

    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self {
            r#type: "about:blank".into(),
            title: status.canonical_reason().unwrap_or_default().into(),
            status: status.as_u16(),
            detail: detail.to_string(),
            field: None,
        }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        let problem = Self::new(StatusCode::UNPROCESSABLE_ENTITY, &invalid);
        Self { field: Some(invalid.field).filter(|field| !field.is_empty()), ..problem }
    }
}
