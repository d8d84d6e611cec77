//! The engine, an API server, some chassis and some proxies, each of which moves only when told to.

use std::{
    collections::{BTreeMap, VecDeque},
    net::IpAddr,
    sync::Arc,
    time::Instant,
};

use clap::Parser;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tenbin_api::Status;
use tenbin_slice::Patch;

use super::{api_server::ApiServer, managed::Services, proxies::Proxy};
use crate::{
    Command,
    engine::{Engine, Job},
    fleet::{AppliedSlices, Observation},
    index::{Kind, Name, Reading},
    settings::Settings,
    state::Update,
};

pub(super) struct Sim {
    pub(super) api: ApiServer,
    /// Each chassis's status. `None` while it can't be reached.
    pub(super) chassis: BTreeMap<String, Option<Value>>,
    pub(super) takes_pushes: bool,
    /// A job that has created a claim never ends, as if its next write were slow.
    pub(super) delays_claims: bool,
    /// What the chassis hold.
    pub(super) slices: AppliedSlices,
    pub(super) proxies: BTreeMap<IpAddr, Proxy>,
    /// The Secrets and ConfigMaps that are read by name.
    pub(super) named: BTreeMap<Name, Reading>,
    pub(super) services: Services,
    pub(super) settings: Arc<Settings>,
    pub(super) engine: Engine,
    jobs: VecDeque<Job>,
    /// The reconcilers that have run, by name.
    pub(super) runs: Vec<&'static str>,
}

fn settings(flags: &str) -> Arc<Settings> {
    // Its clock stands still, so a route would wait for good.
    let delay = (!flags.contains("--route-delay")).then_some("--route-delay-seconds=0");
    let arguments =
        ["", "run", "--zone=lb.example"].into_iter().chain(flags.split_whitespace()).chain(delay);
    let Command::Run(settings) = Command::parse_from(arguments) else { unreachable!() };
    settings.into()
}

impl Sim {
    pub(super) fn blank() -> Self {
        let (api, settings) = (ApiServer::new(), settings(""));
        let (chassis, slices, proxies, named, services, jobs, runs) = Default::default();
        let engine = Engine::new(settings.clone());
        let mut sim = Self {
            api,
            chassis,
            takes_pushes: true,
            delays_claims: false,
            slices,
            proxies,
            named,
            services,
            settings,
            engine,
            jobs,
            runs,
        };
        sim.restart("");
        sim
    }

    /// The controller forgets everything, and its writes that were under way are lost.
    pub(super) fn restart(&mut self, flags: &str) {
        self.settings = settings(flags);
        (self.engine, self.jobs) = (Engine::new(self.settings.clone()), VecDeque::new());
        self.lead();
    }

    /// A new term, after one that may just have ended.
    pub(super) fn lead(&mut self) {
        self.jobs.clear();
        self.services.met.clear();
        self.engine.follow();
        self.engine.lead();
        let round = self.engine.state().index.round();
        Kind::ALL.iter().for_each(|&kind| self.api.list(kind, round));
    }

    pub(super) fn set_installed(&mut self, kind: Kind, is_installed: bool) {
        self.api.set_installed(kind, is_installed, self.engine.state().index.round());
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(self.api.now).unwrap()
    }

    /// The next event of one watch. Like the three below, it says whether there was anything to do.
    pub(super) fn watch(&mut self, kind: Kind) -> bool {
        let event = self.api.watches.get_mut(&kind).and_then(VecDeque::pop_front);
        event.map(|event| self.engine.update(Update::Cluster(kind, event))).is_some()
    }

    pub(super) fn reconcile(&mut self) -> bool {
        let Some(step) = self.engine.step(self.now()) else { return false };
        self.runs.push(step.reconciler);
        self.jobs.extend(step.job);
        true
    }

    pub(super) fn write(&mut self) -> bool {
        let Some(job) = self.jobs.pop_front() else { return false };
        let written = job.edits.iter().try_for_each(|edit| {
            self.api.write(edit).map(|event| self.engine.update(Update::Cluster(edit.kind, event)))
        });
        if !self.delays_claims || job.edits.iter().all(|edit| edit.reserves.is_none()) {
            self.engine.finish(job, written.err(), self.now());
        }
        true
    }

    /// Polls a chassis, and pushes to it.
    pub(super) fn sync(&mut self, chassis: &str) -> bool {
        let status = self.chassis[chassis]
            .clone()
            .map(|status| serde_json::from_value::<Status>(status).unwrap());
        let seen = status.clone().map(|status| Observation::of(status, [].into()));
        let seen = seen.unwrap_or(Observation::of_failure("down".into(), [].into()));
        let mut has_news = self.engine.state().fleet.observations.get(chassis) != Some(&seen);
        self.engine.update(Update::Observed { chassis: chassis.into(), seen });
        let Some(status) = status else { return has_news };
        for (label, wanted) in self.engine.state().slices.clone() {
            let place = (chassis.to_owned(), label.clone());
            if status.label(&label).is_none() {
                continue;
            }
            let applied = self.slices.entry(place.clone()).or_default();
            if self.takes_pushes && !wanted.contents.is_partial {
                let patch =
                    applied.patch_towards(&wanted.contents, &status.features, Instant::now());
                applied.apply(Patch { generation: wanted.generation, ..patch }, String::new());
            }
            has_news |= self.engine.state().fleet.applied.get(&place) != Some(applied);
            self.engine.update(Update::Applied {
                chassis: place.0,
                label,
                applied: applied.clone(),
            });
        }
        has_news
    }

    /// Runs everything until nothing more happens.
    #[track_caller]
    pub(super) fn run(&mut self) {
        for _ in 0..200 {
            let mut has_moved = false;
            for &kind in Kind::ALL {
                while self.watch(kind) {
                    has_moved = true;
                }
            }
            for chassis in self.chassis.keys().cloned().collect::<Vec<_>>() {
                has_moved |= self.sync(&chassis);
            }
            has_moved |= self.read_named() | self.sync_services() | self.sync_proxies();
            while self.reconcile() {
                has_moved = true;
            }
            while self.write() {
                has_moved = true;
            }
            if !has_moved {
                return;
            }
        }
        panic!("the writes never end");
    }

    /// Also checks that no reconciler has slept through a change that concerns it.
    #[track_caller]
    pub(super) fn settle(&mut self) {
        self.run();
        let outputs = |sim: &Self| {
            let state = sim.engine.state();
            let (plans, requests) = (state.proxies.plans.clone(), state.managed.requests.clone());
            (state.hosts.clone(), state.contents.clone(), plans, requests)
        };
        let before = outputs(self);
        self.engine.resync(usize::MAX);
        while self.reconcile() {}
        let missed: Vec<_> =
            self.jobs.iter().map(|job| (&job.task, &job.edits[0].action)).collect();
        assert!(missed.is_empty() && outputs(self) == before, "{missed:?}");
    }

    #[track_caller]
    pub(super) fn wait(&mut self, seconds: i64) {
        self.api.now += seconds;
        self.settle();
    }
}
