//! What a Gateway is told.

use super::{class::parameters_fault, listeners::GatewayListener};
use crate::{
    cluster::{Edit, Key},
    kinds::{
        Claim, Fault, Finding, Phase,
        gateway_api::{Address, GROUP, Gateway, GatewayStatus, ListenerStatus, Reference},
        stamp,
    },
    leader::View,
    names,
};

/// Whether every replica has a Target.
pub(super) const SCHEDULED: &str = "tenbin.example/Scheduled";
const MOST_ADDRESSES: usize = 16;

/// What is wrong with the class or the parameters that a Gateway names.
pub(super) fn reference_fault(view: &View, gateway: &Gateway) -> Option<Fault> {
    let name = &gateway.spec.gateway_class_name;
    let Some(class) = view.class_named(name) else {
        return Some(("InvalidParameters", format!("there is no GatewayClass {name:?}")));
    };
    let own = gateway.spec.infrastructure.parameters_ref.as_ref();
    parameters_fault(own.or(class.spec.parameters_ref.as_ref()))
}

#[derive(Default)]
pub(super) struct Progress {
    /// Why it is not accepted, whatever its listeners.
    pub(super) refusal: Option<Fault>,
    /// Why it is not served as it asks to be.
    pub(super) fault: Option<Fault>,
    /// Why it has fewer replicas than it asks for.
    pub(super) shortfall: Option<Fault>,
    /// Its claims or its instances are about to be written.
    pub(super) is_changing: bool,
}

fn accepted(progress: &Progress, listeners: &[GatewayListener]) -> Finding {
    let invalid = listeners.iter().filter(|listener| listener.protocol.is_none());
    let invalid: Vec<_> = invalid.map(|listener| listener.spec.name.as_str()).collect();
    if progress.refusal.is_some() || invalid.is_empty() {
        return Finding::unless("Accepted", progress.refusal.clone());
    }
    let fault = ("ListenersNotValid", format!("not valid: {}", invalid.join(", ")));
    Finding { holds: invalid.len() < listeners.len(), ..Finding::unless("Accepted", Some(fault)) }
}

/// Whether a VIP carries traffic, or `None` while a push is under way.
fn service_of(view: &View, key: &Key, claim: &Claim) -> Option<Result<(), Fault>> {
    let instance = view.instance(key, claim.replica)?;
    let status = instance.status.as_ref()?;
    let current = status.conditions.iter();
    let mut current = current.filter(|c| c.observed_generation == instance.metadata.generation);
    let synced = current.find(|condition| condition.r#type == "Synced")?;
    if synced.status != "True" {
        let reason = if synced.reason == "Refused" { "Invalid" } else { "Pending" };
        return Some(Err((reason, synced.message.clone())));
    }
    if !view.topology.label(&claim.label).is_announced() {
        return Some(Err(("Pending", format!("no chassis announces Target {}", claim.target))));
    }
    status.tenbin.served.contains(&claim.address).then_some(Ok(()))
}

/// `None` for as long as the outcome of a change is open. One replica in service is enough.
fn programmed(view: &View, key: &Key, bound: &[&Claim], progress: &Progress) -> Option<Finding> {
    if progress.fault.is_some() {
        return Some(Finding::unless("Programmed", progress.fault.clone()));
    }
    let outcomes = bound.iter().map(|claim| service_of(view, key, claim));
    let outcomes = outcomes.collect::<Option<Vec<_>>>().filter(|_| !progress.is_changing)?;
    let mut faults = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    let fault = match faults.clone().find(|(reason, _)| *reason == "Invalid") {
        None if outcomes.iter().any(Result::is_ok) => None,
        refusal => Some(refusal.or(faults.next()).or(progress.shortfall.as_ref())?.clone()),
    };
    Some(Finding::unless("Programmed", fault))
}

fn listener_status(
    view: &View,
    gateway: &Gateway,
    listener: &GatewayListener,
    programmed: &Finding,
) -> ListenerStatus {
    let validation_error = listener
        .unsupported
        .clone()
        .or(listener.conflict.clone().map(|(_, message)| ("PortUnavailable", message)));
    let unprogrammed = match &validation_error {
        Some((_, message)) => Some(("Invalid", message.clone())),
        None => (!programmed.holds).then(|| ("Pending", "the Gateway is not programmed".into())),
    };
    let (reason, message) = listener.conflict.clone().unwrap_or(("NoConflicts", String::new()));
    let findings = [
        Finding::unless("Accepted", validation_error),
        Finding::unless("ResolvedRefs", listener.odd_kinds.clone()),
        Finding::unless("Programmed", unprogrammed),
        Finding { kind: "Conflicted", holds: listener.conflict.is_some(), reason, message },
    ];
    let old = gateway
        .status
        .iter()
        .flat_map(|status| &status.listeners)
        .find(|old| old.name == listener.spec.name);
    let kind = |kind: &str| Reference {
        group: Some(GROUP.into()),
        kind: Some(kind.into()),
        ..Reference::default()
    };
    ListenerStatus {
        name: listener.spec.name.clone(),
        attached_routes: listener.routes.len().try_into().unwrap_or(i64::MAX),
        supported_kinds: listener.kind.map(kind).into_iter().collect(),
        conditions: stamp(
            old.map_or(&[], |old| &old.conditions),
            findings,
            gateway.metadata.generation,
            view.now,
        ),
    }
}

fn addresses(view: &View, key: &Key, bound: &[&Claim]) -> Vec<Address> {
    let host = names::host(key, &view.settings.zone).filter(|_| !bound.is_empty());
    let host = host.map(|host| ("Hostname", host.to_ascii().trim_end_matches('.').to_owned()));
    let vips = bound.iter().map(|claim| ("IPAddress", claim.address.to_string()));
    let all = host.into_iter().chain(vips).take(MOST_ADDRESSES);
    all.map(|(kind, value)| Address { r#type: Some(kind.into()), value }).collect()
}

pub(super) fn of_gateway(
    view: &View,
    (key, gateway): (&Key, &Gateway),
    listeners: &[GatewayListener],
    claims: &[&Claim],
    progress: &Progress,
) -> Option<Edit> {
    let mut bound: Vec<_> = claims.iter().copied().filter(|c| c.phase == Phase::Bound).collect();
    bound.sort_by_key(|claim| (claim.replica, claim.address));
    let accepted = accepted(progress, listeners);
    // A status that would last a few milliseconds is not worth its write.
    let programmed = match accepted.holds {
        true => programmed(view, key, &bound, progress)?,
        false => Finding::unless("Programmed", Some(("Invalid", accepted.message.clone()))),
    };
    let unplaced = bound.is_empty().then(|| ("Pending", "it has no Target".into()));
    let scheduled = Finding::unless(SCHEDULED, progress.shortfall.clone().or(unplaced));

    let old = gateway.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let findings = [accepted, programmed.clone(), scheduled];
    let status = GatewayStatus {
        addresses: addresses(view, key, &bound),
        listeners: listeners
            .iter()
            .map(|l| listener_status(view, gateway, l, &programmed))
            .collect(),
        conditions: stamp(old, findings, gateway.metadata.generation, view.now),
    };
    let edit = Edit::status(gateway, gateway.status.as_ref(), &status)?;
    Some(edit.reporting(gateway, old, &programmed))
}
