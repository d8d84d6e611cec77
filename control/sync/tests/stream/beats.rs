use serde_json::{Value, json};
use tenbin_api::{Family, LabelState};
use tenbin_sync::{Beat, Format, Message};

use crate::{framed, read};

const FORMATS: [Format; 2] = [Format::Version1, Format::Version2];

/// With every field of version 2.
fn beat() -> Value {
    let label = json!({
        "name": "a", "preference": 6, "natAddresses": ["192.0.2.65"], "digest": "d", "owner": "me",
        "generation": 7, "fileOwned": true, "confirmed": true, "pushedAt": 8, "state": "announced",
        "reason": "ready",
        "families": [{"family": "ipv6", "state": "draining", "reason": "so", "listenersInDoubt": 9}],
        "sync": {
            "version": {"writes": {"w": 10}, "takeovers": 11, "blind": true},
            "freshlyPushed": true, "drainPending": true, "flowsFrom": {"b": null, "c": "behind"},
        },
    });
    json!({
        "chassis": "a", "incarnation": 1, "clock": 2, "unixMillis": 3, "asks": 4, "grants": [5],
        "withheld": ["z"], "labels": [label],
    })
}

fn heard(format: Format, frame: &[u8]) -> Beat {
    match read(&[format.preamble(), frame].concat(), 7).unwrap().pop() {
        Some(Message::Beat(beat)) => beat,
        other => panic!("{other:?}"),
    }
}

fn heard_json(format: Format, beat: &Value) -> Beat {
    heard(format, &framed(1, beat.to_string().as_bytes()))
}

#[test]
fn both_versions_say_the_same_and_version_2_is_as_documented() {
    let sent = heard_json(Format::Version2, &beat());
    for format in FORMATS {
        let mut frame = vec![];
        format.put_beat(&mut frame, &sent);
        assert_eq!(heard(format, &frame), sent);
        let is_documented = serde_json::from_slice::<Value>(&frame[5..]).unwrap() == beat();
        assert_eq!(is_documented, format == Format::Version2);
    }
}

#[test]
fn unknown_fields_and_families_are_skipped() {
    let mut later = beat();
    for path in ["", "/labels/0", "/labels/0/families/0", "/labels/0/sync/version"] {
        later.pointer_mut(path).unwrap()["new"] = json!({"any": ["thing"]});
    }
    let families = later["labels"][0]["families"].as_array_mut().unwrap();
    families.push(json!({"family": "ipv9", "state": "announced"}));
    for format in FORMATS {
        assert_eq!(heard_json(format, &later), heard_json(format, &beat()));
    }
}

#[test]
fn a_holder_in_an_unknown_state_is_neither_ready_nor_confirmed() {
    let mut later = beat();
    later["labels"][0]["state"] = "warming".into();
    later["labels"][0]["families"][0]["state"] = "cooling".into();
    for format in FORMATS {
        let label = heard_json(format, &later).labels.remove(0);
        assert_eq!(Family::ALL.map(|family| label.state_in(family)), [LabelState::Unconfirmed; 2]);
        assert!(!label.confirmed && label.reason.contains("warming"), "{label:?}");
    }
}
