//! Clients. Each checks the status and every byte of the body of each answer.

use std::{
    cell::RefCell,
    io::Write,
    net::SocketAddr,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{TryStreamExt, stream::FuturesUnordered};
use h2::client::SendRequest;
use rustls::{
    ClientConfig,
    client::Resumption,
    crypto::{CryptoProvider, aws_lc_rs},
};
use tenbin_api::secrets::Secret;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    task::spawn_local,
    time::sleep_until,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    backend,
    contenders::{Contender, HTTP, HTTPS},
};

/// The first site's.
pub(super) const HOST: &str = "site0.example";
const STREAMS: usize = 16;
/// What a browser might add.
const HEADERS: [(&str, &str); 3] = [
    ("user-agent", "Mozilla/5.0 (X11; Linux x86_64) bench"),
    ("accept", "*/*"),
    ("accept-language", "en"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Http1,
    /// With 16 clients on each connection.
    Http2,
    /// A new connection for each request.
    Handshakes,
}

#[derive(Clone, Copy)]
pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) protocol: Protocol,
    pub(super) clients: usize,
    pub(super) path: &'static str,
}

/// One cipher and one key exchange, so that every proxy does the same sums; and no resumption.
#[derive(Clone)]
pub(super) struct Tls(TlsConnector);

impl Tls {
    pub(super) fn new(folder: &Path, protocol: &str) -> Result<Self> {
        let provider = CryptoProvider {
            cipher_suites: vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256],
            kx_groups: vec![aws_lc_rs::kx_group::X25519],
            ..aws_lc_rs::default_provider()
        };
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?;
        let roots = Secret::read(&folder.join("ca.pem"))?.roots()?;
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        (config.resumption, config.alpn_protocols) =
            (Resumption::disabled(), vec![protocol.into()]);
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) async fn connect(&self, to: SocketAddr) -> Result<TlsStream<TcpStream>> {
        Ok(self.0.connect(HOST.try_into()?, connect(to).await?).await?)
    }

    pub(super) async fn connect_http2(&self, to: SocketAddr) -> Result<SendRequest<Bytes>> {
        let mut builder = h2::client::Builder::new();
        let handshake =
            builder.initial_connection_window_size(16 << 20).handshake(self.connect(to).await?);
        let (sender, connection) = handshake.await?;
        spawn_local(connection);
        Ok(sender)
    }
}

