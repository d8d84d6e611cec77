//! Which topics each task read when it last ran.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{reconcile::Task, state::TopicId};

type TaskId = u64;

#[derive(Default)]
pub(super) struct Dependencies {
    /// The topics are in order.
    by_task: HashMap<Task, (TaskId, Vec<TopicId>)>,
    tasks: BTreeMap<TaskId, Task>,
    readers: BTreeSet<(TopicId, TaskId)>,
    last_id: TaskId,
    /// Where [`Self::next_in_turn`] has got to.
    cursor: TaskId,
}

impl Dependencies {
    pub(super) fn set(&mut self, task: &Task, mut topics: Vec<TopicId>) {
        topics.sort_unstable();
        topics.dedup();
        topics.shrink_to_fit();
        let (id, old) = self.by_task.entry(task.clone()).or_insert_with(|| {
            self.last_id += 1;
            self.tasks.insert(self.last_id, task.clone());
            (self.last_id, vec![])
        });
        if *old != topics {
            old.iter().for_each(|&topic| _ = self.readers.remove(&(topic, *id)));
            self.readers.extend(topics.iter().map(|&topic| (topic, *id)));
            *old = topics;
        }
    }

    pub(super) fn forget(&mut self, task: &Task) {
        if let Some((id, topics)) = self.by_task.remove(task) {
            self.tasks.remove(&id);
            topics.into_iter().for_each(|topic| _ = self.readers.remove(&(topic, id)));
        }
    }

    pub(super) fn readers(&self, topic: TopicId) -> impl Iterator<Item = &Task> {
        self.readers.range((topic, 0)..=(topic, TaskId::MAX)).map(|(_, id)| &self.tasks[id])
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Task> {
        self.tasks.values()
    }

    /// Over enough calls, every task.
    pub(super) fn next_in_turn(&mut self, count: usize) -> Vec<Task> {
        let (later, earlier) = (self.tasks.range(self.cursor..), self.tasks.range(..self.cursor));
        let turn: Vec<_> = later.chain(earlier).take(count).collect();
        self.cursor = turn.last().map_or(0, |(id, _)| *id + 1);
        turn.into_iter().map(|(_, task)| task.clone()).collect()
    }
}
