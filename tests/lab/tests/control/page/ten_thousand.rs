//! Finding one's way among 10,000 listeners.

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::{Value, json};
use tenbin_lab::{
    Browser, Chassis, Mouse, Options, Site, TableRow, listener,
    plan::{Family::V4, LAN},
    wait_until,
};

use super::{
    MARKUP, PAGE, assert_self_contained, await_column, await_text, column, follow, instance,
    is_above_zero,
};
use crate::{serve, start};

const TABLE: &str = "#listeners";
/// The last by name and by address.
const ECHO: &str = "zz/echo";

/// All are idle, and only the one called [`MARKUP`] has a backend down.
fn ten_thousand() -> (Browser, Chassis, Site) {
    let (site, chassis) = start(Options::new(1, &["nat"]));
    let backend = [LAN.host(V4, 11)];
    let mut web = listener("TCP", 80, "nat", site.lab.backend_addresses(&[V4]));
    web["healthCheck"] = json!({"protocol": "HTTP", "path": "/health", "intervalMillis": 1000});
    let mut echo = listener("UDP", 7, "nat", backend);
    echo["proxyProtocol"] = "v2".into();
    let mut ftp = listener("TCP", 5000, "gre", backend);
    ftp["endPort"] = 5099.into();
    let tenants = (10_000..19_996).map(|port| {
        let vip = format!("192.0.2.{}", 10 + port % 10);
        instance(&format!("tenant/{port}"), &[&vip], listener("TCP", port, "gre", backend))
    });
    let all = tenants.chain([
        instance(MARKUP, &["192.0.2.10"], web),
        instance("zone", &["192.0.2.1"], listener("UDP", 53, "gre", backend)),
        instance("zz/ftp", &["192.0.2.20"], ftp),
        instance(ECHO, &["192.0.2.30"], echo),
    ]);
    site.lab.backends[1].set_healthy(false);
    serve(&site, &json!({"label": "lab", "owner": MARKUP, "instances": all.collect::<Value>()}));
    (Browser::start(&chassis.host, site.lab.folder()), chassis, site)
}

// A lab of this size takes seconds to start, so each serves several cases.
#[test]
fn listeners_are_found_by_search_and_by_link() {
    let (browser, chassis, _site) = ten_thousand();
    addresses_prefixes_and_ports_match_as_what_they_are(&browser);
    await_text(&browser, "#totals div", "Nearest limit15%10,000 of 65,536 listeners");
    the_view_follows_the_address(&browser);
    the_first_releases_link_and_query_still_work(&browser, &chassis);
}

#[test]
fn the_page_stays_usable_while_traffic_changes_it_and_says_when_it_is_stale() {
    let (browser, mut chassis, site) = ten_thousand();
    a_selected_address_outlasts_redraws_and_a_new_order(&browser, &site);
    a_click_counts_though_the_page_is_redrawn_in_the_middle_of_it(&browser);
    columns_sort_over_all_listeners_and_pages_reach_every_one(&browser, &site);
    a_stopped_chassis_shows_in_view_and_in_the_title(&browser, &mut chassis);
}

/// Loads the page anew, and waits for its first rows.
#[track_caller]
fn open(browser: &Browser, view: &str) {
    browser.open("about:blank");
    browser.open(&format!("{PAGE}{view}"));
    browser.rows_when(TABLE, |rows| !rows.is_empty());
}

#[track_caller]
fn await_instances(browser: &Browser, names: &[&str]) {
    await_column(browser, TABLE, "Instance", names);
}

/// Sends [`ECHO`] a datagram, and one to a port with no listener, until the rows are as wanted.
#[track_caller]
fn rows_under_traffic(browser: &Browser, site: &Site, holds: impl Fn(&[TableRow]) -> bool) {
    let socket = site.lab.client.udp_socket(V4);
    browser.rows_when(TABLE, |rows| {
        for port in [7, 9] {
            socket.send_to(b"x", ("192.0.2.30", port)).unwrap();
        }
        holds(rows)
    });
}

/// Waits until another answer has been drawn, running `meanwhile` over and over.
fn await_redraw(browser: &Browser, meanwhile: impl Fn()) {
    let polls =
        "performance.getEntriesByType('resource').filter(r => r.name.includes('.json')).length";
    let count = || browser.evaluate(polls).as_u64().unwrap();
    // The next request is made only when the last answer is drawn.
    let wanted = count() + 2;
    wait_until("a redraw", || {
        meanwhile();
        count() >= wanted
    });
}

