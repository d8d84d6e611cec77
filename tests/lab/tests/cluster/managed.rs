//! Sign-in and automatic certificates, through a chassis and two proxies.

use std::fs;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};
use tenbin_lab::{
    Browser, Issuer, Metrics, Pebble, alongside,
    cluster::{Cluster, Platform, Proxy, Wiki, manifests::*},
    fleet::Layout,
    output_of,
    plan::Family::V6,
    wait_until,
};

use crate::{one_chassis, one_label};

const MANUAL: &str = include_str!("../../../../docs/certificates.md");
const ISSUED: &str = "tenbin.example/CertificatesIssued=True/Issued";

/// Waits for the page with this text.
#[track_caller]
fn await_page(browser: &Browser, text: &str) {
    browser.texts_when("body", |all| all.iter().any(|page| page.contains(text)));
}

fn answer(browser: &Browser, email: &str) {
    await_page(browser, "Who are you?");
    browser.type_into("input", email);
    browser.click("button");
}

#[test]
fn in_a_browser_a_listed_user_gets_in_and_stays_in_when_a_proxy_is_killed_and_another_is_refused() {
    let mut platform = one_chassis();
    platform.stop_controller();
    platform.controller = platform.cluster.start_verbose_controller();
    let mut proxies = platform.with_proxies(2);
    let pebble = platform.with_authority(Value::Null);
    let (wiki, site) = (Wiki::open(&platform, &pebble), &platform.fleet.site);
    let roots = [&*site.path("ca.pem"), &pebble.root()];
    let browser =
        Browser::trusting(&site.lab.client, site.lab.folder(), &roots, (&wiki.name, wiki.vip));

    browser.open(&wiki.url("/plans?year=1"));
    answer(&browser, "user@shop.example");
    await_page(&browser, "Hello, user@shop.example. This is /plans?year=1");
    assert_eq!(
        browser.evaluate("[location.href, isSecureContext, document.cookie]"),
        json!([wiki.url("/plans?year=1"), true, ""])
    );

    // The one that has its connection is killed, and then the other, once a third has joined.
    for (path, spare) in [("/second", None), ("/third", Some(3))] {
        if let Some(number) = spare {
            proxies.push(platform.start_proxy(number));
            platform.set_pool(&[1, 2, 3]);
            wait_until("the new proxy to serve", || {
                output_of(wiki.curl(&platform, "nobody").arg(wiki.url("/probe")));
                proxies[1].process.log().contains("/probe")
            });
        }
        let last = if spare.is_some() { "/second" } else { "\"/plans\"" };
        let has_it = |proxy: &Proxy| {
            proxy.process.log().lines().any(|line| line.contains(last) && line.contains("\"user\""))
        };
        let used = tenbin_lab::wait_for("the access log", || proxies.iter().position(has_it));
        proxies.remove(used).process.signal(SIGKILL);
        wait_until("the chassis to notice", || {
            let mut curl = wiki.curl(&platform, "nobody");
            curl.args([
                "--fail-early",
                "--http1.1",
                "-H",
                "Connection: close",
                "-m",
                "2",
                &wiki.url("/[1-12]"),
            ]);
            curl.output().unwrap().status.success()
        });
        browser.open(&wiki.url(path));
        await_page(&browser, &format!("Hello, user@shop.example. This is {path}"));
    }
    let callbacks = proxies[0].process.log().matches("/.tenbin/callback").count();
    assert_eq!((wiki.issuer.questions(), callbacks), (1, 0));

    browser.open(&wiki.url("/.tenbin/sign-out"));
    await_page(&browser, "You were signed in as user@shop.example.");
    browser.click("a");
    let stranger = format!("{}@other.example", "long".repeat(20));
    answer(&browser, &stranger);
    await_page(&browser, &format!("You are signed in as {stranger}."));
    browser.narrow(320);
    assert_eq!(
        browser.evaluate("[document.title, document.documentElement.scrollWidth]"),
        json!(["Access refused", 320])
    );

    // The backend takes nobody's word but the proxy's.
    let claims = json!({
        "iss": wiki.url(""), "aud": wiki.url(""), "idp": wiki.issuer.url, "email": "a@shop.example",
        "exp": u32::MAX,
    });
    let parts = [json!({"alg": "ES256"}).to_string(), claims.to_string(), "s".repeat(64)];
    let jwt = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    let direct = site.lab.backends[0]
        .host
        .sh(&format!("curl -sw '%{{http_code}}' -H 'Tenbin-Identity: {jwt}' 127.0.0.1:8090"));
    assert_eq!(direct, "403");
    platform.cluster.run("delete secret wiki");
    platform.expect("identitypolicy wiki", "/ancestors/0", &["Programmed=False/Closed"]);
    browser.open(&wiki.url("/"));
    await_page(&browser, "Sign-in failed");

    let keys = platform.cluster.run("get secret -n tenbin-system tenbin-session-keys -o go-template={{.data.record|base64decode}}");
    let key = keys.split('"').find(|it| it.len() == 64).unwrap();
    let objects = platform.cluster.run("get -A -o json tenbin,gateways,httproutes,events");
    for text in [objects, platform.controller.log(), proxies[0].process.log()] {
        assert!(
            ![Issuer::CLIENT_SECRET, key, "PRIVATE KEY"].iter().any(|secret| text.contains(secret))
        );
    }
}

