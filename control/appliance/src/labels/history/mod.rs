//! Each label's earlier slices, with who made each change, in the state folder.

mod file;
mod recorder;
#[cfg(test)]
mod tests;

use std::path::Path;

use axum::http::StatusCode;
use tenbin_api::{Problem, Revision, Written};
use tenbin_slice::Edition;

use self::file::{Files, Paths, Record};
pub(super) use self::recorder::Recorder;
use super::FOLDER;

fn is_of(revision: &Revision, slice: &Written) -> bool {
    (&revision.digest, &revision.owner, revision.generation)
        == (&slice.digest, &slice.owner, slice.generation)
}

fn failure(error: impl std::fmt::Display) -> Problem {
    Problem::new(
        StatusCode::INTERNAL_SERVER_ERROR,
        format_args!("cannot read the history: {error:#}"),
    )
}

/// One label's, at one moment. Reading it waits for the disk, and not for the labels' writer.
pub(crate) struct History {
    files: Files,
    current: Written,
}

impl History {
    pub(crate) fn read(state: &Path, current: Written) -> Result<Self, Problem> {
        let files = Paths::new(&state.join(FOLDER), &current.label).read().map_err(failure)?;
        Ok(Self { files, current })
    }

    /// A write is recorded just before it is made, and is left out until then.
    fn records(&self) -> Vec<Record<'_>> {
        let mut records = self.files.records();
        if records.last_chunk().is_some_and(|[before, _]| is_of(&before.revision, &self.current)) {
            records.pop();
        }
        records
    }

    /// Newest first.
    pub(crate) fn revisions(&self) -> Vec<Revision> {
        self.records().into_iter().rev().map(|record| record.revision).collect()
    }

    pub(crate) fn edition_at(&self, revision: u64) -> Result<Edition, Problem> {
        let (records, label) = (self.records(), &self.current.label);
        let Some(index) = records.iter().position(|it| it.revision.revision == revision) else {
            let kept =
                records.first().zip(records.last()).map_or("none".into(), |(first, last)| {
                    format!("{} to {}", first.revision.revision, last.revision.revision)
                });
            let detail = format_args!("label {label:?} has no revision {revision}; it has {kept}");
            return Err(Problem::new(StatusCode::NOT_FOUND, detail));
        };
        file::replay(&records[..=index]).map_err(failure)
    }
}
