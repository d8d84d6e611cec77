//! Who this installation is, and the highest generation that it has used for each label.
//!
//! The owner is made of the ConfigMap's UID, which no manifest can bring back, and a generation is
//! written here before it is pushed. So a chassis with another owner shows that the cluster was
//! rebuilt, and one with a higher generation that etcd was restored.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use serde_json::{Map, json};
use tenbin_api::LabelStatus;
use tenbin_slice::Slice;

use super::Edit;

pub(crate) const NAME: &str = "tenbin-ledger";
const GENERATION: &str = "generation.";
const ADOPTED_FROM: &str = "adopted-from.";

/// Empty until the first leader makes it.
#[derive(Clone, Copy)]
pub(crate) struct Ledger<'a>(pub(super) Option<&'a ConfigMap>);

impl<'a> Ledger<'a> {
    pub(crate) fn create(namespace: &str) -> Edit {
        let (name, namespace) = (Some(NAME.into()), Some(namespace.into()));
        let metadata = ObjectMeta { name, namespace, ..ObjectMeta::default() };
        Edit::create(&ConfigMap { metadata, ..ConfigMap::default() })
    }

    fn get(self, prefix: &str, label: &str) -> Option<&'a str> {
        self.0?.data.as_ref()?.get(&format!("{prefix}{label}")).map(String::as_str)
    }

    pub(crate) fn owner(self) -> Option<String> {
        Some(format!("tenbin-controller/{}", self.0?.metadata.uid.as_ref()?))
    }

    pub(crate) fn generation(self, label: &str) -> u64 {
        self.get(GENERATION, label).and_then(|number| number.parse().ok()).unwrap_or(0)
    }

    /// Those that have ever been pushed to.
    pub(crate) fn labels(self) -> impl Iterator<Item = &'a str> {
        let entries = self.0.into_iter().flat_map(|ledger| &ledger.data).flatten();
        entries.filter_map(|(key, _)| key.strip_prefix(GENERATION))
    }

    fn knows(self, label: &str, owner: &Option<String>, generation: u64) -> bool {
        let is_ours = (owner.is_some() && *owner == self.owner())
            || self.get(ADOPTED_FROM, label) == Some(owner.as_deref().unwrap_or_default());
        is_ours && generation <= self.generation(label)
    }

    /// Whether what a chassis has is ours to overwrite.
    pub(crate) fn accounts_for(self, label: &LabelStatus) -> bool {
        let is_blank = label.owner.is_none() && label.instances == 0 && label.generation == 0;
        is_blank || self.knows(&label.name, &label.owner, label.generation)
    }

    pub(crate) fn has_adopted(self, slice: &Slice) -> bool {
        self.knows(&slice.label, &slice.owner, slice.generation)
    }

    pub(crate) fn advance(self, labels: &[&str]) -> Option<Edit> {
        let next = labels.iter().map(|label| {
            (format!("{GENERATION}{label}"), json!((self.generation(label) + 1).to_string()))
        });
        Some(Edit::patch(self.0?, json!({"data": next.collect::<Map<_, _>>()})))
    }

    pub(crate) fn adopt(self, Slice { label, owner, generation, .. }: &Slice) -> Option<Edit> {
        let data = json!({
            format!("{GENERATION}{label}"): self.generation(label).max(*generation).to_string(),
            format!("{ADOPTED_FROM}{label}"): owner.as_deref().unwrap_or_default(),
        });
        Some(Edit::patch(self.0?, json!({"data": data})))
    }
}