fn a_stopped_chassis_shows_in_view_and_in_the_title(browser: &Browser, chassis: &mut Chassis) {
    open(browser, "");
    chassis.process.signal(SIGSTOP);
    let age = || {
        let title = browser.evaluate("document.title");
        title.as_str()?.strip_suffix(" s old \u{b7} lb01 \u{b7} Tenbin")?[4..].parse::<u32>().ok()
    };
    // With these edits no request gets old enough to fail.
    wait_until("the warning", || {
        browser.type_into("#search", "gre");
        browser.evaluate("document.querySelector('#trouble').hidden") == false
    });
    let is_in_view = "(scrollTo(0, 2500), scrollY == 2500) && (box =>
        document.elementFromPoint(box.left + 5, box.top + 5)?.id == 'trouble'
    )(document.querySelector('#trouble').getBoundingClientRect())";
    assert_eq!(browser.evaluate(is_in_view), true);
    await_text(browser, "#trouble", "lb01 does not answer. This page is ");
    // A hidden tab's own timers all but stop.
    browser.evaluate("[...Array(setTimeout(() => {})).keys()].forEach(id => clearInterval(id))");
    let first = age();
    assert!(first.is_some(), "{}", browser.evaluate("document.title"));
    wait_until("the age to grow", || age() != first);

    chassis.process.signal(SIGCONT);
    browser.wait_until("document.querySelector('#trouble').hidden && !/old/.test(document.title)");
    await_text(browser, "#matches", "of 9,998");
    chassis.stop(SIGKILL);
    await_text(browser, "#trouble:not([hidden])", "does not answer");
}

fn columns_sort_over_all_listeners_and_pages_reach_every_one(browser: &Browser, site: &Site) {
    open(browser, "");
    follow(browser, "th a", "Packets/s");
    rows_under_traffic(browser, site, |rows| {
        rows[0]["Instance"] == ECHO && is_above_zero(&rows[0]["Packets/s"])
    });
    browser.rows_when("#drops", |rows| column(rows, "Reason").contains(&"no_listener"));

    let await_ends = |first: &str, last: &str| {
        browser.rows_when(TABLE, |rows| {
            rows.len() == 100 && rows[0]["Instance"] == first && rows[99]["Instance"] == last
        })
    };
    follow(browser, "th a", "Instance");
    await_ends(MARKUP, "tenant/10098");
    follow(browser, ".pager a", "Next");
    await_ends("tenant/10099", "tenant/10198");
    await_text(browser, "#matches", "101\u{2013}200 of 10,000");
    follow(browser, ".pager a", "Last");
    await_ends("tenant/19899", "zz/ftp");
    follow(browser, "th a", "Instance");
    await_ends("zz/ftp", "tenant/19899");
    await_text(browser, "#matches", "1\u{2013}100 of 10,000");
    // By number, in which 192.0.2.1 is before 192.0.2.10, and port 80 before port 10000.
    follow(browser, "th a", "Listener");
    let rows = await_ends("zone", "tenant/10970");
    assert_eq!(rows[1]["Listener"], "TCP 192.0.2.10:80");
    assert_self_contained(browser);
}

fn addresses_prefixes_and_ports_match_as_what_they_are(browser: &Browser) {
    open(browser, "");
    for (search, names) in [
        ("192.0.2.1", &["zone"][..]),
        ("5053", &["zz/ftp"]),
        ("53", &["zone"]),
        ("192.0.2.20/30", &["zz/ftp"]),
        ("198.51.100.12", &[MARKUP]),
        ("192.0.2.13:10053", &["tenant/10053"]),
        ("udp 198.51.100.0/24", &["zone", ECHO]),
        ("GRE \"1999\" 192.0.2.14/31", &["tenant/19994", "tenant/19995"]),
        ("proxy", &[ECHO]),
    ] {
        browser.type_into("#search", search);
        await_instances(browser, names);
    }
    await_column(browser, TABLE, "Mode", &["nat with PROXY v2"]);
    browser.type_into("#search", "192.0.2.14:10053");
    await_text(browser, "#terms", "address 192.0.2.14 with port 10053");
    await_text(browser, TABLE, "No listeners match");
}

