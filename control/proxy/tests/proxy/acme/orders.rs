//! First certificates: when one is ordered, and when it is not.

use std::sync::{Mutex, mpsc};

use serde_json::json;
use tenbin_lab::{Metrics, PATIENCE, Pebble, PebbleOptions, wait_until};

use super::{NAME, Setup, problem};
use crate::rig::{HTTP, Rig, rule};

#[test]
fn a_listener_gets_a_certificate_for_each_name_through_an_external_account_and_bad_nonces() {
    let options = PebbleOptions {
        config: json!({"externalAccountBindingRequired": true}),
        bad_nonces: 40,
        ..PebbleOptions::default()
    };
    let mut setup = Setup::new(options, "");
    let names = [NAME, "api.shop.example"];
    setup.point(&names);
    setup.serve(&names);
    setup.await_fault("/dir yet: the authority says externalAccountRequired");
    let bound = format!(
        "{}\neab_key_id = '{}'\neab_key_file = 'eab'",
        setup.rig.read("proxy.toml"),
        Pebble::EAB_KEY_ID
    );
    setup.rig.write("proxy.toml", bound);
    assert!(setup.rig.reload());
    let first = names.map(|name| setup.await_certificate(name));
    assert_eq!(setup.connect(NAME).unwrap().0.get(NAME, "/").text(), "shop");
    assert!(setup.connect("other.shop.example").is_err());
    wait_until("no fault", || setup.rig.status()["faults"] == json!([]));
    assert_eq!(setup.rig.count("acme_names", &[("state", "Issued")]), 2);
    assert!(
        setup.rig.count("certificate_expiry_timestamp_seconds", &[("name", NAME)])
            > tenbin_site::unix_seconds()
    );

    let manual =
        Metrics::rows(include_str!("../../../../../docs/certificates.md"), "tenbin_proxy_");
    setup.rig.metrics().only(&["proxy_acme_", "proxy_certificate_"]).assert_documented_in(&manual);

    assert!(!setup.rig.process().log().contains(Pebble::EAB_KEY));

    // They are in service with the first handshake, whatever else is in their folder.
    std::fs::create_dir(setup.rig.path("state/acme/certificate-backup")).unwrap();
    setup.rig.start();
    assert_eq!(names.map(|name| setup.connect(name).unwrap().1), first);
    assert_eq!((setup.pebble.orders(), setup.pebble.count("accounts in memory")), (2, 1));
}

#[test]
fn a2_the_challenge_is_answered_whatever_port_80_does_and_other_tokens_go_to_the_route() {
    let setup = Setup::lasting(86_400);
    let redirect =
        json!([{"filters": [{"type": "RequestRedirect", "requestRedirect": {"scheme": "https"}}]}]);
    let names = ["redirected.example", "guarded.example", "unheard.example", "plain.example"];
    setup.point(&names);
    let mut site = setup.site("shop/web", &names);
    site["routes"][0]["listeners"] = json!(["https"]);
    for (name, rules) in [
        (names[0], redirect),
        (names[1], json!([{}])),
        (names[3], json!([rule("/", &setup.backend)])),
    ] {
        let mut listener =
            json!({"name": name, "port": HTTP, "protocol": "HTTP", "hostname": name});
        if name == names[1] {
            listener["identity"] = json!({"invalid": true});
        }
        site["listeners"].as_array_mut().unwrap().push(listener);
        site["routes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": name, "listeners": [name], "rules": rules}));
    }
    setup.rig.put(json!([site]));
    names.iter().for_each(|name| drop(setup.await_certificate(name)));
    assert!(setup.backend.seen().is_empty());
    assert_eq!(
        setup.rig.connect().get(names[3], "/.well-known/acme-challenge/theirs").text(),
        "shop"
    );
}

#[test]
fn a3_no_order_is_placed_until_every_address_of_the_name_is_ours_and_caa_allows_it() {
    let flags = [
        "--caa-record=locked.example,0,issue,other.example",
        "--caa-record=shop.example,0,issue,pebble.letsencrypt.org",
    ];
    let setup = Setup::new(PebbleOptions { dns_flags: &flags, ..PebbleOptions::default() }, "");
    setup.point(&[]);
    setup.serve(&[NAME]);
    setup.await_fault("www.shop.example: it has no A or AAAA record, so no order is placed");
    for stray in ["127.0.0.2", "::1"] {
        setup.pebble.point(&[(NAME, setup.rig.ip.into()), (NAME, stray.parse().unwrap())]);
        setup.await_fault(&format!("it points to {stray}, so no order is placed"));
    }
    assert_eq!(
        (setup.front.seen().len(), setup.rig.count("acme_names", &[("state", "DNSNotReady")])),
        (0, 1)
    );

    let names = [NAME, "www.locked.example"];
    setup.point(&names);
    setup.serve(&names);
    setup.await_fault("the CAA records of locked.example don't allow pebble.letsencrypt.org");
    setup.await_certificate(NAME);
    assert_eq!(setup.pebble.orders(), 1);
}

