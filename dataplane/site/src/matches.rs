//! What a request must be like for a rule to take it, spelt as in HTTPRoute.

use serde::{Deserialize, Serialize};
use tenbin_slice::fields::is_default;

/// All of it must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Match {
    #[serde(skip_serializing_if = "is_default")]
    pub path: PathMatch,
    #[serde(skip_serializing_if = "is_default")]
    pub headers: Vec<ValueMatch>,
    #[serde(skip_serializing_if = "is_default")]
    pub query_params: Vec<ValueMatch>,
    #[serde(skip_serializing_if = "is_default")]
    pub method: Option<String>,
    /// GRPCRoute's `method`, in place of `path`.
    #[serde(skip_serializing_if = "is_default")]
    pub grpc: Option<GrpcMatch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct PathMatch {
    #[serde(rename = "type")]
    pub kind: PathKind,
    pub value: String,
}

impl Default for PathMatch {
    fn default() -> Self {
        Self { kind: PathKind::PathPrefix, value: "/".into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, strum::Display)]
pub enum PathKind {
    Exact,
    PathPrefix,
    RegularExpression,
}

/// Of a header or a query parameter.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ValueMatch {
    #[serde(rename = "type", default, skip_serializing_if = "is_default")]
    pub kind: MatchKind,
    pub name: String,
    pub value: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum MatchKind {
    #[default]
    Exact,
    RegularExpression,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct GrpcMatch {
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: MatchKind,
    #[serde(skip_serializing_if = "is_default")]
    pub service: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub method: Option<String>,
}

impl Match {
    /// Its regular expressions.
    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        let is_pattern = |kind| kind == MatchKind::RegularExpression;
        let path = (self.path.kind == PathKind::RegularExpression).then_some(&self.path.value);
        let values = self.headers.iter().chain(&self.query_params);
        let values = values.filter(move |value| is_pattern(value.kind)).map(|value| &value.value);
        let grpc = self.grpc.iter().filter(move |grpc| is_pattern(grpc.kind));
        let grpc = grpc.flat_map(|grpc| grpc.service.iter().chain(&grpc.method));
        path.into_iter().chain(values).chain(grpc).map(String::as_str)
    }
}
