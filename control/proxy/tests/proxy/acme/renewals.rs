//! When a certificate is renewed, and what its clients notice.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use tenbin_lab::{alongside, wait_until};
use tenbin_site::unix_seconds;

use super::{NAME, Setup, problem};
use crate::rig::Message;

fn changed(mut answer: Message, edit: impl FnOnce(&mut Value)) -> Message {
    let mut body = answer.json();
    edit(&mut body);
    answer.body = body.to_string().into();
    answer
}

/// Of each order that was asked for.
fn payloads(setup: &Setup) -> Vec<Value> {
    let orders =
        setup.front.seen().into_iter().filter(|(_, request)| request.target() == "/order-plz");
    let payload = |request: Message| {
        BASE64_URL_SAFE_NO_PAD.decode(request.json()["payload"].as_str().unwrap()).unwrap()
    };
    orders.map(|(_, request)| serde_json::from_slice(&payload(request)).unwrap()).collect()
}

#[test]
fn a7_with_no_advice_it_is_renewed_after_two_thirds_of_its_life_under_load_with_no_failed_request()
{
    let setup = Setup::lasting(19);
    setup.intercept(|request, pass| match request.target() {
        "/dir" => changed(pass(), |directory| {
            drop(directory.as_object_mut().unwrap().remove("renewalInfo"))
        }),
        _ => pass(),
    });
    setup.serve(&[NAME]);
    let first = setup.await_certificate(NAME);
    let [expiry, life] = ["expiry_timestamp", "lifetime"]
        .map(|it| setup.rig.count(&format!("certificate_{it}_seconds"), &[]));
    let mut kept = setup.connect(NAME).unwrap().0;
    let load = |goes_on: &(dyn Fn() -> bool + Sync)| {
        let rounds = std::iter::repeat_with(|| {
            [kept.get(NAME, "/"), setup.connect(NAME).unwrap().0.get(NAME, "/")]
        });
        rounds
            .take_while(|_| goes_on())
            .flatten()
            .map(|answer| assert_eq!(answer.text(), "shop"))
            .count()
    };
    let (requests, ()) = alongside(load, || {
        wait_until("the next certificate", || setup.connect(NAME).unwrap().1 != first)
    });
    assert!(requests > 0 && unix_seconds() >= expiry - life / 3);
    assert_eq!(
        payloads(&setup),
        [(); 2].map(|()| json!({"identifiers": [{"type": "dns", "value": NAME}]}))
    );
}

#[test]
fn a7_six_days_are_cut_short_on_the_authoritys_advice_and_the_old_one_serves_while_it_fails() {
    let mut setup = Setup::lasting(6 * 86_400);
    setup.serve(&[NAME]);
    let first = setup.await_certificate(NAME);
    wait_until("a request for advice", || setup.calls("/renewalInfo/") == 1);
    setup.intercept(|request, pass| match request.target() {
        "/order-plz" => problem(500, "serverInternal", None),
        target if target.contains("/renewalInfo/") => changed(pass(), |info| {
            info["suggestedWindow"] =
                json!({"start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"});
        }),
        _ => pass(),
    });
    setup.rig.start();
    let said = setup.await_fault("the authority says serverInternal");
    assert!(said.contains("its last certificate is valid until 20"), "{said}");
    assert_eq!(setup.connect(NAME).unwrap().1, first);
    assert_eq!(setup.rig.count("acme_names", &[("state", "Failed"), ("renewal", "true")]), 1);

    setup.intercept(|_, pass| pass());
    wait_until("the next certificate", || setup.connect(NAME).unwrap().1 != first);
    let asked = setup.front.targets().into_iter().find(|it| it.contains("/renewalInfo/")).unwrap();
    assert_eq!(payloads(&setup).pop().unwrap()["replaces"], asked.rsplit('/').next().unwrap());
    assert_eq!(setup.pebble.certificates(), 2);
}

#[test]
fn an_account_that_the_authority_has_forgotten_is_made_again_and_a_later_releases_record_is_left_alone()
 {
    let mut setup = Setup::lasting(86_400);
    setup.intercept(|it, pass| {
        if it.target() == "/order-plz" { problem(400, "accountDoesNotExist", None) } else { pass() }
    });
    setup.serve(&[NAME]);
    setup.await_fault("accountDoesNotExist");
    setup.intercept(|_, pass| pass());
    setup.await_certificate(NAME);
    assert_eq!(setup.calls("/sign-me-up"), 2);

    setup.rig.process = None;
    let mut files = std::fs::read_dir(setup.rig.path("state/acme"))
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap());
    let record =
        format!("state/acme/{}", files.find(|name| name.starts_with("certificate-")).unwrap());
    let later = setup.rig.read(&record).replace("tenbin acme 1", "tenbin acme 2");
    setup.rig.write(&record, &later);
    setup.rig.start();
    setup.await_fault("is damaged or of a later release, and is left alone");
    assert_eq!((setup.rig.read(&record), setup.pebble.orders()), (later, 1));
}
