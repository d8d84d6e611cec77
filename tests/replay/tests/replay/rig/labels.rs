//! Further listeners and labels beside the rig's first.

use serde_json::{Value, json};
use tenbin_forward::{Label, LabelUsage, ShareUsage};
use tenbin_lab::plan::NAT;
use tenbin_slice::Slice;

use super::Rig;
use crate::case::Case;

impl Rig {
    /// Adds or replaces the case's TCP and UDP listeners, and leaves all others alone.
    pub(crate) fn serve(&mut self, case: Case, backends: &[(u8, u32)]) {
        self.serve_with(case, backends, &json!({}));
    }

    pub(crate) fn serve_with(&mut self, case: Case, backends: &[(u8, u32)], options: &Value) {
        let new =
            || Label::new(Slice::empty(case.label_name()), NAT.hosts(1 + 4 * case.label).into());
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

    /// By [`Case::label`]. Returns whether that was a change.
    pub(crate) fn set_flow_shares(&mut self, weights: &[u32]) -> bool {
        let names = (0..).map(|label| Case { label, ..self.case }.label_name().to_string());
        let weights = weights.iter().zip(names).map(|(&weight, name)| (name, weight));
        let is_change = self.chassis.builder.set_flow_shares(weights.collect());
        self.recording = None;
        self.chassis.swap();
        is_change
    }

    /// Waits until the workers have refreshed it.
    pub(crate) fn label_usage(&mut self, case: Case) -> LabelUsage<'_> {
        self.wait(100);
        self.tables().label_usage().find(|usage| usage.label == case.label_name()).unwrap()
    }

    /// The label's entries and its share, in the case's family.
    pub(crate) fn share_usage(&mut self, case: Case) -> [usize; 2] {
        let usage = self.label_usage(case);
        let ShareUsage { entries, share, .. } = if case.is_v4() { usage.ipv4 } else { usage.ipv6 };
        [entries, share].map(|count| count.try_into().unwrap())
    }

    pub(crate) fn remove_label(&mut self, case: Case) {
        self.other_labels.remove(&case.label).unwrap();
        self.swap();
    }
}
