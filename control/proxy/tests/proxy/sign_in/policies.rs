//! Who is let in, and where.

use serde_json::{Value, json};

use super::{
    Browser, HOST, Setup,
    issuer::{merged, query_of},
    user, verdict,
};
use crate::rig::rule;

const UNLISTED: &str = "403 the user is not on the list";
const CLOSED: &str = "500 the site's sign-in is not set up properly";

fn in_groups(groups: impl IntoIterator<Item = impl Into<Value>>) -> Value {
    merged(user("a@other.example"), &json!({"groups": Value::from_iter(groups)}))
}

#[test]
fn i5_a_domain_or_an_address_matches_only_itself_and_an_empty_list_nobody() {
    let mut setup = Setup::new();
    setup.set_identity(json!({"allow": {"domains": ["Shop.example"], "emails": ["kim@other.example"], "groups": ["ops"]}}));
    for email in ["a@shop.example", "A@SHOP.EXAMPLE", "Kim@other.example"] {
        assert_eq!(verdict(&setup.with_token(&user(email))), "200", "{email}");
    }
    for email in [
        "a@myshop.example",
        "a@shop.example.other.example",
        "a@sub.shop.example",
        "shop.example",
        "shop.example@other.example",
        "a@shop.example@other.example",
        "a@other.example@shop.example",
        "\u{212a}im@other.example",
        "kim+x@other.example",
    ] {
        assert_eq!(verdict(&setup.with_token(&user(email))), UNLISTED, "{email}");
    }
    assert_eq!(verdict(&setup.with_token(&in_groups(["dev", "ops"]))), "200");
    assert_eq!(verdict(&setup.with_token(&in_groups(["Ops", "ops2"]))), UNLISTED);
    setup.set_identity(json!({"groupsClaim": "realm.roles"}));
    assert_eq!(
        verdict(&setup.with_token(&json!({"sub": "robot", "realm": {"roles": "ops"}}))),
        "200"
    );
    for allow in [json!({}), json!({"emails": [], "domains": [], "groups": []}), Value::Null] {
        setup.set_identity(json!({"allow": allow}));
        assert_eq!(setup.browser_of(&user("a@shop.example")).fetch(&setup.rig, "/"), UNLISTED);
    }
}

#[test]
fn i6_the_list_is_applied_to_each_request_and_a_session_holds_only_where_it_was_made() {
    let mut setup = Setup::new();
    let strict = setup.identity(json!({"allow": {"emails": ["boss@shop.example"]}}));
    let admin =
        json!({"name": "admin", "rules": [rule("/admin", &setup.backend)], "identity": strict});
    setup.change(|site| {
        site["routes"].as_array_mut().unwrap().push(admin);
        site["sessionKeys"] = json!([{"secret": "k".repeat(32)}]);
    });
    let mut browser = setup.browser_of(&user("a@shop.example"));
    assert_eq!(
        ["/", "/admin", "/"].map(|path| browser.fetch(&setup.rig, path)),
        ["200", UNLISTED, "200"]
    );

    let stranger = "401 the session is not for this site";
    let mut elsewhere = Browser { host: Some("blog.shop.example"), ..browser.clone() };
    assert_eq!(elsewhere.fetch(&setup.rig, "/"), stranger);
    let other_port =
        format!("GET / HTTP/1.1\r\nHost: {HOST}:8443\r\n{}\r\n", browser.cookie_line());
    assert_eq!(setup.rig.connect_tls(HOST).unwrap().ask(other_port).status(), 200);
    let mut tampered = browser.clone();
    tampered.cookies[0].1.insert_str(40, "AAAA");
    assert_eq!(tampered.fetch(&setup.rig, "/"), stranger);
    setup.change(|site| site["name"] = "other/wiki".into());
    assert_eq!(browser.fetch(&setup.rig, "/"), stranger);
    setup.change(|site| site["name"] = "shop/wiki".into());
    assert_eq!(browser.fetch(&setup.rig, "/"), "200");

    setup.set_identity(json!({"allow": {"emails": ["b@shop.example"]}}));
    assert_eq!(browser.fetch(&setup.rig, "/"), UNLISTED);
}

