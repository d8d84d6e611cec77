//! From a route's rules to a site's, which spell most things alike.

use std::collections::HashSet;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenbin_site::{Backend, Compiled, Filter, Match, Rule, limits};

use super::{
    backends::{Backends, Usage},
    json_len,
};
use crate::{
    fleet::{Usable, Verdict},
    index::{Kind, Unknown},
    kinds::gateway_api::{self, Fields, Reference},
    reconcile::routes::{Route, weight_of},
};

/// Over all of a route's backends.
const MOST_ENDPOINTS: usize = 4 * limits::ENDPOINTS;
/// Each backend has its own copy of its authorities.
const MOST_TLS_BYTES: usize = limits::SITE_BYTES / 4;

/// For the regular expressions of one namespace.
pub(super) type Compile<'c> = &'c mut dyn FnMut(&str) -> Compiled<Usable>;

/// Why a rule is not served as it is written.
enum Flaw {
    Invalid(String),
    /// It has a filter that can't be resolved, and must not be skipped.
    Unresolved,
    Unknown(Unknown),
}

fn invalid(error: impl ToString) -> Flaw {
    Flaw::Invalid(error.to_string())
}

fn parse<T: DeserializeOwned>(place: &str, fields: impl Into<Value>) -> Result<T, Flaw> {
    serde_json::from_value(fields.into())
        .map_err(|error| Flaw::Invalid(format!("{place}: {error}")))
}

struct Translator<'t, 'a> {
    route: &'t Route<'a>,
    backends: &'t Backends<'t, 'a>,
    usage: Usage,
    verdict: &'t mut Verdict,
    tls_bytes: usize,
}

/// Notes in `verdict` what is wrong with them.
pub(super) fn translate<'a>(
    route: &Route<'a>,
    backends: &Backends<'_, 'a>,
    compile: Compile,
    is_passthrough: bool,
    verdict: &mut Verdict,
) -> Result<Vec<Rule>, Unknown> {
    let references: usize = route.rules().iter().map(|rule| rule.backend_refs.len()).sum();
    let most_endpoints = (MOST_ENDPOINTS / references.max(1)).min(limits::ENDPOINTS);
    let usage = Usage { is_passthrough, most_endpoints };
    let mut translator = Translator { route, backends, usage, verdict, tls_bytes: 0 };
    let (mut rules, mut dropped, mut doubt) = (vec![], vec![], None);
    for (index, spec) in route.rules().iter().enumerate() {
        let bare = matches(route.kind.kind, spec, compile);
        let (bare, flaw) = match bare.map(|bare| (translator.rule(spec, &bare), bare)) {
            Ok((Ok(rule), _)) => (Some(rule), None),
            // Its requests get 500, since another rule might serve them without its filters.
            Ok((Err(flaw), bare)) => (Some(bare), Some(flaw)),
            Err(flaw) => (None, Some(flaw)),
        };
        rules.extend(bare);
        match flaw {
            Some(Flaw::Invalid(why)) => dropped.push(format!("Dropped Rule {index}: {why}")),
            // The later rules still have their ConfigMaps read.
            Some(Flaw::Unknown(unknown)) => doubt = Some(unknown),
            _ => {}
        }
    }
    let message = (!dropped.is_empty()).then(|| dropped.join("; "));
    if dropped.len() == route.rules().len() {
        verdict.refusal = message.map(|why| ("UnsupportedValue", why));
    } else {
        verdict.dropped = message;
    }
    doubt.map_or(Ok(rules), Err)
}

/// A rule with nothing but its matches.
fn matches(kind: Kind, spec: &gateway_api::Rule, compile: Compile) -> Result<Rule, Flaw> {
    let is_grpc = kind == Kind::GRPCRoute;
    let mut all = spec.matches.clone();
    all.extend((is_grpc && all.is_empty()).then(Fields::new));
    let mut rule = Rule::default();
    for mut fields in all {
        if is_grpc {
            let method = fields.remove("method").unwrap_or(json!({}));
            fields.insert("grpc".into(), method);
        }
        let mut one: Match = parse("matches", fields)?;
        // Of several for one header, only the first counts.
        let mut names = HashSet::new();
        one.headers.retain(|header| names.insert(header.name.to_ascii_lowercase()));
        rule.matches.push(one);
    }
    rule.validate().map_err(invalid)?;
    for text in rule.matches.iter().flat_map(Match::patterns) {
        compile(text).pattern.map_err(Flaw::Invalid)?;
    }
    Ok(rule)
}

impl Translator<'_, '_> {
    fn rule(&mut self, spec: &gateway_api::Rule, bare: &Rule) -> Result<Rule, Flaw> {
        let Rule { name, timeouts, .. } = parse("the rule", spec.rest.clone())?;
        let (filters, mut backends) = (self.filters(&spec.filters)?, vec![]);
        for reference in &spec.backend_refs {
            let backend = match self.filters(&reference.filters) {
                Ok(filters) => Backend { filters, ..self.backend(&reference.to)? },
                Err(Flaw::Unresolved) => Backend { invalid: true, ..Backend::default() },
                Err(flaw) => return Err(flaw),
            };
            backends.push(Backend { weight: weight_of(&reference.to), ..backend });
        }
        let rule = Rule { name, matches: bare.matches.clone(), filters, timeouts, backends };
        rule.validate().map(|()| rule).map_err(invalid)
    }

    fn backend(&mut self, reference: &Reference) -> Result<Backend, Flaw> {
        let resolved = self.backends.resolve(self.route, reference, self.usage);
        let (backend, fault) = resolved.map_err(Flaw::Unknown)?;
        self.verdict.unresolved = self.verdict.unresolved.take().or(fault);
        self.tls_bytes += backend.tls.as_ref().map_or(0, json_len);
        if self.tls_bytes > MOST_TLS_BYTES {
            let most = MOST_TLS_BYTES >> 20;
            return Err(invalid(format!(
                "the backends' certificates are past the limit of {most} MiB"
            )));
        }
        Ok(backend)
    }

    fn filters(&mut self, specs: &[Fields]) -> Result<Vec<Filter>, Flaw> {
        let mut filters = vec![];
        for mut spec in specs.iter().cloned() {
            if spec.get("type").is_some_and(|kind| kind == "ExtensionRef") {
                let message = "there is no kind of filter that an ExtensionRef could name";
                self.verdict.unresolved.get_or_insert(("InvalidKind", message.into()));
                return Err(Flaw::Unresolved);
            }
            let mirror = spec.get_mut("requestMirror").and_then(Value::as_object_mut);
            let reference = mirror.and_then(|mirror| mirror.insert("backendRef".into(), json!({})));
            let mut filter: Filter = parse("filters", spec)?;
            if let Some(mirror) = &mut filter.request_mirror {
                mirror.backend = self.backend(&parse("requestMirror.backendRef", reference)?)?;
            }
            // A mirror to nowhere is left out, and its requests are served.
            if filter.request_mirror.as_ref().is_none_or(|mirror| !mirror.backend.invalid) {
                filters.push(filter);
            }
        }
        Ok(filters)
    }
}
