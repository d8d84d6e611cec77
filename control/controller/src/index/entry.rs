//! One object, whether or not it can be read.
//!
//! `kube`'s `DeserializeGuard` would not do: it fails on metadata that it can't read, and the
//! API server takes `managedFields` with times and depths that no parser here does.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::Time};
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::{Kind, Link, Object, kind::AnyObject, links::links};
use crate::{
    kinds::{ADOPT, ASKED_ADDRESSES, PROPAGATED, SIGN_IN, SOURCE_RANGES},
    names::Key,
};

/// How many objects down the fields that links come from lie, as `status.tenbin.targetRefs` does.
const LINK_DEPTH: u8 = 3;

/// The metadata that the API server sets or checks itself, and so can always be read.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Identity {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) creation_timestamp: Option<Time>,
}

impl Identity {
    pub(crate) fn of(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Identity,
        }
        serde_json::from_str(json).map(|head: Head| head.metadata)
    }

    pub(super) fn version(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }
}

/// Why something can't be told. That is never a reason to remove or to open anything.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unknown(pub(crate) String);

pub(crate) struct Entry {
    pub(crate) kind: Kind,
    pub(crate) key: Key,
    pub(crate) uid: String,
    pub(crate) version: u64,
    pub(crate) created: Option<Time>,
    /// Whether it only waits for its finalizers.
    pub(crate) is_deleted: bool,
    /// It has the annotation for that, with whatever value: a slip there must open nothing.
    pub(crate) needs_sign_in: bool,
    pub(crate) links: Vec<Link>,
    /// Of all that is kept but the version.
    pub(super) hash: u64,
    body: Result<AnyObject, String>,
}

impl Entry {
    pub(crate) fn new(kind: Kind, identity: Identity, json: &str) -> Self {
        let (mut object, error) = match without_managed_fields(json) {
            Ok(object) => (object, None),
            Err(error) => (salvage(json, LINK_DEPTH), Some(error.to_string())),
        };
        prune(kind, &mut object);
        let version = object["metadata"]["resourceVersion"].take();
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&object);
        object["metadata"]["resourceVersion"] = version;
        Self {
            kind,
            version: identity.version(),
            links: links(kind, &identity.namespace, &object),
            key: (identity.namespace, identity.name),
            uid: identity.uid,
            created: identity.creation_timestamp,
            is_deleted: object["metadata"]["deletionTimestamp"].is_string(),
            needs_sign_in: !object["metadata"]["annotations"][SIGN_IN].is_null(),
            hash,
            body: error.map_or_else(|| kind.parse(&object), Err),
        }
    }

    /// Why it can't be read.
    pub(crate) fn error(&self) -> Option<&str> {
        self.body.as_ref().err().map(String::as_str)
    }

    pub(crate) fn object<K: Object>(&self) -> Result<&K, Unknown> {
        match &self.body {
            Ok(object) => Ok(object.downcast_ref().expect("a table has one type")),
            Err(why) => Err(Unknown(format!("{} {} can't be read: {why}", self.kind, self.key.1))),
        }
    }

    /// The oldest sorts first, as Gateway API settles conflicts.
    pub(crate) fn age(&self) -> impl Ord + use<'_> {
        (&self.created, &self.key)
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.kind.resource().api_version),
            kind: Some(self.kind.to_string()),
            namespace: Some(self.key.0.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(self.key.1.clone()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }
}

fn without_managed_fields(json: &str) -> serde_json::Result<Value> {
    let fields = |json, left_out: &str| {
        let mut all: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
        let left_out = all.remove(left_out);
        let parsed =
            all.into_iter().map(|(name, raw)| Ok((name, serde_json::from_str(raw.get())?)));
        serde_json::Result::Ok((parsed.collect::<serde_json::Result<Map<_, _>>>()?, left_out))
    };
    let (mut object, metadata) = fields(json, "metadata")?;
    let (metadata, _) = fields(metadata.map_or("{}", RawValue::get), "managedFields")?;
    object.insert("metadata".into(), metadata.into());
    Ok(object.into())
}

/// The fields that can be parsed, to this depth, so that the object keeps its links.
fn salvage(json: &str, depth: u8) -> Value {
    serde_json::from_str(json).unwrap_or_else(|_| {
        let fields = serde_json::from_str::<BTreeMap<String, &RawValue>>(json);
        let fields = fields.into_iter().filter(|_| depth > 0).flatten();
        fields.map(|(name, raw)| (name, salvage(raw.get(), depth - 1))).collect()
    })
}

fn keep_only(object: Option<&mut Value>, is_kept: impl Fn(&str) -> bool) {
    if let Some(Value::Object(fields)) = object {
        fields.retain(|name, _| is_kept(name));
    }
}

/// Drops what is never read: it may be large, unreadable, or change all the time.
fn prune(kind: Kind, object: &mut Value) {
    let is_ours = object["metadata"]["annotations"][PROPAGATED].is_string();
    keep_only(object.pointer_mut("/metadata/annotations"), |name| {
        is_ours
            || [ADOPT, SIGN_IN, SOURCE_RANGES].contains(&name)
            || ASKED_ADDRESSES.contains(&name)
    });
    // A list leaves these two out of its items, and a watch doesn't.
    keep_only(Some(object), |name| !["apiVersion", "kind"].contains(&name));
    match kind {
        Kind::Namespace => keep_only(Some(object), |name| name == "metadata"),
        Kind::Node => {
            keep_only(Some(object), |name| name != "spec");
            keep_only(object.get_mut("status"), |name| ["addresses", "conditions"].contains(&name));
            let conditions = object.pointer_mut("/status/conditions").and_then(Value::as_array_mut);
            for condition in conditions.into_iter().flatten() {
                keep_only(Some(condition), |name| ["type", "status"].contains(&name));
            }
        }
        _ => {}
    }
}
