//! What this chassis lacks of one peer's flows, and when a fresh bulk copy would mend that.
//!
//! A push reaches each chassis at its own moment, so a peer's flow may name a backend that we will
//! only have in a few milliseconds. Such flows are parked. Others find no room in a flow table.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use tenbin_api::LabelStatus;
use tenbin_forward::Flow;

use super::adopter::Adopter;
use crate::labels;

const MOST_PARKED: usize = 65_536;
/// Between bulk copies that are for lack of room.
const ROOM_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gap {
    NoSlice,
    NoRoom,
}

pub(super) struct Gaps {
    parked: HashMap<String, Vec<Flow>>,
    /// Labels of which flows were let go since the last beat.
    overflowed: HashSet<String>,
    /// Labels of which flows were let go that a later slice may have a place for.
    lost: HashSet<String>,
    tables_tried: u64,
    /// The labels that had flows before the last beat, and since. A worker may refuse those later.
    recent: [HashSet<String>; 2],
    refused: u64,
    no_room: HashSet<String>,
    began: Instant,
}

impl Gaps {
    pub(super) fn new(adopter: &Adopter) -> Self {
        let (parked, overflowed, lost, recent, no_room) = Default::default();
        let (refused, began) = (adopter.refused(), Instant::now());
        Self { parked, overflowed, lost, tables_tried: 0, recent, refused, no_room, began }
    }

    pub(super) async fn adopt(&mut self, adopter: &Adopter, label: &str, flows: &[Flow]) {
        let unplaced = adopter.adopt(label, flows).await;
        self.recent[1].insert(label.into());
        if self.parked.values().map(Vec::len).sum::<usize>() + unplaced.len() > MOST_PARKED {
            self.overflowed.insert(label.into());
        } else if !unplaced.is_empty() {
            self.parked.entry(label.into()).or_default().extend(unplaced);
        }
    }

    /// After a beat. `ours` is `None` while the tables have yet to get the latest labels. Returns
    /// whether it now takes a fresh bulk copy to have every flow.
    pub(super) async fn review(
        &mut self,
        adopter: &Adopter,
        ours: Option<&labels::Snapshot>,
        theirs: &[LabelStatus],
    ) -> bool {
        let differs = |label: &String| {
            let theirs = theirs.iter().find(|theirs| theirs.name == *label);
            ours.is_none_or(|ours| {
                ours.get(label)
                    .zip(theirs)
                    .is_some_and(|(ours, theirs)| ours.summary().digest != theirs.digest)
            })
        };
        let version = adopter.view.tables().version();
        if std::mem::replace(&mut self.tables_tried, version) != version {
            for (label, flows) in &mut self.parked {
                *flows = adopter.adopt(label, flows).await;
            }
        }
        // With equal slices, what has no place never will: its backend has gone.
        self.parked.retain(|label, flows| !flows.is_empty() && differs(label));
        let needs_copy = !self.lost.iter().all(differs);
        self.lost.extend(self.overflowed.drain().filter(differs));

        if std::mem::replace(&mut self.refused, adopter.refused()) != self.refused {
            self.no_room.extend(self.recent.iter().flatten().cloned());
        }
        self.recent = [std::mem::take(&mut self.recent[1]), HashSet::new()];
        needs_copy
            || (!self.no_room.is_empty() && self.began.elapsed() > ROOM_RETRY && adopter.has_room())
    }

    pub(super) fn by_label(&self) -> HashMap<String, Gap> {
        let no_slice = self.parked.keys().chain(&self.lost).chain(&self.overflowed);
        let no_room = self.no_room.iter().map(|label| (label.clone(), Gap::NoRoom));
        no_slice.map(|label| (label.clone(), Gap::NoSlice)).chain(no_room).collect()
    }
}
