//! What a rule does with a request that it has taken, and with the response.

use std::sync::Arc;

use tenbin_site::{Scheme, Timeouts};

use crate::{
    Backend, Fields, NoBackend, Request, Response, Route,
    cors::Cors,
    filters::{Filters, modified_path, modify_headers, redirect},
    rule::Rule,
};

/// The rule that takes a request.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub route: &'a Arc<Route>,
    /// The route's, in the site.
    pub place: usize,
    pub(crate) rule: &'a Rule,
    pub(crate) prefix_len: usize,
    /// The listener's scheme and port.
    pub(crate) origin: (Scheme, u16),
}

pub enum Action<'a> {
    Forward(&'a Backend),
    /// A redirect, or the answer to a preflight.
    Respond(Response),
    Fail(NoBackend),
}

/// It outlives its [`Action`], for the response's sake.
#[derive(Clone, Copy)]
pub struct Decision<'a> {
    pub timeouts: Timeouts,
    /// The rule's, and then the backend's.
    filters: [Option<&'a Filters>; 2],
}

impl<'a> Found<'a> {
    pub fn rule_name(&self) -> &'a str {
        &self.rule.name
    }

    fn cors(&self) -> Option<&'a Cors> {
        self.rule.filters.as_ref()?.cors.as_ref()
    }

    /// Whether the rule's own CORS filter answers it, so that no backend sees it.
    pub fn is_preflight(&self, request: &Request) -> bool {
        self.cors().is_some_and(|cors| cors.preflight(request).is_some())
    }

    /// Whether that filter lets the request's origin use a client's cookies.
    pub fn trusts_origin(&self, request: &Request) -> bool {
        self.cors().is_some_and(|cors| cors.trusts(request))
    }

    /// For an answer that the proxy gives before the filters have run.
    pub fn mark_for_cors(&self, request: &Request, fields: &mut Fields) {
        self.cors().inspect(|cors| cors.mark(request, fields));
    }

    /// For a TLS listener, which has no request to filter.
    pub fn backend(&self, random: u64) -> Result<&'a Backend, NoBackend> {
        Backend::usable(self.rule.pick(random))
    }

    /// Picks the backend by the `random` number, and makes the request what that is to get.
    #[inline]
    pub fn decide(&self, request: &mut Request, random: u64) -> (Action<'a>, Decision<'a>) {
        let backend = self.rule.pick(random);
        let filters = [self.rule.filters.as_deref(), backend.and_then(|b| b.filters.as_deref())];
        let decision = Decision { timeouts: self.rule.timeouts, filters };
        let answer = |filters: &Filters| {
            let preflight = filters.cors.as_ref().and_then(|cors| cors.preflight(request));
            let moved = |to| redirect(to, request, self.prefix_len, self.origin);
            preflight.or_else(|| filters.redirect.as_ref().map(moved))
        };
        if let Some(response) = decision.filters().find_map(answer) {
            return (Action::Respond(response), decision);
        }
        for filters in decision.filters() {
            modify_headers(&filters.request_headers, &mut request.fields);
            filters.authority.iter().for_each(|authority| request.set_authority(authority));
        }
        if let Some(modifier) = decision.filters().filter_map(|all| all.path.as_ref()).last() {
            request.path = modified_path(modifier, &request.path, self.prefix_len);
        }
        (Backend::usable(backend).map_or_else(Action::Fail, Action::Forward), decision)
    }
}

impl<'a> Decision<'a> {
    fn filters(&self) -> impl Iterator<Item = &'a Filters> + use<'a> {
        self.filters.into_iter().flatten()
    }

    /// The backends that get a copy of this request.
    #[inline]
    pub fn mirrors(&self, mut random: impl FnMut() -> u64) -> Vec<Backend> {
        let mirrors = self.filters().flat_map(|filters| &filters.mirrors);
        let chosen = mirrors
            .filter(|(share, _)| random() % u64::from(share.denominator) < share.numerator.into());
        chosen
            .filter_map(|(_, backend)| Backend::usable(Some(backend)).ok().map(Backend::bare))
            .collect()
    }

    #[inline]
    pub fn filter_response(&self, request: &Request, fields: &mut Fields) {
        for filters in self.filters() {
            filters.cors.iter().for_each(|cors| cors.mark(request, fields));
            modify_headers(&filters.response_headers, fields);
        }
    }
}