fn certificate(platform: &Platform, wiki: &Wiki) -> String {
    output_of(wiki.curl(platform, "nobody").args([
        "--output",
        "/dev/null",
        "--write-out",
        "%{certs}",
        &wiki.url("/"),
    ]))
}

#[test]
fn a_certificate_is_renewed_under_load_with_no_failed_request() {
    let platform = one_chassis();
    let _proxies = platform.with_proxies(2);
    let pebble = platform.with_authority(Pebble::lasting(45));
    let wiki = Wiki::open(&platform, &pebble);
    let greeting = wiki.sign_in(&platform, "user@shop.example", "/");
    assert!(greeting.starts_with("Hello, user@shop.example."), "{greeting}");
    let first = certificate(&platform, &wiki);
    let load = |goes_on: &(dyn Fn() -> bool + Sync)| {
        let versions = ["--http1.1", "--http2"].into_iter().cycle().take_while(|_| goes_on());
        let ask = |version: &str| {
            output_of(
                wiki.curl(&platform, "user@shop.example").args([version, &wiki.url("/#[1-10]")]),
            )
        };
        versions.map(|version| assert_eq!(ask(version), greeting.repeat(10))).count()
    };
    let (rounds, ()) = alongside(load, || {
        wait_until("the next certificate", || certificate(&platform, &wiki) != first)
    });
    assert!(rounds > 0 && pebble.certificates() > 1 && wiki.issuer.questions() == 1);
    let metrics = platform.cluster.metrics();
    assert_eq!(
        metrics.sum("controller_acme_names", &[("site", "default/wiki"), ("renewal", "true")]),
        1
    );
    metrics.only(&["acme_"]).assert_documented_in(&Metrics::rows(MANUAL, "tenbin_controller_"));
}

#[test]
fn a1_a3_a5_one_certificate_is_issued_over_both_families_whatever_befalls_the_leader_and_the_gateway()
 {
    let label = Layout::holding(0, 100);
    let mut platform = Platform::new(Layout { holdings: vec![vec![label]], ..one_label() });
    let proxies = platform.with_proxies(2);
    let both: Vec<_> = [1, 2]
        .iter()
        .flat_map(|&it| [Proxy::address(it), tenbin_lab::plan::LAN.host(V6, 20 + it)])
        .collect();
    platform.patch_pool(json!({"addresses": both}));
    let pebble = platform.with_authority(json!({"externalAccountBindingRequired": true}));
    let (id, key) = (Pebble::EAB_KEY_ID, Pebble::EAB_KEY);
    platform.cluster.run(&format!("create secret generic eab -n tenbin-system --from-literal=key-id={id} --from-literal=hmac-key={key}"));
    platform.patch_pool(json!({"acme": {"externalAccountSecretName": "eab"}}));

    let example = Cluster::example("sign-in");
    let gateway = example
        .split("---")
        .next()
        .unwrap()
        .replace("port: 443,", "port: 443, hostname: www.shop.example,");
    platform.apply([policy("wiki", json!({"tenbin": {"families": ["IPv4", "IPv6"]}}))]);
    platform.cluster.apply(&gateway);
    let status = platform.expect(
        "gateway wiki",
        "/listeners/0",
        &["tenbin.example/CertificatesIssued=False/DNSNotReady"],
    );
    assert!(status.to_string().contains("make it a CNAME of wiki.default.lb.example"));
    let vips = platform.cluster.await_addresses("wiki.default", 2);
    assert_eq!(pebble.count("GET /dir"), 1, "only the lab has asked");

    wait_until("the router", || vips.iter().all(|&vip| !platform.fleet.next_hops(vip).is_empty()));

    // The validation hangs until the leader is dead.
    let operator = platform.fleet.site.operator.clone();
    operator.filter("output", "tcp dport 80 drop");
    pebble.point(&[("www.shop.example", vips[0]), ("www.shop.example", vips[1])]);
    wait_until("the validation", || pebble.count("Attempting to validate") > 0);
    platform.controller.signal(SIGKILL);
    operator.unfilter();
    let log = fs::read_to_string(platform.fleet.site.path("pebble.log")).unwrap();
    let path = log.split_once("/.well-known/").unwrap().1.lines().next().unwrap();
    for to in vips.iter().map(|&vip| std::net::SocketAddr::new(vip, 80)) {
        let mut curl = platform.fleet.lab().client.command("curl");
        curl.args([
            "-sS",
            "--fail",
            "--fail-early",
            "-H",
            "Connection: close",
            "--connect-to",
            &format!("::{to}"),
        ]);
        output_of(curl.arg(format!("http://www.shop.example/.well-known/{path}#[1-16]")));
    }
    wait_until("both proxies to have answered", || {
        proxies.iter().all(|it| it.process.log().contains(path))
    });
    platform.controller = platform.cluster.start_controller(1);
    platform.expect("gateway wiki", "/listeners/0", &[ISSUED, "Programmed=True/Programmed"]);

    platform.cluster.run("delete gateway wiki");
    platform.restart_controller("");
    platform.cluster.apply(&gateway);
    platform.expect("gateway wiki", "/listeners/0", &[ISSUED, "Programmed=True/Programmed"]);
    wait_until("the name to be looked at", || {
        platform.cluster.metrics().values("controller_acme_names", &[("state", "Issued")]) == [1]
    });
    assert_eq!(
        (pebble.orders(), pebble.certificates(), pebble.count("accounts in memory")),
        (1, 1, 1)
    );
}
