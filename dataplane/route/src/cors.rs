//! Cross-origin resource sharing, as HTTPRoute's filter has it.

use http::{Method, StatusCode};

use crate::{Fields, Request, Response};

const REQUEST_METHOD: &str = "access-control-request-method";
const EXPOSE: &str = "access-control-expose-headers";

pub(crate) struct Cors {
    origins: Vec<String>,
    allows_credentials: bool,
    /// Each as its header's value.
    methods: String,
    headers: String,
    exposed: String,
    max_age: String,
}

/// A browser leaves out the scheme's own port.
fn without_default_port(origin: &str) -> &str {
    let port = if origin.starts_with("https:") { ":443" } else { ":80" };
    origin.strip_suffix(port).unwrap_or(origin)
}

impl Cors {
    pub(crate) fn new(from: &tenbin_site::Cors) -> Self {
        let list = |items: &[String]| {
            if items.iter().any(|item| item == "*") { "*".into() } else { items.join(", ") }
        };
        let origin = |origin: &String| without_default_port(origin).to_ascii_lowercase();
        Self {
            origins: from.allow_origins.iter().map(origin).collect(),
            allows_credentials: from.allow_credentials,
            methods: list(&from.allow_methods),
            headers: list(&from.allow_headers),
            exposed: list(&from.expose_headers),
            max_age: from.max_age.to_string(),
        }
    }

    /// The request's origin, if it is one of ours.
    fn allowed_origin<'a>(&self, request: &'a Request) -> Option<&'a str> {
        let given = str::from_utf8(request.fields.get("origin")?).ok()?;
        let origin = without_default_port(given);
        let is_name = |middle: &str| {
            !middle.is_empty()
                && middle.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        };
        let allows = |allowed: &String| match allowed.split_once('*') {
            None => allowed == origin,
            Some(("", "")) => true,
            Some((start, end)) => {
                origin.strip_prefix(start).and_then(|o| o.strip_suffix(end)).is_some_and(is_name)
            }
        };
        self.origins.iter().any(allows).then_some(given)
    }

    pub(crate) fn trusts(&self, request: &Request) -> bool {
        self.allows_credentials && self.allowed_origin(request).is_some()
    }

    /// The answer, if the request is a preflight.
    pub(crate) fn preflight(&self, request: &Request) -> Option<Response> {
        let asked = &request.fields;
        if request.method != Method::OPTIONS || asked.get("origin").is_none() {
            return None;
        }
        asked.get(REQUEST_METHOD)?;
        let mut response = Response::new(StatusCode::NO_CONTENT);
        let fields = &mut response.fields;
        fields.add("vary", "Access-Control-Request-Method, Access-Control-Request-Headers");
        if self.allowed_origin(request).is_some() {
            for (name, allowed, question) in [
                ("access-control-allow-methods", &self.methods, REQUEST_METHOD),
                ("access-control-allow-headers", &self.headers, "access-control-request-headers"),
            ] {
                match allowed.as_str() {
                    "" => {}
                    // With credentials a browser takes `*` for a name.
                    "*" => asked.all(question).for_each(|value| fields.add(name, value)),
                    list => fields.add(name, list),
                }
            }
            fields.add("access-control-max-age", &self.max_age);
        }
        Some(response)
    }

    /// For every response, a preflight's too. The filter's word replaces the backend's.
    pub(crate) fn mark(&self, request: &Request, fields: &mut Fields) {
        fields.remove("access-control-allow-origin");
        fields.remove("access-control-allow-credentials");
        if !fields.has_item("vary", "origin") {
            fields.add("vary", "Origin");
        }
        let Some(origin) = self.allowed_origin(request) else { return };
        match self.exposed.as_str() {
            "" => {}
            "*" if self.allows_credentials => {
                let names =
                    fields.iter().map(|(name, _)| name).collect::<Vec<_>>().join(&b", "[..]);
                fields.set(EXPOSE, names);
            }
            list => fields.set(EXPOSE, list),
        }
        fields.add("access-control-allow-origin", origin);
        if self.allows_credentials {
            fields.add("access-control-allow-credentials", "true");
        }
    }
}
