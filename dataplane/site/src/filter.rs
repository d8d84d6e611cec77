//! What a rule does to a request and its response, spelt as in HTTPRoute.

use serde::{Deserialize, Serialize};
use tenbin_slice::fields::{constant, equals, is_default, unquoted};

use crate::Backend;

/// It has the one field that its `type` names.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Filter {
    #[serde(rename = "type")]
    pub kind: FilterKind,
    #[serde(default, skip_serializing_if = "is_default")]
    pub request_header_modifier: Option<Box<HeaderModifier>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub response_header_modifier: Option<Box<HeaderModifier>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub request_mirror: Option<Box<Mirror>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub request_redirect: Option<Box<Redirect>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub url_rewrite: Option<Box<Rewrite>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cors: Option<Box<Cors>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, strum::Display)]
pub enum FilterKind {
    RequestHeaderModifier,
    ResponseHeaderModifier,
    RequestMirror,
    RequestRedirect,
    #[serde(rename = "URLRewrite")]
    #[strum(to_string = "URLRewrite")]
    UrlRewrite,
    #[serde(rename = "CORS")]
    #[strum(to_string = "CORS")]
    Cors,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct HeaderModifier {
    #[serde(skip_serializing_if = "is_default")]
    pub set: Vec<Header>,
    #[serde(skip_serializing_if = "is_default")]
    pub add: Vec<Header>,
    #[serde(skip_serializing_if = "is_default")]
    pub remove: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Mirror {
    /// In place of HTTPRoute's `backendRef`.
    #[serde(alias = "backendRef")]
    pub backend: Backend,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub percent: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fraction: Option<Fraction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Fraction {
    #[serde(deserialize_with = "unquoted")]
    pub numerator: u32,
    #[serde(default = "constant::<100>", deserialize_with = "unquoted")]
    pub denominator: u32,
}

impl Mirror {
    /// Of the requests, those that are copied.
    pub fn share(&self) -> Fraction {
        let numerator = self.percent.unwrap_or(100);
        self.fraction.unwrap_or(Fraction { numerator, denominator: 100 })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Redirect {
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheme: Option<Scheme>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hostname: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<PathModifier>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub port: Option<u16>,
    #[serde(default = "constant::<302>", skip_serializing_if = "equals::<302>")]
    #[serde(deserialize_with = "unquoted")]
    pub status_code: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub fn name(self) -> &'static str {
        ["http", "https"][self as usize]
    }

    pub fn default_port(self) -> u16 {
        [80, 443][self as usize]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rewrite {
    #[serde(skip_serializing_if = "is_default")]
    pub hostname: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<PathModifier>,
}

/// It has the one field that its `type` names.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PathModifier {
    #[serde(rename = "type")]
    pub kind: PathModifierKind,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replace_full_path: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replace_prefix_match: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum PathModifierKind {
    ReplaceFullPath,
    ReplacePrefixMatch,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Cors {
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_origins: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub allow_credentials: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_methods: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_headers: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expose_headers: Vec<String>,
    /// In seconds.
    #[serde(default = "constant::<5>", skip_serializing_if = "equals::<5>")]
    #[serde(deserialize_with = "unquoted")]
    pub max_age: u32,
}
