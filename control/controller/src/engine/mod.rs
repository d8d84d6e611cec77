//! Runs each reconciler when something that it read has changed. It has no I/O and no clock: updates
//! and the time come in, and jobs go out.

mod dependencies;
mod queue;
mod retries;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    mem::take,
    net::IpAddr,
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

pub(crate) use self::retries::Failure;
use self::{
    dependencies::Dependencies,
    queue::{Lane, Queue},
    retries::Retries,
};
use crate::{
    index::{Kind, Link, Name},
    names::Owner,
    reconcile::{Edit, Plan, Task},
    settings::Settings,
    state::{Changes, Output, Reads, State, Update, View},
};

/// The addresses of each name that has changed. One that is gone has none.
pub(crate) type Answers = HashMap<Owner, BTreeSet<IpAddr>>;

/// Writes to make in order, until one fails.
pub(crate) struct Job {
    pub(crate) task: Task,
    pub(crate) edits: Vec<Edit>,
    output: Option<Output>,
}

/// One run of a reconciler.
pub(crate) struct Step {
    pub(crate) reconciler: &'static str,
    pub(crate) job: Option<Job>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Follower,
    /// It leads, and has yet to learn what the chassis have.
    Reading,
    Leader,
}

pub(crate) struct Engine {
    state: State,
    role: Role,
    dependencies: Dependencies,
    /// The Secrets and ConfigMaps that each task needs.
    names: HashMap<Task, Vec<Name>>,
    /// The sites that a new leader has yet to work out.
    unplanned: HashSet<Task>,
    queue: Queue,
    retries: Retries,
    timers: BTreeSet<(Timestamp, Task)>,
    answers: Answers,
}

impl Engine {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self {
            state: State::new(settings),
            role: Role::Follower,
            dependencies: Dependencies::default(),
            names: HashMap::new(),
            unplanned: HashSet::new(),
            queue: Queue::default(),
            retries: Retries::default(),
            timers: BTreeSet::new(),
            answers: Answers::new(),
        }
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn update(&mut self, update: Update) {
        if self.role != Role::Follower
            || !matches!(update, Update::Applied { .. } | Update::Pushed(..))
        {
            self.state.update(update);
        }
    }

    /// A new leader must have seen all that the last one wrote, so every kind is listed again.
    pub(crate) fn lead(&mut self) {
        self.role = Role::Reading;
        self.state.index.begin_round();
        self.enqueue_everything();
    }

    /// Jobs that are under way must not be finished after this.
    pub(crate) fn follow(&mut self) {
        self.role = Role::Follower;
        self.state.stand_down();
        self.names.drain().for_each(|(_, old)| self.state.named.replace_use(&old, &[]));
        let names = self.dependencies.all().filter(|task| matches!(task, Task::Host(_)));
        let names: Vec<_> = names.cloned().collect();
        (self.dependencies, self.queue, self.retries, self.timers) = Default::default();
        self.enqueue(names);
        self.enqueue_everything();
    }

    /// Runs some tasks that nothing has woken. Over time that is all of them, in case one has
    /// depended on something that it did not track.
    pub(crate) fn resync(&mut self, count: usize) {
        let turn = self.dependencies.next_in_turn(count);
        self.enqueue(turn);
    }

    /// When [`Self::step`] will have something to do, if nothing else happens.
    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// `None` until every name has been worked out once.
    pub(crate) fn take_answers(&mut self) -> Option<Answers> {
        self.state.has_zone.then(|| take(&mut self.answers))
    }

    /// Runs one reconciler, unless none is due or may write.
    pub(crate) fn step(&mut self, now: Timestamp) -> Option<Step> {
        self.wake(now);
        let (is_complete, role) = (self.state.is_complete(), self.role);
        let (task, lane) = self.queue.pop(|lane| match lane {
            Lane::Names => true,
            Lane::Slices => is_complete,
            _ => is_complete && role == Role::Leader,
        })?;
        // A status must not speak for a site that is older than its Gateway. Sites write nothing.
        if let Some(site) = task.prerequisite().filter(|site| self.queue.take(site)) {
            self.run(site, lane, now);
        }
        Some(self.run(task, lane, now))
    }

    fn run(&mut self, task: Task, lane: Lane, now: Timestamp) -> Step {
        let view = View::new(&self.state, now);
        let mut plan = task.plan(&view, &self.retries.refusals(&task));
        let Reads { topics, mut names, needs, is_early, .. } = view.into_reads();
        let term = self.state.index.round();
        self.state.managed.needs.extend(needs.into_iter().map(|need| (need, term)));
        if is_early {
            plan = Plan::default();
        } else {
            self.unplanned.remove(&task);
        }
        if plan.is_over {
            self.dependencies.forget(&task);
        } else {
            self.dependencies.set(&task, topics);
        }
        names.sort_unstable();
        names.dedup();
        self.state.named.replace_use(&self.names.remove(&task).unwrap_or_default(), &names);
        self.names.extend((!names.is_empty()).then(|| (task.clone(), names)));
        Step { reconciler: task.reconciler(), job: self.start(task, lane, plan, now) }
    }

