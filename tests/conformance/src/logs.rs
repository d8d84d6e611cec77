//! The Pods' output, and the kubelet's route by which the API server reads it.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, PipeWriter},
    net::SocketAddr,
    sync::{Arc, Mutex},
    thread,
};

use axum::{
    Router,
    extract::{Path, Query, State},
    http::StatusCode,
    routing::get,
};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde::Deserialize;
use tenbin_lab::Site;

type Line = (Timestamp, String);

/// By `NAMESPACE/NAME`.
#[derive(Clone, Default)]
pub(crate) struct Logs(Arc<Mutex<HashMap<String, Vec<Line>>>>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    since_time: Option<Time>,
}

impl Logs {
    /// What is written to the pipe becomes this Pod's log.
    pub(crate) fn open(&self, pod: &str) -> PipeWriter {
        let (reader, writer) = io::pipe().expect("a pipe");
        let (logs, pod) = (self.0.clone(), pod.to_owned());
        logs.lock().expect("the logs").insert(pod.clone(), vec![]);
        thread::spawn(move || {
            for line in BufReader::new(reader).split(b'\n').map_while(Result::ok) {
                let line = (Timestamp::now(), String::from_utf8_lossy(&line).into_owned() + "\n");
                logs.lock().expect("the logs").entry(pod.clone()).or_default().push(line);
            }
        });
        writer
    }

    pub(crate) fn read(&self, pod: &str, since: Option<Timestamp>) -> Option<String> {
        let logs = self.0.lock().expect("the logs");
        let lines = logs.get(pod)?.iter().filter(|(time, _)| Some(*time) >= since);
        Some(lines.map(|(_, line)| line.as_str()).collect())
    }

    /// On the operator's host, until this process ends.
    pub(crate) fn serve(&self, site: &Site, address: SocketAddr) {
        site.authority.issue(&site.path("kubelet"), address.ip());
        let chain = CertificateDer::from_pem_file(site.path("kubelet.pem")).expect("a certificate");
        let key = PrivateKeyDer::from_pem_file(site.path("kubelet.key")).expect("a key");
        let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("the default versions")
            .with_no_client_auth()
            .with_single_cert(vec![chain], key);
        let tls = Arc::new(tls.expect("a matching key"));

        let router = Router::new()
            .route("/containerLogs/{namespace}/{pod}/{container}", get(answer))
            .with_state(self.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("a runtime");
        let server = site.operator.enter(|| {
            let _context = runtime.enter();
            tenbin_server::http::serve_tcp(address, router, move || Some(tls.clone()))
        });
        let server = server.expect("the kubelet's port");
        thread::spawn(move || runtime.block_on(server));
    }
}

async fn answer(
    State(logs): State<Logs>,
    Path((namespace, pod, _container)): Path<(String, String, String)>,
    Query(options): Query<Options>,
) -> Result<String, StatusCode> {
    let since = options.since_time.map(|time| time.0);
    logs.read(&format!("{namespace}/{pod}"), since).ok_or(StatusCode::NOT_FOUND)
}
