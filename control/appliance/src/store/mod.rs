//! The state folder. Every file in it starts with its format's version.
//!
//! | Path | Holds |
//! |---|---|
//! | `labels/LABEL.slice` | The label's journal |
//! | `labels/LABEL.drained` | Exists while the label is drained |
//! | `flows` | The flow-sync stream, between a clean stop and the next start |

mod journal;

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, bail};
use tenbin_slice::{Edition, Patch};

use self::journal::Journal;

pub(crate) struct Store {
    folder: PathBuf,
    /// Of the labels whose file is known to hold their current slice.
    journals: HashMap<String, Journal>,
    _lock: File,
}

impl Store {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let open = || -> Result<File> {
            DirBuilder::new().recursive(true).mode(0o750).create(folder.join("labels"))?;
            let lock = File::open(folder)?;
            lock.try_lock().context("another tenbind is using it")?;
            lock.sync_all()?;
            Ok(lock)
        };
        let _lock = open().with_context(|| format!("state_dir: {}", folder.display()))?;
        Ok(Self { folder: folder.into(), journals: HashMap::new(), _lock })
    }

    /// A label's name is safe in a path.
    fn path(&self, label: &str, kind: &str) -> PathBuf {
        self.folder.join(format!("labels/{label}.{kind}"))
    }

    /// Sets a damaged file aside, and says where.
    pub(crate) fn load(&mut self, label: &str) -> Result<Option<Edition>> {
        self.forget(label);
        let path = self.path(label, "slice");
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        match journal::replay(&bytes, label) {
            Ok((edition, journal)) => {
                self.journals.insert(label.into(), journal);
                Ok(Some(edition))
            }
            Err(damage) => {
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
                let aside = self.path(label, &format!("damaged-{now}"));
                let what = format!("{} is damaged: {damage:#}", path.display());
                fs::rename(&path, &aside).with_context(|| format!("{what}; cannot move it"))?;
                bail!("{what}; it was set aside as {}", aside.display())
            }
        }
    }

    /// The label's slice is no longer what its file holds, so the next write must be a whole one.
    pub(crate) fn forget(&mut self, label: &str) {
        self.journals.remove(label);
    }

    /// `patch` is what made `edition` of the slice that was last loaded or saved. After an error,
    /// that slice is still what the next start finds.
    pub(crate) fn save(&mut self, edition: &Edition, patch: Option<&Patch>) -> io::Result<()> {
        let label = &edition.slice().label;
        let path = self.path(label, "slice");
        let journal = match (self.journals.remove(label), patch) {
            (Some(journal), Some(patch)) if journal.has_room() => journal.append(&path, patch)?,
            _ => {
                let (bytes, journal) = journal::begin(edition.slice());
                replace(&path, [&bytes[..]])?;
                journal
            }
        };
        self.journals.insert(label.clone(), journal);
        Ok(())
    }

    pub(crate) fn is_drained(&self, label: &str) -> bool {
        self.path(label, "drained").exists()
    }

    pub(crate) fn set_drained(&self, label: &str, drained: bool) -> io::Result<()> {
        let path = self.path(label, "drained");
        match (self.is_drained(label), drained) {
            (false, true) => replace(&path, [&b"tenbin drained 1\n"[..]]),
            (true, false) => fs::remove_file(&path).and_then(|()| sync_folder_of(&path)),
            _ => Ok(()),
        }
    }

    pub(crate) fn save_flows<'a>(
        &self,
        parts: impl IntoIterator<Item = &'a [u8]>,
    ) -> io::Result<()> {
        replace(&self.flows_path(), parts)
    }

    pub(crate) fn flows_path(&self) -> PathBuf {
        self.folder.join("flows")
    }
}

/// After a crash at any moment, the file is the old one or the new.
fn replace<'a>(path: &Path, parts: impl IntoIterator<Item = &'a [u8]>) -> io::Result<()> {
    let draft = path.with_extension("new");
    let write = || {
        let mut file = File::create(&draft)?;
        parts.into_iter().try_for_each(|part| file.write_all(part))?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
    sync_folder_of(path)
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

#[cfg(test)]
mod tests;
