//! The `ancestors` in a policy's status (GEP-713), which other controllers may write too.

use crate::{
    kinds::{
        AncestorStatus, Finding, MOST_ANCESTORS,
        gateway_api::{GROUP, Reference},
        stamp,
    },
    names::Key,
    state::View,
};

pub(super) fn reference(kind: &str, (namespace, name): Key) -> Reference {
    let [group, kind] = [GROUP, kind].map(|text| Some(text.into()));
    Reference { group, kind, namespace: Some(namespace), name: Some(name), ..Reference::default() }
}

/// Other controllers' entries, and as many of `own` as fit. One with no findings stays as it was.
pub(super) fn statuses<const N: usize>(
    view: &View,
    old: &[AncestorStatus],
    generation: Option<i64>,
    own: impl Iterator<Item = (Reference, Option<[Finding; N]>)>,
) -> Vec<AncestorStatus> {
    let ours = &view.settings.controller_name;
    let mut all: Vec<_> = old.iter().filter(|it| it.controller_name != *ours).cloned().collect();
    for (ancestor_ref, findings) in own.take(MOST_ANCESTORS.saturating_sub(all.len())) {
        let before =
            old.iter().find(|it| it.controller_name == *ours && it.ancestor_ref == ancestor_ref);
        let Some(findings) = findings else {
            all.extend(before.cloned());
            continue;
        };
        let before = before.map_or(&[][..], |it| &it.conditions);
        let conditions = stamp(before, findings, generation, view.now);
        all.push(AncestorStatus { ancestor_ref, controller_name: ours.clone(), conditions });
    }
    all
}
