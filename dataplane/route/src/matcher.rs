//! One of a rule's matches, ready to be tried.

use std::{cmp::Reverse, fmt, sync::Arc};

use tenbin_site::{Match, MatchKind, PathKind, Pattern, ValueMatch};

use crate::{Request, path};

pub(crate) type Compile<'a> = &'a mut dyn FnMut(&str) -> Result<Arc<Pattern>, String>;

pub(crate) struct Matcher {
    /// Its place among the router's.
    pub(crate) route: usize,
    pub(crate) rule: usize,
    pub(crate) slot: Slot,
    /// Most matches are only a path.
    conditions: Option<Box<Conditions>>,
}

/// Where the index keeps it. Earlier kinds win.
#[derive(Clone)]
pub(crate) enum Slot {
    Exact(Box<str>),
    Pattern,
    /// With no trailing slash, so that `/` is empty.
    Prefix(Box<str>),
}

#[derive(Default)]
struct Conditions {
    path: Option<Text>,
    /// gRPC's service and method.
    call: [Option<Text>; 2],
    method: Option<String>,
    headers: Vec<(String, Text)>,
    query: Vec<(String, Text)>,
}

enum Text {
    Exact(String),
    Pattern(Arc<Pattern>, String),
}

/// The part of a match that a request fails.
pub(crate) enum Mismatch<'a> {
    Path,
    Method,
    Header(&'a str),
    Query(&'a str),
    /// It was not tried to its end.
    Budget,
}

/// How many more bytes may be looked at for one request. A site's rules must not be able to keep a
/// worker from the other sites for more than a few milliseconds.
pub(crate) struct Budget(usize);

impl Default for Budget {
    fn default() -> Self {
        Self(2 << 20)
    }
}

impl Budget {
    fn spend(&mut self, bytes: usize) -> Result<(), Mismatch<'static>> {
        self.0 = self.0.checked_sub(bytes).ok_or(Mismatch::Budget)?;
        Ok(())
    }
}

impl Text {
    fn new(kind: MatchKind, text: &str, compile: Compile) -> Result<Self, String> {
        Ok(match kind {
            MatchKind::Exact => Self::Exact(text.into()),
            MatchKind::RegularExpression => Self::Pattern(compile(text)?, text.into()),
        })
    }

    fn matches(&self, value: &[u8]) -> bool {
        match self {
            Self::Exact(text) => text.as_bytes() == value,
            Self::Pattern(pattern, _) => pattern.matches(value),
        }
    }
}

/// Of several with one name, only the first counts.
fn named(
    list: &[ValueMatch],
    fold: fn(&str) -> String,
    compile: Compile,
) -> Result<Vec<(String, Text)>, String> {
    let mut named: Vec<(String, Text)> = vec![];
    for ValueMatch { kind, name, value } in list {
        let (name, text) = (fold(name), Text::new(*kind, value, compile)?);
        if named.iter().all(|(other, _)| *other != name) {
            named.push((name, text));
        }
    }
    Ok(named)
}

impl Matcher {
    pub(crate) fn new(
        route: usize,
        rule: usize,
        from: &Match,
        compile: Compile,
    ) -> Result<Self, String> {
        let mut conditions = Conditions {
            method: from.method.clone(),
            headers: named(&from.headers, str::to_ascii_lowercase, compile)?,
            query: named(&from.query_params, str::to_owned, compile)?,
            ..Conditions::default()
        };
        let normal = || path::normalised(from.path.value.as_bytes()).map_err(|bad| bad.0);
        let slot = match (&from.grpc, from.path.kind) {
            (Some(grpc), _) => {
                let names = [&grpc.service, &grpc.method];
                let names = names.map(|name| name.as_deref().filter(|name| !name.is_empty()));
                for (text, name) in conditions.call.iter_mut().zip(names) {
                    *text = name.map(|name| Text::new(grpc.kind, name, compile)).transpose()?;
                }
                match names {
                    [None, None] => Slot::Prefix("".into()),
                    _ if grpc.kind == MatchKind::RegularExpression => Slot::Pattern,
                    [Some(service), Some(method)] => {
                        Slot::Exact(format!("/{service}/{method}").into())
                    }
                    [Some(service), None] => Slot::Prefix(format!("/{service}").into()),
                    [None, Some(_)] => Slot::Prefix("".into()),
                }
            }
            (None, PathKind::Exact) => Slot::Exact(normal()?.into()),
            (None, PathKind::PathPrefix) => Slot::Prefix(normal()?.trim_end_matches('/').into()),
            (None, PathKind::RegularExpression) => {
                conditions.path =
                    Some(Text::new(MatchKind::RegularExpression, &from.path.value, compile)?);
                Slot::Pattern
            }
        };
        let is_plain = *from == Match { path: from.path.clone(), ..Match::default() };
        let is_needed = !is_plain || conditions.path.is_some();
        Ok(Self { route, rule, slot, conditions: is_needed.then(|| conditions.into()) })
    }

