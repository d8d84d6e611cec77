//! Makes the reconcilers' edits.

use std::time::Duration;

use anyhow::{Result, bail};
use kube::{
    Client, Resource,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use prometheus::IntCounterVec;
use serde_json::Value;
use tokio::time::timeout;
use tracing::{debug, warn};

use super::Events;
use crate::{
    engine::{Failure, Job},
    index::{Entry, Event, Identity},
    reconcile::{Action, Edit},
    state::Update,
};

const PATIENCE: Duration = Duration::from_secs(10);

/// A job that has ended, with the API server's answers.
pub(crate) struct Done {
    pub(crate) job: Job,
    pub(crate) answers: Vec<Update>,
    pub(crate) failure: Option<Failure>,
}

#[derive(Clone)]
pub(crate) struct Writer {
    pub(crate) client: Client,
    pub(crate) events: Events,
    pub(crate) writes: IntCounterVec,
}

impl Writer {
    pub(crate) async fn run(self, mut job: Job) -> Done {
        let (mut answers, mut failure) = (vec![], None);
        for edit in &mut job.edits {
            let written = async { timeout(PATIENCE, self.write(edit)).await? }.await;
            let outcome = match written {
                Ok(answer) => {
                    answers.extend(answer.map(|event| Update::Cluster(edit.kind, event)));
                    edit.notice.take().into_iter().for_each(|notice| self.events.publish(notice));
                    "applied"
                }
                Err(error) => match failure.insert(describe(edit, &error)) {
                    failure if failure.is_stale() => "stale",
                    Failure { why, .. } => {
                        warn!(kind = %edit.kind, object = ?edit.key, ?why, "cannot write");
                        "failed"
                    }
                },
            };
            debug!(kind = %edit.kind, object = ?edit.key, outcome);
            self.writes.with_label_values(&[&*edit.kind.name(), outcome]).inc();
            if failure.is_some() {
                break;
            }
        }
        Done { job, answers, failure }
    }

    async fn write(&self, edit: &Edit) -> Result<Option<Event>> {
        let (namespace, name) = &edit.key;
        let namespace = Some(namespace.as_str()).filter(|namespace| !namespace.is_empty());
        let path = Request::new(DynamicObject::url_path(&edit.kind.resource(), namespace));
        let guarded = |patch: &Value| {
            let mut patch = patch.clone();
            patch["metadata"]["resourceVersion"] = edit.version.clone().into();
            Patch::Merge(patch)
        };
        let request = match &edit.action {
            Action::Create(object) => {
                path.create(&PostParams::default(), serde_json::to_vec(object)?)
            }
            Action::Patch(patch) => path.patch(name, &PatchParams::default(), &guarded(patch)),
            Action::SetStatus(patch) => {
                path.patch_subresource("status", name, &PatchParams::default(), &guarded(patch))
            }
            Action::Delete => {
                let (resource_version, uid) = (edit.version.clone(), edit.uid.clone());
                let only_if = Preconditions { resource_version, uid };
                path.delete(name, &DeleteParams::default().preconditions(only_if))
            }
        };
        let answer = self.client.request_text(request?).await?;
        if matches!(edit.action, Action::Delete) {
            return Ok(edit.uid.clone().map(|uid| Event::Removed(edit.key.clone(), uid)));
        }
        let identity = Identity::of(&answer)?;
        let is_unchanged = Some(&identity.resource_version) == edit.version.as_ref();
        let entry = Entry::new(edit.kind, identity, &answer);
        match (entry.is_deleted, is_unchanged) {
            // Without its last finalizer it is gone.
            (true, _) => Ok(None),
            // Or the same write would be planned again at once.
            (false, true) => bail!("the API server dropped the change; apply this release's CRDs"),
            (false, false) => Ok(Some(Event::Written(entry))),
        }
    }
}

fn describe(edit: &Edit, error: &anyhow::Error) -> Failure {
    let (code, why) = match error.downcast_ref() {
        Some(kube::Error::Api(status)) => (Some(status.code), status.message.clone()),
        _ => (None, error.to_string()),
    };
    Failure { object: edit.object(), code, why }
}
