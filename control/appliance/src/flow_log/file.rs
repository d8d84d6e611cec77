//! A file of lines that may be rotated, may fill its disk, and may have been cut short by a crash.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::PathBuf,
};

use tracing::info;

/// It has clients' addresses.
const MODE: u32 = 0o640;
/// How each of our lines begins.
const LINE_START: &[u8] = b"{\"version\":";
/// Far more than any line takes.
const TAIL_BYTES: u64 = 1 << 16;

pub(super) struct LogFile {
    pub(super) path: PathBuf,
    file: Option<File>,
    is_synced: bool,
}

/// A write that did not get to its end.
#[derive(Debug)]
pub(super) struct ShortWrite {
    pub(super) whole_lines: usize,
    pub(super) error: io::Error,
}

impl LogFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, file: None, is_synced: true }
    }

    /// Goes to whichever file has the name by now, so rotation needs no signal.
    pub(super) fn append(&mut self, lines: &[u8]) -> Result<(), ShortWrite> {
        let mut file = self.current().map_err(|error| ShortWrite { whole_lines: 0, error })?;
        let mut written = 0;
        while written < lines.len() {
            let error = match file.write(&lines[written..]) {
                Ok(0) => ErrorKind::WriteZero.into(),
                Ok(count) => {
                    written += count;
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => error,
            };
            if end_last_line(file).is_err() {
                // Opening it tries again.
                self.file = None;
            }
            let whole_lines = lines[..written].iter().filter(|&&byte| byte == b'\n').count();
            self.is_synced &= whole_lines == 0;
            return Err(ShortWrite { whole_lines, error });
        }
        self.is_synced &= lines.is_empty();
        Ok(())
    }

    /// So that what has been appended outlasts a loss of power.
    pub(super) fn sync(&mut self) -> io::Result<()> {
        match &self.file {
            Some(file) if !self.is_synced && file.metadata()?.is_file() => file.sync_data()?,
            _ => {}
        }
        self.is_synced = true;
        Ok(())
    }

    fn current(&mut self) -> io::Result<&File> {
        let identity = |of: io::Result<fs::Metadata>| of.ok().map(|it| (it.dev(), it.ino()));
        let named = identity(fs::metadata(&self.path));
        if self.file.as_ref().is_some_and(|file| identity(file.metadata()) != named) {
            // The old one's disk must not keep records from the new one.
            let _ = self.sync();
            self.file = None;
        }
        let file = self.file.take().map_or_else(|| self.open(), Ok)?;
        Ok(self.file.insert(file))
    }

    fn open(&self) -> io::Result<File> {
        let file =
            File::options().read(true).append(true).create(true).mode(MODE).open(&self.path)?;
        // A line that another writer has begun would look torn. After a reload, that is the thread
        // with the old settings.
        if file.metadata()?.is_file() && matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            info!("waiting for another writer to close {}", self.path.display());
            file.lock()?;
        }
        end_last_line(&file)?;
        Ok(file)
    }
}

/// Removes a torn line of ours, at which a reader of JSON would give up. Other text is kept.
fn end_last_line(mut file: &File) -> io::Result<()> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Ok(());
    }
    let len = metadata.len();
    let mut tail = vec![0; len.min(TAIL_BYTES).try_into().map_err(io::Error::other)?];
    let tail_start = len - tail.len() as u64;
    file.read_exact_at(&mut tail, tail_start)?;
    let torn = tail.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    // After a loss of power, a file may end in zeros.
    let is_ours = torn.iter().zip(LINE_START).all(|(&byte, &ours)| byte == ours || byte == 0)
        && (torn.len() as u64) < TAIL_BYTES;
    if torn.is_empty() || (is_ours && file.set_len(len - torn.len() as u64).is_ok()) {
        return Ok(());
    }
    file.write_all(b"\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = "{\"version\":1}\n";

    #[test]
    fn a_torn_line_of_ours_is_removed_and_other_text_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        for (tail, kept) in [
            ("", ""),
            ("{\"ver", ""),
            ("{\"version\":1,\"ti", ""),
            ("\0\0\0", ""),
            ("note", "note\n"),
        ] {
            for head in ["", LINE] {
                fs::write(&path, [head, tail].concat()).unwrap();
                LogFile::new(path.clone()).append(LINE.as_bytes()).unwrap();
                assert_eq!(fs::read_to_string(&path).unwrap(), [head, kept, LINE].concat());
            }
        }
    }

    #[test]
    fn it_follows_its_name_through_each_kind_of_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let [path, old] = ["log", "old"].map(|name| folder.path().join(name));
        let mut log = LogFile::new(path.clone());
        let mut assert_starts_afresh = || {
            log.append(LINE.as_bytes()).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), LINE);
        };
        assert_starts_afresh();
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o137, 0);
        fs::rename(&path, &old).unwrap();
        assert_starts_afresh();
        fs::rename(&path, &old).and_then(|()| fs::write(&path, "")).unwrap();
        assert_starts_afresh();
        fs::write(&path, "").unwrap();
        assert_starts_afresh();
        assert_eq!(fs::read_to_string(&old).unwrap(), LINE);
    }
}
