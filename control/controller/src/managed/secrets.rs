//! Texts in Secrets of the controller's own namespace.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use anyhow::{Result, anyhow};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions},
};
use tokio::time::timeout;

use crate::state::Unavailable;

const LABEL: &str = "tenbin.example/store";
const KEY: &str = "record";
const PAGE: u32 = 500;
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
#[error(
    "the API server says: {0}; the controller needs the role tenbin-secret-keeper, and room in any quota"
)]
struct Forbidden(String);

/// Those named `tenbin-KIND-NAME`.
pub(super) struct Secrets {
    api: Api<Secret>,
    kind: &'static str,
    /// As they were last seen. So a leader that has been replaced overwrites nothing.
    versions: Mutex<HashMap<String, String>>,
}

pub(super) fn unavailable(error: &anyhow::Error) -> Unavailable {
    Unavailable { why: format!("{error:#}"), is_lasting: error.is::<Forbidden>() }
}

async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match timeout(PATIENCE, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
            Err(Forbidden(status.message).into())
        }
        Ok(Err(kube::Error::Api(status))) => {
            Err(anyhow!("the API server says: {}", status.message))
        }
        // Other errors may quote the answer.
        _ => Err(anyhow!("the API server gave no proper answer")),
    }
}

impl Secrets {
    pub(super) fn new(api: Api<Secret>, kind: &'static str) -> Self {
        Self { api, kind, versions: Mutex::default() }
    }

    fn full(&self, name: &str) -> String {
        format!("tenbin-{}-{name}", self.kind)
    }

    fn versions(&self) -> std::sync::MutexGuard<'_, HashMap<String, String>> {
        self.versions.lock().expect("nothing panics under this lock")
    }

    fn note(&self, secret: Secret) -> String {
        self.versions().insert(secret.name_any(), secret.resource_version().unwrap_or_default());
        let bytes = secret.data.unwrap_or_default().remove(KEY).unwrap_or_default();
        String::from_utf8_lossy(&bytes.0).into()
    }
}

impl tenbin_acme::Store for Secrets {
    async fn list(&self) -> Result<Vec<(String, String)>> {
        let (mut all, mut which) =
            (vec![], ListParams::default().labels(&format!("{LABEL}={}", self.kind)).limit(PAGE));
        loop {
            let page = ask(self.api.list(&which)).await?;
            for secret in page.items {
                let name = secret.name_any().strip_prefix(&self.full("")).map(String::from);
                all.extend(name.map(|name| (name, self.note(secret))));
            }
            which.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if which.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    async fn get(&self, name: &str) -> Result<Option<String>> {
        let found = ask(self.api.get_opt(&self.full(name))).await?;
        self.versions().remove(&self.full(name));
        Ok(found.map(|secret| self.note(secret)))
    }

    async fn put(&self, name: &str, text: String) -> Result<()> {
        let (name, how) = (self.full(name), PostParams::default());
        let resource_version = self.versions().get(&name).cloned();
        let (is_new, labels) = (resource_version.is_none(), [(LABEL.into(), self.kind.into())]);
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                labels: Some(labels.into()),
                resource_version,
                ..ObjectMeta::default()
            },
            data: Some([(KEY.into(), ByteString(text.into()))].into()),
            ..Secret::default()
        };
        let written = match is_new {
            true => ask(self.api.create(&how, &secret)).await?,
            false => ask(self.api.replace(&name, &how, &secret)).await?,
        };
        self.note(written);
        Ok(())
    }

    async fn remove(&self, name: &str) -> Result<()> {
        let name = self.full(name);
        let Some(version) = self.versions().remove(&name) else { return Ok(()) };
        let only_if = Preconditions { resource_version: Some(version), uid: None };
        ask(self.api.delete(&name, &DeleteParams::default().preconditions(only_if))).await.map(drop)
    }
}
