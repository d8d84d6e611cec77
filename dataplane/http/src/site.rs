//! A site that is ready to be served: its router, its keys and its limits.

use std::sync::Arc;

use tenbin_identity::Guard;
use tenbin_route::{Backend, Fault, Router};
use tenbin_site::{Digest, Listener};

use crate::{
    Managed,
    failure::Failure,
    limits::{Limits, Usage},
    tls::{Origination, Scope, Termination, Validity, client_config},
};

pub struct Site {
    pub router: Router,
    pub digest: Digest,
    pub(crate) limits: Limits,
    pub(crate) usage: Arc<Usage>,
    /// For each listener. One that has certificates and nothing here takes no connections.
    pub(crate) terminations: Vec<Option<Termination>>,
    pub(crate) guard: Option<Box<Guard>>,
    pub(crate) managed: Arc<Managed>,
    plain: Transport,
    /// For each of the router's settings for TLS to backends, unless it is unusable.
    pub(crate) transports: Vec<Option<Transport>>,
}

/// How to reach a backend. Connections are pooled within its scope.
pub(crate) struct Transport {
    pub(crate) scope: Scope,
    pub(crate) tls: Option<Origination>,
}

impl Site {
    /// Takes a valid document. What can't be used becomes a fault, and fails alone.
    pub(crate) fn new(
        document: &tenbin_site::Site,
        previous: Option<&Self>,
        managed: &Arc<Managed>,
    ) -> Self {
        // A clone's lists have no room to spare, and that halves what a parsed site takes.
        let document = Arc::new(document.clone());
        let mut router = Router::new(document.clone(), previous.map(|site| &site.router));
        let old_guard = previous.and_then(|site| site.guard.as_deref());
        let guard = Guard::new(&document, old_guard, &client_config, &mut router.faults);
        let (name, faults) = (&document.name, &mut router.faults);
        let mut fault = |part, reason| faults.push(Fault { site: name.clone(), part, reason });

        let terminations = document.listeners.iter().map(|listener| {
            listener.terminates_tls().then_some(())?;
            let why = match Termination::new(name, listener, managed, None) {
                Ok(termination) => return Some(termination),
                Err(why) => why,
            };
            let earlier = previous.and_then(|site| site.termination_like(listener));
            let kept = earlier
                .and_then(|earlier| Termination::new(name, listener, managed, Some(earlier)).ok());
            let fate = kept
                .as_ref()
                .map_or("it refuses connections", |_| "its last good certificates stay");
            fault(format!("listener {:?}", listener.name), format!("{why}; {fate}"));
            kept
        });
        let terminations = terminations.collect();

        let transports = router.backend_tls.iter().map(|settings| {
            let part = || format!("TLS to {}", settings.hostname);
            let tls = Origination::new(settings)
                .map_err(|why| fault(part(), format!("{why}; its requests get 500")));
            Some(Transport { tls: Some(tls.ok()?), scope: Scope::new(name, settings) })
        });
        Self {
            transports: transports.collect(),
            plain: Transport { scope: Scope::new(name, ()), tls: None },
            terminations,
            guard: guard.map(Box::new),
            managed: managed.clone(),
            digest: document.digest(),
            limits: Limits::new(&document.limits),
            usage: previous.map(|site| site.usage.clone()).unwrap_or_default(),
            router,
        }
    }

    fn termination_like(&self, listener: &Listener) -> Option<&Termination> {
        let place = self.router.site.listeners.iter().position(|own| own.name == listener.name)?;
        self.terminations[place].as_ref()
    }

    pub(crate) fn transport(&self, backend: &Backend) -> Result<&Transport, Failure> {
        let Some(place) = backend.tls else { return Ok(&self.plain) };
        self.transports[place].as_ref().ok_or(Failure::BAD_TLS)
    }

    /// Those that its document has, each with its listener's name.
    pub fn certificates(&self) -> impl Iterator<Item = (&str, &Validity)> {
        let listeners = self.router.site.listeners.iter().zip(&self.terminations);
        listeners.flat_map(|(listener, tls)| {
            tls.iter().flat_map(|tls| &tls.validities).map(|it| (&*listener.name, it))
        })
    }

    /// Its issuers whose last answer was no good.
    pub fn troubles(&self) -> impl Iterator<Item = Fault> {
        self.guard.iter().flat_map(|guard| guard.troubles()).map(|(issuer, reason)| Fault {
            site: self.name().to_string(),
            part: format!("issuer {issuer:?}"),
            reason,
        })
    }

    pub fn name(&self) -> &Arc<str> {
        &self.router.unrouted.site
    }

    /// What it has now.
    pub fn load(&self) -> crate::Capacity {
        crate::Capacity {
            connections: self.usage.connections.get(),
            requests: self.usage.requests.get(),
        }
    }
}

impl AsRef<Router> for Site {
    fn as_ref(&self) -> &Router {
        &self.router
    }
}
