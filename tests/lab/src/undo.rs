//! Clean-up that happens however this process ends.

use std::{
    ffi::OsStr,
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

/// A shell that runs a script once this process lets go of its pipe: on drop, Ctrl-C or SIGKILL.
struct Undo(Child);

impl Undo {
    fn new(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read -r _; {script}"), "undo"]).arg(argument);
        Self(shell.stdin(Stdio::piped()).process_group(0).spawn().expect("a shell"))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}

/// A temporary folder.
pub struct Folder {
    path: PathBuf,
    _remove: Undo,
}

impl Default for Folder {
    fn default() -> Self {
        let path = tempfile::TempDir::with_prefix("tenbin-").expect("a temporary folder").keep();
        Self { _remove: Undo::new(r#"rm -rf "$1""#, &path), path }
    }
}

impl Folder {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// More huge pages, until the setting is put back.
pub struct HugePages {
    _restore: Undo,
}

impl HugePages {
    pub fn reserve(mebibytes: u64) -> Self {
        const POOL: &str = "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages";
        let read = || {
            fs::read_to_string(POOL).expect("huge pages").trim().parse::<u64>().expect("a count")
        };
        let before = read();
        let pages = Self { _restore: Undo::new(&format!(r#"echo {before} > "$1""#), POOL) };
        let wanted = before + mebibytes.div_ceil(2);
        fs::write(POOL, wanted.to_string()).expect("to reserve huge pages");
        assert_eq!(read(), wanted, "the kernel could not find {mebibytes} MiB of huge pages");
        pages
    }
}
