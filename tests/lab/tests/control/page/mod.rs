//! The status pages, in Chromium.

mod faults;
mod fleet;
mod proxy;
mod ten_thousand;

use serde_json::{Value, json};
use tenbin_lab::{Browser, Chassis, Site, TableRow};

const PAGE: &str = "http://127.0.0.1:9464/";
const MARKUP: &str = "<img src=x onerror=\"document.title='forged'\"></td><b>&amp;";

fn instance(name: &str, addresses: &[&str], listener: Value) -> Value {
    json!({"name": name, "addresses": addresses, "listeners": [listener]})
}

fn browse(site: &Site, chassis: &Chassis) -> Browser {
    let browser = Browser::start(&chassis.host, site.lab.folder());
    browser.open(PAGE);
    browser
}

fn column<'a>(rows: &'a [TableRow], heading: &str) -> Vec<&'a str> {
    rows.iter().filter_map(|row| Some(row.get(heading)?.as_str())).collect()
}

#[track_caller]
fn await_column(browser: &Browser, table: &str, heading: &str, wanted: &[&str]) -> Vec<TableRow> {
    browser.rows_when(table, |rows| column(rows, heading) == wanted)
}

#[track_caller]
fn await_text(browser: &Browser, selector: &str, wanted: &str) {
    browser.texts_when(selector, |texts| texts.iter().any(|text| text.contains(wanted)));
}

/// Clicks the first of what the selector finds that has this text, once there is one.
#[track_caller]
fn follow(browser: &Browser, selector: &str, text: &str) {
    let (selector, text) = (json!(selector), json!(text));
    browser.wait_until(&format!(
        "[...document.querySelectorAll({selector})].filter(e => e.textContent.includes({text}))
            .some(e => (e.click(), true))"
    ));
}

fn is_above_zero(figure: &str) -> bool {
    figure.starts_with(|c: char| c.is_ascii_digit()) && figure != "0"
}

/// No user's text became markup, and nothing came from elsewhere.
#[track_caller]
fn assert_self_contained(browser: &Browser) {
    assert_eq!(browser.evaluate("document.querySelectorAll('img, b').length"), 0);
    let foreign = "performance.getEntriesByType('resource').map(r => r.name)
        .filter(name => !name.startsWith(location.origin))";
    assert_eq!(browser.evaluate(foreign), json!([]));
    let policy = "fetch('.').then(answer => answer.headers.get('content-security-policy'))";
    assert!(browser.evaluate(policy).as_str().unwrap().starts_with("default-src 'none';"));
}

/// In every row of a table, what it is about and its health are on the screen, side by side.
#[track_caller]
fn assert_fits_a_phone(browser: &Browser, table: &str, health: &str) {
    let misfits = format!(
        "(([head, ...rows]) => rows.filter(row => row.cells.length > 1).filter(row => {{
            const health = [...head.cells].findIndex(cell => cell.textContent == '{health}');
            const [a, b] = [0, health].map(n => row.cells[n].getBoundingClientRect());
            return !(a.left >= 0 && a.right <= b.left && b.right <= 390 && b.width > 0 && a.top == b.top);
        }}).map(row => row.textContent))(document.querySelector('{table}').rows)"
    );
    assert_eq!(browser.evaluate(&misfits), json!([]));
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 390);
}
