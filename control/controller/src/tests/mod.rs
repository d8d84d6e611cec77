//! The reconcilers' decisions, in a world of JSON whose chassis take every push at once and whose
//! clock moves only when told to. The cluster tests cover the I/O.

mod features;
mod routes;
mod scheduling;

use std::collections::BTreeMap;

use clap::Parser;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tenbin_api::Status;
use tenbin_slice::{Instance, Slice};

use crate::{
    Command,
    cluster::{Action, Edit, Snapshot},
    dns, fleet,
    fleet::{Observation, Topology},
    gateway,
    instances::{self, AppliedSlice, AppliedSlices},
    leader::View,
    names,
    settings::Settings,
    targets,
};

const GROUP: &str = "gateway.networking.k8s.io";
const TTL: i64 = 30;
const DRAIN: i64 = 300;

struct Sim {
    /// By kind, namespace and name.
    objects: BTreeMap<[String; 3], Value>,
    /// Each chassis's status. `None` while it can't be reached.
    chassis: BTreeMap<String, Option<Value>>,
    takes_pushes: bool,
    applied: AppliedSlices,
    settings: Settings,
    now: i64,
}

/// `name` may have a namespace and a slash in front.
fn index(kind: &str, name: &str) -> [String; 3] {
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    [kind, namespace, name].map(String::from)
}

impl Sim {
    /// Each chassis's labels, with their preferences. Label N has Target `tN` and 192.0.2.N0/29,
    /// in hexadecimal, and the class `c` may use them all.
    fn new(fleet: &[&[(u8, u16)]]) -> Self {
        let command = Command::parse_from(["", "run", "--zone=lb.example"]);
        let Command::Run(settings) = command else { unreachable!() };
        let mut sim = Self {
            objects: BTreeMap::new(),
            chassis: BTreeMap::new(),
            takes_pushes: true,
            applied: AppliedSlices::new(),
            settings: *settings,
            now: 1_000_000,
        };
        let mut all = vec![];
        for (number, labels) in (1..).zip(fleet) {
            let name = format!("lb{number}");
            sim.spec("CycloudNetworkDataplane", &name, json!({"endpoint": "https://x"}));
            let labels = labels.iter().map(|&(label, preference)| {
                let spec = json!({"targetLabel": format!("l{label}")});
                sim.spec("CycloudNetworkDataplaneTarget", &format!("t{label}"), spec);
                all.extend((!all.contains(&label)).then_some(label));
                json!({
                    "name": format!("l{label}"), "preference": preference, "state": "announced",
                    "vipRanges": [format!("192.0.2.{}/29", 16 * label), format!("2001:db8:{label}::/64")],
                    "natAddresses": [], "digest": "", "generation": 0, "instances": 0,
                    "fileOwned": false, "confirmed": true, "reason": "",
                })
            });
            let labels: Value = labels.collect();
            let status = json!({
                "name": name, "version": "", "labels": labels, "peers": [], "load": 0, "fullness": 0,
                "features": tenbin_api::features::ALL,
            });
            sim.chassis.insert(name, Some(status));
        }
        sim.class("c", &all);
        sim
    }

    /// Merges `fields` into an object, which need not exist.
    fn apply(&mut self, kind: &str, name: &str, fields: Value) {
        let index = index(kind, name);
        self.now += 1;
        let created = Timestamp::from_second(self.now).unwrap();
        let namespace = Some(&index[1]).filter(|namespace| !namespace.is_empty());
        let metadata = json!({
            "name": index[2], "namespace": namespace, "uid": name, "creationTimestamp": created,
            "generation": 1,
        });
        let blank = json!({"kind": kind, "metadata": metadata});
        json_patch::merge(self.objects.entry(index).or_insert(blank), &fields);
    }

    fn spec(&mut self, kind: &str, name: &str, spec: Value) {
        self.apply(kind, name, json!({"spec": spec}));
    }

    fn delete(&mut self, kind: &str, name: &str) {
        self.objects.remove(&index(kind, name)).unwrap();
    }

    fn get(&self, kind: &str, name: &str) -> &Value {
        self.objects.get(&index(kind, name)).unwrap_or(&Value::Null)
    }

    fn class(&mut self, name: &str, labels: &[u8]) {
        self.spec("GatewayClass", name, json!({"controllerName": self.settings.controller_name}));
        let targets: Value = labels.iter().map(|l| json!({"name": format!("t{l}")})).collect();
        let spec = json!({
            "targetRefs": [{"group": GROUP, "kind": "GatewayClass", "name": name}],
            "trafficConfig": {"dataplaneTargetRefs": targets},
        });
        self.spec("ClusterCycloudNetworkDataplaneTrafficPolicy", name, spec);
    }

    /// In namespace `n`, with TCP port 80.
    fn gateway(&mut self, name: &str) {
        let listeners = json!([{"name": "web", "protocol": "TCP", "port": 80}]);
        let spec = json!({"gatewayClassName": "c", "listeners": listeners});
        self.spec("Gateway", &format!("n/{name}"), spec);
    }

