//! Servers, with a thread for each connection.

use std::{
    net::{SocketAddr, TcpListener},
    sync::{Arc, Mutex},
    thread,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::{Message, Peer, loopback};

/// Whole requests, each with the number of its connection.
pub(crate) type Seen = Arc<Mutex<Vec<(usize, Message)>>>;

pub(crate) struct Backend {
    pub(crate) address: SocketAddr,
    seen: Seen,
}

impl Backend {
    /// Nothing listens there.
    pub(crate) fn absent() -> Self {
        Self { address: (loopback(), 8000).into(), seen: Seen::default() }
    }

    /// `serve` is given each connection, and its number from 0.
    pub(crate) fn listen(
        self,
        tls: Option<ServerConfig>,
        serve: impl Fn(Peer, usize) + Send + Sync + 'static,
    ) -> Self {
        let (listener, serve, tls) =
            (TcpListener::bind(self.address).unwrap(), Arc::new(serve), tls.map(Arc::new));
        thread::spawn(move || {
            for (number, socket) in listener.incoming().flatten().enumerate() {
                let peer = match tls.clone().map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(tls) => Peer::wrapping(socket, |socket| StreamOwned::new(tls, socket)),
                    None => Peer::wrapping(socket, |socket| socket),
                };
                let serve = serve.clone();
                thread::spawn(move || serve(peer, number));
            }
        });
        self
    }

    pub(crate) fn raw(serve: impl Fn(Peer, usize) + Send + Sync + 'static) -> Self {
        Self::absent().listen(None, serve)
    }

    /// Notes each request, and then has `answer` deal with it. That says whether to go on.
    pub(crate) fn answering(
        self,
        tls: Option<ServerConfig>,
        answer: impl Fn(&mut Peer, &Message) -> bool + Send + Sync + 'static,
    ) -> Self {
        let seen = self.seen.clone();
        self.listen(tls, move |mut peer, number| {
            while let Some(request) = peer.message() {
                seen.lock().unwrap().push((number, request.clone()));
                if !answer(&mut peer, &request) {
                    break;
                }
            }
        })
    }

    pub(crate) fn with(
        answer: impl Fn(&mut Peer, &Message) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self::absent().answering(None, answer)
    }

    /// It answers with its name.
    pub(crate) fn named(name: &'static str) -> Self {
        Self::with(move |peer, _| (peer.answer(200, name), true).1)
    }

    pub(crate) fn reference(&self) -> Value {
        json!({"endpoints": [self.address]})
    }

    pub(crate) fn seen(&self) -> Vec<(usize, Message)> {
        self.seen.lock().unwrap().clone()
    }

    pub(crate) fn targets(&self) -> Vec<String> {
        self.seen().iter().map(|(_, request)| request.target().into()).collect()
    }

    #[track_caller]
    pub(crate) fn last(&self) -> Message {
        self.seen().pop().expect("a request").1
    }
}
