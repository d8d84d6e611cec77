//! What backends and the log are told, and what they never see.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{
    Browser, HOST, ORIGIN, Setup,
    issuer::{SECRET, merged},
    user,
};
use crate::rig::{Backend, http2, rule};

fn decode(text: &str) -> Vec<u8> {
    BASE64_URL_SAFE_NO_PAD.decode(text).unwrap()
}

/// Its claims, if a key of the JWKS has signed it.
fn verified(jwt: &str, jwks: &Value) -> Option<Value> {
    let [header, claims, signature] = jwt.split('.').collect::<Vec<_>>().try_into().unwrap();
    let [head, body] =
        [header, claims].map(|part| serde_json::from_slice::<Value>(&decode(part)).unwrap());
    let key = jwks["keys"].as_array()?.iter().find(|key| key["kid"] == head["kid"])?;
    let point = [vec![4], decode(key["x"].as_str()?), decode(key["y"].as_str()?)].concat();
    let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point);
    key.verify(format!("{header}.{claims}").as_bytes(), &decode(signature)).ok().map(|()| body)
}

#[test]
fn the_backend_gets_the_user_and_a_short_jwt_that_only_its_sites_keys_verify() {
    let mut setup = Setup::new();
    setup.set_identity(json!({"allow": {"groups": ["ops", "sales"]}}));
    let forgery = json!([{"name": "X-Forwarded-Email", "value": "x"}, {"name": "Tenbin-Identity", "value": "x"}]);
    let filters =
        json!([{"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": forgery}}]);
    setup.change(|site| site["routes"][0]["rules"][0]["filters"] = filters);
    let mut browser =
        setup.browser_of(&merged(user("a@shop.example"), &json!({"groups": ["ops", "dev"]})));
    browser.send(&setup.rig, "GET /", "Authorization: Bearer the-pages-own\r\n");
    let seen = setup.backend.last();
    let told =
        ["x-forwarded-user", "x-forwarded-email", "authorization"].map(|name| seen.header(name));
    assert_eq!(told, ["id of a@shop.example", "a@shop.example", "Bearer the-pages-own"]);

    let jwks = |setup: &Setup| Browser::default().open(&setup.rig, "/.tenbin/jwks").json();
    let claims = verified(&seen.header("tenbin-identity"), &jwks(&setup)).unwrap();
    let issued = claims["iat"].as_u64().unwrap();
    let expected = json!({
        "iss": ORIGIN, "aud": ORIGIN, "iat": issued, "exp": issued + 300, "sub": "id of a@shop.example",
        "email": "a@shop.example", "groups": ["ops"], "idp": setup.issuer.url, "route": "wiki",
    });
    assert_eq!(claims, expected);
    setup.change(|site| site["name"] = "other/wiki".into());
    assert_eq!(verified(&seen.header("tenbin-identity"), &jwks(&setup)), None);
}

