//! The files of a label's history. Each begins with a whole slice, so the older can be dropped.
//!
//! ```text
//! tenbin history 1
//! SHA256 {"revision":7,"time":…}
//! SHA256 {"whole":{"label":…}}
//! SHA256 {"revision":8,"time":…}
//! SHA256 {"patch":{"upsert":…}}
//! ```

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tenbin_api::Revision;
use tenbin_server::{files::unless_missing, journal::parse_line};
use tenbin_slice::{Edition, Patch, Slice};

pub(super) const HEADER: &[u8] = b"tenbin history 1\n";
/// Of a checksum and its space.
const JSON_START: usize = 65;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Content {
    Whole(Arc<Slice>),
    /// To the revision before.
    Patch(Patch),
}

pub(super) struct Record<'a> {
    pub(super) revision: Revision,
    /// It is checked only when it is needed.
    pub(super) content: &'a [u8],
    /// In its file.
    pub(super) end: usize,
}

fn has_key(line: &[u8], key: &str) -> bool {
    line.get(JSON_START + 2..).is_some_and(|json| json.starts_with(key.as_bytes()))
}

/// Oldest first. A damaged line costs only its own record.
pub(super) fn records(file: &[u8]) -> Vec<Record<'_>> {
    if !file.starts_with(HEADER) {
        return vec![];
    }
    let ends = Vec::from_iter(memchr::memchr_iter(b'\n', file).map(|at| at + 1));
    let record = |&[start, middle, end]: &[usize; 3]| {
        let line = Some(&file[start..middle]).filter(|line| has_key(line, "revision"))?;
        Some(Record { revision: parse_line(line).ok()?, content: &file[middle..end], end })
    };
    ends.array_windows().filter_map(record).collect()
}

/// The slice that the last of the records made.
pub(super) fn replay(records: &[Record]) -> Result<Edition> {
    let first = records.iter().rposition(|record| has_key(record.content, "whole"));
    let mut edition = None::<Edition>;
    for Record { revision, content, .. } in &records[first.unwrap_or(0)..] {
        let number = || format!("revision {}", revision.revision);
        edition = Some(match parse_line(content).with_context(number)? {
            Content::Whole(slice) => Edition::new(Arc::unwrap_or_clone(slice)),
            Content::Patch(patch) => edition.context("it has no whole slice")?.patched(&patch)?,
        });
    }
    let (edition, last) = edition.zip(records.last()).context("it is empty")?;
    ensure!(edition.digest().to_string() == last.revision.digest, "an earlier revision is missing");
    Ok(edition)
}

/// Empty if there is no such file.
pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    Ok(unless_missing(fs::read(path))?.unwrap_or_default())
}

pub(super) struct Paths {
    pub(super) older: PathBuf,
    pub(super) newer: PathBuf,
}

impl Paths {
    pub(super) fn new(folder: &Path, label: &str) -> Self {
        let [older, newer] =
            ["history-old", "history"].map(|kind| folder.join(format!("{label}.{kind}")));
        Self { older, newer }
    }

    /// The newer is read first, so that one which becomes the older meanwhile is seen twice and
    /// not missed.
    pub(super) fn read(&self) -> io::Result<Files> {
        let newer = read(&self.newer)?;
        Ok(Files { older: read(&self.older)?, newer })
    }
}

pub(super) struct Files {
    older: Vec<u8>,
    newer: Vec<u8>,
}

impl Files {
    /// Oldest first.
    pub(super) fn records(&self) -> Vec<Record<'_>> {
        let (mut all, newer) = (records(&self.older), records(&self.newer));
        let first = newer.first().map_or(u64::MAX, |record| record.revision.revision);
        all.retain(|record| record.revision.revision < first);
        all.extend(newer);
        all
    }
}
