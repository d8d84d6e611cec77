//! What an object can be looked up by, besides its name.
//!
//! They are taken from the JSON, so that an object which can't be read still holds its place.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::Value;

use super::Kind;
use crate::{
    kinds::{
        ASKED_ADDRESSES, Family, MOST_REPLICAS, Phase, PolicyTarget,
        gateway_api::{GROUP, Reference},
    },
    names::{Key, Owner},
};

/// One of each family for every replica.
const MOST_INGRESS: usize = 2 * MOST_REPLICAS;

/// What has listeners: a Gateway or a ListenerSet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Parent {
    pub(crate) kind: Kind,
    pub(crate) key: Key,
}

impl Parent {
    pub(crate) fn gateway(key: Key) -> Self {
        Self { kind: Kind::Gateway, key }
    }

    pub(crate) fn named_by(reference: &Reference, own_namespace: &str) -> Option<Self> {
        let mut kinds = [Kind::Gateway, Kind::ListenerSet].into_iter();
        let kind = kinds.find(|kind| reference.is(GROUP, &kind.name()))?;
        Some(Self { kind, key: reference.key(own_namespace) })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Link {
    /// Of a Gateway.
    Class(String),
    /// Of a route or a ListenerSet.
    Parent(Parent),
    /// Of an EndpointSlice, of a BackendTLSPolicy on it, or of a route that leads to it.
    Service(Key),
    /// Of a policy in this namespace: what it names, or was last applied to.
    Policy(String, PolicyTarget),
    /// Of a grant or a claim.
    Namespace(String),
    /// Of a claim or an instance.
    Owner(Owner),
    /// Of an instance.
    Label(String),
    /// Of a claim or an instance that has it, or of a Gateway or a Service that asks for it.
    Address(IpAddr),
    /// Of a Service that has it in its status.
    Ingress(IpAddr),
    /// Of a bound claim: its Target.
    BoundOn(String),
    /// Of a released claim: its label.
    RestingOn(String),
    /// Of a claim that is not bound: its namespace, label and family.
    Leaving(String, String, Family),
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn address(text: &str) -> Option<Link> {
    text.trim().parse().ok().map(Link::Address)
}

fn parent(reference: &Value, namespace: &str) -> Option<Link> {
    Parent::named_by(&Reference::deserialize(reference).ok()?, namespace).map(Link::Parent)
}

fn service(reference: &Value, namespace: &str) -> Option<Link> {
    let reference = Reference::deserialize(reference).ok()?;
    reference.is("", "Service").then(|| Link::Service(reference.key(namespace)))
}

/// Of a rule, with those of its mirrors.
fn backends_of(rule: &Value) -> impl Iterator<Item = &Value> {
    let backends = || items(&rule["backendRefs"]);
    let filters = backends().chain([rule]).flat_map(|part| items(&part["filters"]));
    backends().chain(filters.map(|filter| &filter["requestMirror"]["backendRef"]))
}

pub(super) fn links(kind: Kind, namespace: &str, object: &Value) -> Vec<Link> {
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    let mut links: Vec<_> = match kind {
        Kind::Gateway => {
            let asked =
                items(&spec["addresses"]).filter_map(|asked| address(text(&asked["value"])));
            asked.chain([Link::Class(text(&spec["gatewayClassName"]).into())]).collect()
        }
        Kind::Service => {
            let lists = ASKED_ADDRESSES.iter().map(|name| &metadata["annotations"][name]);
            let lists = lists.chain([&spec["loadBalancerIP"]]);
            let asked = lists.flat_map(|list| text(list).split(',').take(2)).filter_map(address);
            let ingress = items(&object["status"]["loadBalancer"]["ingress"]).take(MOST_INGRESS);
            asked
                .chain(ingress.filter_map(|it| text(&it["ip"]).parse().ok().map(Link::Ingress)))
                .collect()
        }
        Kind::EndpointSlice => {
            let service = text(&metadata["labels"]["kubernetes.io/service-name"]);
            vec![Link::Service((namespace.into(), service.into()))]
        }
        Kind::ReferenceGrant => vec![Link::Namespace(namespace.into())],
        Kind::GatewayPolicy | Kind::TrafficPolicy | Kind::IdentityPolicy => {
            let recorded = items(&object["status"]["tenbin"]["targetRefs"]);
            let targets = items(&spec["targetRefs"]).chain(recorded);
            let targets = targets.filter_map(|target| match kind {
                Kind::IdentityPolicy => {
                    let [kind, name] = ["kind", "name"].map(|field| text(&target[field]).into());
                    Some(PolicyTarget { group: GROUP.into(), kind, name })
                }
                _ => PolicyTarget::deserialize(target).ok(),
            });
            targets.map(|target| Link::Policy(namespace.into(), target)).collect()
        }
        Kind::GatewayInstance => of_instance(&spec["tenbin"]),
        Kind::AddressClaim => of_claim(spec),
        Kind::ListenerSet => Vec::from_iter(parent(&spec["parentRef"], namespace)),
        Kind::BackendTLSPolicy => {
            items(&spec["targetRefs"]).filter_map(|to| service(to, namespace)).collect()
        }
        // Routes of every kind.
        _ => {
            let parents = items(&spec["parentRefs"]).filter_map(|to| parent(to, namespace));
            let backends = items(&spec["rules"]).flat_map(backends_of);
            parents.chain(backends.filter_map(|to| service(to, namespace))).collect()
        }
    };
    links.sort();
    links.dedup();
    links
}

fn of_instance(details: &Value) -> Vec<Link> {
    let instance = &details["instance"];
    let owner = Owner::from_slice(text(&instance["name"])).map(|(owner, _)| Link::Owner(owner));
    let addresses = items(&instance["addresses"]).filter_map(|vip| address(text(vip)));
    addresses.chain(owner).chain([Link::Label(text(&details["label"]).into())]).collect()
}

fn of_claim(spec: &Value) -> Vec<Link> {
    let [namespace, target, label] = ["namespace", "target", "label"].map(|name| text(&spec[name]));
    let owner = Owner::new(namespace, text(&spec["gateway"]));
    let mut links = vec![Link::Owner(owner), Link::Namespace(namespace.into())];
    let Ok(vip) = text(&spec["address"]).parse() else { return links };
    links.push(Link::Address(vip));
    let leaving = Link::Leaving(namespace.into(), label.into(), Family::of(vip));
    match Phase::deserialize(&spec["phase"]) {
        Ok(Phase::Bound) => links.push(Link::BoundOn(target.into())),
        Ok(Phase::Released) => links.extend([leaving, Link::RestingOn(label.into())]),
        _ => links.push(leaving),
    }
    links
}
