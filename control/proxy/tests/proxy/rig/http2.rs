//! HTTP/2 clients and servers, and frames made by hand for those that break its rules.

use std::sync::Arc;

use bytes::Bytes;
use h2::{RecvStream, client::SendRequest, server::SendResponse};
use http::{HeaderMap, Request};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsConnector;

use super::{Backend, HTTP, HTTPS, Message, Peer, Rig};

/// A backend takes so many on one connection.
const STREAMS: u32 = 10;

async fn client(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> SendRequest<Bytes> {
    let (sender, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender
}

impl Rig {
    pub(crate) async fn h2c(&self) -> SendRequest<Bytes> {
        client(TcpStream::connect(self.at(HTTP)).await.unwrap()).await
    }

    pub(crate) async fn h2(&self, name: &'static str) -> SendRequest<Bytes> {
        let mut config = self.client_config(None);
        config.alpn_protocols = vec![b"h2".into()];
        let socket = TcpStream::connect(self.at(HTTPS)).await.unwrap();
        let tls = TlsConnector::from(Arc::new(config)).connect(name.try_into().unwrap(), socket);
        client(tls.await.unwrap()).await
    }
}

pub(crate) fn request(method: &str, url: &str, headers: &[(&str, &str)]) -> Request<()> {
    let start = Request::builder().method(method).uri(url);
    headers
        .iter()
        .fold(start, |request, &(name, value)| request.header(name, value))
        .body(())
        .unwrap()
}

fn add(message: &mut Message, map: &HeaderMap) {
    message
        .headers
        .extend(map.iter().map(|(n, value)| (n.to_string(), value.to_str().unwrap().into())));
}

pub(crate) async fn whole(response: http::Response<RecvStream>) -> Result<Message, h2::Error> {
    let start = format!("HTTP/2 {}", response.status().as_u16());
    let mut message = Message { start, ..Message::default() };
    add(&mut message, response.headers());
    let mut body = response.into_body();
    while let Some(data) = body.data().await.transpose()? {
        body.flow_control().release_capacity(data.len())?;
        message.body.extend(data);
    }
    add(&mut message, &body.trailers().await?.unwrap_or_default());
    Ok(message)
}

pub(crate) async fn ask(sender: &SendRequest<Bytes>, request: Request<()>) -> Message {
    let (response, _) = sender.clone().send_request(request, true).unwrap();
    whole(response.await.unwrap()).await.unwrap()
}

impl Backend {
    /// In the clear, on a thread of its own. `serve` is also given the connection's number.
    pub(crate) fn h2c<F: Future<Output = ()> + Send + 'static>(
        serve: impl Fn(Request<RecvStream>, SendResponse<Bytes>, usize) -> F + Clone + Send + 'static,
    ) -> Self {
        let backend = Self::absent();
        let listener = std::net::TcpListener::bind(backend.address).unwrap();
        listener.set_nonblocking(true).unwrap();
        let accept = async move {
            let listener = TcpListener::from_std(listener).unwrap();
            for number in 0.. {
                let (socket, serve) = (listener.accept().await.unwrap().0, serve.clone());
                tokio::spawn(async move {
                    let mut builder = h2::server::Builder::new();
                    let handshake = builder.max_concurrent_streams(STREAMS).handshake(socket);
                    let mut connection = handshake.await.unwrap();
                    while let Some(Ok((request, respond))) = connection.accept().await {
                        tokio::spawn(serve(request, respond, number));
                    }
                });
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || runtime.block_on(accept));
        backend
    }
}

pub(crate) const DATA: u8 = 0;
pub(crate) const HEADERS: u8 = 1;
pub(crate) const RESET: u8 = 3;
pub(crate) const SETTINGS: u8 = 4;
pub(crate) const GO_AWAY: u8 = 7;
pub(crate) const WINDOW_UPDATE: u8 = 8;
pub(crate) const CONTINUATION: u8 = 9;
pub(crate) const END_STREAM: u8 = 1;
pub(crate) const END_HEADERS: u8 = 4;

pub(crate) fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&payload.len().to_be_bytes()[5..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// A header block of short literals.
pub(crate) fn block(method: &str, path: &str, more: &[(&str, &str)]) -> Vec<u8> {
    let pseudo =
        [(":method", method), (":scheme", "http"), (":path", path), (":authority", "shop.example")];
    let string = |text: &str| [&[u8::try_from(text.len()).unwrap()], text.as_bytes()].concat();
    pseudo
        .iter()
        .chain(more)
        .flat_map(|(name, value)| [vec![0], string(name), string(value)].concat())
        .collect()
}

impl Peer {
    pub(crate) fn start_http2(mut self) -> Self {
        self.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").send(frame(SETTINGS, 0, 0, &[]));
        self
    }

    /// The payload of the next frame of this kind.
    pub(crate) fn next_frame(&mut self, kind: u8) -> Option<Vec<u8>> {
        loop {
            let head = self.bytes(9)?;
            let payload =
                self.bytes(head[..3].iter().fold(0, |len, &byte| len << 8 | usize::from(byte)))?;
            if head[3] == kind {
                return Some(payload);
            }
        }
    }
}