fn the_view_follows_the_address(browser: &Browser) {
    open(browser, "#search=zone");
    let search = "document.querySelector('#search').value";
    await_instances(browser, &["zone"]);
    browser.open(&format!("{PAGE}#search=echo"));
    await_instances(browser, &[ECHO]);
    assert_eq!(browser.evaluate(search), "echo");

    // Back undoes a whole search, and not a key of it.
    browser.type_into("#search", "zz/ftp");
    await_instances(browser, &["zz/ftp"]);
    assert_eq!(browser.evaluate("location.hash"), "#search=zz/ftp");
    for (words, name) in [("echo", ECHO), ("zone", "zone")] {
        browser.back();
        await_instances(browser, &[name]);
        assert_eq!(browser.evaluate(search), words);
    }

    browser.open(&format!("{PAGE}#page=-3&sort=nothing&open=%FF&problems=0&unknown"));
    await_text(browser, "#matches", "1\u{2013}100 of 10,000");
    browser.open(&format!("{PAGE}#page=12345"));
    await_text(browser, "#matches", "9,901\u{2013}10,000 of 10,000");
    follow(browser, "#notices a", "1 listener");
    await_instances(browser, &[MARKUP]);
}

fn the_first_releases_link_and_query_still_work(browser: &Browser, chassis: &Chassis) {
    open(browser, "#ailing=1");
    await_column(browser, TABLE, "Backends", &["1 of 2 up"]);
    assert_eq!(browser.evaluate("document.querySelector('[type=checkbox]').checked"), true);
    browser.click("[type=checkbox]");
    await_text(browser, "#matches", "of 10,000");

    let json = chassis.get("/status.json?ailing=true&open=TCP+192.0.2.10:80").unwrap();
    let json: Value = serde_json::from_str(&json).unwrap();
    let kept = ["/status/name", "/matches", "/rows/0/up", "/rows/0/backendCount"];
    assert_eq!(json!(kept.map(|at| json.pointer(at))), json!(["lb01", 1, 1, 2]));
    assert_eq!(json["rows"][0]["backends"][1]["health"], "down");
}

fn a_selected_address_outlasts_redraws_and_a_new_order(browser: &Browser, site: &Site) {
    open(browser, "#sort=-packets");
    // The last of its page, so the first listener to get traffic takes its place.
    let rows = browser.rows_when(TABLE, |rows| rows.len() == 100);
    let address = rows[99]["Listener"].strip_prefix("TCP ").unwrap().split(':').next().unwrap();
    let [left, right] = browser.locate("#listeners tr:last-child:has(td)", address);
    browser.mouse(&[Mouse::MoveTo(right), Mouse::Press, Mouse::MoveTo(left), Mouse::Release]);

    let socket = site.lab.client.udp_socket(V4);
    let send = || _ = socket.send_to(b"x", "192.0.2.30:7").unwrap();
    await_redraw(browser, send);
    assert_eq!(browser.evaluate("String(getSelection())"), address);
    browser.texts_when("tr.gone", |gone| (send(), !gone.is_empty()).1);
    assert_eq!(browser.evaluate("String(getSelection())"), address);
    await_text(browser, "#held:not([hidden])", "Rows stay in place");

    browser.evaluate("getSelection().empty()");
    rows_under_traffic(browser, site, |rows| rows[0]["Instance"] == ECHO);
}

fn a_click_counts_though_the_page_is_redrawn_in_the_middle_of_it(browser: &Browser) {
    open(browser, "#search=zone");
    let place =
        "(toggle => (toggle.scrollIntoView({block: 'center'}), toggle.getBoundingClientRect()))
        (document.querySelector('[aria-expanded]'))";
    let place = browser.evaluate(place);
    browser.mouse(&[
        Mouse::MoveTo(["x", "y"].map(|of| place[of].as_f64().unwrap() + 8.0)),
        Mouse::Press,
    ]);
    await_redraw(browser, || ());
    browser.mouse(&[Mouse::Release]);
    await_text(browser, TABLE, "198.51.100.11:53");
    assert_eq!(browser.evaluate("document.activeElement.ariaExpanded"), "true");
}
