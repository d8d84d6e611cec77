//! A chassis with a peer and several labels.

use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal::SIGKILL;
use serde_json::json;
use tenbin_lab::{
    Options, Site, label, listener, output_of,
    plan::{FAMILIES, LAN},
};

use super::{await_column, await_text, browse, column, follow, instance};

#[test]
fn it_shows_each_label_drains_the_certificate_and_a_peer_that_dies() {
    let site = Site::new(Options { backends: 0, ..Options::new(1, &[]) });
    // One name starts with the other, so only a whole match tells them apart.
    let labels = [("edge", "192.0.2.10", "2001:db8::a"), ("edge2", "192.0.2.42", "2001:db8::2a")];
    let [chassis, mut peer] = [(1, 2), (2, 1)].map(|(number, peer)| {
        let held =
            [0, 1].map(|half| label(labels[usize::from(half)].0, half, 100 * u16::from(peer)));
        let mut settings = site.settings(number, &held);
        settings.extra += &format!("[sync]\npeers = ['{}']\nca = '../ca.pem'\n", Site::url(peer));
        site.start(&settings)
    });
    for (name, v4, v6) in labels {
        let web = listener("TCP", 80, "gre", FAMILIES.map(|family| LAN.host(family, 11)));
        let slice = json!({"label": name, "instances": [instance("web", &[v4, v6], web)]});
        for number in [1, 2] {
            site.remote(number).put(&slice);
        }
    }

    let browser = browse(&site, &chassis);
    let rows = await_column(&browser, "#peers", "State", &["in sync"]);
    assert_eq!(rows[0]["Peer"], "lb02");
    let rows = await_column(&browser, "#labels", "State", &["announced"; 2]);
    assert_eq!(column(&rows, "Preference"), ["200"; 2]);
    await_column(&browser, "#listeners", "Label", &["edge", "edge2", "edge", "edge2"]);
    browser.texts_when("#notices :is(.bad, .wary)", <[_]>::is_empty);

    browser.click("#labels a[href$=edge]");
    let own = ["TCP 192.0.2.10:80", "TCP [2001:db8::a]:80"];
    await_column(&browser, "#listeners", "Listener", &own);
    follow(&browser, ".chip a", "Remove");
    browser.type_into("#search", "2001:db8::20/123");
    await_column(&browser, "#listeners", "Listener", &["TCP [2001:db8::2a]:80"]);

    output_of(site.tenbin(&[1, 2]).args(["drain", "--backend", "198.51.100.11"]));
    await_text(&browser, "#notices .wary", "Drained from every listener: 198.51.100.11 since 20");
    follow(&browser, "#notices a", "198.51.100.11");
    await_column(&browser, "#listeners", "Backends", &["2 unchecked, 1 drained"; 4]);
    follow(&browser, "#listeners a[href*=open]", "");
    await_column(&browser, "#backends", "Takes new flows", &["no, drained", "yes"]);

    // The longest of everything still leaves a laptop its figures.
    let mut range = listener("TCP", 30_000, "gre", [LAN.host(FAMILIES[0], 11)]);
    range["endPort"] = 30_999.into();
    let long = instance(&"a-long-name".repeat(6), &["2001:db8::1f"], range);
    [1, 2]
        .into_iter()
        .for_each(|it| drop(site.remote(it).patch("edge", &json!({"upsert": [long]})).unwrap()));
    browser.type_into("#search", "drained 30000");
    await_column(&browser, "#listeners", "Backends", &["1 unchecked, 1 drained, no new flows"]);
    browser.narrow(1150);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 1150);

    let (stem, now, day) =
        (site.folder_of(1).join("api"), SystemTime::now(), Duration::from_secs(86_400));
    site.authority.issue_for(&stem, Site::address(1), now - 80 * day..now + 2 * day);
    await_text(&browser, "#notices .wary", "The API's certificate expires in 1 d");
    site.authority.issue(&stem, "elsewhere.example");
    await_text(&browser, "#notices .wary", "The API keeps its old certificate");
    let exposed = chassis.get("/status.json").unwrap();
    assert!(!exposed.contains("token") && !exposed.contains("api.pem"), "{exposed}");

    peer.stop(SIGKILL);
    await_text(&browser, "#notices .wary", "Peer lb02: not in sync");
    await_text(&browser, "#notices .wary", "Labels edge, edge2: no ready spare");
    site.remote(1).drain(true).unwrap();
    await_column(&browser, "#labels", "State", &["draining"; 2]);
    await_text(&browser, "#notices .wary", "Labels edge, edge2: draining");
}
