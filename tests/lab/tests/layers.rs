//! The modules of a daemon form no circle: each names only those before it.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use tenbin_lab::project;

const CONTROLLER: &str = "kinds settings names index fleet state reconcile engine metrics cluster chassis \
    proxies managed dns http driver controller main tests";
const APPLIANCE: &str = "config counters netlink devices labels preflight self_test workers \
    kernel health tables flow_log readiness sync routing layer2 announce catch_up maintenance reload overview \
    page metrics api daemon main";

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => {
            Vec::from_iter(path.extension().is_some_and(|kind| kind == "rs").then(|| path.into()))
        }
    }
}

/// The first word of each path under `crate::`, also in a list.
fn modules_named(text: &str) -> BTreeSet<&str> {
    let mut starts = vec![];
    for rest in text.split("crate::").skip(1) {
        starts.push(rest.trim_start_matches('{'));
        let mut depth = 0;
        for (at, symbol) in rest.char_indices() {
            depth += i32::from(symbol == '{') - i32::from(symbol == '}');
            match (depth, symbol) {
                (0, _) => break,
                (1, ',') => starts.push(&rest[at + 1..]),
                _ => {}
            }
        }
    }
    let words = starts.into_iter().filter_map(|start| {
        start.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next()
    });
    words.filter(|word| !word.is_empty()).collect()
}

#[test]
fn each_module_names_only_those_before_it() {
    assert_eq!(
        modules_named("use crate::{a::{x, y}, b,\n}; crate::c::z(d, e)"),
        ["a", "b", "c"].into()
    );
    assert_layered("control/appliance/src", APPLIANCE);
    assert_layered("control/controller/src", CONTROLLER);
}

fn assert_layered(folder: &str, layers: &str) {
    let layer = |name: &str| {
        layers
            .split(' ')
            .position(|layer| layer == name)
            .unwrap_or_else(|| panic!("{name} has no layer"))
    };
    for module in fs::read_dir(project(folder)).unwrap() {
        let module = module.unwrap().path();
        let own = layer(module.file_stem().unwrap().to_str().unwrap());
        for file in sources(&module) {
            let text = fs::read_to_string(&file).unwrap();
            // Types at the crate's root are not modules.
            for name in modules_named(&text)
                .into_iter()
                .filter(|name| !name.starts_with(char::is_uppercase))
            {
                assert!(layer(name) <= own, "{} names {name}", file.display());
            }
        }
    }
}
