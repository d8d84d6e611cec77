//! The reconcilers' decisions, in a world of JSON whose clock moves only when told to. The cluster
//! tests cover the I/O.

mod acme;
mod api_server;
mod application;
mod balancing;
mod certificates;
mod features;
mod identity;
mod last_good;
mod limits;
mod listener_sets;
mod managed;
mod mistakes;
mod pools;
mod port_ranges;
mod proxies;
mod routes;
mod scheduling;
mod services;
mod sim;
mod sources;
mod wakeups;

use serde_json::{Value, json};
use tenbin_slice::Instance;

use self::sim::Sim;
use crate::{
    index::Kind,
    kinds::GatewayInstance,
    names::{Key, Owner},
};

const GROUP: &str = "gateway.networking.k8s.io";
const TTL: i64 = 30;
const DRAIN: i64 = 300;

/// `name` may have a namespace and a slash in front.
fn locate(kind: &str, name: &str) -> (Kind, Key) {
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    let kind = Kind::ALL.iter().find(|known| known.name() == kind).unwrap();
    (*kind, (namespace.into(), name.into()))
}

impl Sim {
    /// Each chassis's labels, with their preferences. Label N has Target `tN` and 192.0.2.N0/29,
    /// in hexadecimal, and the class `c` may use them all.
    fn new(fleet: &[&[(u8, u16)]]) -> Self {
        let mut sim = Self::blank();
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
        let (kind, key) = locate(kind, name);
        self.api.now += 1;
        self.api.apply(kind, &key, &fields);
    }

    fn spec(&mut self, kind: &str, name: &str, spec: Value) {
        self.apply(kind, name, json!({"spec": spec}));
    }

    fn delete(&mut self, kind: &str, name: &str) {
        let (kind, key) = locate(kind, name);
        self.api.delete(kind, &key);
    }

    fn get(&self, kind: &str, name: &str) -> &Value {
        self.api.objects.get(&locate(kind, name)).unwrap_or(&Value::Null)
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

    /// With TCP port 80, and in namespace `n` unless it names another.
    fn gateway(&mut self, name: &str) {
        let listeners = json!([{"name": "web", "protocol": "TCP", "port": 80}]);
        let spec = json!({"gatewayClassName": "c", "listeners": listeners});
        let namespace = if name.contains('/') { "" } else { "n/" };
        self.spec("Gateway", &format!("{namespace}{name}"), spec);
    }

    fn policy(&mut self, name: &str, (kind, target): (&str, &str), default: Value) {
        let group = if kind == "Service" { "" } else { GROUP };
        let targets = json!([{"group": group, "kind": kind, "name": target}]);
        self.spec("CycloudGatewayPolicy", name, json!({"targetRefs": targets, "default": default}));
    }

    fn replicas(&mut self, gateway: &str, replicas: u8) {
        let default = json!({"network": {"replicas": replicas}});
        self.policy(&format!("n/{gateway}"), ("Gateway", gateway), default);
    }

    fn status_of(&mut self, chassis: &str) -> &mut Value {
        self.chassis.get_mut(chassis).unwrap().as_mut().unwrap()
    }

    /// Of an owner in namespace `n`, each with its Target.
    fn instances(&self, owner: &str) -> Vec<(String, Instance)> {
        let specs = self.engine.state().index.all::<GatewayInstance>().map(|object| &object.spec);
        let own = specs.filter(|s| s.tenbin.instance.name.starts_with(&format!("n/{owner}/")));
        own.map(|s| (s.dataplane_target_ref.name.clone(), (*s.tenbin.instance).clone())).collect()
    }

    fn targets(&self, gateway: &str) -> Vec<String> {
        self.instances(gateway).into_iter().map(|(target, _)| target).collect()
    }

    fn resolve(&self, owner: &str) -> Vec<String> {
        let host = self.engine.state().hosts.get(&Owner::new("n", owner));
        host.iter().flat_map(|host| &host.answer).map(ToString::to_string).collect()
    }

    /// Such as `True/Accepted`. `path` leads through the status to a condition's type.
    fn condition(&self, kind: &str, name: &str, path: &str) -> String {
        let (place, wanted) = path.rsplit_once(' ').unwrap_or(("", path));
        let all = self.get(kind, name).pointer(&format!("/status{place}/conditions")).unwrap();
        let found = all.as_array().unwrap().iter().find(|c| c["type"] == wanted).unwrap();
        format!("{}/{}", found["status"], found["reason"]).replace('"', "")
    }
}
