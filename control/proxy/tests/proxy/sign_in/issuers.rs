//! Where an issuer may be, and what is made of one that is set up wrong.

use serde_json::{Value, json};

use super::{Browser, Setup, issuer::Issuer, user, verdict};

const INSIDE: &str = "502 the issuer is at an address that is not allowed";

fn outcome(setup: &Setup) -> String {
    let mut browser = Browser::default();
    let redirect = browser.open(&setup.rig, "/");
    if redirect.status() != 302 {
        return verdict(&redirect);
    }
    verdict(&browser.open(
        &setup.rig,
        &setup.issuer.authorize(&redirect.header("location"), &json!({"sub": "a"})),
    ))
}

#[test]
fn i11_an_issuer_inside_is_refused_by_address_or_by_name_unless_it_is_listed() {
    let mut setup = Setup::new();
    let address = setup.issuer.server.address.ip();
    setup.change(|site| site["issuerNetworks"] = json!({}));
    assert_eq!((outcome(&setup), setup.issuer.server.seen().len()), (INSIDE.into(), 0));
    setup.change(|site| {
        site["issuerNetworks"] = json!({"allowed": [address], "denied": ["127.0.0.0/8"]})
    });
    assert_eq!(outcome(&setup), "302");

    let inside = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    inside.set_nonblocking(true).unwrap();
    for host in ["localhost", "127.1", "2130706433", "[::ffff:127.0.0.1]"] {
        setup.set_identity(
            json!({"issuer": format!("https://{host}:{}", inside.local_addr().unwrap().port())}),
        );
        assert_eq!(outcome(&setup), INSIDE, "{host}");
    }
    assert!(inside.accept().is_err());
}

#[test]
fn i11_nor_can_an_issuer_lead_there_by_its_metadata_or_by_a_redirect() {
    for networks in [None, Some(())] {
        for field in ["jwks_uri", "token_endpoint", "userinfo_endpoint", "redirect"] {
            let mut setup = Setup::new();
            let (inside, own) = (Issuer::start(&setup.rig), setup.issuer.server.address.ip());
            setup.change(|site| {
                site["issuerNetworks"] =
                    networks.map_or(Value::Null, |()| json!({"allowed": [own]}))
            });
            let (field, url) = match field {
                "redirect" => {
                    ("jwks_uri", format!("{}/moved?to={}/jwks", setup.issuer.url, inside.url))
                }
                _ => (field, format!("{}/jwks", inside.url)),
            };
            setup.issuer.state().metadata[field] = url.into();
            assert_eq!(
                (outcome(&setup), inside.server.seen().len()),
                (INSIDE.into(), 0),
                "{field}"
            );
        }
    }
}

#[test]
fn keys_may_have_moved_but_the_clients_secret_follows_no_redirect() {
    for (field, path, expected) in [
        ("jwks_uri", "/jwks", "302"),
        ("token_endpoint", "/token", "502 the issuer's answer can't be used"),
    ] {
        let setup = Setup::new();
        setup.issuer.state().metadata[field] =
            format!("{}/moved?to={path}", setup.issuer.url).into();
        assert_eq!(outcome(&setup), expected);
        assert_eq!(setup.issuer.calls(path), usize::from(expected == "302"));
    }
}

#[test]
fn the_status_says_what_is_wrong_with_an_issuer() {
    let huge = json!(["x".repeat(2 << 20)]);
    for (field, value, why) in [
        (
            "issuer",
            json!("https://other.example"),
            "the issuer calls itself \"https://other.example\"",
        ),
        (
            "authorization_endpoint",
            json!("javascript:alert(1)"),
            "authorization_endpoint must start with https://",
        ),
        (
            "token_endpoint",
            json!("http://login.example/token"),
            "token_endpoint must start with https://",
        ),
        ("jwks_uri", json!(format!("https://127.0.0.1:1/{}", "x".repeat(9999))), "is too long"),
        ("jwks_uri", Value::Null, "without the JSON that OpenID Connect asks for"),
        ("scopes_supported", huge, "length limit exceeded"),
    ] {
        let setup = Setup::new();
        setup.issuer.state().metadata[field] = value;
        assert!(outcome(&setup).starts_with("502 "));
        let reason = setup.rig.status()["faults"][0]["reason"].take();
        assert!(reason.as_str().unwrap().contains(why), "{reason}");
    }
    let mut setup = Setup::new();
    setup.issuer.state().metadata["token_endpoint_auth_methods_supported"] =
        json!(["client_secret_post"]);
    setup.browser_of(&user("a@shop.example"));
    setup.set_identity(json!({"clientSecret": "wrong"}));
    assert_eq!(outcome(&setup), "502 the issuer has refused the site's client");
    setup.set_identity(json!({"ca": crate::rig::Rig::new().read("ca.pem")}));
    assert_eq!(outcome(&setup), "502 the issuer can't be reached");
}
