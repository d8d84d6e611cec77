//! GatewayClasses: their status and their finalizer. A class chooses the kind of balancer: one
//! with a ProxyPool takes HTTP, HTTPS and TLS as well as TCP and UDP.

use kube::{ResourceExt, core::FinalizerExt};
use serde_json::json;

use super::Edit;
use crate::{
    index::{Kind, Link, Unknown},
    kinds::{
        Fault, Finding, OWN_GROUP,
        gateway_api::{ClassStatus, Feature, GatewayClass},
        stamp,
    },
    names::global,
    state::View,
};

const FINALIZER: &str = "gateway-exists-finalizer.gateway.networking.k8s.io";
const FEATURES: [&str; 6] = [
    "Gateway",
    "GatewayAddressEmpty",
    "GatewayStaticAddresses",
    "ReferenceGrant",
    "TCPRoute",
    "UDPRoute",
];
/// What a class with proxies has besides.
const APPLICATION_FEATURES: &[&str] = &[
    "BackendTLSPolicy",
    "BackendTLSPolicySANValidation",
    "GRPCRoute",
    "GRPCRouteNamedRouteRule",
    "GatewayBackendClientCertificate",
    "GatewayFrontendClientCertificateValidation",
    "GatewayFrontendClientCertificateValidationInsecureFallback",
    "GatewayHTTPListenerIsolation",
    "GatewayHTTPSListenerDetectMisdirectedRequests",
    "GatewayInfrastructurePropagation",
    "GatewayPort8080",
    "HTTPRoute",
    "HTTPRoute303RedirectStatusCode",
    "HTTPRoute307RedirectStatusCode",
    "HTTPRoute308RedirectStatusCode",
    "HTTPRouteBackendProtocolH2C",
    "HTTPRouteBackendProtocolWebSocket",
    "HTTPRouteBackendRequestHeaderModification",
    "HTTPRouteBackendTimeout",
    "HTTPRouteCORS",
    "HTTPRouteDestinationPortMatching",
    "HTTPRouteHostRewrite",
    "HTTPRouteMethodMatching",
    "HTTPRouteNamedRouteRule",
    "HTTPRouteParentRefPort",
    "HTTPRoutePathRedirect",
    "HTTPRoutePathRewrite",
    "HTTPRoutePortRedirect",
    "HTTPRouteQueryParamMatching",
    "HTTPRouteRequestMirror",
    "HTTPRouteRequestMultipleMirrors",
    "HTTPRouteRequestPercentageMirror",
    "HTTPRouteRequestTimeout",
    "HTTPRouteResponseHeaderModification",
    "HTTPRouteSchemeRedirect",
    "ListenerSet",
    "TLSRoute",
    "TLSRouteModeMixed",
    "TLSRouteModeTerminate",
];

pub(super) fn is_ours(view: &View, class: &GatewayClass) -> bool {
    class.spec.controller_name == view.settings.controller_name
}

/// The name of the ProxyPool that a class refers to, which makes it an application class.
fn pool(class: &GatewayClass) -> Option<&str> {
    let reference = class.spec.parameters_ref.as_ref()?;
    let names = (reference.group.as_deref(), reference.kind.as_deref(), &reference.namespace);
    reference.name.as_deref().filter(|_| names == (Some(OWN_GROUP), Some("ProxyPool"), &None))
}

/// The same for the class of this name.
pub(super) fn pool_of<'a>(view: &View<'a>, name: &str) -> Option<&'a str> {
    pool(view.get(&global(name)).ok()??)
}

fn parameters_fault(view: &View, class: &GatewayClass) -> Option<Fault> {
    class.spec.parameters_ref.as_ref()?;
    let message = match pool(class) {
        Some(name) if view.proxy_pool(name).is_some() => return None,
        Some(name) => format!("there is no ProxyPool {name:?} that can be read"),
        None => format!(
            "a class's parametersRef names a ProxyPool of group {OWN_GROUP}, with no namespace"
        ),
    };
    Some(("InvalidParameters", message))
}

/// Why nothing can be served as the class of this name says.
pub(super) fn fault(view: &View, name: &str) -> Option<Fault> {
    match view.get::<GatewayClass>(&global(name)) {
        Ok(Some(class)) => parameters_fault(view, class),
        Ok(None) => Some(("InvalidParameters", format!("there is no GatewayClass {name:?}"))),
        Err(Unknown(why)) => Some(("InvalidParameters", why)),
    }
}

pub(super) fn plan(view: &View, class: &GatewayClass) -> Option<Edit> {
    is_ours(view, class).then(|| finalizer(view, class).or_else(|| status(view, class)))?
}

fn finalizer(view: &View, class: &GatewayClass) -> Option<Edit> {
    let is_used = !view.linked(Kind::Gateway, &Link::Class(class.name_any())).is_empty();
    let mut edited = class.clone();
    let has_changed = match is_used {
        true => class.metadata.deletion_timestamp.is_none() && edited.add_finalizer(FINALIZER),
        false => edited.remove_finalizer(FINALIZER),
    };
    has_changed
        .then(|| Edit::patch(class, json!({"metadata": {"finalizers": edited.finalizers()}})))
}

fn status(view: &View, class: &GatewayClass) -> Option<Edit> {
    let old = class.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let accepted = Finding::unless("Accepted", parameters_fault(view, class));
    let mut features =
        [&FEATURES[..], pool(class).map_or(&[][..], |_| APPLICATION_FEATURES)].concat();
    features.sort_unstable();
    let status = ClassStatus {
        conditions: stamp(old, [accepted], class.metadata.generation, view.now),
        supported_features: features
            .into_iter()
            .map(|name| Feature { name: name.into() })
            .collect(),
    };
    Edit::status(class, class.status.as_ref(), &status)
}
