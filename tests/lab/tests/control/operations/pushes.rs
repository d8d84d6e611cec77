//! Trying a slice first, and what `diff`, `push` and `status` warn of.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;
use tenbin_lab::{
    Prometheus, listener, output_of,
    plan::{FAMILIES, LAN},
    slice, wait_until,
};

use super::{ALL, Fleet, assert_says, web};
use crate::{answer, authorized, cli::assert_fails, write};

#[test]
fn a_slice_that_one_holder_would_refuse_fails_the_diff_and_reaches_none() {
    let fleet = Fleet::apart(0);
    let (first, mut stray) = (fleet.save("first.json", &web(80..81, 11)), web(80..81, 12));
    output_of(&mut fleet.tenbin(ALL, "push first.json"));
    stray["instances"][0]["addresses"][0] = "192.0.2.20".into();
    fleet.save("stray.json", &stray);
    assert!(fleet.chassis[2].edit("192.0.2.0/27", "192.0.2.0/28"));

    let list = assert_fails(&mut fleet.tenbin(ALL, "push stray.json --json"), "192.0.2.20");
    assert_says(
        &list,
        &[r#""address":"https://192.0.2.103","error":"instances[0]"#, "nothing was pushed"],
    );
    assert_eq!(fleet.digests(), [&*first; 3]);
    assert_says(
        &assert_fails(&mut fleet.tenbin(ALL, "diff stray.json"), "lb03 would refuse it"),
        &["added"],
    );
    assert_fails(&mut fleet.tenbin(ALL, "push --dry-run stray.json"), "nothing was pushed");
    assert_says(
        &output_of(&mut fleet.tenbin(&[1, 2], "push --dry-run stray.json")),
        &["lb02", "nothing was changed"],
    );

    // It answers as the write would.
    let (site, patch) =
        (&fleet.site, json!({"owner": "us", "generation": 4, "remove": ["web/80"]}));
    let tried = answer(&mut write(site, "PATCH", "?dryRun=true", &patch));
    assert_eq!(fleet.digests(), [&*first; 3]);
    assert_eq!(fleet.chassis[0].metrics().total("pushes_total"), 1);
    assert_eq!(
        answer(&mut authorized(site, "GET", "/v1/labels/lab/history"))
            .json()
            .as_array()
            .unwrap()
            .len(),
        1
    );
    let made = answer(&mut write(site, "PATCH", "", &patch));
    assert_eq!((tried.status, tried.json(), tried.etag), (200, made.json(), made.etag));
    answer(&mut write(site, "PUT", "?dryRun=true", &web(80..81, 11)))
        .assert_problem(409, &["owns"]);

    // A script that compares another owner's label, or has a token that only reads, works as before.
    assert_says(
        &output_of(&mut fleet.tenbin(&[1], "diff first.json")),
        &["Warning: lb01 would refuse a push", "Generation: 4 -> 0", "Owner: \"us\" -> none"],
    );
    assert_fails(&mut fleet.tenbin(&[1], "diff first.json --strict"), "1 warning");
    output_of(&mut fleet.tenbin(&[1], "diff first.json --strict --takeover"));
    assert_fails(&mut fleet.tenbin(&[1], "diff first.json --takeover --exit-code"), "differ");
    output_of(&mut fleet.tenbin(&[2], "diff first.json --exit-code"));
    fs::write(site.path("reader"), "only-reads").unwrap();
    assert!(fleet.chassis[1].edit(
        "[[labels]]",
        "[[api.credentials]]\nrole = 'read'\ntoken_file = '../reader'\n[[labels]]"
    ));
    assert_says(
        &output_of(&mut fleet.tenbin(&[2], "diff first.json --token-file reader")),
        &["no change", "not asked"],
    );
}

#[test]
fn push_and_status_name_a_holder_that_is_left_behind() {
    let mut fleet = Fleet::in_sync(0);
    let digests =
        [11, 12, 13].map(|backend| fleet.save(&format!("{backend}.json"), &web(80..81, backend)));
    assert!(!output_of(&mut fleet.tenbin(ALL, "push 11.json")).contains("Warning"));
    wait_until("no finding", || {
        fleet
            .tenbin(ALL, "status")
            .output()
            .is_ok_and(|it| !String::from_utf8_lossy(&it.stdout).contains("Warning"))
    });
    // So it can't copy the slice from a peer.
    assert!(
        fleet.chassis[2]
            .edit("nat_addresses", "backend_ranges = ['198.51.100.11/32']\nnat_addresses")
    );

    assert_says(
        &output_of(&mut fleet.tenbin(&[1, 2], "push 12.json")),
        &["Warning: lb03 holds lab too, and is left behind"],
    );
    assert_says(
        &fleet.findings(&[1, 2], "holderLeftBehind").concat(),
        &["lb03", &digests[0][..12]],
    );
    assert_fails(&mut fleet.tenbin(&[1, 2], "status --strict"), "warning(s)");
    output_of(
        &mut fleet.tenbin(&[1, 2], "status --strict --ignore holderLeftBehind,spareNotReady"),
    );

    fleet.chassis[2].stop(Signal::SIGKILL);
    wait_until("the loss", || {
        fleet.findings(&[1, 2], "holderLeftBehind").concat().contains("out of touch")
    });
    assert_says(
        &assert_fails(&mut fleet.tenbin(&[1, 2], "push 13.json --strict"), "1 warning"),
        &["lb03", &digests[2]],
    );
}

#[test]
fn all_say_when_a_listener_loses_its_last_backend_of_a_family() {
    let fleet = Fleet::apart(1);
    let prometheus = Prometheus::start(&fleet.chassis[0], fleet.site.lab.folder());
    for (name, families) in [("both.json", &FAMILIES[..]), ("one.json", &FAMILIES[..1])] {
        let mut checked =
            listener("TCP", 80, "nat", families.iter().map(|&family| LAN.host(family, 11)));
        checked["healthCheck"] = json!({});
        fleet.save(name, &slice([checked]));
    }
    assert!(!output_of(&mut fleet.tenbin(ALL, "push both.json")).contains("Warning"));
    assert_eq!(fleet.findings(ALL, "noHealthyBackend"), [""; 0]);

    let warning = "TCP [2001:db8::a]:80 of lab/web/0 has no backend for IPv6";
    for command in ["diff one.json", "push one.json", "status"] {
        assert_says(&output_of(&mut fleet.tenbin(ALL, command)), &[warning]);
    }
    assert_says(&output_of(&mut fleet.tenbin(&[1], "backends")), &["it has no backend for IPv6"]);
    let alert = prometheus.series("ALERTS{alertname='TenbinNoHealthyBackend'}", |it| {
        it["metric"]["vip"] == "2001:db8::a"
    });
    assert_eq!(alert["metric"]["instance_name"], "lab/web/0");
    output_of(&mut fleet.tenbin(ALL, "push both.json"));
    assert_eq!(fleet.findings(ALL, "noHealthyBackend"), [""; 0]);
}

#[test]
fn a_health_check_with_nothing_after_it_is_named_in_a_warning() {
    let fleet = Fleet::apart(0);
    let text = |check: &str| {
        format!(
            "label: lab\ninstances:\n- name: web\n  addresses: [192.0.2.10]\n  listeners:\n  - protocol: TCP\n    \
             port: 80\n    healthCheck:{check}\n    backends: [{{address: 198.51.100.11}}]\n"
        )
    };
    fs::write(fleet.site.path("checked.yaml"), text(" {}")).unwrap();
    fs::write(fleet.site.path("bare.yaml"), text("")).unwrap();
    assert!(!output_of(&mut fleet.tenbin(ALL, "push checked.yaml")).contains("Warning"));

    let warning = "instances[0].listeners[0].healthCheck at line 8 has nothing after it";
    let diff = output_of(&mut fleet.tenbin(ALL, "diff bare.yaml"));
    assert_says(&diff, &[warning, "-> none", "no longer checked"]);
    assert_says(&output_of(&mut fleet.tenbin(ALL, "push bare.yaml")), &[warning]);
    let mut curl = authorized(&fleet.site, "PUT", "/v1/labels/lab/slice");
    assert_says(
        &answer(curl.args(["--data-binary", "@bare.yaml"])).json()["warnings"].to_string(),
        &[warning],
    );
    assert!(fleet.chassis[1].edit("nat_addresses", "slice = '../bare.yaml'\nnat_addresses"));
    fleet.await_log(2, &["bare.yaml", warning]);
}

#[test]
fn a_push_that_removes_most_of_a_label_asks_first_but_only_at_a_terminal() {
    let fleet = Fleet::apart(0);
    let [all, half, few, none] =
        [4, 2, 1, 0].map(|count| fleet.save(&format!("{count}.json"), &web(80..80 + count, 11)));
    let refill = || output_of(&mut fleet.tenbin(ALL, "push 4.json"));
    refill();
    for gate in ["diff", "push --dry-run"] {
        let mut strict = fleet.tenbin(ALL, &format!("{gate} --strict 1.json"));
        assert_says(&assert_fails(&mut strict, "1 warning"), &["this takes 3 of the 4 listeners"]);
    }
    for (arguments, typed, question, expected) in [
        ("0.json", "\n", Some("all the listeners of lab"), &all),
        ("1.json", "no\n", Some("3 of the 4"), &all),
        ("1.json", "y\n", Some("3 of the 4"), &few),
        ("2.json", "", None, &half),
        ("0.json --yes", "", None, &none),
        ("0.json < /dev/null", "", None, &none),
    ] {
        refill();
        let (has_succeeded, shown) =
            fleet.at_a_terminal(&format!("tenbin push {arguments}"), typed);
        assert_eq!(
            (fleet.digests(), has_succeeded),
            ([(); 3].map(|()| expected.clone()), *expected != all),
            "{arguments}: {shown}"
        );
        assert_eq!(shown.contains("[y/N]"), question.is_some(), "{shown}");
        assert_says(&shown, question.as_slice());
    }
}
