//! ACME's records, each a file in the state folder. No other process has that folder.

use std::{fs, os::unix::fs::DirBuilderExt, path::PathBuf};

use anyhow::Result;
use tenbin_server::{
    files::{self, unless_missing},
    unblocked,
};
use tracing::warn;

pub(super) struct Folder(pub(super) PathBuf);

impl tenbin_acme::Store for Folder {
    async fn list(&self) -> Result<Vec<(String, String)>> {
        let mut all = vec![];
        for entry in unless_missing(fs::read_dir(&self.0))?.into_iter().flatten() {
            let name = entry?.file_name().to_string_lossy().into_owned();
            match self.get(&name).await {
                Ok(text) => all.extend(text.map(|text| (name, text))),
                Err(error) => warn!("the record {name} can't be read, and is left alone: {error}"),
            }
        }
        Ok(all)
    }

    async fn get(&self, name: &str) -> Result<Option<String>> {
        let path = self.0.join(name);
        let bytes = unless_missing(unblocked(move || fs::read(path)).await)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into()))
    }

    async fn put(&self, name: &str, text: String) -> Result<()> {
        let (folder, path) = (self.0.clone(), self.0.join(name));
        unblocked(move || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            Ok(files::replace_private(&path, [text.as_bytes()])?)
        })
        .await
    }

    async fn remove(&self, name: &str) -> Result<()> {
        let path = self.0.join(name);
        Ok(unless_missing(unblocked(move || files::remove(&path)).await).map(drop)?)
    }
}
