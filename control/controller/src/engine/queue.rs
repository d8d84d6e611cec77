//! The tasks that are due. Lanes take turns, and so do the namespaces in each, so that no tenant's
//! flood of changes or slow webhook keeps another's change waiting.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::reconcile::Task;

/// Tasks of one namespace and lane that may be writing at once.
const WRITERS_PER_NAMESPACE: usize = 6;
const WRITERS_PER_LANE: usize = 4 * WRITERS_PER_NAMESPACE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// DNS, which writes nothing.
    Names,
    /// What goes to the chassis and the proxies.
    Slices,
    /// Policies, sites, and what has a VIP.
    InService,
    Statuses,
    /// What has no VIP yet.
    New,
}

#[derive(Default)]
struct Waiting {
    by_namespace: HashMap<String, VecDeque<Task>>,
    /// The namespaces that have a task waiting, the next one first.
    turns: VecDeque<String>,
    writers: HashMap<String, usize>,
}

impl Waiting {
    fn push(&mut self, task: Task) {
        let own =
            self.by_namespace.entry(task.namespace().into()).or_insert_with_key(|namespace| {
                self.turns.push_back(namespace.clone());
                VecDeque::new()
            });
        own.push_back(task);
    }

    fn pop(&mut self) -> Option<Task> {
        (self.writers.values().sum::<usize>() < WRITERS_PER_LANE).then_some(())?;
        let has_room = |name| self.writers.get(name).is_none_or(|&n| n < WRITERS_PER_NAMESPACE);
        let namespace = self.turns.remove(self.turns.iter().position(has_room)?)?;
        let own = self.by_namespace.get_mut(&namespace)?;
        let task = own.pop_front();
        if own.is_empty() {
            self.by_namespace.remove(&namespace);
        } else {
            self.turns.push_back(namespace);
        }
        task
    }
}

#[derive(Default)]
pub(super) struct Queue {
    lanes: [Waiting; 5],
    waiting: HashSet<Task>,
    writing: HashMap<Task, Lane>,
    turn: usize,
}

impl Queue {
    /// A task that is writing runs again anyway when it has finished.
    pub(super) fn push(&mut self, task: &Task, lane: impl FnOnce() -> Lane) {
        if self.is_idle(task) {
            self.waiting.insert(task.clone());
            self.lanes[lane() as usize].push(task.clone());
        }
    }

    /// From the lanes that are `is_open`. Names and slices come before the others.
    pub(super) fn pop(&mut self, is_open: impl Fn(Lane) -> bool) -> Option<(Task, Lane)> {
        let mut others = [Lane::InService, Lane::Statuses, Lane::New];
        self.turn = (self.turn + 1) % others.len();
        others.rotate_left(self.turn);
        let mut lanes =
            [Lane::Names, Lane::Slices].into_iter().chain(others).filter(|&l| is_open(l));
        lanes.find_map(|lane| {
            let mut tasks = std::iter::from_fn(|| self.lanes[lane as usize].pop());
            Some((tasks.find(|task| self.waiting.remove(task))?, lane))
        })
    }

    /// Takes a task out of its turn, and says whether it was waiting.
    pub(super) fn take(&mut self, task: &Task) -> bool {
        self.waiting.remove(task)
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &Task> {
        self.waiting.iter()
    }

    pub(super) fn is_idle(&self, task: &Task) -> bool {
        !self.writing.contains_key(task) && !self.waiting.contains(task)
    }

    pub(super) fn is_empty(&self, lane: Lane) -> bool {
        self.lanes[lane as usize].turns.is_empty()
    }

    pub(super) fn begin_writing(&mut self, task: &Task, lane: Lane) {
        *self.lanes[lane as usize].writers.entry(task.namespace().into()).or_default() += 1;
        self.writing.insert(task.clone(), lane);
    }

    pub(super) fn end_writing(&mut self, task: &Task) {
        let Some(lane) = self.writing.remove(task) else { return };
        let writers = &mut self.lanes[lane as usize].writers;
        let count = writers.remove(task.namespace()).unwrap_or(0);
        writers.extend((count > 1).then(|| (task.namespace().into(), count - 1)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::Owner;

    #[test]
    fn a_namespace_whose_writes_hang_keeps_no_other_waiting() {
        let task = |namespace, n: usize| Task::Balancer(Owner::new(namespace, &n.to_string()));
        let mut queue = Queue::default();
        (0..1000).for_each(|n| queue.push(&task("flood", n), || Lane::InService));
        let start = |queue: &mut Queue| {
            let (task, lane) = queue.pop(|_| true)?;
            queue.begin_writing(&task, lane);
            Some(task)
        };
        assert_eq!(std::iter::from_fn(|| start(&mut queue)).count(), WRITERS_PER_NAMESPACE);

        queue.push(&task("other", 0), || Lane::InService);
        assert_eq!([start(&mut queue), start(&mut queue)], [Some(task("other", 0)), None]);
        queue.end_writing(&task("flood", 0));
        assert_eq!(start(&mut queue), Some(task("flood", WRITERS_PER_NAMESPACE)));
    }
}
