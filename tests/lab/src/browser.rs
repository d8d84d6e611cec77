//! Headless Chromium in one of the lab's hosts, over WebDriver.

use std::{net::IpAddr, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{Host, Process, output_of, wait_for, wait_until};

const PORT: u16 = 9515;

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

    /// Waits until the text of what the selector finds is as wanted.
    #[track_caller]
    pub fn texts_when(&self, selector: &str, holds: impl Fn(&[String]) -> bool) -> Vec<String> {
        let texts =
            format!("[...document.querySelectorAll({})].map(e => e.textContent)", json!(selector));
        wait_for(selector, || {
            serde_json::from_value::<Vec<String>>(self.evaluate(&texts))
                .ok()
                .filter(|all| holds(all))
        })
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
