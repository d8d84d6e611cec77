//! A folder of named documents, each of which is kept through a crash and changed by patches.

mod file;

use std::{collections::HashMap, fs, io, marker::PhantomData, path::PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Serialize, de::DeserializeOwned};

use self::file::Journal;
pub use self::file::{line, parse_line};
use crate::{files, unix_millis};

pub trait Format {
    /// The files' extension, and their second word.
    const KIND: &str;
    /// Whether the files are for their owner alone.
    const HAS_KEYS: bool = false;
    type Document;
    type Whole: Serialize + DeserializeOwned + 'static;
    type Patch: Serialize + DeserializeOwned;

    /// Checks what was stored under this name.
    fn open(name: &str, whole: Self::Whole) -> Result<Self::Document>;
    fn patched(document: &Self::Document, patch: &Self::Patch) -> Result<Self::Document>;
}

/// Names must be safe in a path.
pub struct Store<F> {
    folder: PathBuf,
    /// Of the documents whose file is known to be current.
    journals: HashMap<String, Journal>,
    format: PhantomData<F>,
}

impl<F: Format> Store<F> {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, journals: HashMap::new(), format: PhantomData }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.{}", F::KIND))
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.path(name);
        files::unless_missing(fs::read(&path))
            .with_context(|| format!("cannot read {}", path.display()))
    }

    /// What [`load`](Self::load) would find. It changes nothing, so another process may be writing.
    pub fn peek(&self, name: &str) -> Result<Option<F::Document>> {
        let replayed = self.read(name)?.map(|bytes| file::replay::<F>(&bytes, name)).transpose();
        let replayed =
            replayed.with_context(|| format!("{} is damaged", self.path(name).display()))?;
        Ok(replayed.map(|(document, _)| document))
    }

    /// Sets a damaged file aside, and says where.
    pub fn load(&mut self, name: &str) -> Result<Option<F::Document>> {
        self.forget(name);
        let (path, Some(bytes)) = (self.path(name), self.read(name)?) else { return Ok(None) };
        match file::replay::<F>(&bytes, name) {
            Ok((document, journal)) => {
                self.journals.insert(name.into(), journal);
                Ok(Some(document))
            }
            Err(damage) => {
                let aside = path.with_extension(format!("damaged-{}", unix_millis()));
                let what = format!("{} is damaged: {damage:#}", path.display());
                fs::rename(&path, &aside).with_context(|| format!("{what}; cannot move it"))?;
                bail!("{what}; it was set aside as {}", aside.display())
            }
        }
    }

    /// The document is no longer what its file holds, so the next write must be a whole one.
    pub fn forget(&mut self, name: &str) {
        self.journals.remove(name);
    }

    /// `patch` is what made `whole` of the document that was last loaded or saved. After an error,
    /// that document is still what the next start finds.
    pub fn save<'a>(
        &mut self,
        name: &str,
        whole: impl FnOnce() -> &'a F::Whole,
        patch: Option<&F::Patch>,
    ) -> io::Result<()> {
        let path = self.path(name);
        let journal = match (self.journals.remove(name), patch) {
            (Some(journal), Some(patch)) if journal.has_room() => {
                journal.append::<F>(&path, patch)?
            }
            _ => {
                let (bytes, journal) = file::begin::<F>(whole());
                let replace = if F::HAS_KEYS { files::replace_private } else { files::replace };
                replace(&path, [&bytes[..]])?;
                journal
            }
        };
        self.journals.insert(name.into(), journal);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
