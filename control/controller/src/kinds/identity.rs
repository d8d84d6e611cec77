//! The tenant's kind for sign-in.
//!
//! Its schema asks for little. A policy that the API server turns away leaves its routes open, and
//! one that the controller finds invalid closes them.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{AncestorStatus, gateway_api::Reference, policy::UnknownFields};

/// On a Gateway or a route: it is closed for as long as no policy guards it.
pub(crate) const SIGN_IN: &str = "tenbin.example/sign-in";

/// Puts Gateways, listeners or routes of its namespace behind sign-in with OpenID Connect.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "tenbin.example",
    version = "v1",
    kind = "IdentityPolicy",
    namespaced,
    category = "tenbin",
    status = "IdentityStatus",
    label("gateway.networking.k8s.io/policy", "Inherited"),
    printcolumn = r#"{"name": "Target", "type": "string", "jsonPath": ".spec.targetRefs[0].name"}"#,
    printcolumn = r#"{"name": "Issuer", "type": "string", "jsonPath": ".spec.issuer"}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.ancestors[0].conditions[?(@.type=='Programmed')].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct IdentitySpec {
    #[schemars(length(min = 1, max = 16))]
    pub(crate) target_refs: Vec<IdentityTarget>,
    pub(crate) client_secret_ref: Option<SecretKey>,
    /// ConfigMaps with ca.crt, for the issuer's certificate. By default the public authorities.
    #[schemars(length(max = 8))]
    pub(crate) ca_certificate_refs: Option<Vec<Reference>>,
    #[serde(flatten)]
    pub(crate) settings: IdentitySettings,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

/// The fields that a site's `identity` spells alike.
#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct IdentitySettings {
    /// Its URL, just as its tokens have it.
    issuer: Option<String>,
    client_id: Option<String>,
    /// Authorities in PEM, besides those of caCertificateRefs.
    ca: Option<String>,
    /// Any one entry will do. With none, nobody is let in.
    allow: Option<AllowList>,
    /// Prefixes of paths to which this policy doesn't apply.
    open_paths: Option<Vec<String>>,
    /// Such as 8h. By default 12h.
    session_lifetime: Option<String>,
    /// Besides openid. By default email, and groups where the issuer has it and the policy needs it.
    scopes: Option<Vec<String>>,
    /// More for the authorization request.
    parameters: Option<BTreeMap<String, String>>,
    /// By default groups.
    groups_claim: Option<String>,
    /// For an issuer that never sends email_verified.
    assume_verified_emails: Option<bool>,
    /// That a bearer token may be for, besides the client.
    audiences: Option<Vec<String>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct AllowList {
    emails: Option<Vec<String>>,
    domains: Option<Vec<String>>,
    groups: Option<Vec<String>>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// In the policy's namespace.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct SecretKey {
    pub(crate) name: String,
    /// By default client-secret.
    pub(crate) key: Option<String>,
}

/// A Gateway, a ListenerSet, an HTTPRoute or a GRPCRoute.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct IdentityTarget {
    pub(crate) group: Option<String>,
    pub(crate) kind: String,
    pub(crate) name: String,
    /// One listener of a Gateway or a ListenerSet.
    pub(crate) section_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct IdentityStatus {
    pub(crate) ancestors: Vec<AncestorStatus>,
    pub(crate) tenbin: IdentityRecord,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct IdentityRecord {
    /// Those of the spec and, while one of them is not found, those that it had before.
    pub(crate) target_refs: Vec<IdentityTarget>,
}
