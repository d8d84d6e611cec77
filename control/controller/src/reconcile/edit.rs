//! What a reconciler wants done.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    ResourceExt,
    runtime::events::{Event, EventType},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    index::{Entry, Kind, Object},
    kinds::{Claim, Condition, Fault, Finding},
    names::{Key, key_of},
    state::Output,
};

/// The API server takes 1 KiB.
const NOTE_CHARS: usize = 250;

#[derive(Default)]
pub(crate) struct Plan {
    /// The most urgent first.
    pub(crate) edits: Vec<Edit>,
    /// It counts once every edit has been made.
    pub(crate) output: Option<Output>,
    /// When something falls due with time alone, in seconds since 1970.
    pub(crate) due: Option<i64>,
    /// There is nothing to reconcile, until its subject changes.
    pub(crate) is_over: bool,
}

impl Plan {
    /// Has the reconciler run again no later than this.
    pub(super) fn wake_by(&mut self, due: Option<i64>) {
        self.due = self.due.into_iter().chain(due).min();
    }

    pub(super) fn of(edits: impl IntoIterator<Item = Edit>) -> Self {
        Self { edits: edits.into_iter().collect(), ..Self::default() }
    }

    pub(super) fn over() -> Self {
        Self { is_over: true, ..Self::default() }
    }
}

/// Why the API server has refused a reconciler's last writes to these objects.
pub(crate) type Refusals = HashMap<(Kind, Key), Fault>;

/// One write. It holds only for the version that it was planned from.
pub(crate) struct Edit {
    pub(crate) kind: Kind,
    pub(crate) key: Key,
    pub(crate) version: Option<String>,
    pub(crate) uid: Option<String>,
    pub(crate) action: Action,
    /// To be published once the edit has been made.
    pub(crate) notice: Option<Box<Notice>>,
    /// The claim that it creates.
    pub(crate) reserves: Option<Box<Claim>>,
}

#[derive(Debug)]
pub(crate) enum Action {
    Create(Value),
    Patch(Value),
    SetStatus(Value),
    Delete,
}

/// An Event about an object.
pub(crate) struct Notice {
    pub(crate) event: Event,
    pub(crate) about: ObjectReference,
}

impl Notice {
    pub(crate) fn new(about: ObjectReference, news: &Finding) -> Self {
        let event = Event {
            type_: if news.holds { EventType::Normal } else { EventType::Warning },
            reason: news.reason.into(),
            note: Some(news.message.chars().take(NOTE_CHARS).collect()),
            action: "Reconcile".into(),
            secondary: None,
        };
        Self { event, about }
    }
}

impl Edit {
    pub(super) fn new<K: Object>(object: &K, action: Action) -> Self {
        let (key, version, uid) = (key_of(object), object.resource_version(), object.uid());
        Self { kind: K::KIND, key, version, uid, action, notice: None, reserves: None }
    }

    pub(super) fn on(entry: &Entry, action: Action) -> Self {
        let (version, uid) = (Some(entry.version.to_string()), Some(entry.uid.clone()));
        let (kind, key) = (entry.kind, entry.key.clone());
        Self { kind, key, version, uid, action, notice: None, reserves: None }
    }

    pub(super) fn create<K: Object + Serialize>(object: &K) -> Self {
        Self::new(object, Action::Create(json!(object)))
    }

    pub(super) fn patch(object: &impl Object, patch: Value) -> Self {
        Self::new(object, Action::Patch(patch))
    }

    /// `None` if the object has that status already.
    pub(super) fn status<S: PartialEq + Serialize>(
        object: &impl Object,
        old: Option<&S>,
        new: &S,
    ) -> Option<Self> {
        (old != Some(new)).then(|| Self::new(object, Action::SetStatus(json!({"status": new}))))
    }

    /// Adds an Event, unless the `old` conditions have said as much.
    pub(super) fn reporting(self, object: &impl Object, old: &[Condition], news: &Finding) -> Self {
        let notice = news.is_news(old).then(|| Notice::new(object.object_ref(&()), news).into());
        Self { notice, ..self }
    }

    pub(crate) fn object(&self) -> (Kind, Key) {
        (self.kind, self.key.clone())
    }
}
