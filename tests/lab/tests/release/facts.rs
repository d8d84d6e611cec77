//! An interface as a set of lines, so that it may gain some and must lose none.

use std::{collections::BTreeSet, fs, path::Path};

use serde_json::Value;
use tenbin_lab::Metrics;

use crate::text_of;

pub(crate) type Facts = BTreeSet<String>;

/// `name` is a file of the release's facts. Today's are left in `target/tmp`, for comparing.
#[track_caller]
pub(crate) fn assert_kept(name: &str, now: &Facts) {
    let lines: String = now.iter().map(|fact| format!("{fact}\n")).collect();
    fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name), lines).unwrap();
    assert_none_gone(name, &text_of(name).lines().map(String::from).collect(), now);
}

/// `now` has every field of `released`, with the same value.
#[track_caller]
pub(crate) fn assert_whole(what: &str, released: &Value, now: &Value) {
    assert_none_gone(what, &of_values("", released), &of_values("", now));
}

#[track_caller]
fn assert_none_gone(what: &str, released: &Facts, now: &Facts) {
    let gone: Vec<_> = released.difference(now).map(String::as_str).collect();
    assert!(!released.is_empty(), "{what} is empty");
    assert!(gone.is_empty(), "{what}: these have gone or changed:\n{}", gone.join("\n"));
}

/// Each scalar with its path. `key` names an item of a list, given its index.
fn leaves<'a>(
    path: &str,
    value: &'a Value,
    key: fn(usize, &Value) -> String,
) -> Vec<(String, &'a Value)> {
    let under = |step: String, inner| leaves(&format!("{path}{step}"), inner, key);
    match value {
        Value::Object(fields) => {
            fields.iter().flat_map(|(name, field)| under(format!(".{name}"), field)).collect()
        }
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(index, item)| under(format!("[{}]", key(index, item)), item))
            .collect(),
        scalar => vec![(path.into(), scalar)],
    }
}

fn of_values(root: &str, value: &Value) -> Facts {
    let all = leaves(root, value, |index, _| index.to_string());
    all.iter().map(|(path, value)| format!("{path} = {value}")).collect()
}

/// The name and type of each field that isn't null.
pub(crate) fn of_fields(root: &str, value: &Value) -> Facts {
    let all = leaves(root, value, |_, _| String::new());
    let typed = all.iter().filter_map(|(path, value)| match value {
        Value::Bool(_) => Some(format!("{path}: boolean")),
        Value::Number(_) => Some(format!("{path}: number")),
        Value::String(_) => Some(format!("{path}: string")),
        _ => None,
    });
    typed.collect()
}

/// All of an OpenAPI document or a CRD but its prose and the order of its lists.
pub(crate) fn of_schema(root: &str, value: &Value) -> Facts {
    let all = leaves(root, value, |_, item| item["name"].as_str().unwrap_or_default().into());
    let is_prose = |path: &str| path.ends_with(".description") || path.ends_with(".summary");
    let kept = all.iter().filter(|(path, _)| !is_prose(path) && !path.ends_with("].name"));
    kept.map(|(path, value)| format!("{} = {value}", path.replace(".properties.", "/"))).collect()
}

/// Each metric's type and labels, and the values of the `enumerated` labels. A new label splits
/// every series of its metric, so it counts as a change.
pub(crate) fn of_metrics(Metrics(scrape): &Metrics, enumerated: &[&str]) -> Facts {
    let (mut facts, mut kind) = (Facts::new(), "");
    for line in scrape.lines().filter(|line| !line.is_empty()) {
        if let Some(comment) = line.strip_prefix("# ") {
            kind = comment.strip_prefix("TYPE ").and_then(|c| c.rsplit(' ').next()).unwrap_or(kind);
            continue;
        }
        let series = line.rsplit_once(' ').unwrap().0.trim_end_matches('}');
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        let labels: BTreeSet<_> = labels.split(',').filter_map(|l| l.split_once('=')).collect();
        let names: Vec<_> = labels.iter().map(|label| label.0).collect();
        facts.insert(format!("{name}: {kind} {{{}}}", names.join(", ")));
        let listed = labels.iter().filter(|(label, _)| enumerated.contains(label));
        facts.extend(listed.map(|(label, value)| format!("{name}{{{label}={value}}}")));
    }
    facts
}
