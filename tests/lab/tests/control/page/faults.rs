//! Listeners whose backends are down, unprobed, absent or very many.

use std::net::IpAddr;

use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};
use tenbin_lab::{
    Browser, Chassis, Options, listener,
    plan::{FAMILIES, Family::V4, LAN, NOWHERE},
};

use super::{
    MARKUP, PAGE, assert_fits_a_phone, assert_self_contained, await_column, await_text, browse,
    column, follow, instance,
};
use crate::{serve, start};

const LONG_BACKEND: &str = "2001:db8:dddd:eeee:ffff:aaaa:bbbb:cccc";

fn checked(port: u16, backends: Vec<IpAddr>, check: Value) -> Value {
    let mut listener = listener("TCP", port, "nat", backends);
    listener["healthCheck"] = check;
    listener
}

#[test]
fn listeners_of_each_kind_and_family_show_their_health_and_their_backends() {
    let (site, chassis) = start(Options::new(1, &["nat"]));
    let check = |when_all_down| json!({"protocol": "HTTP", "port": 80, "path": "/health?token=hunter2", "whenAllDown": when_all_down});
    let sick = vec![site.lab.backends[1].address(V4)];
    let many = (1..=4095).map(|n| format!("2001:db8:d::{n:x}")).chain([LONG_BACKEND.into()]);
    let many = listener("TCP", 65_000, "gre", many.map(|address| address.parse().unwrap()));
    let mut idle = listener("TCP", 83, "nat", [LAN.host(V4, 11)]);
    idle["backends"][0]["weight"] = 0.into();
    let both = ["192.0.2.10", "2001:db8::a"];
    let instances = [
        instance(
            MARKUP,
            &both,
            checked(80, site.lab.backend_addresses(&FAMILIES), check("useAll")),
        ),
        instance("used", &both[..1], checked(81, sick.clone(), check("useAll"))),
        instance("refusing", &both[..1], checked(82, sick, check("refuse"))),
        instance("weightless", &both, idle),
        instance(&"many".repeat(100), &both[1..], many),
    ];
    site.lab.backends[1].set_healthy(false);
    serve(&site, &json!({"label": "lab", "instances": instances}));

    let browser = browse(&site, &chassis);
    the_worst_listeners_come_first_and_each_says_what_is_wrong(&browser, &chassis);
    backends_have_their_own_headings_and_pages(&browser);
    a_phone_shows_each_address_beside_its_health(&browser);
}

fn expand(browser: &Browser, listener: &str) {
    browser.type_into("#search", listener);
    await_column(browser, "#listeners", "Listener", &[listener]);
    browser.click("[aria-expanded]");
}

fn the_worst_listeners_come_first_and_each_says_what_is_wrong(
    browser: &Browser,
    chassis: &Chassis,
) {
    let wanted = [
        ("TCP 192.0.2.10:81", "0 of 1 up, still used"),
        ("TCP 192.0.2.10:82", "0 of 1 up, no new flows"),
        ("TCP [2001:db8::a]:83", "no backends"),
        ("TCP 192.0.2.10:83", "1 unchecked, no new flows"),
        ("TCP 192.0.2.10:80", "1 of 2 up"),
        ("TCP [2001:db8::a]:80", "1 of 2 up"),
        ("TCP [2001:db8::a]:65000", "4,096 unchecked"),
    ];
    let rows = await_column(browser, "#listeners", "Backends", &wanted.map(|row| row.1));
    assert_eq!(column(&rows, "Listener"), wanted.map(|row| row.0));
    await_text(browser, "#notices .bad", "2 listeners have every backend down.");
    await_text(browser, "#notices .bad", "1 listener has no backends.");
    await_text(browser, "#totals div", "4,103 of 400,000 backends");
    browser.wait_until("/^\\d problems \u{b7} lb01/.test(document.title)");
    browser.click("#problems");
    await_text(browser, "#matches", "6 found");

    expand(browser, "TCP [2001:db8::a]:83");
    await_text(browser, "#backends", "No backend serves this IPv6 VIP");
    assert_self_contained(browser);
    let json = chassis.get("/status.json?open=TCP+192.0.2.10:80").unwrap();
    assert!(json.contains("intervalMillis") && !json.contains("hunter2"), "{json}");
}

fn backends_have_their_own_headings_and_pages(browser: &Browser) {
    browser.open(&format!("{PAGE}#"));
    expand(browser, "TCP [2001:db8::a]:80");
    let rows = await_column(browser, "#backends", "Health", &["down", "up"]);
    assert_eq!(column(&rows, "Backend"), ["[2001:db8:100::c]:80", "[2001:db8:100::b]:80"]);
    assert_eq!(column(&rows, "Takes new flows"), ["no", "yes"]);
    assert!(rows[0]["Last probe"].contains("503") && rows[0]["Weight"] == "1", "{rows:?}");

    expand(browser, "TCP [2001:db8::a]:65000");
    await_text(browser, ".details .pager", "1\u{2013}25 of 4,096");
    follow(browser, ".details .pager a", "Last");
    let last = format!("[{LONG_BACKEND}]:65000");
    browser.rows_when("#backends", |rows| rows.len() == 21 && rows[20]["Backend"] == last);
    // The one that is searched for comes first, however it is spelt.
    browser.type_into("#search", "2001:0DB8:D:0::0800");
    browser.rows_when("#backends", |rows| rows[0]["Backend"] == "[2001:db8:d::800]:65000");
    browser.texts_when(".match", |rows| rows.len() == 1);
}

fn a_phone_shows_each_address_beside_its_health(browser: &Browser) {
    browser.open(&format!("{PAGE}#"));
    browser.narrow(390);
    browser.rows_when("#listeners", |rows| rows.len() == 7);
    assert_fits_a_phone(browser, "#listeners", "Backends");
    assert_fits_a_phone(browser, "#labels", "State");
    browser.type_into("#search", LONG_BACKEND);
    await_text(browser, "#matches", "1 found");
    browser.click("[aria-expanded]");
    await_text(browser, ".match", LONG_BACKEND);
    assert_fits_a_phone(browser, "#backends", "Health");
}

#[test]
fn after_a_restart_backends_are_not_probed_yet_and_the_uptime_is_in_seconds() {
    let (site, mut chassis) = start(Options { backends: 0, ..Options::new(1, &[]) });
    // Nothing answers there, so each first probe outlasts the test.
    let backends = Vec::from_iter((1..=4).map(|number| NOWHERE.host(V4, number)));
    let web = checked(80, backends, json!({"intervalMillis": 600_000, "timeoutMillis": 600_000}));
    let instances = [instance("web", &["192.0.2.10"], web)];
    site.remote(1).put(&json!({"label": "lab", "instances": instances}));
    let browser = browse(&site, &chassis);
    await_text(&browser, "#name", "lb01");
    chassis.stop(SIGKILL);
    await_text(&browser, "#trouble:not([hidden])", "does not answer");
    chassis.start_again();

    browser.wait_until("document.querySelector('#trouble').hidden");
    await_column(&browser, "#listeners", "Backends", &["4 not probed yet"]);
    assert_eq!(browser.evaluate("document.querySelectorAll('#listeners .bad').length"), 0);
    browser.wait_until("/up for \\d+ (s|min)/.test(document.querySelector('#about').textContent)");
    await_text(&browser, "#notices .quiet", "1 listener has backends that are not probed yet.");
    await_text(&browser, "#notices .quiet", " ago. Counters are from then.");
}
