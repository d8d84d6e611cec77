//! A connection through the VIP, which knows what its server should say.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    thread,
};

use socket2::{Domain, Socket, Type};
use tenbin_lab::{
    Backend, Lab, PATIENCE,
    plan::{FAMILIES, Family, VIP, VIPS},
};

use super::{STREAM, header, servers::Server};

/// How a client begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Opening {
    /// It sends nothing until the server has.
    Listens,
    Speaks,
    /// It holds the handshake's last ACK back for its data.
    SpeaksInAck,
    /// By TCP Fast Open.
    SpeaksInSyn,
}

#[derive(Debug)]
pub(super) struct Client {
    pub(super) stream: TcpStream,
    server: Server,
    greeting: u8,
    opening: Opening,
}

impl Client {
    pub(super) fn open(
        lab: &Lab,
        (backend, server): (&Backend, Server),
        family: Family,
        opening: Opening,
    ) -> Self {
        let vip = SocketAddr::new(VIPS.host(family, VIP), server.vip_port(backend));
        let socket = lab.client.enter(|| Socket::new(Domain::for_address(vip), Type::STREAM, None));
        let (socket, request) = (socket.unwrap(), Self::request(server));
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        socket.set_tcp_quickack(opening != Opening::SpeaksInAck).unwrap();
        if opening == Opening::SpeaksInSyn {
            socket.send_to_with_flags(request, &vip.into(), nix::libc::MSG_FASTOPEN).unwrap();
        } else {
            socket.connect(&vip.into()).unwrap();
            if opening != Opening::Listens {
                socket.send(request).unwrap();
            }
        }
        Self { stream: socket.into(), server, greeting: backend.number, opening }
    }

    /// One for each server, family and opening. All at once, so that they wait out losses together.
    pub(super) fn open_all(lab: &Lab, backend: &Backend, openings: &[Opening]) -> Vec<Self> {
        thread::scope(|scope| {
            let mut threads = vec![];
            for server in Server::ALL {
                for family in FAMILIES {
                    threads.extend(openings.iter().map(|&opening| {
                        scope.spawn(move || Self::open(lab, (backend, server), family, opening))
                    }));
                }
            }
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        })
    }

    fn request(server: Server) -> &'static [u8] {
        if server == Server::Nginx { b"GET / HTTP/1.1\r\nHost: lab\r\n\r\n" } else { b"hello" }
    }

    fn ends(&self) -> (SocketAddr, SocketAddr) {
        let ends = self.stream.local_addr().and_then(|own| Ok((own, self.stream.peer_addr()?)));
        ends.unwrap_or_else(|error| panic!("{self:?}: {error}"))
    }

    fn addresses(&self) -> String {
        let (client, vip) = self.ends();
        format!("{} {} {} {}", client.ip(), vip.ip(), client.port(), vip.port())
    }

    fn expect(&self, wanted: &[u8]) {
        let mut read = vec![0; wanted.len()];
        (&self.stream).read_exact(&mut read).unwrap_or_else(|error| panic!("{self:?}: {error}"));
        assert_eq!(read.escape_ascii().to_string(), wanted.escape_ascii().to_string(), "{self:?}");
    }

    fn expect_answer(&self) {
        if self.server != Server::Nginx {
            return self.expect(Self::request(self.server));
        }
        let lines = BufReader::new(&self.stream).lines();
        let lines = lines.map(|line| line.unwrap_or_else(|error| panic!("{self:?}: {error}")));
        let body = lines.skip_while(|line| !line.is_empty()).nth(1);
        assert_eq!(body, Some(format!("PROXY {}", self.addresses())), "{self:?}");
    }

    /// Panics unless the server was told this connection's addresses, once and before any data.
    pub(super) fn assert_known(&self) {
        let (client, vip) = self.ends();
        let version = if client.is_ipv4() { 4 } else { 6 };
        let told = match self.server {
            Server::Echo => Some(header(STREAM, client, vip)),
            Server::Haproxy => Some(format!("PROXY TCP{version} {}\r\n", self.addresses()).into()),
            Server::Nginx => None,
        };
        told.into_iter().for_each(|told| self.expect(&[vec![self.greeting], told].concat()));
        if self.opening != Opening::Listens {
            self.expect_answer();
        }
        self.assert_works();
    }

    pub(super) fn assert_works(&self) {
        (&self.stream).write_all(Self::request(self.server)).unwrap();
        self.expect_answer();
    }
}
