//! The state folder, and whether each label will find its slice there.

use tenbin_api::{LabelState, Status};

use super::Finding::{self, Advice, Fault};
use crate::{config::Chassis, labels};

/// `running` is the status of the chassis that has the folder now.
pub(super) fn check(chassis: &Chassis, running: Option<&Status>) -> Vec<Finding> {
    let folder = &chassis.state_dir;
    if let Some(file) = folder.ancestors().find(|it| it.exists()).filter(|it| !it.is_dir()) {
        return vec![Fault(format!("state_dir: {} is not a folder", file.display()))];
    }
    let emptied = match labels::check(chassis) {
        Ok(emptied) => emptied,
        Err(error) => return vec![Fault(format!("{error:#}"))],
    };
    let finding = |(label, why): (String, anyhow::Error)| {
        let text = format!("label {label:?} would start empty: {why:#}");
        // systemd checks before each reload, and such a label is no reason to refuse that.
        match running.and_then(|status| status.label(&label)) {
            Some(now) if now.state == LabelState::Empty => {
                Advice(format!("{text}. It is empty now"))
            }
            Some(now) if now.file_owned => {
                Advice(format!("{text}. A reload first stores what it has now"))
            }
            _ => Fault(text),
        }
    };
    emptied.into_iter().map(finding).collect()
}