#[test]
fn i7_a_user_in_500_groups_signs_in_with_a_small_cookie_and_follows_the_lists() {
    let mut setup = Setup::new();
    let all: Vec<_> =
        (0..500).map(|number| format!("cn=team {number},ou=groups,dc=shop,dc=example")).collect();
    let last = setup.identity(json!({"allow": {"groups": [all[499]]}}));
    let route = json!({"name": "last", "rules": [rule("/last", &setup.backend)], "identity": last});
    setup.change(|site| site["routes"].as_array_mut().unwrap().push(route));
    setup.set_identity(json!({"allow": {"groups": all[..400]}}));
    setup.issuer.state().extras = json!({"refresh_token": "r".repeat(3000)});
    assert_eq!(
        query_of(&Browser::default().open(&setup.rig, "/").header("location"))["scope"],
        "openid email groups"
    );
    let [mut many, mut few] =
        [&all[..], &all[..2]].map(|groups| setup.browser_of(&in_groups(groups.to_vec())));
    assert_eq!(["/", "/last"].map(|path| many.fetch(&setup.rig, path)), ["200"; 2]);
    assert_eq!(["/", "/last"].map(|path| few.fetch(&setup.rig, path)), ["200", UNLISTED]);

    // The cookie can't have every group, so the issuer is asked again.
    setup.set_identity(json!({"allow": {"groups": [all[450]]}}));
    assert_eq!(few.fetch(&setup.rig, "/"), UNLISTED);
    assert_eq!(many.fetch(&setup.rig, "/"), "401 the site's groups have changed since the sign-in");
    setup.sign_in(&mut many, &in_groups(all));
    assert_eq!(many.fetch(&setup.rig, "/"), "200");
}

#[test]
fn a_route_can_only_tighten_its_sites_policy_and_only_named_paths_are_open() {
    let mut setup = Setup::new();
    let outer = setup.identity(json!({"openPaths": ["/public/", "/health"]}));
    let loose = setup.identity(
        json!({"allow": {"domains": ["other.example", "shop.example"]}, "openPaths": ["/"]}),
    );
    let strict = setup.identity(json!({"allow": {"emails": ["boss@shop.example"]}}));
    let route = |path: &str, identity| json!({"name": path, "rules": [rule(path, &setup.backend)], "identity": identity});
    let routes = json!([route("/", loose), route("/public/board", strict)]);
    let place: [fn(&mut Value) -> &mut Value; 2] = [|site| site, |site| &mut site["listeners"][0]];
    for place in place {
        let mut site = merged(setup.site.clone(), &json!({"routes": routes}));
        place(&mut site)["identity"] = outer.clone();
        setup.rig.put(json!([site]));
        let (rig, mut nobody) = (&setup.rig, Browser::default());
        for path in ["/public", "/public/a", "/health", "/x/../public/a"] {
            assert_eq!(nobody.fetch(rig, path), "200", "{path}");
        }
        for path in [
            "/",
            "/publicity",
            "/Public",
            "/public/../a",
            "/public/%2e%2e/a",
            "/public;x",
            "/public%2Fa",
            "/public/board",
        ] {
            assert_eq!(nobody.fetch(rig, path), "401 not signed in", "{path}");
        }
        for path in ["/public/..;/a", "/public/..%2fa", "/public/..%5ca"] {
            assert!(nobody.fetch(rig, path).starts_with("400 "), "{path}");
        }
        assert_eq!(setup.browser_of(&user("a@other.example")).fetch(rig, "/"), UNLISTED);
        let mut staff = setup.browser_of(&user("a@shop.example"));
        assert_eq!(["/", "/public/board"].map(|path| staff.fetch(rig, path)), ["200", UNLISTED]);
    }
    // Not even which routes there are is told.
    setup.change(|site| (site["identity"], site["routes"]) = (outer, json!([])));
    assert_eq!(Browser::default().fetch(&setup.rig, "/"), "401 not signed in");
}

