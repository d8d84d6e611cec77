//! One document's file: the whole of it and then patches, so that a small change is a small write.
//!
//! ```text
//! tenbin slice 1 LENGTH
//! SHA256 {"version":1,"label":…}
//! SHA256 {"upsert":…}
//! ```
//!
//! `LENGTH` says how much of the file has been acknowledged. Whatever is wrong before that point
//! is damage, and whatever is wrong after it is a write that a crash cut short.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use super::Format;

const VERSION: &str = "1";
/// Each takes about a millisecond to replay onto ten thousand instances.
const MOST_PATCHES: usize = 512;
const SPARE_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct Journal {
    len: u64,
    whole_len: u64,
    patches: usize,
}

fn header<F: Format>(len: u64) -> String {
    format!("tenbin {} {VERSION} {len:020}\n", F::KIND)
}

/// As JSON, after its checksum.
pub fn line(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_vec(value).expect("documents and patches are plain data");
    [hex::encode(Sha256::digest(&json)).as_bytes(), b" ", &json, b"\n"].concat()
}

pub fn parse_line<T: DeserializeOwned>(line: &[u8]) -> Result<T> {
    let line = line.strip_suffix(b"\n").context("it is cut short")?;
    let (sum, json) = line.split_at_checked(65).context("it has no checksum")?;
    ensure!(*sum == *(hex::encode(Sha256::digest(json)) + " ").as_bytes(), "its checksum is wrong");
    Ok(serde_json::from_slice(json)?)
}

/// The bytes of a new file.
pub(super) fn begin<F: Format>(whole: &F::Whole) -> (Vec<u8>, Journal) {
    let line = line(whole);
    let len = (header::<F>(0).len() + line.len()) as u64;
    ([header::<F>(len).as_bytes(), &line].concat(), Journal { len, whole_len: len, patches: 0 })
}

pub(super) fn replay<F: Format>(bytes: &[u8], name: &str) -> Result<(F::Document, Journal)> {
    let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let first = lines.next().and_then(|line| str::from_utf8(line).ok()).unwrap_or_default();
    let fields = first.strip_prefix(&format!("tenbin {}", F::KIND));
    let fields = fields.and_then(|rest| rest.trim().split_once(' '));
    let (version, acknowledged) = fields.context("it has no header")?;
    ensure!(version == VERSION, "its format is {version:?}, and this release reads {VERSION}");
    let acknowledged = acknowledged.parse().ok().filter(|&len| header::<F>(len) == first);
    let acknowledged = acknowledged.context("its header has no length")?;

    let second = lines.next().unwrap_or_default();
    let mut document = F::open(name, parse_line(second).context("line 2")?)?;
    let len = (first.len() + second.len()) as u64;
    let mut journal = Journal { len, whole_len: len, patches: 0 };
    for line in lines {
        let patch: F::Patch = match parse_line(line) {
            Err(_) if journal.len >= acknowledged => break,
            patch => patch.with_context(|| format!("line {}", journal.patches + 3))?,
        };
        (document, journal) = (F::patched(&document, &patch)?, journal.after(line));
    }
    ensure!(journal.len >= acknowledged, "it ends at byte {} of {acknowledged}", journal.len);
    Ok((document, journal))
}

impl Journal {
    /// Otherwise it is time to write the document afresh.
    pub(super) fn has_room(&self) -> bool {
        self.patches < MOST_PATCHES && self.len < 2 * self.whole_len + SPARE_BYTES
    }

    fn after(self, line: &[u8]) -> Self {
        Self { len: self.len + line.len() as u64, patches: self.patches + 1, ..self }
    }

    pub(super) fn append<F: Format>(self, path: &Path, patch: &F::Patch) -> io::Result<Self> {
        let (file, line) = (File::options().write(true).open(path)?, line(patch));
        let next = self.after(&line);
        let written = file.write_all_at(&line, self.len).and_then(|()| file.set_len(next.len));
        written.and_then(|()| file.sync_data()).inspect_err(|_| drop(file.set_len(self.len)))?;
        // A length that lags loses nothing, so this needs no sync and may even fail.
        let _ = file.write_all_at(header::<F>(next.len).as_bytes(), 0);
        Ok(next)
    }
}
