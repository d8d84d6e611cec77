//! A proxy's page.

use nix::sys::signal::Signal::SIGSTOP;
use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use serde_json::{Value, json};
use tenbin_lab::{Browser, Options, Site, output_of};

use super::{
    MARKUP, assert_fits_a_phone, assert_self_contained, await_column, await_text, column, follow,
    is_above_zero,
};
use crate::proxies::{push_to_first, start_proxy};

const PAGE: &str = "http://127.0.0.1:9465/";
const SECRET: &str = "hunter2";

fn https(hostname: &str, [from, to]: [i32; 2]) -> Value {
    let (key, mut params) = (
        KeyPair::generate().unwrap(),
        CertificateParams::new([hostname.into(), format!("also{to}.example")]).unwrap(),
    );
    (params.not_before, params.not_after) = (date_time_ymd(from, 1, 1), date_time_ymd(to, 1, 1));
    let pair =
        json!({"certificate": params.self_signed(&key).unwrap().pem(), "key": key.serialize_pem()});
    let name = hostname.replace('*', "any");
    json!({"name": name, "port": 443, "protocol": "HTTPS", "hostname": hostname, "certificates": [pair]})
}

fn route(name: &str, path: &str, endpoints: &[&str]) -> Value {
    let rule =
        json!({"matches": [{"path": {"value": path}}], "backends": [{"endpoints": endpoints}]});
    json!({"name": name, "rules": [rule]})
}

/// A shop with a route and a certificate of each kind, and a thousand sites that are idle.
fn sites() -> Value {
    let http =
        |hostname| json!({"name": "http", "port": 80, "protocol": "HTTP", "hostname": hostname});
    let mut web = route("web", "/livez", &["127.0.0.1:9465"]);
    let set = json!({"set": [{"name": "authorization", "value": SECRET}]});
    web["rules"][0]["filters"] =
        json!([{"type": "RequestHeaderModifier", "requestHeaderModifier": set}]);
    let mut keyed = route("keyed", "/keyed", &["[2001:db8::1]:8080"]);
    keyed["rules"][0]["matches"][0]["headers"] = json!([{"name": "x-key", "value": SECRET}]);
    let mut broken = route("broken", "/broken", &["127.0.0.1:2"]);
    broken["rules"][0]["matches"][0]["queryParams"] =
        json!([{"type": "RegularExpression", "name": "key", "value": format!("{SECRET}(")}]);
    let routes = [
        web,
        keyed,
        broken,
        route("dead", "/dead", &["127.0.0.1:1"]),
        route("empty", "/empty", &[]),
    ];
    let listeners = [
        http("*.shop.example".into()),
        https("*.shop.example", [2000, 3000]),
        https("old.example", [2000, 2001]),
        https("early.example", [2999, 3000]),
        json!({"name": "acme", "port": 443, "protocol": "HTTPS", "hostname": "new.example", "acme": true}),
        json!({"name": "lost", "port": 443, "protocol": "HTTPS", "hostname": "lost.example", "invalid": true}),
    ];
    let idle = (0..1000).map(|n| {
        let routes = [route("all", "/", &["192.0.2.53:8080"])];
        json!({"name": format!("tenant/{n:03}"), "listeners": [http(format!("t{n}.example"))], "routes": routes})
    });
    let shop = json!({"name": format!("zz/{MARKUP}"), "listeners": listeners, "routes": routes});
    json!({"owner": MARKUP, "sites": Value::from_iter(idle.chain([shop]))})
}

#[test]
fn a_proxy_shows_its_sites_routes_and_certificates() {
    let site = Site::new(Options { backends: 0, ..Options::new(1, &[]) });
    let proxy = start_proxy(&site, 1);
    let browser = Browser::start(&site.operator, site.lab.folder());
    browser.open(PAGE);
    await_text(&browser, "#notices .bad", "has not been given its sites");
    push_to_first(&site, &sites().to_string());
    await_text(&browser, "#matches", "1\u{2013}100 of 1,001");

    it_finds_the_site_and_the_route_that_have_the_traffic_and_the_errors(&browser, &site);
    it_lists_certificates_and_faults_on_a_phone(&browser);
    it_neither_shows_nor_finds_a_secret(&site);

    proxy.signal(SIGSTOP);
    browser.wait_until("/ old \u{b7} px1/.test(document.title)");
}

#[test]
fn routes_whose_names_run_together_open_apart() {
    let site = Site::new(Options { backends: 0, ..Options::new(1, &[]) });
    let _proxy = start_proxy(&site, 1);
    let sites = [("a", "b c", 81), ("a b", "c", 82)].map(|(name, route_name, port)| {
        let routes = [route(route_name, "/", &[&format!("192.0.2.53:{port}")])];
        let listeners = [json!({"name": "http", "port": port, "protocol": "HTTP"})];
        json!({"name": name, "listeners": listeners, "routes": routes})
    });
    push_to_first(&site, &json!({"sites": sites}).to_string());
    let browser = Browser::start(&site.operator, site.lab.folder());
    browser.open(&format!("{PAGE}#table=routes"));
    await_column(&browser, "#routes", "Route", &["b c", "c"]);
    browser.click("#routes tr:last-child [aria-expanded]");
    browser.texts_when("#rules", |open| open.len() == 1 && open[0].contains("192.0.2.53:82"));
}

