//! What each label should hold, under a generation that is in the ledger before any chassis has it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
    time::sleep_until,
};

use super::applied::Instances;
use crate::{
    cluster::{global, ledger::Ledger},
    controller::Controller,
    leader::View,
};

#[derive(Clone, PartialEq)]
pub(super) struct DesiredSlice {
    pub(super) owner: String,
    pub(super) generation: u64,
    pub(super) instances: Instances,
}

/// By label.
pub(super) type DesiredSlices = BTreeMap<String, DesiredSlice>;

/// Each label that can be written now, as the ledger stands. One that has lost its Target is still
/// ours to empty.
fn desired_slices(View { snapshot, topology, .. }: &View) -> Option<DesiredSlices> {
    let (ledger, mut desired) = (snapshot.ledger(), DesiredSlices::new());
    let owner = ledger.owner()?;
    let targeted = snapshot.targets.values().map(|target| target.spec.target_label.as_str());
    for label in targeted.chain(ledger.labels()).filter(|name| topology.label(name).is_writable()) {
        let (owner, generation) = (owner.clone(), ledger.generation(label));
        desired.insert(label.into(), DesiredSlice { owner, generation, instances: Arc::default() });
    }
    for details in snapshot.instances.values().map(|object| &object.spec.tenbin) {
        if let Some(wanted) = desired.get_mut(&details.label) {
            let instance = details.instance.clone();
            Arc::make_mut(&mut wanted.instances).insert(instance.name.clone(), instance);
        }
    }
    Some(desired)
}

impl Controller {
    pub(crate) async fn distribute_slices(self: Arc<Self>) {
        let (mut changes, published) = (self.changed.subscribe(), watch::Sender::default());
        let (mut tasks, mut pushers) = (JoinSet::new(), HashMap::<String, AbortHandle>::new());
        changes.mark_changed();
        loop {
            let view = self.next_view(&mut changes).await;
            if let Err(until) = self.publish_desired(&view, &published).await {
                sleep_until(until.into()).await;
                changes.mark_changed();
            }

            let is_listed =
                |chassis: &String| view.snapshot.dataplanes.contains_key(&global(chassis));
            pushers.extract_if(|name, _| !is_listed(name)).for_each(|(_, task)| task.abort());
            self.applied.send_modify(|applied| applied.retain(|name, _| is_listed(name)));
            while let Some(ended) = tasks.try_join_next() {
                assert!(ended.is_err_and(|error| error.is_cancelled()), "a pusher has died");
            }
            for (_, name) in view.snapshot.dataplanes.keys() {
                let pusher = || self.clone().sync_chassis(name.clone(), published.subscribe());
                pushers.entry(name.clone()).or_insert_with(|| tasks.spawn(pusher()));
            }
        }
    }

    async fn publish_desired(
        &self,
        view: &View<'_>,
        published: &watch::Sender<DesiredSlices>,
    ) -> Result<(), std::time::Instant> {
        let Some(mut new) = desired_slices(view) else {
            return self.write(Ledger::create(&self.settings.namespace)).await;
        };
        let old = published.borrow().clone();
        let mut changed = vec![];
        for (label, wanted) in new.iter_mut().filter(|(label, w)| old.get(*label) != Some(w)) {
            wanted.generation += 1;
            changed.push(label.as_str());
        }
        if let Some(edit) = view.snapshot.ledger().advance(&changed).filter(|_| !changed.is_empty())
        {
            self.write(edit).await?;
        }
        if new != old {
            published.send_replace(new);
        }
        Ok(())
    }
}
