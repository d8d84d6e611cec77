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

use super::held::Instances;
use crate::{
    cluster::{global, ledger::Ledger},
    controller::Controller,
    leader::View,
};

#[derive(Clone, PartialEq)]
pub(super) struct Wanted {
    pub(super) owner: String,
    pub(super) generation: u64,
    pub(super) instances: Instances,
}

/// By label.
pub(super) type Wishes = BTreeMap<String, Wanted>;

/// Each label that can be written now, as the ledger stands. One that has lost its Target is still
/// ours to empty.
fn wishes(View { world, topology, .. }: &View) -> Option<Wishes> {
    let (ledger, mut wishes) = (world.ledger(), Wishes::new());
    let owner = ledger.owner()?;
    let targeted = world.targets.values().map(|target| target.spec.target_label.as_str());
    for label in targeted.chain(ledger.labels()).filter(|name| topology.label(name).is_writable()) {
        let (owner, generation) = (owner.clone(), ledger.generation(label));
        wishes.insert(label.into(), Wanted { owner, generation, instances: Arc::default() });
    }
    for details in world.instances.values().map(|object| &object.spec.tenbin) {
        if let Some(wanted) = wishes.get_mut(&details.label) {
            let instance = details.instance.clone();
            Arc::make_mut(&mut wanted.instances).insert(instance.name.clone(), instance);
        }
    }
    Some(wishes)
}

impl Controller {
    pub(crate) async fn hand_out_slices(self: Arc<Self>) {
        let (mut changes, handed_out) = (self.changed.subscribe(), watch::Sender::default());
        let (mut tasks, mut pushers) = (JoinSet::new(), HashMap::<String, AbortHandle>::new());
        changes.mark_changed();
        loop {
            let view = self.next_view(&mut changes).await;
            if let Err(until) = self.hand_out(&view, &handed_out).await {
                sleep_until(until.into()).await;
                changes.mark_changed();
            }

            let is_listed = |chassis: &String| view.world.dataplanes.contains_key(&global(chassis));
            pushers.extract_if(|name, _| !is_listed(name)).for_each(|(_, task)| task.abort());
            self.holdings.send_modify(|holdings| holdings.retain(|name, _| is_listed(name)));
            while let Some(ended) = tasks.try_join_next() {
                assert!(ended.is_err_and(|error| error.is_cancelled()), "a pusher has died");
            }
            for (_, name) in view.world.dataplanes.keys() {
                let pusher = || self.clone().keep_in_line(name.clone(), handed_out.subscribe());
                pushers.entry(name.clone()).or_insert_with(|| tasks.spawn(pusher()));
            }
        }
    }

    async fn hand_out(
        &self,
        view: &View<'_>,
        handed_out: &watch::Sender<Wishes>,
    ) -> Result<(), std::time::Instant> {
        let Some(mut new) = wishes(view) else {
            return self.write(Ledger::create(&self.settings.namespace)).await;
        };
        let old = handed_out.borrow().clone();
        let mut changed = vec![];
        for (label, wanted) in new.iter_mut().filter(|(label, w)| old.get(*label) != Some(w)) {
            wanted.generation += 1;
            changed.push(label.as_str());
        }
        if let Some(edit) = view.world.ledger().advance(&changed).filter(|_| !changed.is_empty()) {
            self.write(edit).await?;
        }
        if new != old {
            handed_out.send_replace(new);
        }
        Ok(())
    }
}
