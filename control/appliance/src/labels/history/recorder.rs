//! Appends to the labels' histories. A history that can't be written stops no change.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    io,
    ops::RangeInclusive,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::Arc,
};

use serde::de::IgnoredAny;
use tenbin_api::{Instances, Revision};
use tenbin_server::{
    WarnOnce,
    journal::{line, parse_line},
    rfc3339_now, unix_millis,
};
use tenbin_slice::{Changes, Edition, Instance, Patch, Slice};
use tracing::warn;

use super::{
    file::{self, Content, HEADER, Paths},
    is_of,
};
use crate::labels::Held;

/// In one file. A new file begins with the whole slice, which delays its push, so a large slice's
/// files take more: one for each [`BYTES_PER_RECORD`] of it.
const RECORDS: RangeInclusive<u64> = 100..=1000;
const BYTES_PER_RECORD: u64 = 4096;
/// A file is also full at three times its first record, and this much more.
const SPARE_BYTES: u64 = 2 << 20;
const MOST_NAMES: usize = 20;

/// The end of a label's newer file.
#[derive(Clone, Default)]
struct End {
    last: Option<Revision>,
    len: u64,
    first_len: u64,
    records: u64,
}

impl End {
    fn read(paths: &Paths) -> io::Result<Self> {
        let newer = file::read(&paths.newer)?;
        let known = newer.len().min(HEADER.len());
        if newer[..known] != HEADER[..known] {
            let aside = paths.newer.with_extension(format!("history-damaged-{}", unix_millis()));
            warn!(
                "{} is not a history that this release reads; it is now {}",
                paths.newer.display(),
                aside.display()
            );
            fs::rename(&paths.newer, aside)?;
        }
        let mut records = file::records(&newer);
        // A power cut may have left it unwritten.
        records.pop_if(|last| parse_line::<IgnoredAny>(last.content).is_err());
        let [first_len, len] =
            [records.first(), records.last()].map(|it| it.map_or(0, |it| it.end as u64));
        let last = match records.last() {
            Some(last) => Some(last.revision.clone()),
            None => paths.read()?.records().pop().map(|last| last.revision),
        };
        Ok(Self { last, len, first_len, records: records.len() as u64 })
    }

    fn is_full(&self) -> bool {
        let most = (self.first_len / BYTES_PER_RECORD).clamp(*RECORDS.start(), *RECORDS.end());
        self.records >= most || self.len > 3 * self.first_len + SPARE_BYTES
    }

    fn is_at(&self, held: &Held) -> bool {
        held.lacking.is_none()
            && self.last.as_ref().is_some_and(|last| is_of(last, &held.summary()))
    }
}

fn names(instances: &[Arc<Instance>]) -> BTreeSet<&String> {
    instances.iter().map(|instance| &instance.name).collect()
}

fn listed<'a>(names: impl Iterator<Item = &'a &'a String> + Clone) -> Instances {
    Instances {
        count: names.clone().count(),
        names: names.take(MOST_NAMES).map(|&name| name.clone()).collect(),
    }
}

pub(in crate::labels) struct Recorder {
    folder: PathBuf,
    ends: HashMap<String, End>,
    /// The latest record's label, and how that label's file ended before it.
    latest: Option<(String, End)>,
    unsynced: Vec<File>,
    log: WarnOnce,
}

