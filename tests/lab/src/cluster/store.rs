//! The tenant of `conf/kubernetes/examples/https.yaml`, as its clients see it.

use std::{
    fs::File,
    io::{self, Read},
    net::{IpAddr, TcpStream},
    process::{Child, Command, Stdio},
    sync::Arc,
};

use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::json;
use tenbin_api::secrets::{Secret, crypto};

use super::{
    Cluster, Platform, ZONE,
    manifests::{route, service},
};
use crate::{
    BIG_FILE, Lab, PATIENCE, alongside, output_of,
    plan::{CLIENT, CLIENTS, Family},
    servers::WEBSOCKET_PORT,
    wait_until,
};

/// Requests on one connection, under load.
pub(super) const BATCH: usize = 10;

/// Besides the example, a route leads `/chat` to a WebSocket server.
pub struct Store {
    pub name: String,
    pub vip: IpAddr,
}

pub struct WebSocket(tungstenite::WebSocket<StreamOwned<ClientConnection, TcpStream>>);

/// curl waits for its reader, so this is under way until it is finished.
pub struct Download {
    curl: Child,
    copy: File,
}

impl Store {
    /// Returns once its name resolves, to the VIP that the router leads to a chassis.
    pub fn open(platform: &Platform) -> Self {
        let name = format!("store.default.{ZONE}");
        Self::issue_certificate(platform, &name);
        platform.fleet.lab().backends[0].start_websocket_echo();
        let [chat, mut servers] = service("chat", &[11]);
        servers["ports"][0]["port"] = WEBSOCKET_PORT.into();
        let parent = json!({"name": "store", "sectionName": "https"});
        let mut to_chat = route("HTTP", "chat", parent, json!([{"name": "chat", "port": 7}]));
        to_chat["spec"]["rules"][0]["matches"] = json!([{"path": {"value": "/chat"}}]);
        platform.apply(service("store", &[11, 12, 13]).into_iter().chain([chat, servers, to_chat]));
        platform.cluster.apply(Cluster::example("https"));
        for route in ["httproute store", "httproute store-to-https"] {
            platform.expect(
                route,
                "/parents/0",
                &["Accepted=True/Accepted", "ResolvedRefs=True/ResolvedRefs"],
            );
        }
        platform.vips("store");
        let vip = platform.cluster.await_addresses("store.default", 1)[0];
        wait_until("the router to have a route", || !platform.fleet.next_hops(vip).is_empty());
        Self { name, vip }
    }

    /// Writes `store.pem` and `store.key`, and puts them in the Secret.
    pub fn issue_certificate(platform: &Platform, name: &str) {
        platform.fleet.site.authority.issue(&platform.fleet.site.path("store"), name);
        let secret =
            "create secret tls store --cert=store.pem --key=store.key --dry-run=client -o json";
        platform.cluster.apply(platform.cluster.run(secret));
    }

    /// On the client, for a path under its name.
    pub fn curl(&self, lab: &Lab, scheme: &str, path: &str) -> Command {
        let (Self { name, vip }, mut curl) = (self, lab.client.command("curl"));
        curl.args(["--silent", "--show-error", "--fail", "--max-time", "120", "--cacert"]);
        curl.arg(lab.folder().join("ca.pem"));
        curl.args(
            [80, 443].iter().flat_map(|port| ["--resolve".into(), format!("{name}:{port}:{vip}")]),
        );
        curl.arg(format!("{scheme}://{name}{path}"));
        curl
    }

    /// Whom a backend takes for the client.
    pub fn client_seen(&self, lab: &Lab) -> String {
        output_of(&mut self.curl(lab, "https", "/client"))
    }

    /// Sends requests in both versions for as long as `work` lasts, and returns how many. It panics
    /// unless each is answered with the client's address.
    pub fn under_load(&self, lab: &Lab, work: impl FnOnce()) -> usize {
        let client = CLIENTS.host(Family::V4, CLIENT).to_string();
        let load = |goes_on: &(dyn Fn() -> bool + Sync)| {
            let versions = ["--http1.1", "--http2"].iter().cycle().take_while(|_| goes_on());
            let ask = |version| {
                let mut curl = self.curl(lab, "https", &format!("/client?[1-{BATCH}]"));
                let answers = output_of(curl.args([version, &"--fail-early"]));
                assert!(answers.lines().eq([&client; BATCH]), "{answers}");
                BATCH
            };
            versions.map(ask).sum()
        };
        alongside(load, work).0
    }

    pub fn open_websocket(&self, lab: &Lab) -> WebSocket {
        let roots = Secret::read(&lab.folder().join("ca.pem")).and_then(|ca| ca.roots());
        let tls =
            ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        let tls = tls.expect("versions").with_root_certificates(roots.expect("the authority"));
        let name = self.name.clone().try_into().expect("a name");
        let tls = ClientConnection::new(Arc::new(tls.with_no_client_auth()), name).expect("TLS");
        let stream =
            lab.client.enter(|| TcpStream::connect((self.vip, 443))).expect("a connection");
        stream.set_read_timeout(Some(PATIENCE)).expect("a timeout");
        let url = format!("wss://{}/chat", self.name);
        WebSocket(tungstenite::client(url, StreamOwned::new(tls, stream)).expect("an upgrade").0)
    }

    /// Of [`BIG_FILE`]. Returns when a tenth of it has come.
    pub fn begin_download(&self, lab: &Lab) -> Download {
        let file = lab.file(BIG_FILE);
        let path = format!("/files/{}", file.file_name().expect("a name").display());
        let mut curl = self.curl(lab, "https", &path).stdout(Stdio::piped()).spawn().expect("curl");
        let mut copy = File::create(lab.folder().join("download")).expect("a file");
        let (body, tenth) = (curl.stdout.as_mut().expect("a pipe"), BIG_FILE.len as u64 / 10);
        assert_eq!(io::copy(&mut body.take(tenth), &mut copy).expect("a copy"), tenth);
        Download { curl, copy }
    }
}

impl WebSocket {
    #[track_caller]
    pub fn assert_echoes(&mut self, text: &str) {
        self.0.send(text.into()).expect("to send");
        assert_eq!(self.0.read().expect("an echo"), text.into());
    }
}

impl Download {
    /// Panics unless every byte is right.
    #[track_caller]
    pub fn finish(mut self, lab: &Lab) {
        io::copy(self.curl.stdout.as_mut().expect("a pipe"), &mut self.copy).expect("a copy");
        assert!(self.curl.wait().expect("curl").success(), "the download failed");
        lab.verify_copy(BIG_FILE, &lab.folder().join("download"));
    }
}
