//! TCP connections of which a test holds both ends, and which are silent unless it speaks.

use std::{
    io::{ErrorKind, Read, Write},
    net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream},
};

use crate::{Host, Lab, PATIENCE, wait_for};

/// Listens on one port of every backend.
pub struct Acceptor {
    listeners: Vec<TcpListener>,
    client: Host,
}

impl Acceptor {
    pub fn new(lab: &Lab, port: u16) -> Self {
        let listeners = lab.backends.iter().map(|backend| {
            let listener = backend.host.enter(|| TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)));
            listener.and_then(|l| l.set_nonblocking(true).map(|()| l)).expect("a free port")
        });
        Self { listeners: listeners.collect(), client: lab.client.clone() }
    }

    /// From the lab's client, through a listener that leads to this port.
    #[track_caller]
    pub fn connect(&self, to: SocketAddr) -> Pair {
        let client = self.client.enter(|| TcpStream::connect_timeout(&to, PATIENCE));
        let client = client.expect("to connect");
        let (server, _) = wait_for("a backend to accept", || {
            self.listeners.iter().find_map(|listener| listener.accept().ok())
        });
        for end in [&client, &server] {
            end.set_read_timeout(Some(PATIENCE)).expect("a timeout");
        }
        Pair { client, server }
    }
}

#[derive(Debug)]
pub struct Pair {
    pub client: TcpStream,
    pub server: TcpStream,
}

#[track_caller]
fn assert_carries(mut from: &TcpStream, mut to: &TcpStream) {
    let mut byte = [0];
    let result = from.write_all(b"x").and_then(|()| to.read_exact(&mut byte));
    assert!(result.is_ok() && byte == *b"x", "{from:?} to {to:?}: {result:?}, {byte:?}");
}

impl Pair {
    #[track_caller]
    pub fn assert_uploads(&self) {
        assert_carries(&self.client, &self.server);
    }

    #[track_caller]
    pub fn assert_downloads(&self) {
        assert_carries(&self.server, &self.client);
    }

    /// Waits, without a packet, until each end's kernel has accepted a RST.
    #[track_caller]
    pub fn await_reset(&self) {
        for (name, end) in [("client", &self.client), ("backend", &self.server)] {
            let what = format!("the {name}'s end to be reset: {end:?}");
            let error = wait_for(&what, || end.take_error().expect("a socket")).kind();
            // The latter is for an end that has had a FIN.
            assert!(matches!(error, ErrorKind::ConnectionReset | ErrorKind::BrokenPipe), "{error}");
        }
    }
}
