//! The Gateway reconciler, as a pure function.
//!
//! | Module | Decides |
//! |---|---|
//! | `policy`, `options` | Which policies win, and what they say |
//! | `listeners`, `routes` | Which listeners are valid, and which routes attach to each |
//! | `placement`, `pool` | Targets and VIPs |
//! | `claims`, `adoption` | How a VIP is taken, retired, released and inherited |
//! | `services`, `backends`, `instance` | Endpoints, their weights, and the instance that has them |
//! | `status`, `class` | What Gateways and their classes are told |

mod adoption;
mod backends;
mod claims;
mod class;
mod instance;
mod listeners;
mod options;
mod placement;
mod policy;
mod pool;
mod routes;
mod services;
mod status;

use std::{collections::HashSet, sync::Arc};

use self::{
    claims::Claims,
    instance::InstanceBuilder,
    placement::{Request, Scheduler},
    policy::Policies,
    routes::Routes,
    services::Services,
    status::Progress,
};
use crate::{
    cluster::{Action, Edit, Key, global},
    kinds::{
        GatewayInstance,
        gateway_api::{Gateway, GatewayClass},
    },
    leader::View,
    names,
};

impl View<'_> {
    fn class_named(&self, name: &str) -> Option<&GatewayClass> {
        self.snapshot.classes.get(&global(name)).map(Arc::as_ref)
    }

    fn is_ours(&self, class: &GatewayClass) -> bool {
        class.spec.controller_name == self.settings.controller_name
    }

    /// A class that doesn't exist may be a slip of the keyboard, so what was ours stays ours.
    fn serves(&self, gateway: &Gateway) -> bool {
        let mut conditions = gateway.status.iter().flat_map(|status| &status.conditions);
        gateway.metadata.deletion_timestamp.is_none()
            && match self.class_named(&gateway.spec.gateway_class_name) {
                Some(class) => self.is_ours(class),
                None => conditions.any(|condition| condition.r#type == status::SCHEDULED),
            }
    }

    fn instance(&self, gateway: &Key, replica: u32) -> Option<&GatewayInstance> {
        self.snapshot.instances.get(&names::instance_object(gateway, replica)).map(Arc::as_ref)
    }
}

struct Pass<'a> {
    view: &'a View<'a>,
    policies: Policies<'a>,
    services: Services<'a>,
    routes: Routes<'a>,
    scheduler: Scheduler<'a>,
    claims: Claims<'a>,
    wanted_instances: HashSet<Key>,
    instances: Vec<Edit>,
    statuses: Vec<Edit>,
}

pub(crate) fn plan(view: &View) -> Vec<Edit> {
    let inherited = adoption::claim(view);
    if !inherited.is_empty() {
        return inherited;
    }
    let mut pass = Pass {
        view,
        policies: Policies::new(view),
        services: Services::new(view),
        routes: Routes::new(view),
        scheduler: Scheduler::new(view),
        claims: Claims::new(view),
        wanted_instances: HashSet::new(),
        instances: vec![],
        statuses: vec![],
    };
    let ours = view.snapshot.gateways.iter().filter(|(_, gateway)| view.serves(gateway));
    ours.for_each(|(key, gateway)| pass.reconcile(key, gateway));
    pass.finish()
}

impl<'a> Pass<'a> {
    fn reconcile(&mut self, key: &'a Key, gateway: &'a Gateway) {
        let (view, claims) = (self.view, self.claims.keep(key));
        let options = self.policies.options_for(key, gateway);
        let listeners = self.routes.attach(key, gateway);
        let request = Request::new(gateway, &options, self.policies.targets_for(gateway));
        let refusal = status::reference_fault(view, gateway).or(request.as_ref().err().cloned());
        let mut progress = Progress { refusal, ..Progress::default() };

        // A Gateway that is not accepted stays where it is, and its backends are kept current.
        let is_usable = listeners.iter().any(|listener| listener.protocol.is_some());
        if let Ok(request) = request
            && progress.refusal.is_none()
            && is_usable
        {
            let placement = self.scheduler.place(key, &claims, &request);
            progress.is_changing = self.claims.follow(key, &placement);
            (progress.fault, progress.shortfall) = (placement.fault, placement.shortfall);
        }

        let builder =
            InstanceBuilder { view, key, gateway, options: &options, listeners: &listeners };
        for (number, held) in claims::by_replica(&claims) {
            self.wanted_instances.insert(names::instance_object(key, number));
            let (edit, fault) = builder.instance(&held, &self.services, &mut self.routes);
            progress.is_changing |= edit.is_some();
            progress.fault = progress.fault.or(fault);
            self.instances.extend(edit);
        }
        let status = status::of_gateway(view, (key, gateway), &listeners, &claims, &progress);
        self.statuses.extend(status);
    }

    /// What is in service comes before what is new, and traffic before statuses.
    fn finish(self) -> Vec<Edit> {
        let Self { view, instances: mut edits, wanted_instances, .. } = self;
        let unwanted =
            view.snapshot.instances.iter().filter(|(k, _)| !wanted_instances.contains(*k));
        edits.extend(unwanted.map(|(_, instance)| Edit::new(&**instance, Action::Delete)));
        edits.sort_by_key(|edit| matches!(edit.action, Action::Create(_)));
        edits.extend(self.claims.finish());
        if edits.is_empty() {
            edits.extend(adoption::finish(view));
        }
        edits.extend(class::plan(view));
        edits.extend(self.statuses);
        edits.extend(self.routes.statuses(&self.services));
        edits.extend(self.policies.statuses());
        edits
    }
}