#[tokio::test]
async fn i2_no_backend_gets_a_clients_word_on_who_it_is_or_the_proxys_cookies() {
    let (mut setup, mirror) = (Setup::new(), Backend::named("mirror"));
    let mut browser = setup.browser_of(&user("a@shop.example"));
    let spy = json!({"headers": [{"name": "cookie", "type": "RegularExpression", "value": ".*tenbin.*"}], "path": {"value": "/open"}});
    let mut open = rule("/open", &setup.backend);
    open["filters"] =
        json!([{"type": "RequestMirror", "requestMirror": {"backend": mirror.reference()}}]);
    let open = json!({"name": "open", "rules": [{"matches": [spy]}, open]});
    setup.change(|site| site["routes"].as_array_mut().unwrap().push(open));
    let session = format!("{}={}", browser.cookies[0].0, browser.cookies[0].1);
    browser.cookies.insert(0, ("theme".into(), "dark".into()));
    browser.cookies.push(("cart".into(), "7".into()));

    let names = [
        "tenbin-identity",
        "tenbin_identity",
        "x-forwarded-email",
        "x_forwarded_email",
        "x.forwarded.user",
        "x-forwarded-groups",
    ];
    let lines: String =
        names.iter().map(|name| format!("{}: forged\r\n", name.to_uppercase())).collect();
    let mut fields: Vec<_> = names.map(|name| (name, "forged")).into();
    fields.extend([("cookie", "theme=dark"), ("cookie", &session), ("cookie", "cart=7")]);
    let sender = setup.rig.h2(HOST).await;
    for path in ["/", "/open"] {
        browser.send(
            &setup.rig,
            &format!("GET {path}"),
            &format!("{lines}Connection: x-forwarded-email\r\n"),
        );
        http2::ask(&sender, http2::request("GET", &format!("{ORIGIN}{path}"), &fields)).await;
    }
    tenbin_lab::wait_until("the mirror", || mirror.seen().len() == 2);
    assert_eq!(setup.backend.seen().len(), 4);
    for (_, seen) in setup.backend.seen().iter().chain(&mirror.seen()) {
        assert!(seen.headers.iter().all(|(_, value)| !value.contains("forged")), "{seen:?}");
        assert_eq!(seen.header("cookie"), "theme=dark; cart=7");
        assert_eq!(
            seen.header("x-forwarded-email"),
            if seen.target() == "/" { "a@shop.example" } else { "" }
        );
    }

    // The browser has the cookie for longer than the site has a policy.
    setup.change(|site| {
        site["routes"][0] = merged(site["routes"][0].take(), &json!({"identity": null}))
    });
    assert_eq!(browser.fetch(&setup.rig, "/.tenbin/jwks"), "200");
    assert_eq!(
        (setup.backend.last().target(), &*setup.backend.last().header("cookie")),
        ("/.tenbin/jwks", "theme=dark; cart=7")
    );
}

#[test]
fn the_log_has_the_user_and_each_reason_and_no_token_code_cookie_or_secret() {
    let mut setup = Setup::new();
    setup.rig.start_under(&["env", "TENBIN_LOG=trace"]);
    setup.change(|site| {
        site["sessionKeys"] = json!([{"secret": "the key of all sessions, which is long"}])
    });
    setup.issuer.state().has_refresh_tokens = true;
    let [mut listed, mut unlisted] =
        ["a@shop.example", "b@other.example"].map(|it| setup.browser_of(&user(it)));
    setup.with_token(&merged(user("c@shop.example"), &json!({"aud": "other"})));
    listed.fetch(&setup.rig, "/listed");
    unlisted.fetch(&setup.rig, "/unlisted");

    let fields = |line: Value| {
        ["user", "status", "error", "details"].map(|name| line[name].to_string()).join(" ")
    };
    let refused = r#""b@other.example" 403 "http_request_denied" "the user is not on the list""#;
    assert_eq!(fields(setup.rig.logged("path", "/unlisted")), refused);
    assert_eq!(fields(setup.rig.logged("path", "/listed")), r#""a@shop.example" 200 null null"#);
    assert_eq!(setup.rig.logged("details", "the token is for another audience")["status"], 401);
    assert_eq!(setup.rig.logged("path", "/.tenbin/callback")["user"], "a@shop.example");

    let shown = [
        setup.rig.read("access.log"),
        setup.rig.process().log(),
        setup.rig.metrics().0,
        setup.rig.api("GET /v1/sites", &Value::Null).text(),
    ];
    let mut secrets = setup.issuer.state().secrets.clone();
    secrets.extend(
        [
            SECRET,
            "s3cret",
            "the key of all",
            &listed.cookies[0].1,
            &setup.backend.last().header("tenbin-identity"),
        ]
        .map(Into::into),
    );
    for secret in secrets {
        assert!(shown.iter().all(|text| !text.is_empty() && !text.contains(&secret)), "{secret}");
    }
}
