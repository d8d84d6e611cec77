//! What Gateway API says of TLS: on a listener, on a Gateway, and towards backends.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AncestorStatus, OWN_GROUP, gateway_api::Reference, routes::Fields};

const ACME: &str = "tenbin.example/acme";

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ListenerTls {
    pub(crate) mode: Option<String>,
    pub(crate) certificate_refs: Vec<Reference>,
    options: BTreeMap<String, String>,
}

impl ListenerTls {
    /// Whether the platform is to get its certificates.
    pub(crate) fn wants_acme(&self) -> bool {
        self.options.get(ACME).is_some_and(|value| value == "true")
    }

    /// One under our domain that is misspelt, or has another value than it takes.
    pub(crate) fn odd_option(&self) -> Option<String> {
        let mut ours = self.options.iter().filter(|(name, _)| name.starts_with(OWN_GROUP));
        let (name, value) = ours
            .find(|(name, value)| *name != ACME || !["true", "false"].contains(&value.as_str()))?;
        Some(format!("the option {name}: {value:?} is not {ACME}: \"true\" or \"false\""))
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct GatewayTls {
    pub(crate) backend: GatewayBackendTls,
    pub(crate) frontend: Frontend,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GatewayBackendTls {
    pub(crate) client_certificate_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Frontend {
    default: FrontendTls,
    per_port: Vec<PortTls>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct PortTls {
    port: i64,
    tls: FrontendTls,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct FrontendTls {
    validation: Option<ClientValidation>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClientValidation {
    pub(crate) ca_certificate_refs: Vec<Reference>,
    mode: Option<String>,
}

impl Frontend {
    pub(crate) fn on(&self, port: i64) -> Option<&ClientValidation> {
        let own = self.per_port.iter().find(|own| own.port == port);
        own.map_or(&self.default, |own| &own.tls).validation.as_ref()
    }

    pub(crate) fn is_insecure(&self) -> bool {
        let all = self.per_port.iter().map(|own| &own.tls).chain([&self.default]);
        all.flat_map(|tls| &tls.validation).any(ClientValidation::is_optional)
    }
}

impl ClientValidation {
    pub(crate) fn is_optional(&self) -> bool {
        self.mode.as_deref() == Some("AllowInsecureFallback")
    }
}

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "gateway.networking.k8s.io",
    version = "v1",
    kind = "BackendTLSPolicy",
    namespaced,
    status = "BackendTlsStatus"
)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BackendTlsSpec {
    pub(crate) target_refs: Vec<Reference>,
    pub(crate) validation: BackendValidation,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BackendValidation {
    pub(crate) hostname: String,
    pub(crate) ca_certificate_refs: Vec<Reference>,
    #[serde(rename = "wellKnownCACertificates")]
    pub(crate) well_known: Option<String>,
    pub(crate) subject_alt_names: Vec<Fields>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct BackendTlsStatus {
    pub(crate) ancestors: Vec<AncestorStatus>,
}
