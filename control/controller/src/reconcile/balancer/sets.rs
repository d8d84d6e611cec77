//! What the ListenerSets that name one Gateway are told.

use super::{gateway::blame, outcome::service_of, proxies::is_programmed};
use crate::{
    index::{Kind, Link, Parent},
    kinds::{
        AddressClaim, Fault, Finding,
        gateway_api::{Gateway, ListenerSet, ListenerSetStatus, ListenerStatus},
        is_true, stamp,
    },
    names::{Key, Owner, key_of},
    reconcile::{
        Edit, Plan, instances,
        listeners::{GatewayListener, Merged, allows_set},
        owners::{self, Served},
        sites::is_being_pushed,
    },
    state::View,
};

pub(crate) fn plan(view: &View, key: &Key) -> Plan {
    if view.entry(Kind::Gateway, key).is_none() {
        return Plan::over();
    }
    let sets: Vec<&ListenerSet> =
        view.readable(&Link::Parent(Parent::gateway(key.clone()))).collect();
    if sets.is_empty() {
        return Plan::default();
    }
    let Ok(Some(Served::Gateway(gateway))) = owners::find(view, &Owner::Gateway(key.clone()))
    else {
        return Plan::default();
    };
    let strangers = sets.into_iter().filter(|set| !allows_set(view, gateway, &key_of(*set).0));
    let refusals = strangers.filter_map(|set| {
        let fault = Some(("NotAllowed", "its Gateway's allowedListeners leave it out".to_owned()));
        let findings = ["Accepted", "Programmed"].map(|kind| Finding::unless(kind, fault.clone()));
        edit(view, set, findings, vec![])
    });
    let merged = Merged::of(view, gateway);
    let is_settled = !is_being_pushed(view, key);
    let allowed = merged.by_set().filter(|_| is_settled);
    Plan::of(allowed.filter_map(|(set, own)| status(view, gateway, set, own)).chain(refusals))
}

/// Whether a replica that is in service has the listener's port.
fn is_open(view: &View, gateway: &Gateway, listener: &GatewayListener) -> bool {
    let mut claims = view.readable::<AddressClaim>(&Link::Owner(Owner::Gateway(key_of(gateway))));
    claims.any(|AddressClaim { spec: claim, .. }| {
        let instance = instances::of(view, claim).map(|object| &object.spec.tenbin.instance);
        let mut open = instance.into_iter().flat_map(|instance| &instance.listeners);
        open.any(|open| Some((open.protocol, open.port)) == listener.port())
            && service_of(view, claim) == Some(Ok(()))
    })
}

fn status<'a>(
    view: &View<'a>,
    gateway: &Gateway,
    set: &ListenerSet,
    listeners: &[GatewayListener<'a>],
) -> Option<Edit> {
    let (key, generation) = (key_of(gateway), set.metadata.generation);
    let old = set.status.as_ref().map_or(&[][..], |status| &status.listeners);
    // A port that has been open stays so while its instance is being changed.
    let was_served = |listener: &GatewayListener| {
        let old =
            old.iter().filter(|old| old.name == listener.spec.name).flat_map(|old| &old.conditions);
        let current: Vec<_> =
            old.filter(|c| c.observed_generation == generation).cloned().collect();
        is_true(&current, "Programmed")
    };
    let is_served = |listener: &GatewayListener| match was_served(listener) {
        true => Served::Gateway(gateway).is_programmed(),
        false => is_programmed(gateway) && is_open(view, gateway, listener),
    };
    let invalid: Option<Fault> = blame(listeners, |it| !it.is_usable() && !it.awaits_certificate())
        .map(|names| ("ListenersNotValid", names));
    let mut usable = listeners.iter().filter(|listener| listener.is_usable()).peekable();
    let is_awaited = listeners.iter().any(GatewayListener::awaits_certificate);
    let refusal = if usable.peek().is_none() && !is_awaited {
        invalid.clone()
    } else {
        let is_accepted = is_true(Served::Gateway(gateway).conditions(), "Accepted");
        (!is_accepted).then(|| ("ParentNotAccepted", "its Gateway is not accepted".into()))
    };
    let pending = (is_awaited || !usable.all(is_served))
        .then(|| ("Pending", "the Gateway is not programmed with it".into()));
    let accepted = Finding::unless("Accepted", refusal.clone().or(invalid));
    let findings = [
        Finding { holds: refusal.is_none(), ..accepted },
        Finding::unless("Programmed", refusal.or(pending)),
    ];
    let statuses =
        listeners.iter().map(|it| it.status(view, (&key, is_served(it)), old, generation));
    edit(view, set, findings, statuses.collect())
}

fn edit(
    view: &View,
    set: &ListenerSet,
    findings: [Finding; 2],
    listeners: Vec<ListenerStatus>,
) -> Option<Edit> {
    let old = set.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let conditions = stamp(old, findings, set.metadata.generation, view.now);
    Edit::status(set, set.status.as_ref(), &ListenerSetStatus { conditions, listeners })
}
