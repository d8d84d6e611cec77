//! Gateway API's routes. One spec serves every kind.

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Condition, gateway_api::Reference, instance::any_object};

/// What a site spells as a route does. It is read with its rule, so that it can spoil no other.
pub(crate) type Fields = Map<String, Value>;

fn any_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": any_object(generator)})
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RouteSpec {
    pub(crate) parent_refs: Vec<Reference>,
    pub(crate) hostnames: Vec<String>,
    pub(crate) rules: Vec<Rule>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Rule {
    pub(crate) backend_refs: Vec<BackendReference>,
    #[schemars(schema_with = "any_objects")]
    pub(crate) matches: Vec<Fields>,
    #[schemars(schema_with = "any_objects")]
    pub(crate) filters: Vec<Fields>,
    /// Its name and timeouts, and whatever another channel or a later release has.
    #[serde(flatten)]
    pub(crate) rest: Fields,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct BackendReference {
    #[serde(flatten)]
    pub(crate) to: Reference,
    #[schemars(schema_with = "any_objects")]
    pub(crate) filters: Vec<Fields>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct RouteStatus {
    pub(crate) parents: Vec<ParentStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ParentStatus {
    pub(crate) parent_ref: Reference,
    pub(crate) controller_name: String,
    pub(crate) conditions: Vec<Condition>,
}

macro_rules! routes {
    ($($spec:ident $kind:tt),*) => {$(
        #[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
        #[kube(group = "gateway.networking.k8s.io", version = "v1", kind = $kind)]
        #[kube(namespaced, status = "RouteStatus")]
        pub(crate) struct $spec {
            #[serde(flatten)]
            pub(crate) route: RouteSpec,
        }
    )*};
}

routes! {
    TcpRouteSpec "TCPRoute", UdpRouteSpec "UDPRoute",
    HttpRouteSpec "HTTPRoute", GrpcRouteSpec "GRPCRoute", TlsRouteSpec "TLSRoute"
}
