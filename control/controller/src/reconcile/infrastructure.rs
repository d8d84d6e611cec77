//! A Gateway's `infrastructure` labels and annotations.
//!
//! They go on its GatewayInstances, and on a Service of type ExternalName that is an alias of its DNS
//! name. Proxies are shared, so that Service is what other tools can find in its namespace.

use std::collections::BTreeMap;

use kube::{Resource, api::ObjectMeta};
use serde_json::{Value, json};

use super::{
    Action, Edit, Plan, class,
    owners::{self, Served},
};
use crate::{
    index::{Kind, Link},
    kinds::{GatewayInstance, PROPAGATED, Service, gateway_api::Gateway},
    names::{self, Key, Owner, key_of},
    state::View,
};

const GATEWAY_NAME: &str = "gateway.networking.k8s.io/gateway-name";
const PARTS: [&str; 2] = ["labels", "annotations"];

type Texts = BTreeMap<String, String>;

/// Its labels and its annotations. `None` if it has neither.
fn wanted(view: &View, gateway: &Gateway) -> Option<[Texts; 2]> {
    let own = &gateway.spec.infrastructure;
    (!own.labels.is_empty() || !own.annotations.is_empty()).then_some(())?;
    class::pool_of(view, &gateway.spec.gateway_class_name)?;
    let (mut labels, mut annotations) = (own.labels.clone(), own.annotations.clone());
    labels.insert(GATEWAY_NAME.into(), names::label_value(&key_of(gateway).1));
    let record = json!([Vec::from_iter(labels.keys()), Vec::from_iter(annotations.keys())]);
    annotations.insert(PROPAGATED.into(), record.to_string());
    Some([labels, annotations])
}

fn record_of(metadata: &ObjectMeta) -> Option<&String> {
    metadata.annotations.as_ref()?.get(PROPAGATED)
}

/// The patch that sets what is wanted, and takes out what was set before and no longer is.
fn patch(metadata: &ObjectMeta, wanted: &[Texts; 2]) -> Option<Value> {
    let record = record_of(metadata).and_then(|record| serde_json::from_str(record).ok());
    let mut earlier: [Vec<String>; 2] = record.unwrap_or_default();
    earlier[1].push(PROPAGATED.into());
    let mut patch = Value::Null;
    for (part, present) in [&metadata.labels, &metadata.annotations].into_iter().enumerate() {
        for name in earlier[part].iter().chain(wanted[part].keys()) {
            if present.as_ref().and_then(|all| all.get(name)) != wanted[part].get(name) {
                patch["metadata"][PARTS[part]][name] = json!(wanted[part].get(name));
            }
        }
    }
    (!patch.is_null()).then_some(patch)
}

pub(super) fn plan(view: &View, key: &Key) -> Plan {
    let owner = Owner::Gateway(key.clone());
    let gateway = match owners::find(view, &owner) {
        Ok(Some(Served::Gateway(gateway))) => Some(gateway),
        Ok(_) => None,
        Err(_) => return Plan::default(),
    };
    let wanted = gateway.and_then(|gateway| wanted(view, gateway));
    let parts = wanted.clone().unwrap_or_default();
    let instances = view.readable::<GatewayInstance>(&Link::Owner(owner.clone()));
    let mut plan =
        Plan::of(instances.filter_map(|it| Some(Edit::patch(it, patch(&it.metadata, &parts)?))));
    plan.edits.extend(alias(view, &owner, gateway.zip(wanted)));
    plan.is_over = plan.edits.is_empty() && view.entry(Kind::Gateway, key).is_none();
    plan
}

fn alias(view: &View, owner: &Owner, wanted: Option<(&Gateway, [Texts; 2])>) -> Option<Edit> {
    let (namespace, name) = (owner.namespace().to_owned(), names::alias(&owner.key().1));
    let found = view.get::<Service>(&(namespace.clone(), name.clone())).ok()?;
    // A tenant's own Service of that name is left alone.
    if found.is_some_and(|it| {
        record_of(&it.metadata).is_none() || it.metadata.deletion_timestamp.is_some()
    }) {
        return None;
    }
    let Some((gateway, wanted)) = wanted else { return Some(Edit::new(found?, Action::Delete)) };
    let host = owner.hostname(view.settings)?;
    let blank = Service {
        metadata: ObjectMeta {
            namespace: Some(namespace),
            name: Some(name),
            ..ObjectMeta::default()
        },
        ..Service::default()
    };
    let service = found.unwrap_or(&blank);
    let owners =
        Vec::from_iter(gateway.owner_ref(&()).filter(|_| view.require(Kind::Gateway).is_ok()));
    let is_current = service.spec.external_name.as_ref() == Some(&host)
        && service.metadata.owner_references.as_deref().unwrap_or_default() == owners;
    let mut fields = patch(&service.metadata, &wanted).or((!is_current).then_some(Value::Null))?;
    fields["spec"] = json!({"type": "ExternalName", "externalName": host});
    fields["metadata"]["ownerReferences"] = json!(owners);
    if found.is_some() {
        return Some(Edit::patch(service, fields));
    }
    fields["metadata"]["name"] = json!(blank.metadata.name);
    (fields["apiVersion"], fields["kind"]) = (json!("v1"), json!("Service"));
    Some(Edit::new(service, Action::Create(fields)))
}