#[test]
fn a4_a_retry_after_and_a_refusal_outlast_restarts_and_hold_up_only_whom_they_are_for() {
    let config = json!({"domainBlocklist": ["blocked.example"]});
    let mut setup = Setup::new(PebbleOptions { config, ..PebbleOptions::default() }, "");
    let names = ["limited.example", "blocked.example", NAME, "late.example", "later.example"];
    setup.point(&names);
    let refuse_orders = |setup: &Setup, status, kind| {
        setup.intercept(move |it, pass| {
            if it.target() == "/order-plz" { problem(status, kind, Some(7200)) } else { pass() }
        })
    };
    refuse_orders(&setup, 429, "rateLimited");
    setup.serve(&names[..1]);
    let limited = setup.await_fault(
        "limited.example: the authority says rateLimited: not now; the next try is at",
    );
    setup.intercept(|_, pass| pass());
    setup.serve(&names[..3]);
    let blocked = setup.await_fault("blocked.example: the authority says rejectedIdentifier");
    setup.await_certificate(NAME);

    refuse_orders(&setup, 503, "serverInternal");
    setup.serve(&names[..4]);
    setup.await_fault("late.example: the authority says serverInternal");
    let calls = setup.front.seen().len();
    setup.serve(&names);
    for _ in 0..3 {
        setup.await_fault("later.example: the authority says serverInternal");
        assert_eq!([&limited, &blocked].map(|said| setup.await_fault(said)), [&*limited, &blocked]);
        assert!(setup.connect(NAME).is_ok());
        setup.rig.start();
    }
    assert_eq!(setup.front.seen().len(), calls);
}

#[test]
fn a4_a_failed_validation_says_what_the_authority_saw_and_is_not_tried_again_soon() {
    // Nothing listens there, though the administrator says that it leads to the proxy.
    let elsewhere = crate::rig::loopback();
    let mut setup = Setup::new(PebbleOptions::default(), &format!("addresses = ['{elsewhere}']"));
    setup.pebble.point(&[(NAME, elsewhere.into())]);
    setup.serve(&[NAME]);
    let said = setup.await_fault("the authority says connection:");
    assert!(said.contains("connection refused"), "{said}");
    setup.rig.put(json!([]));
    setup.serve(&[NAME]);
    setup.rig.start();
    assert_eq!((setup.await_fault("the authority says"), setup.pebble.orders()), (said, 1));
}

#[test]
fn a5_a_crash_at_any_step_of_an_order_and_a_site_that_comes_back_cause_no_second_certificate() {
    let mut setup = Setup::lasting(86_400);
    let steps = ["/order-plz", "/authZ/", "/chalZ/", "/finalize-order/", "/certZ/"];
    let names = ["a.example", "b.example", "c.example", "d.example", "e.example"];
    setup.point(&names);
    for (count, step) in (1..).zip(steps) {
        // The authority has acted, and the proxy never hears of it.
        let ((reached, is_there), (release, held)) = (mpsc::channel(), mpsc::channel::<()>());
        let held = Mutex::new(held);
        setup.intercept(move |request, pass| {
            let answer = pass();
            if request.target().starts_with(step) && reached.send(()).is_ok() {
                let _ = held.lock().unwrap().recv();
            }
            answer
        });
        setup.serve(&names[..count]);
        is_there.recv_timeout(PATIENCE).unwrap();
        // The validation goes on meanwhile, and needs its answer.
        wait_until("the validation", || {
            step != "/chalZ/" || setup.pebble.count("set VALID by completed challenge") == count
        });
        setup.rig.process = None;
        drop((is_there, release));
        setup.rig.start();
        setup.await_certificate(names[count - 1]);
        assert_eq!(
            (setup.pebble.certificates(), setup.pebble.orders()),
            (count, count + 1),
            "{step}"
        );
    }
    let first = setup.await_certificate(names[0]);
    setup.rig.put(json!([]));
    setup.rig.start();
    setup.rig.put(json!([setup.site("shop/renamed", &names)]));
    assert_eq!(setup.connect(names[0]).unwrap().1, first);
    wait_until("every name to be looked at", || {
        setup.rig.count("acme_names", &[("state", "Issued")]) == 5
    });
    assert_eq!(setup.pebble.certificates(), 5);
}

#[test]
fn a6_a_wildcard_and_another_tenants_name_are_refused_and_each_tenant_has_its_own_allowance() {
    let mut setup = Setup::new(PebbleOptions::default(), "orders_per_day = 1");
    setup.point(&[NAME, "a.other.example", "b.other.example"]);
    let mut shop = setup.site("shop/web", &[]);
    shop["listeners"][0]["hostname"] = NAME.into();
    let other =
        setup.site("other/web", &[NAME, "*.other.example", "a.other.example", "b.other.example"]);
    setup.rig.put(json!([other, shop]));
    setup.await_certificate(NAME);
    for _ in 0..2 {
        setup.await_fault("www.shop.example: site \"shop/web\" has this name");
        setup.await_fault("*.other.example: HTTP-01 can't prove a wildcard");
        setup.await_fault("other.example: the allowance of orders is used up until");
        wait_until("its one certificate", || {
            setup.rig.count("acme_names", &[("state", "Issued")]) == 2
        });
        setup.rig.start();
    }
    assert_eq!(setup.pebble.orders(), 2);
}

