//! A proxy on its own, with Pebble. A name that starts with a row, such as `a4`, is of a kind of
//! fault that ACME clients have had.

mod allowance;
mod orders;
mod renewals;

use std::{
    net::{IpAddr, TcpStream},
    sync::{Arc, Mutex},
};

use rustls::ClientConfig;
use serde_json::{Value, json};
use tenbin_api::secrets::{Secret, crypto};
use tenbin_lab::{Pebble, PebbleOptions, wait_for};

use crate::rig::{Backend, HTTP, HTTPS, Message, Peer, Rig, loopback, rule};

const NAME: &str = "www.shop.example";

/// It may answer in Pebble's place, given a request and what gets Pebble's answer.
type Hook = Arc<dyn Fn(&Message, &dyn Fn() -> Message) -> Message + Send + Sync>;

struct Setup {
    rig: Rig,
    pebble: Pebble,
    /// Stands before Pebble, and is what the proxy knows.
    front: Backend,
    hook: Arc<Mutex<Hook>>,
    backend: Backend,
    client: Arc<ClientConfig>,
}

fn wire(message: &Message) -> Vec<u8> {
    let kept = message
        .headers
        .iter()
        .filter(|(name, _)| !["content-length", "transfer-encoding"].contains(&&**name));
    let lines: String = kept.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    [
        format!("{}\r\n{lines}content-length: {}\r\n\r\n", message.start, message.body.len())
            .as_bytes(),
        &message.body,
    ]
    .concat()
}

fn problem(status: u16, kind: &str, retry_after: Option<u32>) -> Message {
    let body = json!({"type": format!("urn:ietf:params:acme:error:{kind}"), "detail": "not now", "status": status});
    let headers =
        Vec::from_iter(retry_after.map(|seconds| ("retry-after".into(), seconds.to_string())));
    Message { start: format!("HTTP/1.1 {status} X"), headers, body: body.to_string().into() }
}

impl Setup {
    /// `settings` are more for `[acme]`.
    fn new(mut options: PebbleOptions, settings: &str) -> Self {
        let (mut rig, front) = (Rig::new(), Backend::absent());
        options.config["httpPort"] = HTTP.into();
        let pebble =
            Pebble::start((None, loopback().into()), (&rig.path(""), &rig.authority), options);
        pebble.point(&[(NAME, rig.ip.into())]);
        rig.certificate("front", &front.address.ip().to_string());
        let hook: Arc<Mutex<Hook>> = Arc::new(Mutex::new(Arc::new(|_, pass| pass())));
        let (current, address, tls) =
            (hook.clone(), pebble.address, Arc::new(rig.client_config(None)));
        let front =
            front.answering(Some(rig.server_config("front", false)), move |peer, request| {
                let pass = || {
                    let socket = TcpStream::connect(address).unwrap();
                    Rig::shake_hands(socket, &address.ip().to_string(), &tls, |_| {})
                        .unwrap()
                        .ask(wire(request))
                };
                let hook = current.lock().unwrap().clone();
                peer.try_send(wire(&hook(request, &pass))).is_ok()
            });
        let (directory, resolver) = (front.address, pebble.resolver);
        let table = format!(
            "[acme]\ndirectory = 'https://{directory}/dir'\ncontact = 'ops@shop.example'\nca = 'ca.pem'\nresolvers = ['{resolver}']\n{settings}"
        );
        rig.configure("threads = 2", &table);
        rig.write("eab", format!("{}\n", Pebble::EAB_KEY));
        rig.start();
        let client = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .unwrap();
        let mut client = client
            .with_root_certificates(Secret::read(&pebble.root()).unwrap().roots().unwrap())
            .with_no_client_auth();
        client.resumption = rustls::client::Resumption::disabled();
        Self { rig, pebble, front, hook, backend: Backend::named("shop"), client: client.into() }
    }

    fn lasting(seconds: u64) -> Self {
        Self::new(
            PebbleOptions { config: Pebble::lasting(seconds), ..PebbleOptions::default() },
            "",
        )
    }

    fn intercept(
        &self,
        hook: impl Fn(&Message, &dyn Fn() -> Message) -> Message + Send + Sync + 'static,
    ) {
        *self.hook.lock().unwrap() = Arc::new(hook);
    }

    /// With only an HTTPS listener, and a route for these names.
    fn site(&self, name: &str, hostnames: &[&str]) -> Value {
        json!({
            "name": name, "addresses": [self.rig.ip],
            "listeners": [{"name": "https", "port": HTTPS, "protocol": "HTTPS", "acme": true}],
            "routes": [{"name": "web", "hostnames": hostnames, "rules": [rule("/", &self.backend)]}],
        })
    }

    fn serve(&self, hostnames: &[&str]) {
        self.rig.put(json!([self.site("shop/web", hostnames)]));
    }

    fn point(&self, names: &[&str]) {
        self.pebble
            .point(&Vec::from_iter(names.iter().map(|&name| (name, IpAddr::from(self.rig.ip)))));
    }

    /// With the certificate, which Pebble's root must vouch for.
    fn connect(&self, name: &str) -> Result<(Peer, Vec<u8>), String> {
        let (socket, mut leaf) = (TcpStream::connect(self.rig.at(HTTPS)).unwrap(), vec![]);
        let peer = Rig::shake_hands(socket, name, &self.client, |tls| {
            leaf = tls.peer_certificates().unwrap()[0].to_vec()
        });
        peer.map(|peer| (peer, leaf))
    }

    #[track_caller]
    fn await_certificate(&self, name: &str) -> Vec<u8> {
        wait_for("a certificate", || self.connect(name).ok()).1
    }

    #[track_caller]
    fn await_fault(&self, text: &str) -> String {
        scopeguard::defer_on_unwind! { eprintln!("{}", self.rig.status()["faults"]); }
        wait_for(text, || {
            let faults = self.rig.status()["faults"].take();
            faults
                .as_array()?
                .iter()
                .filter_map(|it| it["reason"].as_str())
                .find(|it| it.contains(text))
                .map(Into::into)
        })
    }

    fn calls(&self, part: &str) -> usize {
        self.front.targets().iter().filter(|target| target.contains(part)).count()
    }
}
