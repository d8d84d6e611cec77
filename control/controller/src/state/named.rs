//! The objects that are read by name: which are needed, and what was found.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use crate::index::{Name, Reading};

/// Each with a number that is new whenever it has to be read afresh.
pub(crate) type Needed = Arc<BTreeMap<Name, u64>>;

#[derive(Default)]
struct Slot {
    users: usize,
    reading: Option<Reading>,
}

#[derive(Default)]
pub(crate) struct Named {
    pub(crate) needed: Needed,
    slots: HashMap<Name, Slot>,
    last_number: u64,
}

impl Named {
    /// `None` until it has been read.
    pub(crate) fn get(&self, name: &Name) -> Option<&Reading> {
        self.slots.get(name)?.reading.as_ref()
    }

    /// For one reconciler, which needed `old` before.
    pub(crate) fn replace_use(&mut self, old: &[Name], new: &[Name]) {
        for name in new {
            let slot = self.slots.entry(name.clone()).or_default();
            slot.users += 1;
            if slot.users == 1 {
                self.last_number += 1;
                Arc::make_mut(&mut self.needed).insert(name.clone(), self.last_number);
            }
        }
        for name in old {
            let slot = self.slots.get_mut(name).expect("every use is counted");
            slot.users -= 1;
            if slot.users == 0 {
                self.slots.remove(name);
                Arc::make_mut(&mut self.needed).remove(name);
            }
        }
    }

    /// Returns whether that is news. A failure doesn't undo what was found.
    pub(super) fn set(&mut self, name: &Name, mut new: Reading) -> bool {
        let Some(Slot { reading, .. }) = self.slots.get_mut(name) else { return false };
        if let (Some(Reading::Found(old)), Reading::Found(new)) = (&*reading, &mut new)
            && new.pair.is_err()
        {
            Arc::make_mut(new).last_good_pair =
                old.pair.clone().ok().or(old.last_good_pair.clone());
        }
        let is_answer = |reading: &Reading| matches!(reading, Reading::Found(_) | Reading::Missing);
        let is_news =
            reading.as_ref().is_none_or(|old| *old != new && (is_answer(&new) || !is_answer(old)));
        if is_news {
            *reading = Some(new);
        }
        is_news
    }
}
