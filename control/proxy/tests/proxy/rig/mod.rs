//! One proxy, on a loopback address of its own so that tests can use the same ports.

mod backend;
pub(crate) mod http2;
mod peer;
mod tls;

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::Command,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tenbin_lab::{Authority, Metrics, Process, wait_for, wait_until};

pub(crate) use self::{
    backend::Backend,
    peer::{Message, Peer},
};

pub(crate) const HTTP: u16 = 8080;
pub(crate) const HTTPS: u16 = 8443;
/// It takes PROXY headers from 127.0.0.1.
pub(crate) const PROXIED: u16 = 7080;
const METRICS: u16 = 9465;

pub(crate) struct Rig {
    pub(crate) process: Option<Process>,
    pub(crate) ip: Ipv4Addr,
    pub(crate) authority: Authority,
    folder: TempDir,
}

/// One that no other test has.
pub(crate) fn loopback() -> Ipv4Addr {
    static NEXT: AtomicU32 = AtomicU32::new(2);
    let run = 1 + std::process::id() % 16_000;
    Ipv4Addr::from_bits(127 << 24 | run << 10 | NEXT.fetch_add(1, Relaxed))
}

pub(crate) fn rule(prefix: &str, backend: &Backend) -> Value {
    json!({"matches": [{"path": {"value": prefix}}], "backends": [backend.reference()]})
}

/// With one route, on a plain listener for any host.
pub(crate) fn site(rules: Value) -> Value {
    json!({
        "name": "shop",
        "listeners": [{"name": "http", "port": HTTP, "protocol": "HTTP"}],
        "routes": [{"name": "web", "rules": rules}],
    })
}

impl Rig {
    /// Not yet started. With one thread, every request sees the same pool.
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let authority = Authority::new(&folder.path().join("ca.pem"));
        let rig = Self { process: None, ip: loopback(), authority, folder };
        rig.configure("threads = 1", "");
        rig
    }

    pub(crate) fn serving(sites: Value) -> Self {
        Self::new().started(sites)
    }

    pub(crate) fn started(mut self, sites: Value) -> Self {
        self.start();
        self.put(sites);
        self
    }

    /// All to one backend.
    pub(crate) fn before(backend: &Backend) -> Self {
        Self::serving(json!([site(json!([rule("/", backend)]))]))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, text: impl ToString) {
        fs::write(self.path(name), text.to_string()).unwrap();
    }

    /// With more `keys` at the top, and more `tables` at the end.
    pub(crate) fn configure(&self, keys: &str, tables: &str) {
        let ip = self.ip;
        let text = format!(
            r#"name = "px01"
            state_dir = "state"
            access_log = "access.log"
            {keys}
            [metrics]
            listen = "{ip}:{METRICS}"
            [[listen]]
            address = "{ip}:{HTTP}"
            [[listen]]
            address = "{ip}:{HTTPS}"
            [[listen]]
            address = "{ip}:{PROXIED}"
            proxy_protocol_from = ["127.0.0.1"]
            {tables}"#
        );
        self.write("proxy.toml", text);
    }

    /// It dies with the test's thread.
    pub(crate) fn command(&self, wrapper: &[&str]) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).args(wrapper).arg(env!("CARGO_BIN_EXE_tenbin-proxy"));
        command.arg("--config").arg(self.path("proxy.toml"));
        command
    }

    pub(crate) fn start(&mut self) {
        self.start_under(&[]);
    }

    pub(crate) fn start_under(&mut self, wrapper: &[&str]) {
        self.process = None;
        let mut process = Process::start(&mut self.command(wrapper), &self.path("log"));
        wait_until("the proxy to listen", || {
            assert_eq!(process.exit_status(), None);
            process.log().contains("listening on")
        });
        self.process = Some(process);
    }

    pub(crate) fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    /// Whether it was applied.
    pub(crate) fn reload(&self) -> bool {
        let counts = || self.metrics().values("proxy_reloads_total", &[]);
        let before = counts();
        self.process().signal(Signal::SIGHUP);
        wait_for("a reload", || Some(counts()).filter(|now| *now != before))[0] > before[0]
    }

    pub(crate) fn at(&self, port: u16) -> SocketAddr {
        (self.ip, port).into()
    }

    pub(crate) fn connect(&self) -> Peer {
        Peer::connect(self.at(HTTP))
    }

    /// On a connection of its own.
    pub(crate) fn get(&self, target: &str) -> Message {
        self.connect().get("shop.example", target)
    }

    pub(crate) fn ask(&self, request: impl AsRef<[u8]>) -> Message {
        self.connect().ask(request)
    }

    /// `start` is a method and a target, and perhaps after them some header lines.
    pub(crate) fn api(&self, start: &str, body: &Value) -> Message {
        let ((start, headers), body) =
            (start.split_once('\n').unwrap_or((start, "")), body.to_string());
        let socket = std::os::unix::net::UnixStream::connect(self.path("state/api.sock")).unwrap();
        let head =
            format!("{start} HTTP/1.1\r\nhost: api\r\ncontent-type: application/json\r\n{headers}");
        Peer::over(socket).ask(format!("{head}content-length: {}\r\n\r\n{body}", body.len()))
    }

    #[track_caller]
    pub(crate) fn put(&self, sites: Value) {
        let answer = self.api("PUT /v1/sites", &json!({"sites": sites}));
        assert_eq!(answer.status(), 200, "{}", answer.text());
    }

    pub(crate) fn status(&self) -> Value {
        self.api("GET /v1/status", &Value::Null).json()
    }

    pub(crate) fn health(&self) -> u16 {
        Peer::connect(self.at(METRICS)).get("proxy", "/healthz").status()
    }

    pub(crate) fn metrics(&self) -> Metrics {
        Metrics(Peer::connect(self.at(METRICS)).get("proxy", "/metrics").text())
    }

    /// Of `tenbin_proxy_{name}`; zero if there is no such series yet.
    pub(crate) fn count(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.metrics().values(&format!("proxy_{name}"), labels).iter().sum()
    }

    /// Waits for the access log's line that has this value.
    pub(crate) fn logged(&self, field: &str, value: &str) -> Value {
        wait_for("a line in the access log", || {
            let text = self.read("access.log");
            let mut lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            lines.find_map(|line| {
                Some(serde_json::from_str::<Value>(line).unwrap()).filter(|l| l[field] == value)
            })
        })
    }
}
