//! As much of an API server as the engine can tell: versions, conflicts, merge patches, and a watch
//! for each kind that may lag.

use std::collections::{BTreeMap, VecDeque};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    engine::Failure,
    index::{Entry, Event, Identity, Kind},
    names::Key,
    reconcile::{Action, Edit},
};

pub(super) struct ApiServer {
    pub(super) objects: BTreeMap<(Kind, Key), Value>,
    /// What each watch has yet to bring.
    pub(super) watches: BTreeMap<Kind, VecDeque<Event>>,
    /// The UID of each CRD that is installed.
    definitions: BTreeMap<Kind, u64>,
    version: u64,
    pub(super) now: i64,
}

fn identity(object: &Value) -> Identity {
    Identity::of(&object.to_string()).unwrap()
}

fn entry(kind: Kind, object: &Value) -> Entry {
    Entry::new(kind, identity(object), &object.to_string())
}

impl ApiServer {
    pub(super) fn new() -> Self {
        let definitions = Kind::ALL.iter().map(|&kind| (kind, 0)).collect();
        let (objects, watches) = Default::default();
        Self { objects, watches, definitions, version: 0, now: 1_000_000 }
    }

    fn next_version(&mut self) -> Value {
        self.version += 1;
        self.version.to_string().into()
    }

    pub(super) fn is_installed(&self, kind: Kind) -> bool {
        self.definitions.contains_key(&kind)
    }

    /// Merges `fields` into an object, which need not exist.
    pub(super) fn apply(&mut self, kind: Kind, key: &Key, fields: &Value) {
        if !self.is_installed(kind) {
            return;
        }
        let (version, created) = (self.next_version(), Timestamp::from_second(self.now).unwrap());
        let mut blank =
            json!({"metadata": {"name": key.1, "uid": version, "creationTimestamp": created}});
        if !key.0.is_empty() {
            blank["metadata"]["namespace"] = json!(key.0);
        }
        let object = self.objects.entry((kind, key.clone())).or_insert(blank);
        let (spec, generation) =
            (object["spec"].clone(), object["metadata"]["generation"].as_u64());
        json_patch::merge(object, fields);
        if object["spec"] != spec {
            object["metadata"]["generation"] = json!(generation.unwrap_or(0) + 1);
        }
        object["metadata"]["resourceVersion"] = version;
        self.watches.entry(kind).or_default().push_back(Event::Applied(entry(kind, object)));
    }

    pub(super) fn delete(&mut self, kind: Kind, key: &Key) {
        if let Some(mut object) = self.objects.remove(&(kind, key.clone())) {
            object["metadata"]["resourceVersion"] = self.next_version();
            self.watches.entry(kind).or_default().push_back(Event::Deleted(identity(&object)));
        }
    }

    pub(super) fn set_installed(&mut self, kind: Kind, is_installed: bool, round: u64) {
        if is_installed {
            self.version += 1;
            self.definitions.entry(kind).or_insert(self.version);
        } else {
            self.definitions.remove(&kind);
            self.objects.retain(|(own, _), _| *own != kind);
        }
        self.list(kind, round);
    }

    /// Starts a kind's watch afresh.
    pub(super) fn list(&mut self, kind: Kind, round: u64) {
        let own = self.objects.iter().filter(|((own, _), _)| *own == kind);
        let entries = own.map(|(_, object)| entry(kind, object)).collect();
        let event = match self.definitions.get(&kind) {
            Some(uid) => Event::Listed { round, definition: Some(uid.to_string()), entries },
            None => Event::Uninstalled { round },
        };
        self.watches.insert(kind, [event].into());
    }

    pub(super) fn write(&mut self, edit: &Edit) -> Result<Event, Failure> {
        let refuse =
            |code| Err(Failure { object: edit.object(), code: Some(code), why: String::new() });
        let current =
            self.objects.get(&edit.object()).map(|found| identity(found).resource_version);
        match &edit.action {
            _ if !self.is_installed(edit.kind) => refuse(404),
            _ if current != edit.version => refuse(409),
            Action::Create(fields) | Action::Patch(fields) | Action::SetStatus(fields) => {
                self.apply(edit.kind, &edit.key, fields);
                Ok(Event::Written(entry(edit.kind, &self.objects[&edit.object()])))
            }
            Action::Delete => {
                self.delete(edit.kind, &edit.key);
                Ok(Event::Removed(edit.key.clone(), edit.uid.clone().unwrap()))
            }
        }
    }
}
