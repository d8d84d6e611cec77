//! Who changed what, and undoing it.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tenbin_lab::{TOKEN, output_of, plan::Family::V4};

use super::{ALL, Fleet, assert_says, web};
use crate::{
    answer, authorized,
    cli::{assert_fails, json_of},
    write,
};

#[test]
fn a_bad_push_is_traced_to_its_caller_and_undone_after_a_crash() {
    let mut fleet = Fleet::apart(2);
    let (mut good, mut bad) = (web(80..82, 11), web(80..83, 12));
    bad["instances"].as_array_mut().unwrap().remove(1);
    (good["generation"], bad["generation"]) = (4.into(), 5.into());
    let [good, bad] =
        [("good.json", good), ("bad.json", bad)].map(|(name, it)| fleet.save(name, &it));
    output_of(&mut fleet.tenbin(ALL, "push good.json"));
    assert_fails(&mut fleet.tenbin(ALL, "rollback lab"), "no history of lab has an earlier slice");
    output_of(fleet.tenbin(ALL, "push bad.json").env("USER", "mal\u{202e}lory\""));
    fleet.chassis[0].stop(Signal::SIGKILL);
    fleet.chassis[0].start_again();
    fleet.chassis[0].wait_until_ready();

    let get =
        |path: &str| answer(&mut authorized(&fleet.site, "GET", &format!("/v1/labels/lab/{path}")));
    let history = get("history").json();
    let field = |name: &str| {
        Value::from_iter(history.as_array().unwrap().iter().map(|it| it[name].clone()))
    };
    assert_eq!([field("revision"), field("digest")], [json!([2, 1]), json!([bad, good])]);
    let callers = [r#""mal\u{202e}lory\"""#, r#""alice""#]
        .map(|user| format!(r#"token of "token" from 192.0.2.126, who says {user}"#));
    assert_eq!(field("caller"), json!(callers));
    let names = ["added", "changed", "removed"].map(|kind| history[0][kind]["names"].clone());
    assert_eq!(names, [json!(["web/82"]), json!(["web/80"]), json!(["web/81"])]);
    assert_eq!(
        (get("slice?revision=1").etag, &get("slice?revision=1").json()["generation"]),
        (format!("{good:?}"), &json!(4))
    );
    get("slice?revision=3").assert_problem(404, &["1 to 2"]);
    let shown = output_of(&mut fleet.tenbin(ALL, "history lab"));
    assert_says(&shown, &["lb03", "lory", "added web/82; changed web/80; removed web/81"]);
    assert!(!shown.contains('\u{202e}') && !shown.contains(TOKEN), "{shown}");
    assert_says(
        &output_of(&mut fleet.tenbin(ALL, "history lab --revision 2")),
        &["lb01, lb02, lb03:", "+ backend 198.51.100.12:80"],
    );
    assert_eq!(
        json_of(&mut fleet.tenbin(ALL, "get lab --revision 1"))["instances"][1]["name"],
        "web/81"
    );

    assert_eq!(fleet.site.lab.whoami(V4).0, "backend12");
    output_of(&mut fleet.tenbin(ALL, "rollback lab --dry-run"));
    assert_eq!(fleet.digests(), [&*bad; 3]);
    output_of(&mut fleet.tenbin(ALL, "rollback lab"));
    assert_eq!(
        (fleet.digests(), fleet.site.remote(1).label("lab").generation),
        ([(); 3].map(|()| good.clone()), 5)
    );
    assert_eq!(fleet.site.lab.whoami(V4).0, "backend11");
    assert_says(
        &output_of(&mut fleet.tenbin(&[1], "history lab -n 1")),
        &["the same digest as 1", "2 more"],
    );

    // The holders' revisions now differ, so a number is no longer enough.
    answer(&mut write(&fleet.site, "PATCH", "", &json!({"generation": 5, "remove": ["web/81"]})));
    output_of(&mut fleet.tenbin(ALL, "push bad.json"));
    assert_fails(&mut fleet.tenbin(ALL, "rollback lab --to 4"), "give --to one of those digests");
    output_of(&mut fleet.tenbin(ALL, &format!("rollback lab --to {}", &good[..12])));
    assert_eq!(fleet.digests(), [&*good; 3]);
    output_of(&mut fleet.tenbin(ALL, "rollback lab --to 2"));
    assert_eq!(fleet.digests(), [&*bad; 3]);
}

#[test]
fn a_push_that_reached_only_some_holders_or_a_lost_slice_is_rolled_back_by_one_step() {
    let mut fleet = Fleet::apart(0);
    let digests =
        [11, 12, 13].map(|backend| fleet.save(&format!("{backend}.json"), &web(80..81, backend)));
    for (holders, file) in [(ALL, 11), (ALL, 12), (&[2, 3], 13)] {
        output_of(&mut fleet.tenbin(holders, &format!("push {file}.json")));
    }
    output_of(&mut fleet.tenbin(ALL, "rollback lab"));
    assert_eq!(fleet.digests(), [&*digests[1]; 3]);

    fleet.chassis[0].stop(Signal::SIGKILL);
    fs::write(fleet.chassis[0].state_folder().join("labels/lab.slice"), "damaged").unwrap();
    fleet.chassis[0].start_again();
    output_of(&mut fleet.tenbin(&[1], "rollback lab"));
    assert_eq!(fleet.digests(), [&*digests[1]; 3]);

    // A chassis that doesn't answer must not hide a typing mistake.
    for (command, why) in
        [("rollback lab --to 9", "has revision 9"), ("history nope", "holds label")]
    {
        assert_fails(
            &mut fleet.tenbin(ALL, &format!("{command} --chassis 192.0.2.101,192.0.2.101:1")),
            why,
        );
    }
}

#[test]
fn a_rollback_brings_back_no_slice_that_only_one_holder_tried_or_that_one_has_lost() {
    let mut fleet = Fleet::apart(0);
    let [good, _, bad] =
        [11, 12, 13].map(|backend| fleet.save(&format!("{backend}.json"), &web(80..81, backend)));
    for (holders, command) in [
        (ALL, "push 11.json"),
        (&[1], "push 12.json"),
        (&[1], "rollback lab"),
        (&[2, 3], "push 13.json"),
        (ALL, "rollback lab"),
    ] {
        output_of(&mut fleet.tenbin(holders, command));
    }
    assert_eq!(fleet.digests(), [&*good; 3]);

    // To undo the push and to restore the lost slice are opposites.
    output_of(&mut fleet.tenbin(ALL, "push 13.json"));
    fleet.chassis[0].stop(Signal::SIGKILL);
    fs::write(fleet.chassis[0].state_folder().join("labels/lab.slice"), "damaged").unwrap();
    fleet.chassis[0].start_again();
    let choices = format!("lb01 has lost {}", &bad[..12]);
    assert_fails(&mut fleet.tenbin(ALL, "rollback lab"), &choices);
    assert_eq!(fleet.digests()[1..], [&*bad; 2]);
}

#[test]
fn every_kind_of_caller_is_named_and_drains_and_captures_are_logged() {
    let fleet = Fleet::in_sync(0);
    let (site, chassis) = (&fleet.site, &fleet.chassis[0]);
    let latest = |number| {
        json_of(&mut fleet.tenbin(&[number], "history lab"))[0]["history"][0]["caller"].to_string()
    };
    [11, 12, 13, 14]
        .into_iter()
        .for_each(|backend| drop(fleet.save(&format!("{backend}.json"), &web(80..81, backend))));
    output_of(&mut fleet.tenbin(&[1], "push 11.json --socket lb01/state/api.sock"));
    assert_says(&latest(1), &["uid 0 on the socket", "alice"]);
    fleet.await_log(2, &["copied from a peer"]);
    assert_says(&latest(2), &["copied from the peer"]);

    site.authority.issue(&site.path("client"), "deploy.example");
    fs::write(site.path("team"), "first-secret\nsecond-secret\n").unwrap();
    fs::write(site.path("mine"), "second-secret\n").unwrap();
    assert!(chassis.edit("[sync]", "client_ca = '../ca.pem'\n[[api.credentials]]\nrole = 'write'\ntoken_file = '../team'\n[sync]"));
    output_of(&mut fleet.tenbin(&[1], "push 12.json --certificate client.pem --key client.key"));
    assert_says(&latest(1), &["certificate", "deploy.example"]);
    output_of(&mut fleet.tenbin(&[1], "push 13.json --token-file mine"));
    assert_says(&latest(1), &["token 2 of", "team"]);

    for (command, logged) in [
        ("drain --force", " draining"),
        ("undrain", "undraining"),
        ("drain --backend 198.51.100.13", "198.51.100.13"),
        ("capture 192.0.2.10 out.pcapng --seconds 1", "capturing"),
    ] {
        output_of(fleet.tenbin(&[1], command).env("USER", "bob"));
        fleet
            .await_log(1, &[logged, r#"caller=token of "token" from 192.0.2.126, who says "bob""#]);
    }

    assert!(chassis.edit("nat_addresses", "slice = '../14.json'\nnat_addresses"));
    assert_says(&latest(1), &["the file", "14.json"]);
    assert_fails(&mut fleet.tenbin(&[1], "rollback lab"), "owns label");
    assert!(!chassis.process.log().contains("secret"));
}
