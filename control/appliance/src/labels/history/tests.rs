use std::fs;

use serde_json::json;
use tempfile::TempDir;
use tenbin_slice::Patch;

use super::*;
use crate::{config::Chassis, labels::Held};

struct Rig {
    state: TempDir,
    recorder: Recorder,
    held: Held,
    /// Of each revision.
    digests: Vec<String>,
}

impl Rig {
    fn new() -> Self {
        let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../conf/spare.toml");
        let held =
            Held::without_slice(&Chassis::read(example.as_ref()).unwrap().labels[0], "".into());
        let state = tempfile::tempdir().unwrap();
        fs::create_dir(state.path().join(FOLDER)).unwrap();
        Self { recorder: Recorder::new(state.path().join(FOLDER)), state, held, digests: vec![] }
    }

    /// Changes one of five instances, to have this many backends.
    fn write(&mut self, backends: u32) {
        let (count, number) = (self.digests.len(), self.digests.len() % 5);
        let backends = (1..=backends).map(|port| json!({"address": "198.51.100.1", "port": port}));
        let listener =
            json!({"protocol": "TCP", "port": count + 1, "backends": Vec::from_iter(backends)});
        let instance = json!({"name": number.to_string(), "addresses": [format!("192.0.2.{}", number + 1)], "listeners": [listener]});
        let patch: Patch = serde_json::from_value(json!({"upsert": [instance]})).unwrap();
        let (new, changes) = self.held.with_edition(self.held.edition.patched(&patch).unwrap());
        self.recorder.record([&self.held, &new], &changes, "someone");
        self.digests.push(new.summary().digest);
        self.held = new;
    }

    fn restart(&mut self) {
        self.recorder = Recorder::new(self.state.path().join(FOLDER));
        self.recorder.follow(&self.held, "a start");
    }

    fn history(&self) -> History {
        History::read(self.state.path(), self.held.summary()).unwrap()
    }

    fn paths(&self) -> Paths {
        Paths::new(&self.state.path().join(FOLDER), self.held.name())
    }

    /// Returns how many there are.
    fn assert_every_revision_opens(&self) -> usize {
        let history = self.history();
        let expected = self.digests.iter().rev().zip((1..=self.digests.len() as u64).rev());
        for (revision, (digest, number)) in history.revisions().iter().zip(expected) {
            assert_eq!((revision.revision, &revision.digest), (number, digest));
            assert_eq!(history.edition_at(number).unwrap().digest().to_string(), *digest);
        }
        history.revisions().len()
    }
}

#[test]
fn it_is_bounded_in_revisions_and_in_bytes_and_all_that_it_lists_opens() {
    let mut rig = Rig::new();
    for count in 1..=201 {
        rig.write(1);
        if count % 50 == 0 {
            rig.restart();
        }
    }
    assert_eq!(rig.assert_every_revision_opens(), 101);
    assert!(rig.history().edition_at(1).unwrap_err().detail.ends_with("it has 101 to 201"));

    (0..60).for_each(|_| rig.write(4000));
    let bytes = |path| fs::metadata(path).unwrap().len();
    let slice = serde_json::to_vec(rig.held.edition.slice()).unwrap().len() as u64;
    assert!(bytes(rig.paths().older) + bytes(rig.paths().newer) < 2 * (4 * slice + (2 << 20)));
    assert!((2..60).contains(&rig.history().revisions().len()));
}

#[test]
fn a_file_that_is_cut_anywhere_loses_only_its_end_and_goes_on() {
    let mut rig = Rig::new();
    (0..3).for_each(|_| rig.write(1));
    let whole = fs::read(rig.paths().newer).unwrap();
    for len in (0..whole.len()).step_by(29) {
        fs::write(rig.paths().newer, &whole[..len]).unwrap();
        rig.restart();
        let history = rig.history();
        let [latest, earlier @ ..] = &history.revisions()[..] else { panic!("{len}") };
        assert_eq!((&*latest.caller, &latest.digest), ("a start", &rig.digests[2]));
        assert_eq!(earlier.len(), file::records(&whole[..len]).len());
        (1..=latest.revision).for_each(|number| drop(history.edition_at(number).unwrap()));
    }
}

#[test]
fn damage_never_gives_a_wrong_slice_and_a_later_format_is_set_aside() {
    let mut rig = Rig::new();
    (0..3).for_each(|_| rig.write(1));
    let text = fs::read_to_string(rig.paths().newer).unwrap();
    fs::write(rig.paths().newer, text.replace("\"revision\":2", "\"revision\":9")).unwrap();
    assert!(rig.history().edition_at(1).is_ok());
    assert!(rig.history().edition_at(3).unwrap_err().detail.contains("is missing"));

    fs::write(rig.paths().newer, text.replace("history 1", "history 2")).unwrap();
    rig.restart();
    assert_eq!(fs::read_dir(rig.state.path().join(FOLDER)).unwrap().count(), 2);
    assert_eq!(rig.history().edition_at(1).unwrap().digest(), rig.held.edition.digest());
}

#[test]
fn a_write_that_is_not_made_is_not_listed() {
    let mut rig = Rig::new();
    rig.write(1);
    let before = rig.held.clone();
    rig.write(2);
    (rig.held, _) = (before, rig.digests.pop());
    assert_eq!(rig.assert_every_revision_opens(), 1);
    rig.recorder.retract();
    rig.write(3);
    assert_eq!(rig.assert_every_revision_opens(), 2);
}
