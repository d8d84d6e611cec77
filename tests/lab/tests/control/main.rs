//! The API, the state folder, health checks and the command line, against a real `tenbind`
//! and real proxies.

mod access;
mod cli;
mod durability;
mod health;
mod on_call;
mod operations;
mod page;
mod proxies;
mod pushes;
mod scrapes;

use std::process::Command;

use serde_json::{Value, json};
use tenbin_api::LabelState;
use tenbin_lab::{
    Chassis, Options, Site, TOKEN, label, listener,
    plan::{Family::V4, LAN, VIPS},
};

/// A chassis with the labels `lab`, which has the lab's VIP, and `other`.
fn start(options: Options) -> (Site, Chassis) {
    let site = Site::new(options);
    let chassis = site.start(&site.settings(1, &[label("lab", 0, 100), label("other", 1, 100)]));
    chassis.wait_until_ready();
    (site, chassis)
}

/// Puts a slice on the first chassis, and waits until it is in service.
fn serve(site: &Site, slice: &Value) {
    site.remote(1).put(slice);
    site.remote(1).label_when("lab", LabelState::Announced);
}

/// An instance with one NAT listener, which leads to a backend's web server.
fn instance(name: &str, vip: u8, port: u16, backend: u8) -> Value {
    let mut web = listener("TCP", port, "nat", [LAN.host(V4, backend)]);
    web["backends"][0]["port"] = 80.into();
    json!({"name": name, "addresses": [VIPS.host(V4, vip)], "listeners": [web]})
}

struct Answer {
    /// 0 if there was none.
    status: u16,
    content_type: String,
    etag: String,
    body: String,
}

impl Answer {
    fn json(&self) -> Value {
        serde_json::from_str(&self.body)
            .unwrap_or_else(|_| panic!("{}: {}", self.status, self.body))
    }

    #[track_caller]
    fn assert_problem(&self, status: u16, words: &[&str]) {
        assert_eq!(
            (self.status, &*self.content_type),
            (status, "application/problem+json"),
            "{}",
            self.body
        );
        let problem = self.json();
        assert_eq!(problem["status"], status);
        let detail = problem["detail"].as_str().unwrap();
        assert!(words.iter().all(|word| detail.contains(word)), "no {words:?} in {detail:?}");
    }
}

/// curl, with no credentials yet. It is not our own client, so it keeps the API honest.
fn curl(site: &Site, method: &str, path: &str) -> Command {
    let mut curl = site.operator.command("curl");
    curl.current_dir(site.lab.folder()).args([
        "--silent",
        "--path-as-is",
        "--max-time",
        "60",
        "--cacert",
        "ca.pem",
    ]);
    curl.args(["--write-out", "\n%{http_code}|%{content_type}|%header{etag}", "--request", method]);
    curl.arg(format!("{}{path}", Site::url(1)));
    curl
}

fn answer(curl: &mut Command) -> Answer {
    let output = String::from_utf8(curl.output().unwrap().stdout).unwrap();
    let (body, trailer) = output.rsplit_once('\n').unwrap();
    let [status, content_type, etag] = trailer.split('|').collect::<Vec<_>>()[..] else {
        panic!("{trailer}")
    };
    Answer {
        status: status.parse().unwrap(),
        content_type: content_type.into(),
        etag: etag.into(),
        body: body.into(),
    }
}

fn authorized(site: &Site, method: &str, path: &str) -> Command {
    let mut curl = curl(site, method, path);
    curl.args(["--oauth2-bearer", TOKEN]);
    curl
}

/// A request to `lab`'s slice with this JSON.
fn write(site: &Site, method: &str, query: &str, body: &Value) -> Command {
    let mut curl = authorized(site, method, &format!("/v1/labels/lab/slice{query}"));
    curl.args(["--json", &body.to_string()]);
    curl
}
