//! Who this installation is, and the highest generation that it has used for each label and pool.
//!
//! The owner is made of the ConfigMap's UID, which no manifest can bring back, and a generation is
//! written here before it is pushed. So a chassis with another owner shows that the cluster was
//! rebuilt, and one with a higher generation that etcd was restored.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Map, Value, json};
use tenbin_api::{LabelStatus, proxy::Written};
use tenbin_site::Digest;

use super::Entry;

pub(crate) const NAME: &str = "tenbin-ledger";
const GENERATION: &str = "generation.";
const ADOPTED_FROM: &str = "adopted-from.";

/// What stands for a ProxyPool where the others take a label. No label starts so.
pub(crate) fn pool_key(pool: &str) -> String {
    format!("_pool.{pool}")
}

/// Empty until the first leader makes it.
#[derive(Clone, Default)]
pub(crate) struct Ledger(pub(super) Option<Arc<Entry>>);

impl Ledger {
    pub(crate) fn object(&self) -> Option<&ConfigMap> {
        self.0.as_ref()?.object().ok()
    }

    fn get(&self, prefix: &str, label: &str) -> Option<&str> {
        self.object()?.data.as_ref()?.get(&format!("{prefix}{label}")).map(String::as_str)
    }

    pub(crate) fn owner(&self) -> Option<String> {
        Some(format!("tenbin-controller/{}", self.object()?.metadata.uid.as_ref()?))
    }

    pub(crate) fn generation(&self, label: &str) -> u64 {
        self.get(GENERATION, label).and_then(|number| number.parse().ok()).unwrap_or(0)
    }

    /// Whether the label has ever been pushed to.
    pub(crate) fn has(&self, label: &str) -> bool {
        self.get(GENERATION, label).is_some()
    }

    /// Whether a slice of this owner and generation is ours, or has been adopted.
    pub(crate) fn knows(&self, label: &str, owner: &Option<String>, generation: u64) -> bool {
        let is_ours = (owner.is_some() && *owner == self.owner())
            || self.get(ADOPTED_FROM, label) == Some(owner.as_deref().unwrap_or_default());
        is_ours && generation <= self.generation(label)
    }

    /// Whether a chassis has a pushed slice that is not ours to overwrite.
    pub(crate) fn is_foreign(&self, label: &LabelStatus) -> bool {
        let is_blank = label.owner.is_none() && label.instances == 0 && label.generation == 0;
        !label.file_owned && !is_blank && !self.knows(&label.name, &label.owner, label.generation)
    }

    /// Whether a proxy has sites that are not ours to overwrite.
    pub(crate) fn is_foreign_proxy(&self, pool: &str, written: &Written) -> bool {
        let Written { owner, generation, digest } = written;
        let is_blank = owner.is_none() && *generation == 0 && *digest == Digest::of_all([]);
        !is_blank && !self.knows(&pool_key(pool), owner, *generation)
    }

    /// The patch that gives these labels their next generation.
    pub(crate) fn advancing(&self, labels: &[String]) -> Value {
        let next = labels.iter().map(|label| {
            (format!("{GENERATION}{label}"), json!((self.generation(label) + 1).to_string()))
        });
        json!({"data": next.collect::<Map<_, _>>()})
    }

    /// The patch after which it [knows](Self::knows) a slice.
    pub(crate) fn adopting(&self, label: &str, owner: &Option<String>, generation: u64) -> Value {
        json!({"data": {
            format!("{GENERATION}{label}"): self.generation(label).max(generation).to_string(),
            format!("{ADOPTED_FROM}{label}"): owner.as_deref().unwrap_or_default(),
        }})
    }
}
