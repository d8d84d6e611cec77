//! Which rule takes a request, and why, by the same lookups that serve one.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderName, HeaderValue, Method, Uri};
use serde::{Deserialize, Serialize};
use tenbin_site::Protocol;

use crate::{
    Action, Fields, Found, Listener, Miss, NoBackend, Port, Request, Router, Table,
    matcher::{Budget, Matcher, Mismatch, Slot},
};

const MOST_RULES: usize = 100;

/// A request that is only imagined.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// With the scheme `http`, `https` or `tls`.
    pub url: String,
    /// `GET` by default.
    #[serde(default)]
    pub method: Option<String>,
    /// Each as `Name: value`.
    #[serde(default)]
    pub headers: Vec<String>,
    /// What the URL's host resolves to. It may be left out if only one site could be meant.
    #[serde(default)]
    pub address: Option<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Explanation {
    pub site: Option<String>,
    pub listener: Option<String>,
    /// As it is matched.
    pub path: Option<String>,
    /// The host's rules in their order of precedence: a hundred at most, the winner among them.
    pub rules: Vec<RuleVerdict>,
    /// What becomes of the request, in a sentence.
    pub outcome: String,
    pub backends: Vec<BackendShare>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct RuleVerdict {
    pub route: String,
    /// Its name, or else its place from 0.
    pub rule: String,
    /// The match in words.
    pub matches: String,
    pub wins: bool,
    /// Why it wins, loses or doesn't match.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct BackendShare {
    pub weight: u32,
    pub endpoints: Vec<SocketAddr>,
}

impl Question {
    /// The URL, whether it has TLS, its port, and the headers.
    fn parse(&self) -> Result<(Uri, bool, u16, Method, Fields), String> {
        let not_a_url = || format!("{:?} is not a URL such as https://shop.example/", self.url);
        let url: Uri = self.url.parse().map_err(|_| not_a_url())?;
        let (is_tls, port) = match url.scheme_str() {
            Some("http" | "ws") => (false, 80),
            Some("https" | "wss" | "tls") => (true, 443),
            _ => return Err(not_a_url()),
        };
        let method = self.method.as_deref().unwrap_or("GET").to_ascii_uppercase();
        let method = method.parse().map_err(|_| format!("{method:?} is not a method"))?;
        let mut fields = Fields::default();
        for header in &self.headers {
            let parts = header.split_once(':').and_then(|(name, value)| {
                Some((name.parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
            });
            let (name, value) = parts.ok_or_else(|| format!("{header:?} is not `Name: value`"))?;
            fields.add(name, value);
        }
        Ok((url.clone(), is_tls, url.port_u16().unwrap_or(port), method, fields))
    }
}

fn refused(outcome: impl Into<String>) -> Explanation {
    Explanation { outcome: outcome.into(), ..Explanation::default() }
}

impl<S: AsRef<Router>> Table<S> {
    /// An error is one in the question.
    pub fn explain(&self, question: &Question) -> Result<Explanation, String> {
        let (url, is_tls, number, method, fields) = question.parse()?;
        let authority = url.authority().map_or("", |authority| authority.as_str());
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let target = format!("{}{query}", url.path());
        let request = match Request::new(method, authority.as_bytes(), target.as_bytes(), fields) {
            Ok(request) => request,
            Err(malformed) => return Ok(refused(format!("400: {}", malformed.0))),
        };
        let host = request.host();
        let address = question.address.or_else(|| host.trim_matches(['[', ']']).parse().ok());
        let port = match address {
            Some(address) => self.port((address.to_canonical(), number).into()),
            None => self.port_for(host, number)?,
        };
        let Some(port) = port else {
            return Ok(refused(format!("closed: no site listens there on port {number}")));
        };
        if port.is_tls != is_tls {
            let speaks = if port.is_tls { "TLS" } else { "plain HTTP" };
            return Ok(refused(format!("refused: port {number} speaks {speaks}")));
        }
        let answer = match (port.has_streams, is_tls) {
            (true, _) => "closed",
            (_, true) => "a TLS alert",
            _ => "404",
        };
        Ok(match port.listener(host) {
            Some(listener) => explain(listener, request),
            None => refused(format!("{answer}: no listener on port {number} takes {host}")),
        })
    }

    /// Of the ports with this number, the one that has a route for the host.
    fn port_for(&self, host: &str, number: u16) -> Result<Option<&Port<S>>, String> {
        let ports = || self.ports.iter().filter(|(to, _)| to.1 == number).map(|(_, port)| port);
        let mut routed: Vec<_> = ports()
            .filter_map(|port| Some((port.listener(host)?, port)))
            .filter(|(on, _)| on.router().listeners[on.index].hosts.matching(host).next().is_some())
            .map(|(on, port)| (on.router().site.name.as_str(), port))
            .collect();
        routed.sort_by_key(|&(site, _)| site);
        routed.dedup_by_key(|&mut (site, _)| site);
        match routed[..] {
            [] => Ok(ports().max_by_key(|port| port.listener(host).is_some())),
            [(_, port)] => Ok(Some(port)),
            [(one, _), (other, _), ..] => {
                Err(format!("sites {one:?} and {other:?} both take {host}; give its address"))
            }
        }
    }
}

fn explain<S: AsRef<Router>>(listener: &Listener<S>, mut request: Request) -> Explanation {
    let (router, document) = (listener.router(), listener.document());
    let mut explanation = Explanation {
        site: Some(router.site.name.clone()),
        listener: Some(document.name.clone()),
        ..Explanation::default()
    };
    if document.invalid {
        return Explanation {
            outcome: "a TLS alert: the listener has no usable certificate".into(),
            ..explanation
        };
    }
    let found = if document.protocol == Protocol::Tls {
        let found = router.find_stream(listener.index, request.host());
        let how = if document.certificates.is_some() { "decrypted" } else { "passed through" };
        explanation.outcome = match found {
            Some(found) => format!("{how} to the backends of route {:?}", found.route.name),
            None => "closed: no route has this hostname".into(),
        };
        found
    } else {
        explanation.path = Some(request.path().into());
        explanation.rules = verdicts(router, listener.index, &request);
        let found = router.find(listener.index, &request);
        explanation.outcome = match found {
            Ok(found) => outcome(found, &mut request),
            Err(Miss::NoRoute) => "404: no rule matches".into(),
            Err(Miss::TooCostly) => "431: it is too large for so many rules".into(),
            Err(Miss::AmbiguousPath) => format!(
                "400: a backend could read the path as {}, which another rule takes",
                request.lenient_path.unwrap_or_default()
            ),
        };
        found.ok()
    };
    for backend in found.iter().flat_map(|found| &found.rule.backends) {
        let endpoints = backend.endpoints.to_vec();
        explanation.backends.push(BackendShare { weight: backend.weight, endpoints });
    }
    explanation
}

fn outcome(found: Found, request: &mut Request) -> String {
    // The first backend that can be used, if there is one.
    let starts = found
        .rule
        .backends
        .iter()
        .scan(0, |sum, backend| Some(std::mem::replace(sum, *sum + u64::from(backend.weight))));
    let random = starts.into_iter().find(|&start| found.backend(start).is_ok());
    match found.decide(request, random.unwrap_or(0)).0 {
        Action::Forward(_) => {
            format!("sent on as {}{}{}", request.authority(), request.path(), request.query())
        }
        Action::Respond(response) => match response.fields.get("location") {
            Some(to) => {
                format!("{}: a redirect to {}", response.status.as_u16(), to.escape_ascii())
            }
            None => "204: the proxy answers this CORS preflight".into(),
        },
        Action::Fail(NoBackend::Invalid) => "500: the rule has no valid backend".into(),
        Action::Fail(NoBackend::NoEndpoints) => "503: the backend has no endpoints".into(),
    }
}

fn verdicts(router: &Router, listener: usize, request: &Request) -> Vec<RuleVerdict> {
    let (path, mut verdicts, mut budget) = (request.path(), vec![], Budget::default());
    let mut winner: Option<(usize, &Matcher)> = None;
    for (level, paths) in router.listeners[listener].hosts.matching(request.host()).enumerate() {
        let candidates: foldhash::HashSet<_> = paths.candidates(path).collect();
        for number in paths.all() {
            let matcher = &router.matchers[number];
            let has_path = candidates.contains(&number).then_some(()).ok_or(Mismatch::Path);
            let checked = has_path.and_then(|()| matcher.check(request, path, &mut budget));
            let wins = checked.is_ok() && winner.is_none();
            let reason = match (checked, winner) {
                (Err(Mismatch::Budget), _) => return verdicts,
                (Err(Mismatch::Path), _) => "the path differs".into(),
                (Err(Mismatch::Method), _) => "the method differs".into(),
                (Err(Mismatch::Header(name)), _) => format!("header {name} is absent or differs"),
                (Err(Mismatch::Query(name)), _) => {
                    format!("parameter {name:?} is absent or differs")
                }
                (Ok(()), None) => {
                    winner = Some((level, matcher));
                    "it matches, and none before it does".into()
                }
                (Ok(()), Some((best_level, best))) => {
                    format!(
                        "it matches, but the winner {}",
                        advantage(best, matcher, best_level < level)
                    )
                }
            };
            if wins || verdicts.len() + usize::from(winner.is_none()) < MOST_RULES {
                let found = router.found(listener, matcher);
                let (route, rule) = (found.route.name.to_string(), found.rule_name().into());
                verdicts.push(RuleVerdict {
                    route,
                    rule,
                    matches: matcher.to_string(),
                    wins,
                    reason,
                });
            }
        }
    }
    verdicts
}

fn advantage(winner: &Matcher, loser: &Matcher, has_better_host: bool) -> &'static str {
    let (ours, theirs) = (winner.rank().0, loser.rank().0);
    match (&winner.slot, &loser.slot) {
        _ if has_better_host => "has a more specific hostname",
        (Slot::Exact(_), Slot::Pattern | Slot::Prefix(_)) => "has an exact path",
        (Slot::Pattern, Slot::Prefix(_)) => "has a regular expression",
        (Slot::Prefix(long), Slot::Prefix(short)) if long != short => "has a longer prefix",
        _ if (ours.0, ours.1) != (theirs.0, theirs.1) => "names the method",
        _ if ours.2 != theirs.2 => "matches more headers",
        _ if ours.3 != theirs.3 => "matches more query parameters",
        _ => "comes first",
    }
}
