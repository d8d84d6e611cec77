use std::{collections::BTreeMap, net::Ipv6Addr, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use serde_json::json;
use tenbin_slice::{Changes, Edition, Instance, Patch, Slice};

fn instance(name: impl ToString, port: u16) -> Arc<Instance> {
    let listener = json!({"protocol": "TCP", "port": port, "backends": []});
    let name = name.to_string();
    serde_json::from_value(
        json!({"name": name, "addresses": ["192.0.2.1"], "listeners": [listener]}),
    )
    .unwrap()
}

fn slice(instances: impl IntoIterator<Item = Arc<Instance>>) -> Slice {
    Slice { instances: instances.into_iter().collect(), ..Slice::empty("a") }
}

#[track_caller]
fn assert_changes(old: &Edition, new: &Edition) {
    let Changes { removed, added } = new.changes_since(old);
    for (listed, has, lacks) in [(removed, old, new), (added, new, old)] {
        let mut only =
            has.slice().instances.iter().filter(|i| !lacks.slice().instances.contains(i));
        assert_eq!(only.clone().count(), listed.len());
        assert!(only.all(|instance| listed.contains(instance)));
    }
}

#[test]
fn patches_are_refused_or_end_where_one_put_would() {
    let mut random = SmallRng::seed_from_u64(4);
    let (mut edition, mut model) = (Edition::new(slice([])), BTreeMap::new());
    let (mut earlier, mut refused) = (edition.clone(), 0);
    for _ in 0..2000 {
        let [first, second, gone] = [0..4, 4..8, 0..8].map(|names| random.random_range(names));
        let upsert = [first, second].map(|name| instance(name, random.random_range(1..16)));
        let remove = [gone].into_iter().filter(|gone| ![first, second].contains(gone));
        let remove = remove.map(|name: u8| name.to_string()).collect();
        let patch = Patch { upsert: upsert.into(), remove, ..Patch::default() };

        let mut next = model.clone();
        next.retain(|name, _| !patch.remove.contains(name));
        next.extend(patch.upsert.iter().map(|new| (new.name.clone(), new.clone())));
        let whole = slice(next.values().cloned());
        let patched = edition.patched(&patch);
        assert_eq!(patched.is_ok(), whole.validate().is_ok(), "{patch:?}");
        match patched {
            Ok(patched) => {
                assert_eq!([patched.digest(), patched.slice().digest()], [whole.digest(); 2]);
                let replaced = edition.replaced(whole.clone()).unwrap();
                assert!(replaced.is_equivalent_to(&patched) && **replaced.slice() == whole);
                assert_eq!(replaced.digest(), whole.digest());
                assert_eq!(
                    patched.is_equivalent_to(&edition),
                    patched.digest() == edition.digest()
                );
                // A patch keeps the order, and what it adds comes last.
                let names = |instances: &[Arc<Instance>]| {
                    Vec::from_iter(instances.iter().map(|i| i.name.clone()))
                };
                let mut order = names(&edition.slice().instances);
                order.retain(|name| !patch.remove.contains(name));
                order.extend(
                    names(&patch.upsert).into_iter().filter(|name| !model.contains_key(name)),
                );
                assert_eq!(names(&patched.slice().instances), order);
                for new in [&patched, &replaced, &Edition::new(whole)] {
                    assert_changes(&edition, new);
                    assert_changes(new, &edition);
                    assert_changes(&earlier, new);
                }
                let new = if random.random_ratio(1, 10) { replaced } else { patched };
                (earlier, edition, model) = (edition, new, next);
            }
            Err(_) => refused += 1,
        }
    }
    assert!((200..1800).contains(&refused));
}

#[test]
fn a_refused_patch_names_its_own_field_and_both_instances() {
    let edition = Edition::new(slice([instance("old", 1)]));
    let refusal = |upsert: &[Arc<Instance>], remove: &[&str]| {
        let remove = remove.iter().map(ToString::to_string).collect();
        let patch = Patch { upsert: upsert.into(), remove, ..Patch::default() };
        edition.patched(&patch).unwrap_err().to_string()
    };
    assert_eq!(
        refusal(&[instance("a", 2), instance("b", 1)], &[]),
        r#"upsert[1].listeners[0].port: "b" wants TCP port 1 on 192.0.2.1, which "old" has"#
    );
    assert_eq!(refusal(&[instance("a", 2)], &["a"]), r#"remove[0]: "a" is also in upsert"#);
    assert_eq!(
        refusal(&[instance("a", 2), instance("a", 3)], &[]),
        r#"upsert[1].name: "a" is used twice"#
    );
}

#[test]
fn instances_that_did_not_change_are_shared() {
    let old = Edition::new(slice([instance("a", 1), instance("b", 2)]));
    let instances = [instance("a", 1), instance("b", 3)];
    let patch = Patch { upsert: instances.clone().into(), ..Patch::default() };
    for new in [old.replaced(slice(instances)).unwrap(), old.patched(&patch).unwrap()] {
        let pairs = old.slice().instances.iter().zip(&new.slice().instances);
        assert!(pairs.map(|(old, new)| Arc::ptr_eq(old, new)).eq([true, false]));
    }
}

#[test]
fn what_a_patch_replaces_or_removes_no_longer_counts_against_the_limit() {
    let half = |name: &str, subnet| {
        let addresses =
            (0..32_768).map(|n| Ipv6Addr::new(0x2001, 0xdb8, subnet, 0, 0, 0, 0, n).into());
        Arc::new(Instance { addresses: addresses.collect(), ..(*instance(name, 1)).clone() })
    };
    let full = Edition::new(slice([half("a", 1), half("b", 2)]));
    let patch = |new, remove: &[&str]| {
        let remove = remove.iter().map(ToString::to_string).collect();
        Patch { upsert: vec![new], remove, ..Patch::default() }
    };
    let full = full.patched(&patch(half("a", 3), &[])).unwrap();
    let full = full.patched(&patch(half("c", 2), &["b", "b", "gone"])).unwrap();
    assert_eq!(
        full.patched(&patch(instance("d", 1), &["b"])).unwrap_err().to_string(),
        "upsert: 65537 listeners are past the limit of 65536"
    );
}
