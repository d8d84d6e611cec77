//! Which tokens are believed, in the code flow and from a script.

use serde_json::json;
use tenbin_lab::{wait_for, wait_until};
use tenbin_site::unix_seconds;

use super::{Browser, Setup, issuer::merged, user, verdict};

#[test]
fn i4_a_token_with_any_flaw_is_refused_as_an_id_token_and_as_a_bearer_token() {
    let (setup, now, good) = (Setup::new(), unix_seconds(), user("a@shop.example"));
    for (flaw, expected) in [
        (
            json!({"header": {"alg": "none"}}),
            "401 the token is not signed with a public key's algorithm",
        ),
        (
            json!({"header": {"alg": "HS256"}}),
            "401 the token is not signed with a public key's algorithm",
        ),
        (json!({"header": {"alg": "RS256"}}), "401 no key of the issuer has signed the token"),
        (json!({"header": {"crit": ["b64"]}}), "401 the token is not a JWT"),
        (json!({"forged": true}), "401 no key of the issuer has signed the token"),
        (json!({"aud": "other"}), "401 the token is for another audience"),
        (json!({"aud": []}), "401 the token is for another audience"),
        (json!({"iss": format!("{}/", setup.issuer.url)}), "401 the token is another issuer's"),
        (json!({"exp": now - 1}), "401 the token has expired"),
        (json!({"exp": "never"}), "401 the token has expired"),
        (json!({"nbf": now + 600}), "401 the token is not valid yet"),
        (json!({"events": {}}), "401 the token tells of an event, and stands for no user"),
        (json!({"email_verified": false}), "403 the e-mail address is not verified"),
        (json!({"email_verified": "false"}), "403 the e-mail address is not verified"),
        (json!({"sub": "a\r\nb: c"}), "401 the token has no usable subject or e-mail address"),
        (json!({"sub": null}), "401 the token has no usable subject or e-mail address"),
    ] {
        let (claims, mut browser) = (merged(good.clone(), &flaw), Browser::default());
        assert_eq!(verdict(&setup.sign_in(&mut browser, &claims)), expected, "{flaw}");
        assert_eq!(browser.fetch(&setup.rig, "/"), "401 not signed in");
        assert_eq!(verdict(&setup.with_token(&claims)), expected, "{flaw}");
    }
    for (flaw, expected) in [
        (json!({"nonce": "other"}), "401 the token is for another sign-in"),
        (json!({"aud": ["wiki", "other"]}), "401 the token is for another audience"),
        (json!({"azp": "other"}), "401 the token is for another audience"),
    ] {
        assert_eq!(
            verdict(&setup.sign_in(&mut Browser::default(), &merged(good.clone(), &flaw))),
            expected
        );
    }
    assert!(setup.backend.seen().is_empty());
    assert_eq!(verdict(&setup.with_token(&good)), "200");
    assert_eq!(
        setup.browser_of(&merged(good, &json!({"email_verified": "true"}))).fetch(&setup.rig, "/"),
        "200"
    );
}

#[test]
fn a_bearer_token_may_be_for_a_listed_audience_and_ends_when_it_expires() {
    let mut setup = Setup::new();
    let claims = merged(user("a@shop.example"), &json!({"aud": ["api", "other"]}));
    let refused = setup.with_token(&claims);
    assert!(refused.header("www-authenticate").ends_with("error=\"invalid_token\""));
    setup.set_identity(json!({"audiences": ["api"]}));
    assert_eq!(verdict(&setup.with_token(&claims)), "200");
    assert_eq!(setup.backend.last().header("authorization"), "");

    let ask = |token: &str| {
        let header = format!("Authorization: Bearer {token}\r\n");
        verdict(&Browser::default().send(&setup.rig, "GET /", &header))
    };
    let token = wait_for("a brief token to be taken", || {
        let brief = merged(claims.clone(), &json!({"exp": unix_seconds() + 2}));
        let token = setup.issuer.state().token(&brief);
        (ask(&token) == "200").then_some(token)
    });
    wait_until("the token to expire", || ask(&token) == "401 the token has expired");
}

#[test]
fn an_address_counts_only_if_its_own_source_calls_it_verified() {
    let mut setup = Setup::new();
    setup.issuer.state().metadata["userinfo_endpoint"] =
        json!(format!("{}/userinfo", setup.issuer.url));
    let outcome = |setup: &Setup, claims, userinfo| {
        setup.issuer.state().userinfo = userinfo;
        let mut browser = Browser::default();
        let callback = setup.sign_in(&mut browser, &claims);
        if callback.status() == 302 { browser.fetch(&setup.rig, "/") } else { verdict(&callback) }
    };
    let [ours, theirs] =
        ["a@shop.example", "a@other.example"].map(|it| merged(user(it), &json!({"sub": "a"})));
    let unsure = json!({"sub": "a", "email": "a@shop.example"});
    assert_eq!(outcome(&setup, json!({"sub": "a"}), ours.clone()), "200");
    assert_eq!(outcome(&setup, unsure.clone(), ours.clone()), "200");
    assert_eq!(outcome(&setup, json!({"sub": "b"}), ours), "401 the issuer speaks of another user");
    let unknown = "403 the issuer has given no verified e-mail address";
    assert_eq!(outcome(&setup, unsure.clone(), theirs), unknown);
    assert_eq!(
        outcome(&setup, json!({"sub": "a", "email_verified": true}), unsure.clone()),
        unknown
    );
    setup.set_identity(json!({"assumeVerifiedEmails": true}));
    assert_eq!(outcome(&setup, unsure.clone(), json!({})), "200");
    let denied = merged(unsure, &json!({"email_verified": false}));
    assert_eq!(outcome(&setup, denied, json!({})), "403 the e-mail address is not verified");
    let logged = setup.rig.logged("details", "the e-mail address is not verified");
    assert_eq!(logged["user"], "a@shop.example");
}

#[test]
fn i10_a_new_key_works_at_once_and_a_flood_of_unknown_ones_causes_few_fetches() {
    let (setup, good) = (Setup::new(), user("a@shop.example"));
    assert_eq!(verdict(&setup.with_token(&good)), "200");
    setup.issuer.state().rotate();
    assert_eq!(verdict(&setup.with_token(&good)), "200");

    let start = std::time::Instant::now();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (setup, good) = (&setup, &good);
            scope.spawn(move || {
                for number in 0..50 {
                    let claims = merged(
                        good.clone(),
                        &json!({"header": {"kid": format!("{thread}-{number}")}}),
                    );
                    assert_eq!(setup.with_token(&claims).status(), 401);
                }
            });
        }
    });
    let fetches = setup.issuer.calls("/jwks") as u64;
    assert!(fetches <= 5 + start.elapsed().as_secs() / 5, "{fetches}");
    // The flood has used up nothing that a sign-in needs.
    setup.issuer.state().rotate();
    assert_eq!(setup.browser_of(&good).fetch(&setup.rig, "/"), "200");
}
