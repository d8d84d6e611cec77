//! What commit 81e7003 released keeps working, and what it stored opens whole.
//!
//! `81e7003/` holds what its programs said and wrote. Those files never change.

mod chassis;
#[cfg(feature = "cluster")]
mod controller;
mod facts;
mod libraries;
mod programs;
mod stream;

use std::{fs, path::PathBuf, process::Command};

use serde_json::Value;
use tenbin_lab::{Chassis, Options, Site, fleet::Layout, output_of, project};

fn fixture(name: &str) -> PathBuf {
    project("tests/lab/tests/release/81e7003").join(name)
}

fn text_of(name: &str) -> String {
    fs::read_to_string(fixture(name)).unwrap()
}

fn json_of(name: &str) -> Value {
    serde_json::from_str(&text_of(name)).unwrap()
}

fn site() -> Site {
    Site::new(Options { backends: 0, ..Options::new(2, &[]) })
}

/// Gives a chassis a copy of a released state folder, and returns where it is.
fn copy_state(site: &Site, number: u8, name: &str) -> PathBuf {
    let copy = site.folder_of(number).join("state");
    output_of(Command::new("cp").arg("-r").arg(fixture(name)).arg(&copy));
    copy
}

/// With both labels. `extra` is further tables of its file.
fn start(site: &Site, number: u8, extra: &str) -> Chassis {
    let mut settings = site.settings(number, &[0, 1].map(|half| Layout::holding(half, 100)));
    settings.extra += extra;
    site.start(&settings)
}
