//! A site that is ready to be served: its router, its keys and its limits.

use std::sync::Arc;

use tenbin_route::{Backend, Fault, Router};
use tenbin_site::{Digest, Listener};

use crate::{
    failure::Failure,
    limits::{Limits, Usage},
    tls::{Origination, Scope, Termination},
};

pub struct Site {
    pub router: Router,
    pub digest: Digest,
    pub(crate) limits: Limits,
    pub(crate) usage: Arc<Usage>,
    /// For each listener. One that has certificates and nothing here takes no connections.
    pub(crate) terminations: Vec<Option<Termination>>,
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
    pub fn new(document: &tenbin_site::Site, previous: Option<&Self>) -> Self {
        // A clone's lists have no room to spare, and that halves what a parsed site takes.
        let document = Arc::new(document.clone());
        let mut router = Router::new(document.clone(), previous.map(|site| &site.router));
        let (name, faults) = (&document.name, &mut router.faults);
        let mut fault = |part, reason| faults.push(Fault { site: name.clone(), part, reason });

        let terminations = document.listeners.iter().map(|listener| {
            listener.certificates.as_ref()?;
            let why = match Termination::new(name, listener, None) {
                Ok(termination) => return Some(termination),
                Err(why) => why,
            };
            let earlier = previous.and_then(|site| site.termination_like(listener));
            let kept =
                earlier.and_then(|earlier| Termination::new(name, listener, Some(earlier)).ok());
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
