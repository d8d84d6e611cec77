//! The schema of a policy's `healthCheck`.

use schemars::{Schema, SchemaGenerator, json_schema};

/// The values are checked as a slice's are, and the policy's status says what is wrong.
pub(super) fn schema(_: &mut SchemaGenerator) -> Schema {
    let text = json_schema!({"type": "string", "maxLength": 1024});
    let number = json_schema!({"type": "integer"});
    json_schema!({
        "type": "object",
        "description": "How the backends of every listener are probed.",
        "x-kubernetes-preserve-unknown-fields": true,
        "properties": {
            "protocol": {"type": "string", "enum": ["TCP", "HTTP", "UDP", "HTTPS", "GRPC"]},
            "port": number,
            "path": text,
            "host": text,
            "statuses": {"type": "array", "items": number, "maxItems": 32},
            "send": text,
            "expect": text,
            "encoding": {"type": "string", "enum": ["text", "hex"]},
            "intervalMillis": number,
            "timeoutMillis": number,
            "rise": number,
            "fall": number,
            "jitterPercent": number,
            "whenAllDown": {"type": "string", "enum": ["useAll", "refuse"]},
            "proxyHeader": {"type": "boolean"},
            "service": text,
            "tls": {"type": "boolean"},
            "verify": {"type": "boolean"},
            "ca": {"type": "string", "maxLength": 8192},
            "expectReply": {"type": "boolean"},
            "livenessPort": number,
        },
    })
}

#[cfg(test)]
mod tests {
    use utoipa::PartialSchema;

    #[test]
    fn a_policys_health_check_has_the_fields_of_a_slices() {
        let fields = |schema: serde_json::Value| {
            let names = schema["properties"].as_object().unwrap().keys().cloned();
            names.collect::<std::collections::BTreeSet<_>>()
        };
        let ours = super::schema(&mut schemars::SchemaGenerator::default());
        let theirs = serde_json::to_value(tenbin_slice::HealthCheck::schema()).unwrap();
        assert_eq!(fields(ours.to_value()), fields(theirs));
    }
}