    fn start(&mut self, task: Task, lane: Lane, plan: Plan, now: Timestamp) -> Option<Job> {
        let Plan { mut edits, output, due, .. } = plan;
        let (planned, index) = (edits.len(), &self.state.index);
        edits.retain(|edit| index.table(edit.kind).is_installed);
        let retry = self.retries.hold_back(&task, &mut edits, now);
        let due = due.and_then(|second| Timestamp::from_second(second).ok());
        self.timers.extend(due.into_iter().chain(retry).map(|at| (at, task.clone())));
        let output = output.filter(|_| edits.len() == planned);
        if edits.is_empty() {
            output.into_iter().for_each(|output| self.record(output));
            return None;
        }
        let claims = edits.iter().flat_map(|edit| &edit.reserves);
        self.state.reservations.extend(claims.map(|claim| (claim.address, (**claim).clone())));
        self.queue.begin_writing(&task, lane);
        Some(Job { task, edits, output })
    }

    /// The answers to its writes must have come as updates before this.
    pub(crate) fn finish(&mut self, job: Job, failure: Option<Failure>, now: Timestamp) {
        let Job { task, edits, output } = job;
        edits.iter().flat_map(|edit| &edit.reserves).for_each(|c| self.state.unreserve(c.address));
        let failed = failure.as_ref().map(|failure| &failure.object);
        let made = edits.iter().map(Edit::object).take_while(|object| Some(object) != failed);
        let made: Vec<_> = made.collect();
        self.retries.retain(&task, |object| !made.contains(object));
        match failure {
            Some(failure) => self.retries.note(&task, failure, now),
            None => output.into_iter().for_each(|output| self.record(output)),
        }
        self.queue.end_writing(&task);
        self.enqueue([task]);
    }

    fn record(&mut self, output: Output) {
        if let Output::Host(owner, host) = &output {
            self.answers.insert(owner.clone(), host.answer.clone());
        }
        self.state.record(output);
    }

    /// Queues what changes and the time have made due.
    fn wake(&mut self, now: Timestamp) {
        let changes = self.state.take_changes(now);
        if changes.is_everything {
            self.enqueue_everything();
        }
        self.enqueue_for(changes);
        while self.next_due().is_some_and(|due| due <= now) {
            let due = self.timers.pop_first();
            self.enqueue(due.map(|(_, task)| task));
        }

        let state = &mut self.state;
        state.has_zone |= state.knows_names && self.queue.is_empty(Lane::Names);
        // Until then, a VIP whose claim has been lost would seem to be nobody's.
        let mut labels = state.fleet.topology.labels.values();
        if self.role == Role::Reading && state.is_complete() && !labels.any(|l| l.awaits_reading())
        {
            self.role = Role::Leader;
            let sites = self.queue.waiting().filter(|task| matches!(task, Task::Site(_)));
            self.unplanned = sites.cloned().collect();
        }
        // Once what is desired has caught up with them.
        state.proxies.has_every_site |= self.role == Role::Leader
            && self.unplanned.is_empty()
            && self.queue.is_idle(&Task::Ledger);
    }

    fn enqueue_everything(&mut self) {
        let known: Vec<_> = self.dependencies.all().cloned().collect();
        self.enqueue(known.into_iter().chain(Task::SINGULAR));
        self.enqueue(self.state.subjects().flat_map(Task::of).collect::<Vec<_>>());
    }

    fn enqueue_for(&mut self, Changes { mut topics, subjects, .. }: Changes) {
        topics.sort_unstable();
        topics.dedup();
        let readers = topics.into_iter().flat_map(|topic| self.dependencies.readers(topic));
        let readers: Vec<_> = readers.cloned().collect();
        self.enqueue(subjects.into_iter().flat_map(Task::of).chain(readers));
    }

    fn enqueue(&mut self, tasks: impl IntoIterator<Item = Task>) {
        for task in tasks {
            if self.role != Role::Follower || matches!(task, Task::Host(_)) {
                self.queue.push(&task, || lane_of(&task, &self.state));
            }
        }
    }
}

fn lane_of(task: &Task, state: &State) -> Lane {
    match task {
        Task::Host(_) => Lane::Names,
        Task::Slice(_) | Task::Ledger => Lane::Slices,
        Task::Status(Kind::GatewayPolicy | Kind::TrafficPolicy, _) => Lane::InService,
        Task::Site(_) => Lane::InService,
        Task::Status(..)
        | Task::ListenerSets(_)
        | Task::Infrastructure(_)
        | Task::CertificateRequests(_)
        | Task::Pool(_)
        | Task::Adoption => Lane::Statuses,
        Task::Balancer(owner) => {
            let claims = state.index.table(Kind::AddressClaim).linked(&Link::Owner(owner.clone()));
            if claims.is_empty() { Lane::New } else { Lane::InService }
        }
    }
}
