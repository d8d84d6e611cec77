//! One write that a reconciler wants.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    ResourceExt,
    runtime::events::{Event, EventType},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Key, Kind, key_of};
use crate::kinds::{Condition, Finding};

/// The API server takes 1 KiB.
const NOTE_CHARS: usize = 250;

pub(crate) struct Edit {
    pub(crate) kind: String,
    pub(crate) key: Key,
    pub(super) version: Option<String>,
    pub(super) uid: Option<String>,
    pub(crate) action: Action,
    /// To be published once the edit has been made.
    pub(crate) event: Option<Box<(Event, ObjectReference)>>,
}

#[derive(Debug)]
pub(crate) enum Action {
    Create(Value),
    Patch(Value),
    SetStatus(Value),
    Delete,
}

impl Edit {
    pub(crate) fn new<K: Kind>(object: &K, action: Action) -> Self {
        let (version, uid) = (object.resource_version(), object.uid());
        Self { kind: K::kind(&()).into(), key: key_of(object), version, uid, action, event: None }
    }

    pub(crate) fn create<K: Kind + Serialize>(object: &K) -> Self {
        Self::new(object, Action::Create(json!(object)))
    }

    pub(crate) fn patch(object: &impl Kind, patch: Value) -> Self {
        Self::new(object, Action::Patch(patch))
    }

    /// `None` if the object has that status already.
    pub(crate) fn status<S: PartialEq + Serialize>(
        object: &impl Kind,
        old: Option<&S>,
        new: &S,
    ) -> Option<Self> {
        (old != Some(new)).then(|| Self::new(object, Action::SetStatus(json!({"status": new}))))
    }

    /// Adds an Event, unless the `old` conditions have said as much.
    pub(crate) fn reporting(self, object: &impl Kind, old: &[Condition], news: &Finding) -> Self {
        let event = Event {
            type_: if news.holds { EventType::Normal } else { EventType::Warning },
            reason: news.reason.into(),
            note: Some(news.message.chars().take(NOTE_CHARS).collect()),
            action: "Reconcile".into(),
            secondary: None,
        };
        Self { event: news.is_news(old).then(|| (event, object.object_ref(&())).into()), ..self }
    }
}
