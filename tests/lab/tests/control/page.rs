//! The status page, in Chromium.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tenbin_lab::{
    Browser, Options, listener,
    plan::{Family::V4, LAN, VIP, VIPS},
};

use crate::{serve, start};

const MARKUP: &str = "<img src=x onerror=\"document.title='forged'\"></td><b>&amp;";
const NAMES: &str = "#listeners tr:not(.backend) td:nth-child(2)";

fn instance(name: &str, listener: Value) -> Value {
    json!({"name": name, "addresses": [VIPS.host(V4, VIP)], "listeners": [listener]})
}

#[test]
fn it_shows_health_rates_and_drops_and_searches_ten_thousand_listeners() {
    let (site, mut chassis) = start(Options::new(1, &["nat"]));
    let mut web = listener("TCP", 80, "nat", site.lab.backend_addresses(&[V4]));
    web["healthCheck"] = json!({"protocol": "HTTP", "path": "/health", "intervalMillis": 1000});
    let mut echo = listener("UDP", 7, "nat", [LAN.host(V4, 11)]);
    echo["proxyProtocol"] = "v2".into();
    let others = (10_000..19_998).map(|port| {
        instance(&format!("tenant/{port}"), listener("TCP", port, "gre", [LAN.host(V4, 11)]))
    });
    let all = others.chain([instance(MARKUP, web), instance("Echo", echo)]);
    site.lab.backends[1].set_healthy(false);
    serve(&site, &json!({"label": "lab", "owner": MARKUP, "instances": all.collect::<Value>()}));

    let browser = Browser::start(&chassis.host, site.lab.folder());
    browser.open("http://127.0.0.1:9464/");
    browser.texts_when("#matches", |text| text == ["10,000 found, and the first 100 shown"]);
    browser
        .texts_when("#labels td:nth-child(-n+2)", |t| t == ["lab", "announced", "other", "empty"]);
    browser.type_into("#search", "GRE tenant/1999");
    browser.texts_when(NAMES, |names| names.len() == 8 && names[7] == "tenant/19997");
    browser.type_into("#search", "198.51.100.12");
    browser.texts_when(NAMES, |names| names == [MARKUP]);
    browser.type_into("#search", "proxy");
    browser.texts_when("#listeners td:nth-child(4)", |modes| modes == ["nat with PROXY v2"]);
    browser.type_into("#search", "");
    browser.texts_when(NAMES, |names| names.len() == 100);

    browser.click("#ailing");
    browser.texts_when("#listeners td:nth-child(5)", |health| health == ["1 of 2 up"]);
    browser.click("#listeners button");
    let cells = browser.texts_when(".backend:last-child td", |cells| !cells.is_empty());
    assert!(
        cells[0] == "198.51.100.12:80" && cells[1].contains("503") && cells[4] == "down",
        "{cells:?}"
    );
    let is_untouched = "document.title + document.querySelectorAll('img, b').length";
    assert_eq!(browser.evaluate(is_untouched), "lb01 \u{b7} Tenbin0");
    let origins =
        "[...new Set(performance.getEntriesByType('resource').map(r => new URL(r.name).host))]";
    assert_eq!(browser.evaluate(origins), json!(["127.0.0.1:9464"]));

    browser.click("#ailing");
    browser.type_into("#search", "echo");
    browser.texts_when("#listeners td:nth-child(6)", |rate| rate == ["0"]);
    let socket = site.lab.client.udp_socket(V4);
    browser.texts_when("#listeners td:nth-child(6)", |rate| {
        for port in [7, 9] {
            socket.send_to(b"x", (VIPS.host(V4, VIP), port)).unwrap();
        }
        rate[0].parse().is_ok_and(|rate: f64| rate > 0.0)
    });
    browser.texts_when("#drops td:first-child", |reasons| reasons.contains(&"no_listener".into()));

    chassis.stop(Signal::SIGKILL);
    browser.texts_when("#trouble:not([hidden])", |text| text.concat().contains("does not answer"));
}
