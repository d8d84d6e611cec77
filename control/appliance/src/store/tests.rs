use serde_json::json;
use tenbin_slice::Slice;

use super::*;

fn patch(generation: u64) -> Patch {
    let listener = json!({"protocol": "TCP", "port": generation, "backends": []});
    let instance =
        json!({"name": "../\"a\"\n", "addresses": ["192.0.2.1"], "listeners": [listener]});
    serde_json::from_value(json!({"owner": "me", "generation": generation, "upsert": [instance]}))
        .unwrap()
}

/// The file after each generation up to `last`.
fn history(store: &mut Store, last: u64) -> Vec<Vec<u8>> {
    let mut edition = Edition::new(Slice::empty("a"));
    let write = |generation| {
        edition = edition.patched(&patch(generation)).unwrap();
        store.save(&edition, Some(&patch(generation))).unwrap();
        fs::read(store.path("a", "slice")).unwrap()
    };
    (1..=last).map(write).collect()
}

fn generation_in(bytes: &[u8]) -> Option<u64> {
    let (edition, _) = journal::replay(bytes, "a").ok()?;
    let generation = edition.slice().generation;
    assert_eq!(edition.slice().instances, patch(generation).upsert);
    Some(generation)
}

#[test]
fn a_write_that_is_cut_short_anywhere_leaves_the_one_before() {
    let folder = tempfile::tempdir().unwrap();
    let files = history(&mut Store::open(folder.path()).unwrap(), 3);
    let (before, record) = (&files[1], &files[2][files[1].len()..]);
    for written in 0..=record.len() {
        let expected = if written == record.len() { 3 } else { 2 };
        assert_eq!(generation_in(&[before, &record[..written]].concat()), Some(expected));
    }
}

#[test]
fn a_write_after_one_that_was_cut_short_replaces_its_remains() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path()).unwrap();
    let file = history(&mut store, 2).remove(1);
    fs::write(store.path("a", "slice"), [&file[..], &[b'x'; 1000]].concat()).unwrap();
    let edition = store.load("a").unwrap().unwrap().patched(&patch(3)).unwrap();
    store.save(&edition, Some(&patch(3))).unwrap();
    assert_eq!(store.load("a").unwrap().unwrap().slice(), edition.slice());
}

#[test]
fn damage_never_passes_for_an_older_slice() {
    let folder = tempfile::tempdir().unwrap();
    let file = history(&mut Store::open(folder.path()).unwrap(), 3).remove(2);
    for at in 0..file.len() {
        assert_eq!(generation_in(&file[..at]), None, "cut at {at}");
        let mut flipped = file.clone();
        flipped[at] ^= 1;
        assert!(matches!(generation_in(&flipped), None | Some(3)), "flipped at {at}");
    }
}

#[test]
fn the_file_is_written_afresh_before_it_grows_large() {
    let folder = tempfile::tempdir().unwrap();
    let files = history(&mut Store::open(folder.path()).unwrap(), 400);
    assert!(files.iter().all(|file| file.len() < 70_000));
    assert_eq!(generation_in(&files[399]), Some(400));
}

#[test]
fn every_release_reads_format_1() {
    let (edition, _) = journal::replay(include_bytes!("format-1.slice"), "a").unwrap();
    let Slice { owner, generation, instances, .. } = &**edition.slice();
    assert_eq!((owner.as_deref(), *generation, instances), (Some("me"), 3, &patch(3).upsert));
}

#[test]
fn a_later_format_is_kept_and_named() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path()).unwrap();
    fs::write(store.path("a", "slice"), "tenbin slice 2 whatever\n").unwrap();
    let error = store.load("a").unwrap_err().to_string();
    assert!(error.contains(r#"its format is "2", and this release reads 1"#), "{error}");
    let aside = error.rsplit_once(" as ").unwrap().1;
    assert_eq!(fs::read(aside).unwrap(), b"tenbin slice 2 whatever\n");
    assert!(store.load("a").unwrap().is_none());
}

#[test]
fn two_appliances_cannot_share_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let _first = Store::open(folder.path()).unwrap();
    let error = format!("{:#}", Store::open(folder.path()).err().unwrap());
    assert!(error.contains("another tenbind is using it"), "{error}");
}
