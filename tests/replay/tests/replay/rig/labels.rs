//! Further listeners and labels beside the rig's first.

use serde_json::{Value, json};
use tenbin_forward::Label;
use tenbin_slice::Slice;

use super::Rig;
use crate::case::Case;

impl Rig {
    /// Adds or replaces the case's TCP and UDP listeners, and leaves all others alone.
    pub(crate) fn serve(&mut self, case: Case, backends: &[(u8, u32)]) {
        self.serve_with(case, backends, &json!({}));
    }

    pub(crate) fn serve_with(&mut self, case: Case, backends: &[(u8, u32)], options: &Value) {
        let new = || Label::new(Slice::empty(case.label_name()), vec![case.nat_address()]);
        let label = match case.label {
            0 => &mut self.label,
            other => self.other_labels.entry(other).or_insert_with(new),
        };
        let old = label.slice.instances.iter().flat_map(|instance| &instance.listeners);
        let kept = old.filter(|old| old.port != case.port).map(|old| json!(old));
        let listeners: Value = kept.chain(case.listeners(backends, options)).collect();
        let instance =
            json!({"name": "web", "addresses": [case.vip().ip()], "listeners": listeners});
        let slice = json!({"label": case.label_name(), "instances": [instance]});
        label.slice = Slice::parse(&slice.to_string()).unwrap().into();
        self.recording.take_if(|recording| case.label > 0 || !recording.is_empty());
        self.swap();
    }

    pub(crate) fn remove_label(&mut self, case: Case) {
        self.other_labels.remove(&case.label).unwrap();
        self.swap();
    }
}
