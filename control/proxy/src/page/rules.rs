//! The rules of an open route.

use std::net::SocketAddr;

use serde::Serialize;
use tenbin_server::page::{Excerpt, Page, Search, View};
use tenbin_site::{self as document, Filter, FilterKind, Match, PathKind};

const ROWS: usize = 25;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Rule {
    name: String,
    lacks_endpoints: bool,
    matches: Excerpt<String>,
    /// Only their kinds.
    filters: Vec<FilterKind>,
    backends: Vec<Backend>,
}

#[derive(Serialize)]
struct Backend {
    weight: u32,
    invalid: bool,
    /// Those that the search names come first.
    endpoints: Excerpt<SocketAddr>,
}

fn redirects(filters: &[Filter]) -> bool {
    filters.iter().any(|filter| filter.kind == FilterKind::RequestRedirect)
}

/// Whether the proxy itself answers its requests with 500 or 503, or a share of them.
pub(super) fn lacks_endpoints(rule: &document::Rule) -> bool {
    let mut weighted = rule.backends.iter().filter(|backend| backend.weight > 0).peekable();
    let is_unusable =
        |it: &document::Backend| it.invalid || it.endpoints.is_empty() && !redirects(&it.filters);
    !redirects(&rule.filters) && (weighted.peek().is_none() || weighted.any(is_unusable))
}

/// Headers and parameters have only their names, since a value may be a token.
fn describe(one: &Match) -> String {
    let path = match (&one.grpc, one.path.kind, &one.path.value) {
        (Some(grpc), ..) => {
            let [service, method] = [&grpc.service, &grpc.method].map(|it| it.as_deref());
            format!("gRPC {}/{}", service.unwrap_or("*"), method.unwrap_or("*"))
        }
        (None, PathKind::Exact, path) => format!("path is {path}"),
        (None, PathKind::PathPrefix, path) => format!("path is under {path}"),
        (None, PathKind::RegularExpression, path) => format!("path matches {path}"),
    };
    let headers = one.headers.iter().map(|it| format!("header {}", it.name));
    let parameters = one.query_params.iter().map(|it| format!("parameter {}", it.name));
    let parts = one.method.iter().cloned().chain([path]).chain(headers).chain(parameters);
    Vec::from_iter(parts).join(", ")
}

impl Backend {
    fn new(backend: &document::Backend, search: &Search) -> Self {
        let mut endpoints = backend.endpoints.clone();
        endpoints.sort_by_key(|&endpoint| !search.names(endpoint));
        let endpoints = endpoints.into_iter().collect();
        Self { weight: backend.weight, invalid: backend.invalid, endpoints }
    }
}

pub(super) fn page(route: &document::Route, view: &View) -> Page<Rule> {
    let search = view.search();
    Page::of(route.rules.iter().enumerate(), view.get("subpage"), ROWS).map(|(index, rule)| Rule {
        name: rule.name.clone().unwrap_or_else(|| format!("rules[{index}]")),
        lacks_endpoints: lacks_endpoints(rule),
        matches: rule.matches.iter().map(describe).collect(),
        filters: rule.filters.iter().map(|filter| filter.kind).collect(),
        backends: rule.backends.iter().map(|backend| Backend::new(backend, &search)).collect(),
    })
}