pub(super) async fn connect(to: SocketAddr) -> Result<TcpStream> {
    let socket = TcpStream::connect(to).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// Leaves the response's head in `buffer`.
pub(super) async fn get_http1(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    buffer: &mut Vec<u8>,
    site: usize,
    path: &str,
    cookie: Option<&str>,
) -> Result<()> {
    buffer.clear();
    write!(buffer, "GET {path} HTTP/1.1\r\nHost: site{site}.example\r\n")?;
    HEADERS.iter().try_for_each(|(name, value)| write!(buffer, "{name}: {value}\r\n"))?;
    cookie.iter().try_for_each(|cookie| write!(buffer, "cookie: {cookie}\r\n"))?;
    buffer.extend(b"\r\n");
    stream.write_all(buffer).await?;
    let (expected, mut body_starts) = (backend::body(path), None);
    buffer.clear();
    buffer.reserve(expected.len() + 1024);
    while body_starts.is_none_or(|start| buffer.len() < start + expected.len()) {
        ensure!(stream.read_buf(buffer).await? > 0, "the proxy closed a connection");
        ensure!(
            buffer.len() < 12 || buffer.starts_with(b"HTTP/1.1 200"),
            "{}",
            buffer.escape_ascii()
        );
        body_starts =
            body_starts.or_else(|| Some(buffer.windows(4).position(|w| w == b"\r\n\r\n")? + 4));
    }
    let start = body_starts.context("no head")?;
    ensure!(buffer[start..] == *expected, "a body came back changed");
    buffer.truncate(start);
    Ok(())
}

pub(super) async fn get_http2(
    sender: &SendRequest<Bytes>,
    path: &str,
    cookie: Option<&str>,
) -> Result<()> {
    let request = http::Request::get(format!("https://{HOST}{path}"));
    let request =
        HEADERS.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let request = cookie.iter().fold(request, |request, &it| request.header("cookie", it));
    let response = sender.clone().send_request(request.body(())?, true)?.0.await?;
    ensure!(response.status() == 200, "an answer of {}", response.status());
    let (mut body, mut expected) = (response.into_body(), backend::body(path));
    while let Some(data) = body.data().await.transpose()? {
        expected = expected.strip_prefix(&data[..]).context("a body came back changed")?;
        body.flow_control().release_capacity(data.len())?;
    }
    ensure!(expected.is_empty(), "a body came back short");
    Ok(())
}

enum Client {
    Http1(TcpStream),
    Http2(SendRequest<Bytes>),
    Handshakes(Tls, SocketAddr),
}

pub(super) struct Load {
    case: Case,
    /// Each request is for any of so many.
    sites: usize,
    clients: RefCell<Vec<Client>>,
    /// One for each connection, in turn.
    cookies: Vec<String>,
}

impl Load {
    pub(super) async fn new(
        folder: &Path,
        to: &Contender,
        case: Case,
        sites: usize,
    ) -> Result<Self> {
        let tls =
            Tls::new(folder, if case.protocol == Protocol::Http2 { "h2" } else { "http/1.1" })?;
        let mut clients = vec![];
        for index in 0..case.clients {
            clients.push(match (case.protocol, clients.last()) {
                (Protocol::Http1, _) => Client::Http1(connect(to.address(HTTP)).await?),
                (_, Some(Client::Http2(shared))) if index % STREAMS != 0 => {
                    Client::Http2(shared.clone())
                }
                (Protocol::Http2, _) => Client::Http2(tls.connect_http2(to.address(HTTPS)).await?),
                (Protocol::Handshakes, _) => Client::Handshakes(tls.clone(), to.address(HTTPS)),
            });
        }
        Ok(Self { case, sites, clients: clients.into(), cookies: vec![] })
    }

    pub(super) fn with_cookies(self, cookies: Vec<String>) -> Self {
        Self { cookies, ..self }
    }

    /// Each request's seconds. With a `rate`, the clients take evenly spaced turns.
    pub(super) async fn run(&self, time: Duration, rate: Option<f64>) -> Result<Vec<f64>> {
        let (mut clients, start, path) = (self.clients.take(), Instant::now(), self.case.path);
        let runs = clients.iter_mut().enumerate().map(async |(index, client)| {
            let (mut latencies, mut buffer) = (vec![], vec![]);
            let connection =
                if self.case.protocol == Protocol::Http2 { index / STREAMS } else { index };
            let cookie = self.cookies.iter().cycle().nth(connection).map(String::as_str);
            while start.elapsed() < time {
                if let Some(rate) = rate {
                    let turn = latencies.len() * self.case.clients + index;
                    sleep_until((start + Duration::from_secs_f64(turn as f64 / rate)).into()).await;
                }
                let (sent, site) = (Instant::now(), rand::random_range(0..self.sites));
                match client {
                    Client::Http1(socket) => {
                        get_http1(socket, &mut buffer, site, path, cookie).await?
                    }
                    Client::Http2(sender) => get_http2(sender, path, cookie).await?,
                    Client::Handshakes(tls, to) => {
                        let mut stream = tls.connect(*to).await?;
                        get_http1(&mut stream, &mut buffer, site, path, cookie).await?;
                        stream.shutdown().await?;
                    }
                }
                latencies.push(sent.elapsed().as_secs_f64());
            }
            anyhow::Ok(latencies)
        });
        let latencies = runs.collect::<FuturesUnordered<_>>().try_concat().await;
        self.clients.replace(clients);
        latencies.context(self.case.name)
    }
}
