//! The listener of a slice that leads to proxies. No policy can change how it does, nor imitate it.

use serde_json::{Value, json};
use tenbin_api::proxy::HEALTH_PATH;
use tenbin_slice::Listener;

/// The host that its probes ask for, by which it is known even where only a chassis still has it.
pub(crate) const PROBE_HOST: &str = "proxy.tenbin.invalid";

/// What it has in place of a policy's settings.
pub(super) fn settings() -> [(&'static str, Value); 4] {
    let check = json!({
        "protocol": "HTTP", "path": HEALTH_PATH, "host": PROBE_HOST, "statuses": [200],
        "intervalMillis": 1000, "fall": 2,
    });
    [
        ("protocol", json!("TCP")),
        ("forwarding", json!("nat")),
        ("proxyProtocol", json!("v2")),
        ("healthCheck", check),
    ]
}

pub(super) fn is_proxied(listener: &Listener) -> bool {
    listener.health_check.as_ref().is_some_and(|check| check.host.as_deref() == Some(PROBE_HOST))
}
