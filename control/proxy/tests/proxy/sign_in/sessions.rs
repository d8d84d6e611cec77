//! How long a session lasts, and under which keys.

use serde_json::json;
use tenbin_lab::{wait_for, wait_until};
use tenbin_site::unix_seconds;

use super::{
    Browser, Setup,
    issuer::{State, merged},
    second_proxy, user,
};

/// Its tokens are due at once.
fn with_refresh_tokens() -> (Setup, Browser) {
    let setup = Setup::new();
    setup.issuer.state().has_refresh_tokens = true;
    setup.issuer.state().extras = json!({"expires_in": 1});
    let browser = setup.browser_of(&user("a@shop.example"));
    (setup, browser)
}

#[test]
fn a_session_with_no_refresh_token_ends_with_its_lifetime() {
    let mut setup = Setup::new();
    let mut browser = setup.browser_of(&user("a@shop.example"));
    assert_eq!(browser.fetch(&setup.rig, "/"), "200");
    setup.set_identity(json!({"sessionLifetime": "2s"}));
    wait_until("the session to end", || {
        browser.fetch(&setup.rig, "/") == "401 the session has expired"
    });
    assert!(browser.open(&setup.rig, "/").header("location").starts_with(&setup.issuer.url));
}

#[test]
fn requests_that_come_together_share_one_renewal_which_has_the_issuers_latest_word() {
    let (setup, mut browser) = with_refresh_tokens();
    setup.issuer.state().extras = json!({"expires_in": 3600});
    let signed_in = unix_seconds();
    wait_until("the tokens to expire", || unix_seconds() > signed_in);
    let answers = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(|| browser.clone().send(&setup.rig, "GET /", "")))
            .map(|it| it.join().unwrap())
    });
    assert!(answers.iter().all(|answer| answer.status() == 200));
    assert_eq!(setup.issuer.calls("/token"), 2);
    let renewed = answers.iter().find(|answer| !answer.all("set-cookie").is_empty()).unwrap();
    assert_eq!(renewed.header("cache-control"), "no-store");
    browser.keep(renewed);
    assert_eq!((browser.fetch(&setup.rig, "/"), setup.issuer.calls("/token")), ("200".into(), 2));

    let (ended, moved) =
        ("401 the issuer has ended the session", json!({"email": "a@other.example"}));
    for (change, expected) in [
        (moved, "403 the user is not on the list"),
        (json!({"sub": "b"}), ended),
        (json!({"email_verified": false}), ended),
    ] {
        let (setup, mut browser) = with_refresh_tokens();
        setup
            .issuer
            .state()
            .grants
            .values_mut()
            .for_each(|claims| *claims = merged(claims.take(), &change));
        wait_until(expected, || browser.fetch(&setup.rig, "/") == expected);
    }
}

#[test]
fn i1_signed_in_users_go_on_while_the_issuer_is_down_and_nobody_else_gets_in() {
    let (mut setup, mut browser) = with_refresh_tokens();
    let token = user("b@shop.example");
    assert_eq!(setup.with_token(&token).status(), 200);
    setup.issuer.state().is_down = true;
    wait_until("a renewal to fail", || {
        assert_eq!(browser.fetch(&setup.rig, "/"), "200");
        setup.issuer.calls("/token") > 1
    });
    assert_eq!(setup.with_token(&token).status(), 200);

    // Now the proxy knows nothing of the issuer.
    setup.rig.start();
    assert_eq!(browser.fetch(&setup.rig, "/"), "200");
    let stranger = Browser::default().open(&setup.rig, "/");
    assert!(stranger.status() == 502 && stranger.text().contains("Try again"));
    assert_eq!(setup.with_token(&token).status(), 502);
    assert!(
        setup.rig.status()["faults"][0]["reason"]
            .as_str()
            .unwrap()
            .ends_with("answers 503 Service Unavailable")
    );

    setup.issuer.state().grants.clear();
    setup.issuer.state().is_down = false;
    wait_until("the issuer's word", || {
        browser.fetch(&setup.rig, "/") == "401 the issuer has ended the session"
    });
    assert_eq!(setup.rig.status()["faults"], json!([]));
}

