mod changes;
mod snapshots;

use serde_json::{Value, json};
use tenbin_slice::Slice;

use super::*;

/// A label with a listener on each port from 1, whose backends end in the given numbers.
fn label(listeners: &[&[u16]], options: &Value) -> Label {
    let listeners = listeners.iter().zip(1..).map(|(numbers, port)| {
        let backends =
            numbers.iter().map(|number| json!({"address": format!("2001:db8::{number}")}));
        let mut listener = options.clone();
        (listener["protocol"], listener["port"]) = ("TCP".into(), json!(port));
        (listener["forwarding"], listener["backends"]) = ("gre".into(), backends.collect());
        listener
    });
    let instance =
        json!({"name": "a", "addresses": ["192.0.2.1"], "listeners": listeners.collect::<Value>()});
    let slice: Slice =
        serde_json::from_value(json!({"label": "a", "instances": [instance]})).unwrap();
    Label::new(slice, vec![])
}

fn build(builder: &mut Builder, listeners: &[&[u16]]) -> Arc<Tables> {
    builder.set_labels(&[label(listeners, &json!({}))]).unwrap();
    builder.build()
}

fn listener(tables: &Tables, port: u16) -> &Listener {
    let service = Service { address: [192, 0, 2, 1].into(), protocol: Protocol::Tcp, port };
    tables.directory.listener(&service).unwrap()
}

#[test]
fn a_new_version_shares_what_did_not_change() {
    let mut builder = Builder::new(1);
    let old = build(&mut builder, &[&[1, 2], &[3], &[2, 1]]);
    let new = build(&mut builder, &[&[1, 2], &[3, 4], &[2, 1]]);
    assert!(std::ptr::eq(listener(&old, 1), listener(&new, 1)));
    assert!(!std::ptr::eq(listener(&old, 2), listener(&new, 2)));
    assert!(Arc::ptr_eq(&listener(&new, 1).balancer.table, &listener(&new, 3).balancer.table));
}

#[test]
fn a_slot_is_reused_only_after_its_tables_are_gone_and_never_by_an_old_handle() {
    let mut builder = Builder::new(1);
    let first = build(&mut builder, &[&[1]]);
    let handle = listener(&first, 1).maglev().backend_at(0).unwrap();
    first.members.target(handle, 0).unwrap().counters.inbound.count(100);

    let mut churn = |rounds: std::ops::Range<u16>| {
        let reused = rounds.map(|round| {
            let tables =
                build(&mut builder, &[&(100 * round..100 * round + 100).collect::<Vec<_>>()]);
            assert!(tables.members.get(handle).is_none());
            let traffic = builder.traffic().next().unwrap();
            assert!(
                traffic.total.bytes_in == 100
                    && traffic.backends.iter().all(|backend| backend.traffic.bytes_in == 0)
            );
            tables.members.get(handle.next_generation()).is_some()
        });
        reused.filter(|&reused| reused).count()
    };
    assert_eq!(churn(1..20), 0);
    drop(first);
    assert_eq!(churn(20..40), 1);
}

#[test]
fn tables_past_the_limit_are_refused_and_change_nothing() {
    let mut builder = Builder::new(1);
    build(&mut builder, &[&[1]]);
    let distinct: Vec<_> = (0..1025).map(|number| [number]).collect();
    let huge = label(
        &distinct.iter().map(|one| &one[..]).collect::<Vec<_>>(),
        &json!({"tableSize": 1_048_573}),
    );
    let error = builder.set_labels(&[huge]).unwrap_err().to_string();
    assert!(error.contains("bytes of Maglev tables are past the limit of 1073741824"), "{error}");
    assert_eq!(builder.traffic().count(), 1);
}
