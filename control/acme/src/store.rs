//! Where accounts, certificates and back-off are kept.

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

const HEADING: &str = "tenbin acme 1\n";

/// Texts with private keys in them, by names of letters, digits and hyphens. A write must fail if
/// someone else has changed the text since this store last read or wrote it.
pub trait Store: Send + Sync + 'static {
    fn list(&self) -> impl Future<Output = Result<Vec<(String, String)>>> + Send;
    fn get(&self, name: &str) -> impl Future<Output = Result<Option<String>>> + Send;
    fn put(&self, name: &str, text: String) -> impl Future<Output = Result<()>> + Send;
    fn remove(&self, name: &str) -> impl Future<Output = Result<()>> + Send;
}

pub(crate) fn name(kind: &str, key: impl Serialize) -> String {
    let hash = Sha256::digest(serde_json::to_vec(&key).expect("plain data"));
    format!("{kind}-{}", hex::encode(&hash[..16]))
}

/// The error quotes nothing.
pub(crate) fn parse<T: DeserializeOwned>(name: &str, text: &str) -> Result<T> {
    let parsed = text.strip_prefix(HEADING).and_then(|json| serde_json::from_str(json).ok());
    parsed.with_context(|| {
        format!("the record {name} is damaged or of a later release, and is left alone")
    })
}

pub(crate) async fn load<T: DeserializeOwned>(store: &impl Store, name: &str) -> Result<Option<T>> {
    let text = store.get(name).await.with_context(|| format!("the record {name} can't be read"))?;
    text.map(|text| parse(name, &text)).transpose()
}

pub(crate) async fn save(store: &impl Store, name: &str, record: &impl Serialize) -> Result<()> {
    let text = format!("{HEADING}{}\n", serde_json::to_string(record)?);
    store.put(name, text).await.with_context(|| format!("the record {name} can't be written"))
}
