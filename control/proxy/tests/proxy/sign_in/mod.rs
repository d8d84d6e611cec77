//! Sign-in. A name that starts with a row, such as `i4`, is of a kind of fault that proxies have had.

mod backends;
mod flow;
mod issuer;
mod issuers;
mod policies;
mod sessions;
mod tokens;

use serde_json::{Value, json};

use self::issuer::{Issuer, SECRET, merged};
use crate::rig::{Backend, Message, Rig};

const HOST: &str = "wiki.shop.example";
const ORIGIN: &str = "https://wiki.shop.example";

/// A proxy with one route behind sign-in, for the domain `shop.example`.
struct Setup {
    rig: Rig,
    issuer: Issuer,
    backend: Backend,
    site: Value,
}

fn user(email: &str) -> Value {
    json!({"sub": format!("id of {email}"), "email": email, "email_verified": true})
}

impl Setup {
    fn new() -> Self {
        let (rig, backend) = (Rig::new(), Backend::named("wiki"));
        let (issuer, listeners) = (Issuer::start(&rig), [rig.https("https", "*.shop.example")]);
        let identity = json!({
            "issuer": issuer.url, "clientId": "wiki", "clientSecret": SECRET, "ca": rig.read("ca.pem"),
            "allow": {"domains": ["shop.example"]},
        });
        let route = json!({"name": "wiki", "rules": [{"backends": [backend.reference()]}], "identity": identity});
        let site = json!({"name": "shop/wiki", "listeners": listeners, "routes": [route]});
        Self { rig: rig.started(json!([site])), issuer, backend, site }
    }

    /// The route's policy, with some changes.
    fn identity(&self, changes: Value) -> Value {
        merged(self.site["routes"][0]["identity"].clone(), &changes)
    }

    fn change(&mut self, edit: impl FnOnce(&mut Value)) {
        edit(&mut self.site);
        self.rig.put(json!([self.site]));
    }

    fn set_identity(&mut self, changes: Value) {
        let identity = self.identity(changes);
        self.change(|site| site["routes"][0]["identity"] = identity);
    }

    /// The answer to the callback.
    fn sign_in(&self, browser: &mut Browser, claims: &Value) -> Message {
        let to = browser.open(&self.rig, "/").header("location");
        browser.open(&self.rig, &self.issuer.authorize(&to, claims))
    }

    #[track_caller]
    fn browser_of(&self, claims: &Value) -> Browser {
        let mut browser = Browser::default();
        let callback = self.sign_in(&mut browser, claims);
        assert_eq!(callback.status(), 302, "{}", callback.text());
        browser
    }

    fn with_token(&self, claims: &Value) -> Message {
        let token = self.issuer.state().token(claims);
        Browser::default().send(&self.rig, "GET /", &format!("Authorization: bearer {token}\r\n"))
    }
}

/// It keeps cookies, in their order, and follows no redirect.
#[derive(Clone, Default)]
struct Browser {
    cookies: Vec<(String, String)>,
    /// In place of [`HOST`].
    host: Option<&'static str>,
}

impl Browser {
    fn cookie_line(&self) -> String {
        let pairs: Vec<_> =
            self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        if pairs.is_empty() { String::new() } else { format!("Cookie: {}\r\n", pairs.join("; ")) }
    }

    fn keep(&mut self, answer: &Message) {
        for line in answer.all("set-cookie") {
            assert!(line.len() <= 4096, "a cookie of {} bytes", line.len());
            let (name, value) = line.split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.retain(|(other, _)| other != name);
            self.cookies
                .extend((!line.contains("Max-Age=0;")).then(|| (name.into(), value.into())));
        }
    }

    /// `start` is a method and a target.
    fn send(&mut self, rig: &Rig, start: &str, headers: &str) -> Message {
        let (host, cookies) = (self.host.unwrap_or(HOST), self.cookie_line());
        let answer = rig
            .connect_tls(host)
            .unwrap()
            .ask(format!("{start} HTTP/1.1\r\nHost: {host}\r\n{cookies}{headers}\r\n"));
        self.keep(&answer);
        answer
    }

    fn open(&mut self, rig: &Rig, target: &str) -> Message {
        self.send(
            rig,
            &format!("GET {target}"),
            "Accept: text/html\r\nSec-Fetch-Mode: navigate\r\n",
        )
    }

    /// As a page's script would.
    fn fetch(&mut self, rig: &Rig, target: &str) -> String {
        verdict(&self.send(rig, &format!("GET {target}"), ""))
    }
}

/// The status, and the proxy's reason if it has one.
fn verdict(answer: &Message) -> String {
    let status = answer.header("proxy-status");
    status
        .split('"')
        .nth(1)
        .map_or(answer.target().into(), |why| format!("{} {why}", answer.target()))
}

/// Another proxy, with the same files of TLS.
fn second_proxy(first: &Rig, site: &Value) -> Rig {
    let rig = Rig::new();
    rig.write("ca.pem", first.read("ca.pem"));
    rig.started(json!([site]))
}