fn it_finds_the_site_and_the_route_that_have_the_traffic_and_the_errors(
    browser: &Browser,
    site: &Site,
) {
    let ask =
        |path| site.operator.sh(&format!("curl -s -H 'Host: a.shop.example' 127.0.0.1{path}"));
    let shop = format!("zz/{MARKUP}");
    follow(browser, "th a", "Requests/s");
    browser.rows_when("#sites", |rows| {
        ask("/livez");
        rows[0]["Site"] == shop && is_above_zero(&rows[0]["Requests/s"]) && rows[0]["5xx/s"] == "0"
    });
    follow(browser, "#sites tbody a", "5");
    let rows = browser.rows_when("#routes", |rows| {
        ask("/livez");
        ask("/dead");
        column(rows, "Health")
            == ["lacks endpoints", "100% get 5xx", "has a fault", "ok", "no faults"]
    });
    assert_eq!(column(&rows, "Route"), ["empty", "dead", "broken", "web", "keyed"]);
    await_column(browser, "#errors", "Reason", &["connection_refused"]);
    browser.click("[aria-expanded][href*=dead]");
    await_column(browser, "#rules", "Backends", &["127.0.0.1:1"]);
    await_text(browser, ".details", "connection_refused \u{d7} ");
    assert_self_contained(browser);

    browser.open(&format!("{PAGE}#table=routes"));
    for (search, routes) in [
        ("127.0.0.1:1", &["dead"][..]),
        ("2001:db8::/32", &["keyed"]),
        ("https://a.b.shop.example/ /livez", &["web"]),
        ("t53.example 8080", &["all"]),
    ] {
        browser.type_into("#search", search);
        await_column(browser, "#routes", "Route", routes);
    }
    browser.texts_when("#tabs a", |tabs| tabs == ["Sites 1", "Routes 1", "Certificates 0"]);
}

fn it_lists_certificates_and_faults_on_a_phone(browser: &Browser) {
    browser.narrow(390);
    await_text(browser, "#notices .bad", "1 certificate has expired.");
    follow(browser, "#notices a", "1 certificate");
    let names = ["old.example", "lost.example", "early.example", "new.example"];
    let rows = await_column(browser, "#certificates", "Certificate", &names);
    assert!(rows[0]["Health"].starts_with("expired "), "{rows:?}");
    assert_eq!(column(&rows, "Health")[1..], ["unusable", "not valid yet", "not issued"]);
    assert_eq!(rows[0]["Expires"], "2001-01-01 00:00:00 UTC");
    assert_eq!(rows[3]["Notes"], "ACME: the proxy's file has no [acme]");
    assert_fits_a_phone(browser, "#certificates", "Health");
    browser.open(&format!("{PAGE}#table=certificates&search=also2001.example"));
    await_column(browser, "#certificates", "Certificate", &["old.example"]);
    browser.open(&format!("{PAGE}#table=certificates&search=www.shop.example"));
    browser
        .rows_when("#certificates", |rows| rows.len() == 1 && rows[0]["Health"].ends_with(" left"));

    follow(browser, "#certificates tbody a", "zz/");
    await_text(browser, ".details", "route \"broken\": rules[0]: \"\u{2026}\" is not a usable");
    browser.rows_when("#listeners", |rows| rows.len() == 6);
    assert_fits_a_phone(browser, "#sites", "Health");
    follow(browser, "#tabs a", "Routes");
    follow(browser, "#routes [aria-expanded][href*=keyed]", "");
    await_column(browser, "#rules", "Matches", &["path is under /keyed, header x-key"]);
    assert_fits_a_phone(browser, "#routes", "Health");
}

fn it_neither_shows_nor_finds_a_secret(site: &Site) {
    let get = |name: &str, value: &str| {
        let mut curl = site.operator.command("curl");
        for parameter in [format!("{name}={value}"), format!("site=zz/{MARKUP}")] {
            curl.args(["--data-urlencode", &parameter]);
        }
        output_of(curl.args(["--silent", "--get", &format!("{PAGE}status.json")]))
    };
    for open in ["", "\tweb", "\tkeyed", "\tbroken"] {
        let json = get("open", &format!("zz/{MARKUP}{open}"));
        assert!(json.contains(r#""details":{"#), "{json}");
        assert!(!json.contains(SECRET) && !json.contains("BEGIN"), "{json}");
    }
    let found: Value = serde_json::from_str(&get("search", SECRET)).unwrap();
    assert_eq!([&found["sites"]["matches"], &found["routes"]["matches"]], [0, 0]);
}
