//! Kubernetes objects, as JSON.

use serde_json::{Value, json};

use crate::plan::{
    Family::{V4, V6},
    RACK,
};

pub const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";

/// `name` may have a namespace and a slash in front.
pub fn object(api: &str, kind: &str, name: &str, spec: Value) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    json!({"apiVersion": api, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// Each listener is named after its protocol and port, such as `tcp7`.
pub fn gateway(name: &str, listeners: &[(&str, u16)]) -> Value {
    let listener = |&(protocol, port): &(&str, u16)| json!({"name": format!("{}{port}", protocol.to_lowercase()), "protocol": protocol, "port": port});
    let listeners: Value = listeners.iter().map(listener).collect();
    object(
        GATEWAY_API,
        "Gateway",
        name,
        json!({"gatewayClassName": "network", "listeners": listeners}),
    )
}

pub fn route(protocol: &str, name: &str, parent: Value, backends: Value) -> Value {
    object(
        GATEWAY_API,
        &format!("{protocol}Route"),
        name,
        json!({"parentRefs": [parent], "rules": [{"backendRefs": backends}]}),
    )
}

pub fn to(service: &str) -> Value {
    json!([{"name": service, "port": 7}])
}

pub fn policy(gateway: &str, defaults: Value) -> Value {
    let target = json!({"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": gateway});
    object(
        "loadbalancing.cycloud.jp/v1",
        "CycloudGatewayPolicy",
        gateway,
        json!({"targetRefs": [target], "default": defaults}),
    )
}

/// On the class `network`.
pub fn class_policy(defaults: Value) -> Value {
    let mut policy = policy("network", defaults);
    policy["metadata"]["namespace"] = "tenbin-system".into();
    policy["spec"]["targetRefs"][0]["kind"] = "GatewayClass".into();
    policy
}

/// Each port's name, protocol, number in the Service, and number on the backends.
const PORTS: [(&str, &str, u16, u16); 4] =
    [("a", "TCP", 7, 7), ("b", "UDP", 7, 13), ("web", "TCP", 80, 80), ("dns", "UDP", 53, 53)];

pub fn endpoints(service: &str, suffix: &str, backends: &[u8]) -> Value {
    let mut slice =
        object("discovery.k8s.io/v1", "EndpointSlice", &format!("{service}{suffix}"), Value::Null);
    slice.as_object_mut().expect("an object").remove("spec");
    slice["metadata"]["labels"] = json!({"kubernetes.io/service-name": service.rsplit('/').next()});
    slice["addressType"] = "IPv4".into();
    slice["ports"] = PORTS
        .iter()
        .map(|(name, protocol, _, port)| json!({"name": name, "protocol": protocol, "port": port}))
        .collect();
    slice["endpoints"] =
        backends.iter().map(|&number| json!({"addresses": [RACK.host(V4, number)]})).collect();
    slice
}

/// A Service, and its one EndpointSlice.
pub fn service(name: &str, backends: &[u8]) -> [Value; 2] {
    let ports: Value = PORTS
        .iter()
        .map(|(name, protocol, port, _)| json!({"name": name, "protocol": protocol, "port": port}))
        .collect();
    [object("v1", "Service", name, json!({"ports": ports})), endpoints(name, "", backends)]
}

/// A Gateway with TCP port 7, and its route to a Service.
pub fn echo_gateway(name: &str, service: &str) -> [Value; 2] {
    let parent = json!({"name": name.rsplit('/').next()});
    [route("TCP", name, parent, to(service)), gateway(name, &[("TCP", 7)])]
}

/// The EndpointSlice of a Service's IPv6 side.
pub fn endpoints_v6(service: &str, backends: &[u8]) -> Value {
    let mut slice = endpoints(service, "-v6", &[]);
    slice["addressType"] = "IPv6".into();
    slice["endpoints"] =
        backends.iter().map(|&number| json!({"addresses": [RACK.host(V6, number)]})).collect();
    slice
}