#[test]
fn keys_rotate_one_proxy_at_a_time_and_so_does_the_clients_secret_with_nobody_signed_out() {
    let mut setup = Setup::new();
    let [old, new] = ["o", "n"].map(|letter| json!({"secret": letter.repeat(32)}));
    setup.change(|site| {
        site["sessionKeys"] =
            json!([old, merged(new.clone(), &json!({"notBefore": unix_seconds() + 3600}))])
    });
    let behind = second_proxy(&setup.rig, &setup.site);
    let mut early = setup.browser_of(&user("a@shop.example"));
    let jwks = |rig| Browser::default().open(rig, "/.tenbin/jwks").json();

    setup.change(|site| site["sessionKeys"][1]["notBefore"] = 1.into());
    let mut late = setup.browser_of(&user("b@shop.example"));
    for rig in [&setup.rig, &behind] {
        assert_eq!([early.fetch(rig, "/"), late.fetch(rig, "/")], ["200"; 2]);
    }
    assert_eq!(jwks(&setup.rig), jwks(&behind));

    setup.set_identity(json!({"clientSecret": "another"}));
    setup.change(|site| site["sessionKeys"] = json!([new]));
    assert_eq!(
        [early.fetch(&setup.rig, "/"), late.fetch(&setup.rig, "/")],
        ["401 the session is not for this site", "200"]
    );
}

#[test]
fn a_proxys_own_keys_are_private_and_a_damaged_file_of_them_is_kept_and_lets_nobody_in() {
    use std::os::unix::fs::PermissionsExt;
    let mut setup = Setup::new();
    let mut browser = setup.browser_of(&user("a@shop.example"));
    assert_eq!(
        browser.fetch(&second_proxy(&setup.rig, &setup.site), "/"),
        "401 the session is not for this site"
    );
    assert_eq!(
        setup.rig.path("state/session-keys").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    let later = setup.rig.read("state/session-keys").replace("session-keys 1", "session-keys 2");
    setup.rig.write("state/session-keys", &later);
    setup.rig.start();
    assert_eq!(
        (browser.open(&setup.rig, "/").status(), setup.rig.read("state/session-keys")),
        (500, later)
    );
    let fault = setup.rig.status()["faults"][0]["reason"].take();
    assert!(fault.as_str().is_some_and(|it| it.contains("session-keys")), "{fault}");
}

#[test]
fn a_flood_of_callbacks_that_the_issuer_never_answers_leaves_room_for_renewals() {
    let (setup, mut browser) = with_refresh_tokens();
    setup.issuer.state().ignores = Some("authorization_code");
    let mut stranger = Browser::default();
    let to = stranger.open(&setup.rig, "/").header("location");
    let callback = setup.issuer.authorize(&to, &user("b@other.example"));
    let signed_in = unix_seconds();
    wait_until("the tokens to expire", || unix_seconds() > signed_in);
    std::thread::scope(|scope| {
        let flood = [(); 40].map(|()| scope.spawn(|| stranger.clone().open(&setup.rig, &callback)));
        wait_until("the flood", || setup.issuer.calls("/token") > 8);
        let renewed = browser.send(&setup.rig, "GET /", "");
        assert_eq!((renewed.status(), renewed.all("set-cookie").len()), (200, 1));
        flood.into_iter().for_each(|it| assert_eq!(it.join().unwrap().status(), 502));
    });
}

#[test]
fn i1_a_renewal_that_gets_no_proper_answer_neither_ends_the_session_nor_prolongs_it() {
    let ends_in_time = |lifetime: &str, fault: fn(&mut State)| {
        let (mut setup, mut browser) = with_refresh_tokens();
        fault(&mut setup.issuer.state());
        setup.set_identity(json!({"sessionLifetime": lifetime}));
        let verdict = wait_for("the session to end", || {
            Some(browser.fetch(&setup.rig, "/")).filter(|it| it != "200")
        });
        assert_eq!(verdict, "401 the session has expired");
    };
    std::thread::scope(|scope| {
        scope.spawn(|| ends_in_time("8s", |issuer| issuer.ignores = Some("refresh_token")));
        scope.spawn(|| {
            ends_in_time("4s", |it| it.extras = json!({"id_token": null, "access_token": null}))
        });
        ends_in_time("8s", |issuer| {
            issuer.rotate();
            issuer.ignores = Some("/jwks");
        });
    });
}
