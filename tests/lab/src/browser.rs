//! Headless Chromium in one of the lab's hosts, over WebDriver.

use std::{collections::BTreeMap, net::IpAddr, path::Path, process::Command};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Host, Process, output_of, wait_for, wait_until};

const PORT: u16 = 9515;

/// A table's row: each cell's text by the heading above it.
pub type TableRow = BTreeMap<String, String>;

/// A step of the mouse. Places are pixels from the window's top left.
pub enum Mouse {
    MoveTo([f64; 2]),
    Press,
    Release,
}

pub struct Browser {
    host: Host,
    /// Every request's address starts with this.
    url: String,
    _driver: Process,
}

impl Browser {
    pub fn start(host: &Host, folder: &Path) -> Self {
        Self::launch(host, folder, &[])
    }

    /// It trusts these roots as it would a public authority's, and takes `name` for this address.
    pub fn trusting(
        host: &Host,
        folder: &Path,
        roots: &[&Path],
        (name, address): (&str, IpAddr),
    ) -> Self {
        let database = folder.join(".pki/nssdb");
        std::fs::create_dir_all(&database).expect("a folder");
        let certutil = || {
            let mut certutil = Command::new("certutil");
            certutil.arg("-d").arg(format!("sql:{}", database.display()));
            certutil
        };
        output_of(certutil().args(["-N", "--empty-password"]));
        for root in roots {
            output_of(certutil().args(["-A", "-t", "C,,", "-n"]).arg(root).arg("-i").arg(root));
        }
        Self::launch(host, folder, &[&format!("host-resolver-rules=MAP {name} {address}")])
    }

    fn launch(host: &Host, folder: &Path, more_flags: &[&str]) -> Self {
        // Its own PID namespace, so that all of Chromium's processes end with the driver.
        let mut driver = host.command("unshare");
        driver.args(["--pid", "--kill-child", "--mount-proc", "chromedriver"]);
        driver.arg(format!("--port={PORT}")).env("HOME", folder).env("TMPDIR", folder);
        let _driver = Process::start(&mut driver, &folder.join("chromedriver.log"));
        wait_until("chromedriver", || host.listens_on(PORT));

        let url = format!("http://127.0.0.1:{PORT}/session");
        let mut browser = Self { host: host.clone(), url, _driver };
        // The lab runs as root, and as root Chromium has no sandbox.
        let flags = [
            "headless",
            "no-sandbox",
            "disable-gpu",
            "disable-dev-shm-usage",
            "window-size=1400,1000",
        ];
        let wishes = json!({"goog:chromeOptions": {"args": ([&flags, more_flags].concat())}});
        let session = browser.post("", &json!({"capabilities": {"alwaysMatch": wishes}}));
        browser.url += &format!("/{}", session["sessionId"].as_str().expect("a session"));
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Value {
        let mut curl = self.host.command("curl");
        curl.args(["--silent", "--fail-with-body", "--json", &body.to_string()]);
        let answer = output_of(curl.arg(format!("{}{path}", self.url)));
        serde_json::from_str::<Value>(&answer).expect("JSON")["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.post("/url", &json!({"url": url}));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    pub fn back(&self) {
        self.post("/back", &json!({}));
    }

    /// Waits until what the expression gives is as wanted. A failure shows what it gave last.
    #[track_caller]
    fn value_when<T: DeserializeOwned>(&self, expression: &str, holds: impl Fn(&T) -> bool) -> T {
        let mut last = scopeguard::guard_on_unwind(Value::Null, |last| eprintln!("last: {last}"));
        wait_for(expression, || {
            *last = self.evaluate(expression);
            T::deserialize(&*last).ok().filter(&holds)
        })
    }

    #[track_caller]
    pub fn wait_until(&self, expression: &str) {
        self.value_when(expression, |&holds: &bool| holds);
    }

    /// Waits until the text of what the selector finds is as wanted.
    #[track_caller]
    pub fn texts_when(&self, selector: &str, holds: impl Fn(&[String]) -> bool) -> Vec<String> {
        let texts =
            format!("[...document.querySelectorAll({})].map(e => e.textContent)", json!(selector));
        self.value_when(&texts, |all: &Vec<_>| holds(all))
    }

    /// The same for a table's rows, but for those that span its columns.
    #[track_caller]
    pub fn rows_when(&self, table: &str, holds: impl Fn(&[TableRow]) -> bool) -> Vec<TableRow> {
        let rows = format!(
            "(([head, ...rows]) => head && rows.filter(row => row.cells.length > 1).map(row =>
                Object.fromEntries([...row.cells].map((cell, n) =>
                    [head.cells[n].textContent, cell.textContent]))
            ))(document.querySelector({})?.rows ?? [])",
            json!(table)
        );
        self.value_when(&rows, |all: &Vec<_>| holds(all))
    }

    /// Scrolls to the first place that has this text, and gives the middles of its left and right edges.
    #[track_caller]
    pub fn locate(&self, selector: &str, text: &str) -> [[f64; 2]; 2] {
        let edges = format!(
            "((root, text) => {{
                const [nodes, range] = [document.createNodeIterator(root, NodeFilter.SHOW_TEXT), new Range()];
                for (let node; (node = nodes.nextNode()); ) {{
                    const at = node.data.indexOf(text);
                    if (at < 0) continue;
                    node.parentElement.scrollIntoView({{ block: 'center' }});
                    range.setStart(node, at);
                    range.setEnd(node, at + text.length);
                    const {{ left, right, top, bottom }} = range.getBoundingClientRect();
                    return [left + 1, right - 1].map(x => [x, (top + bottom) / 2]);
                }}
            }})(document.querySelector({}) ?? document.head, {})",
            json!(selector),
            json!(text)
        );
        self.value_when(&edges, |_| true)
    }

    /// A button that is pressed stays so until a later call releases it.
    pub fn mouse(&self, steps: &[Mouse]) {
        let actions = Value::from_iter(steps.iter().map(|step| match step {
            Mouse::MoveTo([x, y]) => json!({"type": "pointerMove", "x": x, "y": y}),
            Mouse::Press => json!({"type": "pointerDown", "button": 0}),
            Mouse::Release => json!({"type": "pointerUp", "button": 0}),
        }));
        let mouse = json!({"type": "pointer", "id": "mouse", "actions": actions});
        self.post("/actions", &json!({"actions": [mouse]}));
    }

    /// As a phone of this width shows it.
    pub fn narrow(&self, width: u32) {
        let params = json!({"width": width, "height": 640, "deviceScaleFactor": 2, "mobile": true});
        self.post(
            "/goog/cdp/execute",
            &json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}),
        );
    }

    /// In one step, since the page may replace the element at any moment.
    pub fn click(&self, selector: &str) {
        self.evaluate(&format!("document.querySelector({}).click()", json!(selector)));
    }

    /// Types over the field's text.
    pub fn type_into(&self, selector: &str, text: &str) {
        const SELECT_ALL_AND_DELETE: &str = "\u{e009}a\u{e000}\u{e003}";
        let found = self.post("/element", &json!({"using": "css selector", "value": selector}));
        let id = found.as_object().and_then(|found| found.values().next()?.as_str());
        let keys = json!({"text": format!("{SELECT_ALL_AND_DELETE}{text}")});
        self.post(&format!("/element/{}/value", id.expect("an element")), &keys);
    }
}
