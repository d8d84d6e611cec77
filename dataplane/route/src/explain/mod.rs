//! Which rule takes a request, and why, by the same lookups that serve one.

mod question;
mod verdicts;

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use tenbin_site::{Identity, Protocol};

use self::verdicts::verdicts;
pub use self::{question::Question, verdicts::RuleVerdict};
use crate::{
    Action, Found, Listener, Miss, NoBackend, OpenPaths, Port, Request, Router, Table, guards,
};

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
pub struct BackendShare {
    pub weight: u32,
    pub endpoints: Vec<SocketAddr>,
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
        let ports = || self.ports.iter().filter(|(to, _)| to.1 == number).map(|(_, port)| &**port);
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
        let how = if document.terminates_tls() { "decrypted" } else { "passed through" };
        explanation.outcome = match found {
            Some(found) => format!("{how} to the backends of route {:?}", found.route.name),
            None => "closed: no route has this hostname".into(),
        };
        found
    } else if crate::is_for_the_proxy(&router.site, listener.index, &request) {
        explanation.outcome = "answered by the proxy, which has this path for sign-in".into();
        None
    } else {
        explanation.path = Some(request.path().into());
        explanation.rules = verdicts(router, listener.index, &request);
        let found = router.find(listener.index, &request);
        let sign_in = sign_in(router, listener.index, found.as_ref().ok(), &request);
        explanation.outcome = match found {
            Ok(found) => outcome(found, &mut request),
            Err(Miss::NoRoute) => "404: no rule matches".into(),
            Err(Miss::TooCostly) => "431: it is too large for so many rules".into(),
            Err(Miss::AmbiguousPath) => format!(
                "400: a backend could read the path as {}, which another rule takes",
                request.lenient_path.unwrap_or_default()
            ),
        };
        explanation.outcome.insert_str(0, &sign_in);
        found.ok()
    };
    for backend in found.iter().flat_map(|found| &found.rule.backends) {
        let endpoints = backend.endpoints.to_vec();
        explanation.backends.push(BackendShare { weight: backend.weight, endpoints });
    }
    explanation
}

/// Empty unless the request must pass a policy first.
fn sign_in(router: &Router, listener: usize, found: Option<&Found>, request: &Request) -> String {
    if found.is_some_and(|found| found.is_preflight(request)) {
        return String::new();
    }
    let policies = router.site.identities().filter(|(part, identity)| {
        guards(listener, found).any(|guard| guard == *part)
            && !OpenPaths::new(&identity.open_paths).contains(request)
    });
    let step = |(part, identity): (_, &Identity)| match router.site.describe(part) {
        part if identity.invalid => format!("500 while the policy of {part} is not valid; else "),
        part => format!("after sign-in at {} for {part}, ", identity.issuer),
    };
    policies.map(step).collect()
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
