//! One try of one probe, on a socket that never blocks.

use std::{
    io::{self, ErrorKind, Read},
    net::SocketAddr,
    os::fd::AsRawFd,
    time::Duration,
};

use mio::{Interest, Registry, Token, unix::SourceFd};
use nix::errno::Errno;
use socket2::{Domain, Socket, Type};
use tenbin_slice::{ProbeProtocol, Protocol};

use super::{probe::Probe, verdict::Outcome};
use crate::config::PROBE_TABLE;

/// How much of an answer is looked at.
const ANSWER_BYTES: usize = 4096;
/// PROXY v2 with the command LOCAL and no addresses, which its specification has for health checks.
const LOCAL_HEADER: &[u8; 16] = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0";

/// A socket that is bound and registered. Making one costs as much as the rest of a probe, so a
/// TCP probe keeps its own from one attempt to the next.
pub(super) struct BoundSocket {
    socket: Socket,
    pub(super) source: SocketAddr,
}

impl BoundSocket {
    pub(super) fn open(
        probe: &Probe,
        source: SocketAddr,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Self> {
        let (kind, interest) = match probe.target.protocol {
            Protocol::Tcp => (Type::STREAM, Interest::READABLE | Interest::WRITABLE),
            Protocol::Udp => (Type::DGRAM, Interest::READABLE),
        };
        let socket = Socket::new(Domain::for_address(source), kind.nonblocking(), None)?;
        socket.set_mark(PROBE_TABLE)?;
        // Probes of other VIPs have the same port.
        socket.set_reuse_address(source.port() != 0)?;
        // A reset leaves no TIME-WAIT, so the next attempt can have the same ports.
        socket.set_linger(Some(Duration::ZERO))?;
        socket.bind(&source.into())?;
        registry.register(&mut SourceFd(&socket.as_raw_fd()), token, interest)?;
        Ok(Self { socket, source })
    }
}

pub(super) struct Attempt {
    bound: BoundSocket,
    is_connected: bool,
    answer: Vec<u8>,
}

fn describe(error: &io::Error) -> String {
    error.kind().to_string()
}

impl Attempt {
    pub(super) fn begin(probe: &Probe, bound: BoundSocket) -> io::Result<Self> {
        let (socket, is_tcp) = (&bound.socket, probe.target.protocol == Protocol::Tcp);
        if is_tcp {
            // With the handshake's last ACK held back, a plain connect never reaches the server.
            socket.set_tcp_quickack(false)?;
        }
        match socket.connect(&probe.target.endpoint().into()) {
            Err(error) if error.raw_os_error() == Some(Errno::EINPROGRESS as i32) => {}
            connected => connected?,
        }
        if !is_tcp {
            socket.send(&request(probe))?;
        }
        Ok(Self { bound, is_connected: !is_tcp, answer: vec![] })
    }

    /// Resets the connection. A UDP socket is not kept, or a late reply would pass the next attempt.
    pub(super) fn disconnect(self, probe: &Probe) -> Option<BoundSocket> {
        let is_tcp = probe.target.protocol == Protocol::Tcp;
        Some(self.bound)
            .filter(|bound| is_tcp && rustix::net::connect_unspec(&bound.socket).is_ok())
    }

    /// Call this when the socket is ready. `None` means that there is more to come.
    pub(super) fn advance(&mut self, probe: &Probe, has_error: bool) -> Option<Outcome> {
        match self.step(probe, has_error) {
            Ok(outcome) => Some(outcome),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Err(error) => Some(Outcome::Failed(describe(&error).into())),
        }
    }

    fn step(&mut self, probe: &Probe, has_error: bool) -> io::Result<Outcome> {
        let protocol = probe.check.protocol;
        if !self.is_connected {
            if has_error && let Some(error) = self.bound.socket.take_error()? {
                return Err(error);
            }
            self.is_connected = true;
            let request = request(probe);
            if !request.is_empty() {
                self.bound.socket.send(&request)?;
            }
            if protocol == Some(ProbeProtocol::Tcp) {
                return Ok(Outcome::Passed("connected".into()));
            }
        }
        let mut piece = [0; ANSWER_BYTES];
        loop {
            let len = (&self.bound.socket).read(&mut piece)?;
            if protocol == Some(ProbeProtocol::Udp) {
                return Ok(check_datagram(probe, &piece[..len]));
            }
            if len == 0 {
                return Ok(Outcome::Failed("closed without an HTTP status".into()));
            }
            self.answer.extend(&piece[..len]);
            if let Some(outcome) = check_http(probe, &self.answer) {
                return Ok(outcome);
            }
        }
    }

    pub(super) fn time_out(&self, probe: &Probe) -> Outcome {
        let missing = if self.is_connected { "answer" } else { "connection" };
        Outcome::Failed(format!("no {missing} within {} ms", probe.timeout().as_millis()).into())
    }
}

/// All that a probe sends. It goes in one piece, since some servers read a header only so.
fn request(probe: &Probe) -> Vec<u8> {
    let check = &probe.check;
    let header: &[u8] = if check.proxy_header { LOCAL_HEADER } else { &[] };
    match check.protocol {
        Some(ProbeProtocol::Http) => [header, http_request(probe).as_bytes()].concat(),
        _ => [header, &check.decode(&check.send)].concat(),
    }
}

fn http_request(Probe { target, check, .. }: &Probe) -> String {
    let host = check.host.clone().unwrap_or_else(|| target.endpoint().to_string());
    let path = check.path.as_deref().unwrap_or("/");
    format!(
        "GET {path} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: tenbin\r\nConnection: close\r\n\r\n"
    )
}

fn check_datagram(Probe { check, .. }: &Probe, reply: &[u8]) -> Outcome {
    let expected = check.decode(&check.expect);
    if expected.is_empty() || reply.windows(expected.len()).any(|part| part == expected) {
        Outcome::Passed("replied".into())
    } else {
        Outcome::Failed("the reply lacks what is expected".into())
    }
}

/// `None` until the final status has arrived.
fn check_http(Probe { check, .. }: &Probe, answer: &[u8]) -> Option<Outcome> {
    let mut rest = answer;
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut response = httparse::Response::new(&mut headers);
        match (response.parse(rest), response.code) {
            (_, Some(status @ 200..)) => {
                let outcome =
                    if check.passes_status(status) { Outcome::Passed } else { Outcome::Failed };
                return Some(outcome(format!("HTTP {status}").into()));
            }
            // An interim answer, such as 103 Early Hints.
            (Ok(httparse::Status::Complete(len)), _) => rest = &rest[len..],
            (Ok(httparse::Status::Partial), _) if answer.len() < ANSWER_BYTES => return None,
            _ => return Some(Outcome::Failed("the answer is not HTTP".into())),
        }
    }
}
