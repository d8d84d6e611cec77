//! A listener's optional fields, in any combination that a slice may have.

use arbitrary::Arbitrary;
use serde_json::{Value, json};
use tenbin_slice::Slice;

use super::setup::{CLIENTS, PORT};

/// A bit for each.
#[derive(Arbitrary, Debug)]
pub(super) struct Fields(u16);

impl Fields {
    /// Leaves out those that the listener's mode or an earlier field rules out.
    pub(super) fn set_on(&self, listener: &mut Value) {
        let backends_with = |name: &str, value: fn(usize) -> Value| {
            let mut backends = listener["backends"].clone();
            let all = backends.as_array_mut().into_iter().flatten();
            all.enumerate().for_each(|(index, backend)| backend[name] = value(index));
            backends
        };
        // Payloads are zeroes, so they name the first.
        let with_ids = backends_with("serverId", |index| format!("{:02x}", index / 2).into());
        let all = [
            json!({"quic": {"serverIdLength": 1}, "backends": with_ids}),
            json!({"backends": backends_with("backup", |index| (index < 2).into()), "quic": null}),
            json!({"balance": "perPacket", "maxFlows": null, "idleTimeoutSeconds": null}),
            json!({"balance": "leastFlows"}),
            json!({"affinity": "client"}),
            json!({"translateFamily": true}),
            json!({"preserveSource": true}),
            json!({"endPort": PORT + 1}),
            json!({"deniedSources": [CLIENTS.0, CLIENTS.1]}),
            json!({"perSource": {"maxFlows": 2, "newFlowsPerSecond": 20}}),
            json!({"slowStartSeconds": 10}),
        ];
        for (_, fields) in all.iter().enumerate().filter(|(bit, _)| self.0 >> bit & 1 != 0) {
            let mut changed = listener.clone();
            for (name, value) in fields.as_object().into_iter().flatten() {
                changed[name] = value.clone();
            }
            if is_valid(&changed) {
                *listener = changed;
            }
        }
    }
}

fn is_valid(listener: &Value) -> bool {
    let instance = json!({"name": "a", "addresses": ["192.0.2.1"], "listeners": [listener]});
    let slice = serde_json::from_value(json!({"label": "a", "instances": [instance]}));
    slice.is_ok_and(|slice: Slice| slice.validate().is_ok())
}
