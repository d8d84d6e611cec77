//! The commands as a user runs them.

mod captures;
mod clocks;
mod commands;
mod compression;
mod sites;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

const SLICE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../conf/web.yaml");

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }

    #[track_caller]
    fn assert_fails(&self, status: i32, message: &str) {
        assert!(
            self.status == status && self.stderr.contains(message),
            "{}: {}",
            self.status,
            self.stderr
        );
    }
}

/// A folder to run `tenbin` in.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    fn tenbin(&self, arguments: &[&str]) -> Outcome {
        let output = Command::new(env!("CARGO_BIN_EXE_tenbin"))
            .current_dir(&self.0)
            .args(arguments)
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome {
            status: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Replays these bytes into `out.pcap`.
    fn replay(&self, capture: &[u8]) -> Outcome {
        self.write("capture.txt", capture);
        self.tenbin(&["replay", "--json", "--slice", SLICE, "capture.txt", "out.pcap"])
    }
}
