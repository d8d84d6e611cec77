//! The administrator's kind for the proxies of an application class.

use std::net::IpAddr;

use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Condition;

pub(crate) const OWN_GROUP: &str = "tenbin.example";

/// The proxies of the GatewayClasses whose parametersRef names it.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, KubeSchema)]
#[kube(
    group = "tenbin.example",
    version = "v1",
    kind = "ProxyPool",
    category = "tenbin",
    status = "PoolStatus",
    validation = Rule::new("size(self.metadata.name) <= 63").message("the name is over 63 characters"),
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].reason"}"#,
    printcolumn = r#"{"name": "Proxies", "type": "string", "jsonPath": ".status.summary"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[x_kube(
    validation = Rule::new("has(self.serviceRef) != has(self.addresses)").message("give serviceRef or addresses")
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PoolSpec {
    /// A Service whose endpoints are the proxies, whether or not they are ready.
    pub(crate) service_ref: Option<ServiceReference>,
    /// The proxies. One with both families is listed in each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "addresses")]
    pub(crate) addresses: Option<Vec<IpAddr>>,
    /// Where each takes the chassis's connections, with a PROXY header.
    #[serde(default = "number::<7080>")]
    #[schemars(with = "i32", range(min = 1, max = 65_535))]
    pub(crate) port: u16,
    #[serde(default = "number::<7443>")]
    #[schemars(with = "i32", range(min = 1, max = 65_535))]
    pub(crate) api_port: u16,
    /// The name in the certificates of the proxies' APIs. By default each must have its address.
    pub(crate) server_name: Option<String>,
    /// In the controller's namespace, with ca.crt, and token or tls.crt and tls.key.
    #[serde(default = "secret_name")]
    pub(crate) secret_name: String,
    /// How long a proxy that has left the pool keeps its open connections.
    #[serde(default = "number::<300>")]
    #[schemars(with = "i32", range(min = 0, max = 65_535))]
    pub(crate) drain_seconds: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "limits")]
    pub(crate) limits: Option<Value>,
    /// The authority for listeners that ask for certificates. With none, no authority is contacted.
    pub(crate) acme: Option<AcmeSpec>,
    pub(crate) sign_in: Option<SignInSpec>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AcmeSpec {
    /// Its URL. To name it is to agree to the authority's terms of service.
    pub(crate) directory: String,
    /// An e-mail address.
    pub(crate) contact: Option<String>,
    /// In PEM, for the directory's own certificate. By default the public authorities.
    pub(crate) ca: Option<String>,
    /// In the controller's namespace, with key-id and hmac-key.
    pub(crate) external_account_secret_name: Option<String>,
    /// Name servers that see names as the authority does. By default the controller's own.
    #[serde(default)]
    pub(crate) resolvers: Vec<String>,
    /// Prefixes that its challenges come from. By default anywhere.
    #[serde(default)]
    pub(crate) validates_from: Vec<String>,
    /// For each namespace, without renewals. 50 by default.
    #[schemars(with = "Option<i32>", range(min = 0))]
    pub(crate) orders_per_day: Option<u32>,
    /// Of those, for the names that Gateways are given. 5 by default.
    #[schemars(with = "Option<i32>", range(min = 0))]
    pub(crate) zone_orders_per_week: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SignInSpec {
    /// Prefixes where an issuer may be, though they are not public or are denied.
    pub(crate) allowed_issuer_networks: Vec<String>,
    /// The platform's own public prefixes.
    pub(crate) denied_issuer_networks: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub(crate) struct ServiceReference {
    /// By default the controller's.
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct PoolStatus {
    pub(crate) conditions: Vec<Condition>,
    pub(crate) summary: String,
    pub(crate) proxies: Vec<ProxyStatus>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ProxyStatus {
    #[schemars(with = "String")]
    pub(crate) address: IpAddr,
    /// Pending, Synced, Draining, Failing or Foreign.
    pub(crate) state: String,
    pub(crate) message: String,
    /// When it left the pool, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) left_at: Option<i64>,
}

fn number<const N: u16>() -> u16 {
    N
}

fn secret_name() -> String {
    "tenbin-proxy".into()
}

fn addresses(_: &mut SchemaGenerator) -> Schema {
    let address =
        json_schema!({"type": "string", "anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]});
    json_schema!({"type": "array", "minItems": 1, "maxItems": 256, "items": address})
}

/// The values are checked as a site's are, and the pool's status says what is wrong.
fn limits(_: &mut SchemaGenerator) -> Schema {
    let number = json_schema!({"type": "integer", "minimum": 1});
    let time = json_schema!({"type": "string", "pattern": "^([0-9]{1,5}(h|m|s|ms)){1,4}$"});
    json_schema!({
        "type": "object",
        "description": "What each Gateway may use of each proxy.",
        "properties": {
            "connections": number,
            "requests": number,
            "streams": number,
            "headBytes": number,
            "bodyBytes": number,
            "headTimeout": time,
            "keepAliveTimeout": time,
            "stallTimeout": time,
            "connectTimeout": time,
            "responseTimeout": time,
            "idleTimeout": time,
        },
    })
}