    fn policy(&mut self, name: &str, (kind, target): (&str, &str), default: Value) {
        let targets = json!([{"group": GROUP, "kind": kind, "name": target}]);
        self.spec("CycloudGatewayPolicy", name, json!({"targetRefs": targets, "default": default}));
    }

    fn replicas(&mut self, gateway: &str, replicas: u8) {
        let default = json!({"network": {"replicas": replicas}});
        self.policy(&format!("n/{gateway}"), ("Gateway", gateway), default);
    }

    fn status_of(&mut self, chassis: &str) -> &mut Value {
        self.chassis.get_mut(chassis).unwrap().as_mut().unwrap()
    }

    fn view(&self) -> View<'_> {
        let observe = |status: &Option<Value>| match status.clone() {
            Some(status) => {
                Observation::of(serde_json::from_value::<Status>(status).unwrap(), [].into())
            }
            None => fleet::Observation {
                status: Err("down".into()),
                is_busy: false,
                is_full: false,
                foreign: [].into(),
            },
        };
        let seen = self.chassis.iter().map(|(name, status)| (name.clone(), observe(status)));
        let snapshot = Snapshot::of(self.objects.values());
        let topology = Topology::new(&snapshot, seen.collect()).unwrap();
        let (applied, now) = (self.applied.clone(), Timestamp::from_second(self.now).unwrap());
        View { snapshot, topology, applied, settings: &self.settings, now }
    }

    fn push(&mut self) {
        let View { snapshot, topology, mut applied, .. } = self.view();
        for (name, label) in &topology.labels {
            let all = snapshot.instances.values().map(|object| &object.spec.tenbin);
            let instances = all.filter(|i| i.label == *name).map(|i| i.instance.clone()).collect();
            let mut held = AppliedSlice::default();
            held.read(Slice { instances, ..Slice::empty(name) }, String::new());
            for holder in label.holders.iter().filter(|holder| holder.is_reachable) {
                let labels = applied.entry(holder.chassis.clone()).or_default();
                labels.insert(name.clone(), held.clone());
            }
        }
        self.applied = applied;
    }

    fn write(&mut self, Edit { kind, key, action, .. }: Edit) {
        let index = [kind, key.0, key.1];
        match action {
            Action::Create(object) => assert!(self.objects.insert(index, object).is_none()),
            Action::Patch(patch) | Action::SetStatus(patch) => {
                // Another reconciler may have just deleted it.
                self.objects.entry(index).and_modify(|object| json_patch::merge(object, &patch));
            }
            Action::Delete => drop(self.objects.remove(&index)),
        }
    }

    /// Reconciles until nothing more is written.
    #[track_caller]
    fn settle(&mut self) {
        for _ in 0..20 {
            if self.takes_pushes {
                self.push();
            }
            let view = self.view();
            let edits = [targets::plan, gateway::plan, instances::plan].map(|plan| plan(&view));
            if edits.iter().all(Vec::is_empty) {
                return;
            }
            edits.into_iter().flatten().for_each(|edit| self.write(edit));
        }
        panic!("the writes never end");
    }

    #[track_caller]
    fn wait(&mut self, seconds: i64) {
        self.now += seconds;
        self.settle();
    }

    fn instances(&self, gateway: &str) -> Vec<(String, Instance)> {
        let snapshot = Snapshot::of(self.objects.values());
        let specs = snapshot.instances.values().map(|object| &object.spec);
        let own = specs.filter(|s| s.tenbin.instance.name.starts_with(&format!("n/{gateway}/")));
        own.map(|s| (s.dataplane_target_ref.name.clone(), (*s.tenbin.instance).clone())).collect()
    }

    fn targets(&self, gateway: &str) -> Vec<String> {
        self.instances(gateway).into_iter().map(|(target, _)| target).collect()
    }

    fn resolve(&self, gateway: &str) -> Vec<String> {
        let View { snapshot, topology, settings, now, .. } = self.view();
        let hosts = dns::hosts::of(&snapshot, &topology, &settings.zone, now).unwrap();
        let host = names::host(&("n".into(), gateway.into()), &settings.zone).unwrap();
        hosts.get(&host).into_iter().flatten().map(ToString::to_string).collect()
    }

    /// Such as `True/Accepted`. `path` leads through the status to a condition's type.
    fn condition(&self, kind: &str, name: &str, path: &str) -> String {
        let (place, wanted) = path.rsplit_once(' ').unwrap_or(("", path));
        let all = self.get(kind, name).pointer(&format!("/status{place}/conditions")).unwrap();
        let found = all.as_array().unwrap().iter().find(|c| c["type"] == wanted).unwrap();
        format!("{}/{}", found["status"], found["reason"]).replace('"', "")
    }
}