impl Recorder {
    pub(in crate::labels) fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            ends: HashMap::new(),
            latest: None,
            unsynced: vec![],
            log: WarnOnce::default(),
        }
    }

    fn end_of(&mut self, label: &str) -> io::Result<End> {
        if !self.ends.contains_key(label) {
            self.ends.insert(label.into(), End::read(&Paths::new(&self.folder, label))?);
        }
        Ok(self.ends[label].clone())
    }

    fn report(&mut self, result: io::Result<()>) {
        if let Err(error) = result {
            self.log.warn(format!("cannot keep a label's history: {error}"));
        }
    }

    /// Call this before the slice is stored, so that no crash leaves a change without its caller.
    pub(in crate::labels) fn record(
        &mut self,
        [old, new]: [&Held; 2],
        changes: &Changes,
        caller: &str,
    ) {
        self.latest = None;
        let result = (self.end_of(new.name()))
            .and_then(|end| self.append(end.is_at(old), end, new, changes, caller));
        self.report(result);
    }

    /// For a slice that came by no write, if it is not the last on record.
    pub(in crate::labels) fn follow(&mut self, held: &Held, source: &str) {
        let result = self.end_of(held.name()).and_then(|end| {
            if held.lacking.is_some() || end.is_at(held) {
                return Ok(());
            }
            let last = file::replay(&Paths::new(&self.folder, held.name()).read()?.records());
            let follows_on = last.is_ok();
            let last = last.unwrap_or_else(|_| Edition::new(Slice::empty(held.name())));
            self.append(follows_on, end, held, &held.edition.changes_since(&last), source)
        });
        self.report(result);
    }

    /// `follows_on` says that the changes are to the last slice on record.
    fn append(
        &mut self,
        follows_on: bool,
        mut end: End,
        held: &Held,
        changes: &Changes,
        caller: &str,
    ) -> io::Result<()> {
        let (label, edition) = (held.name(), &held.edition);
        let paths = Paths::new(&self.folder, label);
        if end.is_full() {
            self.ends.remove(label);
            fs::rename(&paths.newer, &paths.older)?;
            end = End { last: end.last, ..End::default() };
        }
        let (before, after) = (names(&changes.removed), names(&changes.added));
        let (owner, generation) = (edition.owner().clone(), edition.generation());
        let revision = Revision {
            revision: end.last.as_ref().map_or(1, |last| last.revision + 1),
            time: rfc3339_now(),
            digest: edition.digest().to_string(),
            owner: owner.clone(),
            generation,
            caller: caller.into(),
            added: listed(after.difference(&before)),
            changed: listed(after.intersection(&before)),
            removed: listed(before.difference(&after)),
        };
        let header = if end.len == 0 { HEADER } else { &[] };
        let content = if follows_on && end.len > 0 {
            let remove = before.difference(&after).map(|&name| name.clone()).collect();
            Content::Patch(Patch { owner, generation, upsert: changes.added.clone(), remove })
        } else {
            Content::Whole(edition.slice().clone())
        };
        let bytes = [header, &line(&revision), &line(&content)].concat();
        let len = end.len + bytes.len() as u64;

        let file = File::options().write(true).create(true).truncate(false).open(&paths.newer)?;
        // What a failure leaves must not take the room that the slice itself needs.
        file.write_all_at(&bytes, end.len).inspect_err(|_| drop(file.set_len(end.len)))?;
        file.set_len(len)?;
        self.unsynced.push(file);
        if end.len == 0 {
            self.unsynced.push(File::open(&self.folder)?);
        }
        let first_len = if end.len == 0 { len } else { end.first_len };
        self.ends.insert(
            label.into(),
            End { last: Some(revision), len, first_len, records: end.records + 1 },
        );
        self.latest = Some((label.into(), end));
        Ok(())
    }

    /// The change that was [recorded](Self::record) last has not been made after all.
    pub(in crate::labels) fn retract(&mut self) {
        let Some((label, end)) = self.latest.take() else { return };
        let file = File::options().write(true).open(Paths::new(&self.folder, &label).newer);
        self.report(file.and_then(|file| file.set_len(end.len)));
        self.ends.insert(label, end);
    }

    /// After the write's answer, so that a push waits for one flush only. If a power cut comes
    /// between, the next start records the slice that it finds.
    pub(in crate::labels) fn sync(&mut self) {
        let result = self.unsynced.drain(..).try_for_each(|file| file.sync_data());
        self.report(result);
    }
}
