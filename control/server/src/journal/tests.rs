use super::*;

/// A number, and patches that each replace it. Both are long enough to be cut in many places.
struct Count;

fn text(count: usize) -> String {
    format!("{count:0200}")
}

impl Format for Count {
    const KIND: &str = "count";
    type Document = usize;
    type Whole = String;
    type Patch = String;

    fn open(_: &str, whole: String) -> Result<usize> {
        Ok(whole.parse()?)
    }

    fn patched(_: &usize, patch: &String) -> Result<usize> {
        Ok(patch.parse()?)
    }
}

fn store() -> (tempfile::TempDir, Store<Count>) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(folder.path().into());
    (folder, store)
}

/// The file after each count up to `last`.
fn history(store: &mut Store<Count>, last: usize) -> Vec<Vec<u8>> {
    let write = |count| {
        let text = text(count);
        store.save("a", || &text, Some(&text)).unwrap();
        fs::read(store.path("a")).unwrap()
    };
    (1..=last).map(write).collect()
}

fn count_in(bytes: &[u8]) -> Option<usize> {
    Some(file::replay::<Count>(bytes, "a").ok()?.0)
}

#[test]
fn a_write_that_is_cut_short_anywhere_leaves_the_one_before() {
    let files = history(&mut store().1, 3);
    let (before, record) = (&files[1], &files[2][files[1].len()..]);
    for written in 0..=record.len() {
        let expected = if written == record.len() { 3 } else { 2 };
        assert_eq!(count_in(&[before, &record[..written]].concat()), Some(expected));
    }
}

#[test]
fn a_write_after_one_that_was_cut_short_replaces_its_remains() {
    let (_folder, mut store) = store();
    let file = history(&mut store, 2).remove(1);
    fs::write(store.path("a"), [&file[..], &[b'x'; 1000]].concat()).unwrap();
    assert_eq!(store.load("a").unwrap(), Some(2));
    let text = text(3);
    store.save("a", || &text, Some(&text)).unwrap();
    assert_eq!(store.load("a").unwrap(), Some(3));
}

#[test]
fn damage_never_passes_for_an_older_document() {
    let file = history(&mut store().1, 3).remove(2);
    for at in 0..file.len() {
        assert_eq!(count_in(&file[..at]), None, "cut at {at}");
        let mut flipped = file.clone();
        flipped[at] ^= 1;
        assert!(matches!(count_in(&flipped), None | Some(3)), "flipped at {at}");
    }
}

#[test]
fn the_file_is_written_afresh_before_it_grows_large() {
    let files = history(&mut store().1, 400);
    assert!(files.iter().all(|file| file.len() < 70_000));
    assert_eq!(count_in(&files[399]), Some(400));
}

#[test]
fn a_later_format_is_kept_and_named() {
    let (_folder, mut store) = store();
    fs::write(store.path("a.b"), "tenbin count 2 whatever\n").unwrap();
    let error = store.load("a.b").unwrap_err().to_string();
    assert!(error.contains(r#"its format is "2", and this release reads 1"#), "{error}");
    let aside = error.rsplit_once(" as ").unwrap().1;
    assert!(aside.contains("/a.b.damaged-"), "{aside}");
    assert_eq!(fs::read(aside).unwrap(), b"tenbin count 2 whatever\n");
    assert!(store.load("a.b").unwrap().is_none());
}
