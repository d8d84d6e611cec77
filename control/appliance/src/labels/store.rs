//! The labels' slices, their versions and their histories, in the state folder.
//!
//! | Path | Holds |
//! |---|---|
//! | `labels/LABEL.slice` | The label's journal |
//! | `labels/LABEL.version` | `tenbin version 1`, then a line of JSON: a version, and which slice it is of |
//! | `labels/LABEL.history` | Its [history](super::history), which goes on from `LABEL.history-old` |
//!
//! The version has a file of its own so that the release before can still open the folder.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tenbin_api::{SliceVersion, Written};
use tenbin_server::{
    WarnOnce, files,
    journal::{self, Format},
};
use tenbin_slice::{Edition, Patch, Slice};

use super::{held::Held, history::Recorder, version::after_unknown_write};

pub(crate) const FOLDER: &str = "labels";
const VERSION_HEADER: &str = "tenbin version 1\n";

struct Slices;

impl Format for Slices {
    const KIND: &str = "slice";
    type Document = Edition;
    type Whole = Slice;
    type Patch = Patch;

    fn open(label: &str, slice: Slice) -> Result<Edition> {
        slice.validate()?;
        ensure!(slice.label == label, "it is for label {:?}", slice.label);
        Ok(Edition::new(slice))
    }

    fn patched(edition: &Edition, patch: &Patch) -> Result<Edition> {
        Ok(edition.patched(patch)?)
    }
}

#[derive(Deserialize, Serialize)]
struct Versioned {
    version: SliceVersion,
    of: Written,
}

pub(crate) struct Store {
    folder: PathBuf,
    slices: journal::Store<Slices>,
    pub(super) history: Recorder,
    unsynced: Option<File>,
    log: WarnOnce,
    _lock: File,
}

impl Store {
    pub(crate) fn open(state: &Path) -> Result<Self> {
        let _lock = files::lock_folder(state, FOLDER, "tenbind")
            .with_context(|| format!("state_dir: {}", state.display()))?;
        let folder = state.join(FOLDER);
        let slices = journal::Store::new(folder.clone());
        let history = Recorder::new(folder.clone());
        Ok(Self { folder, slices, history, unsynced: None, log: WarnOnce::default(), _lock })
    }

    /// Without the folder's lock.
    pub(super) fn peek(state: &Path, label: &str) -> Result<Option<Edition>> {
        journal::Store::<Slices>::new(state.join(FOLDER)).peek(label)
    }

    pub(super) fn load(&mut self, label: &str) -> Result<Option<Edition>> {
        self.slices.load(label)
    }

    /// The label's slice is no longer what its file holds.
    pub(super) fn forget(&mut self, label: &str) {
        self.slices.forget(label);
    }

    pub(super) fn save(&mut self, held: &Held, patch: Option<&Patch>) -> io::Result<()> {
        self.slices.save(held.name(), || held.edition.slice(), patch)
    }

    fn version_path(&self, label: &str) -> PathBuf {
        self.folder.join(format!("{label}.version"))
    }

    /// A slice that is not the one on record was written after it.
    pub(super) fn version_of(&self, held: &Held) -> SliceVersion {
        let text = fs::read_to_string(self.version_path(held.name())).unwrap_or_default();
        let line = text.strip_prefix(VERSION_HEADER).and_then(|rest| rest.lines().next());
        match line.and_then(|line| serde_json::from_str(line).ok()) {
            Some(Versioned { version, of }) if of == held.summary() => version,
            other => after_unknown_write(
                &other.map(|old| old.version).unwrap_or_default(),
                &held.summary(),
            ),
        }
    }

    /// In place, and on disk only after [`sync`](Self::sync), so that a push waits for one flush
    /// and not three. [`version_of`](Self::version_of) makes up for one that is lost.
    pub(super) fn save_version(&mut self, held: &Held) {
        let Some(version) = held.version.clone() else { return };
        let json =
            serde_json::to_string(&Versioned { version, of: held.summary() }).expect("plain data");
        let mut file = File::options();
        let file =
            file.write(true).create(true).truncate(false).open(self.version_path(held.name()));
        // Padded, so that the file's size seldom changes.
        let text = format!("{VERSION_HEADER}{json:<494}\n");
        self.sync_version();
        match file.and_then(|mut file| file.write_all(text.as_bytes()).map(|()| file)) {
            Ok(file) => self.unsynced = Some(file),
            Err(error) => self.log.warn(format!("cannot store a slice's version: {error}")),
        }
    }

    pub(super) fn sync(&mut self) {
        self.sync_version();
        self.history.sync();
    }

    fn sync_version(&mut self) {
        match self.unsynced.take().map(|file| file.sync_data()) {
            Some(Err(error)) => self.log.warn(format!("cannot store a slice's version: {error}")),
            Some(Ok(())) => self.log.clear(),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::Chassis,
        labels::{load::load, version},
    };

    fn example() -> Chassis {
        Chassis::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../../conf/tenbind.toml").as_ref())
            .unwrap()
    }

    #[test]
    fn every_release_reads_format_1() {
        let state = tempfile::tempdir().unwrap();
        let mut store = Store::open(state.path()).unwrap();
        fs::write(state.path().join("labels/a.slice"), include_bytes!("format-1.slice")).unwrap();
        let edition = store.load("a").unwrap().unwrap();
        let Slice { owner, generation, instances, .. } = &**edition.slice();
        assert_eq!((owner.as_deref(), *generation), (Some("me"), 3));
        assert_eq!((&*instances[0].name, instances[0].listeners[0].port), ("../\"a\"\n", 3));
    }

    #[test]
    fn a_version_is_kept_and_a_slice_that_outran_its_version_is_newer() {
        let state = tempfile::tempdir().unwrap();
        let mut store = Store::open(state.path()).unwrap();
        let mut held = Held::clone(&load(&example(), &[], &mut store).unwrap()[0]);
        assert_eq!(held.edition.slice().instances[0].name, "shop/web/0");
        let written = version::after_write(&store.version_of(&held), "a", true);
        held.version = Some(written.clone());
        store.save_version(&held);
        assert_eq!(store.version_of(&held), written);

        let patch = Patch { generation: 9, ..Patch::default() };
        let (later, _) = held.with_edition(held.edition.patched(&patch).unwrap());
        assert!(version::supersedes(&store.version_of(&later), &written));
    }
}