#[test]
fn with_no_authority_named_a_listener_with_acme_is_a_fault() {
    let rig = Rig::new();
    rig.configure("sites = 'sites.yaml'", "");
    rig.write("sites.yaml", "sites: [{name: a, listeners: [{name: l, port: 8443, protocol: HTTPS, hostname: a.example, acme: true}]}]");
    let checked = rig.command(&[]).arg("--check").output().unwrap();
    let said = String::from_utf8_lossy(&checked.stderr);
    assert!(
        !checked.status.success()
            && said.contains("acme for a.example: the proxy's file has no [acme]"),
        "{said}"
    );
}

#[test]
fn a_pushed_challenge_is_answered_only_for_its_name_at_its_sites_addresses() {
    let challenges = json!([{"hostname": NAME, "token": "t", "keyAuthorization": "t.k"}]);
    let site = |address| json!([{"name": "a", "addresses": [address], "listeners": [], "challenges": challenges}]);
    let mut rig = Rig::new();
    rig.start();
    rig.put(site(rig.ip));
    let ask =
        |host, token| rig.connect().get(host, &format!("/.well-known/acme-challenge/{token}"));
    assert_eq!(ask(NAME, "t").text(), "t.k");
    assert_eq!([ask(NAME, "u"), ask("other.example", "t")].map(|it| it.status()), [404; 2]);
    rig.put(site(crate::rig::loopback()));
    assert_eq!(rig.connect().rest(), b"");
}

#[test]
fn a_listener_serves_with_its_own_certificate_until_it_has_the_authoritys() {
    let setup = Setup::lasting(86_400);
    setup.point(&[]);
    let mut site = setup.site("shop/web", &[NAME]);
    site["listeners"][0]["certificates"] = json!([setup.rig.certificate("own", NAME)]);
    setup.rig.put(json!([site]));
    setup.await_fault("it has no A or AAAA record");
    assert_eq!(setup.rig.connect_tls(NAME).unwrap().get(NAME, "/").text(), "shop");
    setup.point(&[NAME]);
    setup.await_certificate(NAME);
}

#[test]
fn nothing_is_ordered_until_some_listen_takes_port_80() {
    let setup = Setup::lasting(86_400);
    let good = setup.rig.read("proxy.toml");
    setup.rig.write("proxy.toml", good.replace("proxy_protocol_from", "#"));
    assert!(setup.rig.reload());
    setup.serve(&[NAME]);
    setup.await_fault("port 80, which no [[listen]] has");
    assert!(setup.front.seen().is_empty());
    setup.rig.write("proxy.toml", good);
    assert!(setup.rig.reload());
    setup.await_certificate(NAME);
}

#[test]
fn a4_a_back_off_ends_when_the_administrator_changes_what_it_was_for() {
    let setup = Setup::lasting(86_400);
    let edit = |old: &str, new: &str| {
        setup.rig.write("proxy.toml", setup.rig.read("proxy.toml").replace(old, new));
        assert!(setup.rig.reload());
    };
    let refuse = |target: &'static str, status, kind| {
        setup.intercept(move |it, pass| {
            if it.target() == target { problem(status, kind, Some(7200)) } else { pass() }
        })
    };
    refuse("/sign-me-up", 400, "invalidContact");
    setup.serve(&[NAME]);
    setup.await_fault("invalidContact");
    refuse("/order-plz", 429, "rateLimited");
    edit("ops@", "staff@");
    setup.await_fault("rateLimited");
    edit(&setup.front.address.to_string(), &setup.pebble.address.to_string());
    setup.await_certificate(NAME);
}

#[test]
fn a1_a_challenge_stays_while_the_authority_may_ask_for_it_also_over_a_restart() {
    let mut setup = Setup::lasting(86_400);
    let (sender, tokens) = mpsc::channel();
    setup.intercept(move |request, pass| {
        if !request.target().starts_with("/chalZ/") {
            return pass();
        }
        sender.send(pass().json()["token"].as_str().unwrap().to_owned()).unwrap();
        problem(500, "serverInternal", Some(7200))
    });
    setup.serve(&[NAME]);
    let token = tokens.recv_timeout(PATIENCE).unwrap();
    setup.await_fault("serverInternal");
    for _ in 0..2 {
        let answer = setup.rig.connect().get(NAME, &format!("/.well-known/acme-challenge/{token}"));
        assert!(answer.text().starts_with(&token));
        setup.rig.start();
    }
}