#[test]
fn i1_a_policy_or_a_guarded_route_that_cannot_be_used_is_closed() {
    let mut setup = Setup::new();
    let (mut browser, good) =
        (setup.browser_of(&user("a@shop.example")), setup.identity(json!({})));
    for identity in [json!({"invalid": true}), setup.identity(json!({"ca": "not PEM"}))] {
        setup.change(|site| site["routes"][0]["identity"] = identity);
        assert_eq!(
            [browser.fetch(&setup.rig, "/"), verdict(&browser.open(&setup.rig, "/"))],
            [CLOSED; 2]
        );
    }
    assert!(
        setup.rig.status()["faults"][0]["reason"].as_str().unwrap().ends_with("it lets nobody in")
    );
    for (identity, field) in [
        (Value::Null, "identity"),
        (merged(good.clone(), &json!({"clientSecret": null})), "identity"),
        (merged(good.clone(), &json!({"issuer": "http://login.example"})), "identity.issuer"),
    ] {
        let mut site = setup.site.clone();
        site["routes"][0]["identity"] = identity;
        let refusal = setup.rig.api("PUT /v1/sites", &json!({"sites": [site]})).json();
        assert_eq!(refusal["field"], format!("sites[0].routes[0].{field}"));
    }

    // It was open, and gets its policy together with a mistake.
    let routes = json!([{"name": "all", "rules": [rule("/", &setup.backend)]}, {"name": "admin", "rules": [rule("/admin", &setup.backend)]}]);
    setup.change(|site| site["routes"] = routes);
    assert_eq!(Browser::default().fetch(&setup.rig, "/admin"), "200");
    setup.change(|site| {
        site["routes"][1]["identity"] = good;
        site["routes"][1]["rules"][0]["matches"][0]["path"] =
            json!({"type": "RegularExpression", "value": "/admin("});
    });
    assert_eq!(Browser::default().fetch(&setup.rig, "/admin"), "401 not signed in");
    assert_eq!(browser.fetch(&setup.rig, "/admin"), "500 the rule has no valid backend");

    // It had a good version, and gets a new path together with a mistake.
    let path = |kind: &str, value: &str| json!({"path": {"type": kind, "value": value}});
    setup.change(|site| {
        site["routes"][0]["rules"][0]["matches"] = json!([{}, path("RegularExpression", "/x.*")]);
        site["routes"][1]["rules"][0]["matches"] = json!([path("PathPrefix", "/admin")]);
    });
    let matches =
        [path("PathPrefix", "/billing"), path("Exact", "/xy"), path("RegularExpression", "(")];
    setup.change(|site| site["routes"][1]["rules"][0]["matches"] = json!(matches));
    let verdicts = ["/billing", "/xy"].map(|path| Browser::default().fetch(&setup.rig, path));
    assert_eq!(verdicts, ["401 not signed in"; 2]);
}

#[test]
fn another_origins_page_cannot_act_with_the_cookie_unless_the_rules_cors_filter_trusts_it() {
    let mut setup = Setup::new();
    let mut browser = setup.browser_of(&user("a@shop.example"));
    let (sibling, forged) = (
        "Origin: https://app.shop.example\r\n",
        "403 the request comes from another origin's page",
    );
    let socket = format!("{sibling}Sec-WebSocket-Key: a\r\n");
    for (start, headers, expected) in [
        ("POST /", "Origin: https://wiki.shop.example\r\n", "200"),
        ("POST /", "Origin: null\r\nSec-Fetch-Site: same-origin\r\n", "200"),
        ("GET /", "Sec-Fetch-Site: cross-site\r\n", "200"),
        ("POST /", sibling, forged),
        ("DELETE /", "Sec-Fetch-Site: same-site\r\n", forged),
        ("GET /", &socket, forged),
    ] {
        assert_eq!(
            verdict(&browser.send(&setup.rig, start, headers)),
            expected,
            "{start} {headers}"
        );
    }
    let preflight = format!("{sibling}Access-Control-Request-Method: POST\r\n");
    assert_eq!(Browser::default().send(&setup.rig, "OPTIONS /", &preflight).status(), 401);
    let cors = json!([{"type": "CORS", "cors": {"allowOrigins": ["https://app.shop.example"], "allowCredentials": true}}]);
    setup.change(|site| site["routes"][0]["rules"][0]["filters"] = cors);
    assert_eq!(Browser::default().send(&setup.rig, "OPTIONS /", &preflight).status(), 204);
    let unknown = Browser::default().send(&setup.rig, "OPTIONS /", sibling);
    assert_eq!(
        (unknown.status(), &*unknown.header("access-control-allow-origin")),
        (401, "https://app.shop.example")
    );
    assert_eq!(verdict(&browser.send(&setup.rig, "POST /", sibling)), "200");
    assert_eq!(
        verdict(&browser.send(&setup.rig, "POST /", "Origin: https://other.shop.example\r\n")),
        forged
    );
}