    /// Among those in one slot, the least wins.
    pub(crate) fn rank(&self) -> Reverse<(bool, bool, usize, usize)> {
        Reverse(self.conditions.as_deref().map_or_else(Default::default, |all| {
            (all.call[1].is_some(), all.method.is_some(), all.headers.len(), all.query.len())
        }))
    }

    /// For a path that its slot has.
    #[inline]
    pub(crate) fn check(
        &self,
        request: &Request,
        path: &str,
        budget: &mut Budget,
    ) -> Result<(), Mismatch<'_>> {
        self.conditions.as_ref().map_or(Ok(()), |all| all.check(request, path, budget))
    }
}

impl Conditions {
    fn check(
        &self,
        request: &Request,
        path: &str,
        budget: &mut Budget,
    ) -> Result<(), Mismatch<'_>> {
        budget.spend(1)?;
        if self.path.is_some() || self.call.iter().any(Option::is_some) {
            budget.spend(path.len())?;
            let (service, method) = path[1..].split_once('/').unwrap_or_default();
            let texts = [(&self.path, path), (&self.call[0], service), (&self.call[1], method)];
            let fails = |(text, value): &(&Option<Text>, &str)| {
                text.as_ref().is_some_and(|text| !text.matches(value.as_bytes()))
            };
            if texts.iter().any(fails) {
                return Err(Mismatch::Path);
            }
        }
        if self.method.as_ref().is_some_and(|method| method != request.method.as_str()) {
            return Err(Mismatch::Method);
        }
        for (name, text) in &self.headers {
            let host = (name == "host").then(|| request.authority().as_bytes());
            let values = || request.fields.all(name).chain(host);
            budget.spend(request.fields.len() + values().map(<[u8]>::len).sum::<usize>())?;
            if !values().any(|value| text.matches(value)) {
                return Err(Mismatch::Header(name));
            }
        }
        for (name, text) in &self.query {
            let query = request.query().as_bytes().get(1..).unwrap_or_default();
            budget.spend(query.len())?;
            let first = form_urlencoded::parse(query).find(|(other, _)| other == name);
            if !first.is_some_and(|(_, value)| text.matches(value.as_bytes())) {
                return Err(Mismatch::Query(name));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exact(text) => write!(f, "is {text:?}"),
            Self::Pattern(_, text) => write!(f, "matches {text:?}"),
        }
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let none = Conditions::default();
        let all = self.conditions.as_deref().unwrap_or(&none);
        let mut parts = vec![];
        match &self.slot {
            _ if all.call.iter().any(Option::is_some) => {}
            Slot::Exact(path) => parts.push(format!("path is {path}")),
            Slot::Prefix(path) if path.is_empty() => parts.push("any path".into()),
            Slot::Prefix(path) => parts.push(format!("path is under {path}")),
            Slot::Pattern => {}
        }
        let texts = [&all.path, &all.call[0], &all.call[1]];
        for (name, text) in ["path", "service", "gRPC method"].into_iter().zip(texts) {
            parts.extend(text.as_ref().map(|text| format!("{name} {text}")));
        }
        parts.extend(all.method.as_ref().map(|method| format!("method is {method}")));
        parts.extend(all.headers.iter().map(|(name, text)| format!("header {name} {text}")));
        parts.extend(all.query.iter().map(|(name, text)| format!("parameter {name:?} {text}")));
        f.write_str(&parts.join(", "))
    }
}
