//! The reconcilers. Each is a pure function from a [`View`] to what is lacking for one subject.
//!
//! Removing or opening anything takes evidence that somebody meant it. So what can't be told is an
//! `Unknown`, and leaves the last good version in place.
//!
//! | Module | Decides |
//! |---|---|
//! | `owners`, `records` | Which Gateways and Services are ours |
//! | `policies` | Which policies are in force, and what they say |
//! | `endpoints`, `backends` | A Service's endpoints, and their weights in a listener |
//! | `backend_names` | What tells backends apart with `quic` or `affinity: client` |
//! | `grants`, `certificates` | What a reference may lead to, and the keys and authorities there |
//! | `listeners` | A Gateway's listeners with its ListenerSets', and what they are told |
//! | `routes` | Which routes attach to each listener, and what they are told |
//! | `sites`, `backend_tls` | What a Gateway's proxies should have |
//! | `identity` | Which IdentityPolicy guards what, and what each is told |
//! | `ancestors` | The part of a status that both kinds of policy share |
//! | `acme` | The names that listeners want certificates for, and when a challenge can be answered |
//! | `proxied` | The listener of a slice that leads to proxies |
//! | `balancer` | A Gateway's or a Service's VIPs, instances and status |
//! | `slices`, `instances` | What each label should hold, and how far each chassis has got |
//! | `hosts` | Each DNS name's addresses |
//! | `infrastructure` | The labels and annotations of what is made for a Gateway |
//! | `class`, `targets`, `pools`, `adoption` | The administrator's kinds |

mod acme;
mod adoption;
mod ancestors;
mod backend_names;
mod backend_tls;
mod backends;
mod balancer;
mod certificates;
mod class;
mod edit;
mod endpoints;
mod grants;
mod hosts;
mod identity;
mod infrastructure;
mod instances;
mod listeners;
mod owners;
mod policies;
mod pools;
mod proxied;
mod records;
mod routes;
mod sites;
mod slices;
mod targets;

#[cfg(test)]
pub(crate) use self::proxied::PROBE_HOST;
pub(crate) use self::{
    edit::{Action, Edit, Notice, Plan, Refusals},
    owners::Served,
};
use crate::{
    index::{Entry, Kind, Object},
    kinds::{GatewayPolicy, TrafficPolicy},
    names::{Key, Owner},
    state::{Subject, View},
};

/// A reconciler, and its subject.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Task {
    Host(Owner),
    Balancer(Owner),
    /// Of a Gateway, as are the next three.
    Site(Key),
    ListenerSets(Key),
    Infrastructure(Key),
    CertificateRequests(Key),
    Status(Kind, Key),
    /// Of a label.
    Slice(String),
    Pool(String),
    Ledger,
    Adoption,
}

type StatusReconciler = fn(&View, &Entry) -> Option<Edit>;

/// With its name in metrics.
fn status_reconciler(kind: Kind) -> Option<(&'static str, StatusReconciler)> {
    fn with<K: Object>(entry: &Entry, plan: impl Fn(&K) -> Option<Edit>) -> Option<Edit> {
        plan(entry.object().ok()?)
    }
    Some(match kind {
        Kind::GatewayClass => ("classes", |v, e| with(e, |class| class::plan(v, class))),
        Kind::Dataplane => ("targets", |v, e| with(e, |it| targets::of_dataplane(v, it))),
        Kind::Target => ("targets", |v, e| with(e, |it| targets::of_target(v, it))),
        Kind::GatewayInstance => ("instances", |v, e| with(e, |it| instances::status(v, it))),
        Kind::BackendTLSPolicy => ("policies", backend_tls::status),
        Kind::IdentityPolicy => ("policies", identity::status),
        Kind::GatewayPolicy => ("policies", policies::status::<GatewayPolicy>),
        Kind::TrafficPolicy => ("policies", policies::status::<TrafficPolicy>),
        _ => routes::kind_of(kind).and(Some(("routes", routes::status as StatusReconciler)))?,
    })
}

impl Task {
    /// Those that have no subject.
    pub(crate) const SINGULAR: [Self; 2] = [Self::Ledger, Self::Adoption];

    pub(crate) fn of(subject: Subject) -> Vec<Self> {
        match subject {
            Subject::Object(Kind::Gateway, key) => Self::of(Subject::Owner(Owner::Gateway(key))),
            Subject::Object(Kind::ProxyPool, (_, name)) => vec![Self::Pool(name)],
            Subject::Object(Kind::Service, key) => Self::of(Subject::Owner(Owner::Service(key))),
            Subject::Object(kind, key) => {
                Vec::from_iter(status_reconciler(kind).map(|_| Self::Status(kind, key)))
            }
            Subject::Owner(owner) => {
                let mut tasks = vec![Self::Host(owner.clone())];
                if let Owner::Gateway(key) = &owner {
                    let own = [Self::Site, Self::ListenerSets, Self::Infrastructure];
                    tasks.extend(own.map(|task| task(key.clone())));
                }
                tasks.push(Self::Balancer(owner));
                tasks
            }
            Subject::Names(gateway) => vec![Self::CertificateRequests(gateway)],
            Subject::Label(label) => vec![Self::Slice(label)],
        }
    }

    /// Empty for the administrator's.
    pub(crate) fn namespace(&self) -> &str {
        match self {
            Self::Host(owner) | Self::Balancer(owner) => owner.namespace(),
            Self::Site(key)
            | Self::ListenerSets(key)
            | Self::Infrastructure(key)
            | Self::CertificateRequests(key)
            | Self::Status(_, key) => &key.0,
            Self::Slice(_) | Self::Pool(_) | Self::Ledger | Self::Adoption => "",
        }
    }

    /// As metrics have it.
    pub(crate) fn reconciler(&self) -> &'static str {
        match self {
            Self::Host(_) => "names",
            Self::Balancer(Owner::Gateway(_)) => "gateways",
            Self::Balancer(Owner::Service(_)) => "services",
            Self::Status(kind, _) => status_reconciler(*kind).map_or("", |(name, _)| name),
            Self::Slice(_) | Self::Ledger => "slices",
            Self::Site(_) => "sites",
            Self::ListenerSets(_) => "listenersets",
            Self::Infrastructure(_) => "infrastructure",
            Self::CertificateRequests(_) => "certificates",
            Self::Pool(_) => "pools",
            Self::Adoption => "adoption",
        }
    }

    /// What must be current before it runs.
    pub(crate) fn prerequisite(&self) -> Option<Self> {
        match self {
            Self::Balancer(Owner::Gateway(key)) | Self::ListenerSets(key) => {
                Some(Self::Site(key.clone()))
            }
            _ => None,
        }
    }

    pub(crate) fn plan(&self, view: &View, refusals: &Refusals) -> Plan {
        match self {
            Self::Host(owner) => hosts::plan(view, owner),
            Self::Balancer(owner) => balancer::plan(view, owner, refusals),
            Self::Status(kind, key) => match view.entry(*kind, key).zip(status_reconciler(*kind)) {
                Some((entry, (_, plan))) => Plan::of(plan(view, entry)),
                None => Plan::over(),
            },
            Self::Site(gateway) => sites::plan(view, gateway),
            Self::ListenerSets(gateway) => balancer::sets::plan(view, gateway),
            Self::Infrastructure(gateway) => infrastructure::plan(view, gateway),
            Self::CertificateRequests(gateway) => acme::requests::plan(view, gateway),
            Self::Pool(name) => pools::plan(view, name),
            Self::Slice(label) => slices::contents(view, label),
            Self::Ledger => slices::publish(view),
            Self::Adoption => adoption::plan(view),
        }
    }
}
