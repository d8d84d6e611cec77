//! Changes to files that last through a crash.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt as _},
    path::Path,
};

use anyhow::{Context, Result};
use atomic_write_file::{AtomicWriteFile, OpenOptions, unix::OpenOptionsExt};

/// Makes a state folder and a folder in it, and keeps other processes out until the file is closed.
pub fn lock_folder(folder: &Path, inner: &str, program: &str) -> Result<File> {
    DirBuilder::new().recursive(true).mode(0o750).create(folder.join(inner))?;
    let lock = File::open(folder)?;
    lock.try_lock().with_context(|| format!("another {program} is using it"))?;
    lock.sync_all()?;
    Ok(lock)
}

/// After a crash at any moment, the file is the old one or the new.
pub fn replace<'a>(path: &Path, parts: impl IntoIterator<Item = &'a [u8]>) -> io::Result<()> {
    write(&mut AtomicWriteFile::options(), path, parts)
}

/// The same for a file that only its owner may read.
pub fn replace_private<'a>(
    path: &Path,
    parts: impl IntoIterator<Item = &'a [u8]>,
) -> io::Result<()> {
    write(AtomicWriteFile::options().preserve_mode(false).mode(0o600), path, parts)
}

fn write<'a>(
    options: &mut OpenOptions,
    path: &Path,
    parts: impl IntoIterator<Item = &'a [u8]>,
) -> io::Result<()> {
    let mut file = options.preserve_owner(false).open(path)?;
    parts.into_iter().try_for_each(|part| file.write_all(part))?;
    file.commit()
}

/// `None` if the file or folder is not there.
pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_daemons_cannot_share_a_folder() {
        let folder = tempfile::tempdir().unwrap();
        let _first = lock_folder(folder.path(), "labels", "tenbind").unwrap();
        let error = lock_folder(folder.path(), "labels", "tenbind").unwrap_err();
        assert_eq!(error.to_string(), "another tenbind is using it");
    }
}
