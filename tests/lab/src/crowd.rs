//! Many TCP connections that keep exchanging data with the echo servers, and a count of the lost.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::{IpAddr, SocketAddr, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use socket2::{SockRef, TcpKeepalive};

use crate::{Host, PATIENCE, wait_until};

/// Between one connection's messages.
const PERIOD: Duration = Duration::from_millis(500);
const TURN: Duration = Duration::from_millis(2);

/// An open connection to an echo server, past its greeting.
pub fn connect(from: &Host, to: SocketAddr) -> io::Result<TcpStream> {
    greeted(from, to).map(|(stream, _)| stream)
}

/// With the number of its backend.
pub(crate) fn greeted(from: &Host, to: SocketAddr) -> io::Result<(TcpStream, u8)> {
    let mut greeting = [0];
    let mut stream = from.enter(|| TcpStream::connect_timeout(&to, PATIENCE))?;
    stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.read_exact(&mut greeting))?;
    Ok((stream, greeting[0]))
}

struct Connection {
    stream: TcpStream,
    backend: u8,
    is_v6: bool,
    next: Instant,
    message: u8,
    sent: Option<Instant>,
    /// When the last message that came back was sent.
    confirmed: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Report {
    pub lost: usize,
    /// The longest time in which no connection of one family got anything.
    pub pause: Duration,
    /// The longest that one message took, with TCP's own back-off.
    pub longest_wait: Duration,
}

#[derive(Default)]
struct State {
    connections: Vec<Connection>,
    report: Report,
    /// For each family.
    last_echo: [Option<Instant>; 2],
}

/// Its thread ends when it is dropped.
pub struct Crowd(Arc<Mutex<State>>);

impl Crowd {
    /// To each VIP in turn.
    pub fn open(from: &Host, vips: &[IpAddr], port: u16, count: u32) -> Self {
        let targets = vips.iter().cycle().map(|&vip| SocketAddr::new(vip, port));
        let streams: Vec<_> =
            (0..count).zip(targets).map(|(_, to)| greeted(from, to).expect("to connect")).collect();
        let start = Instant::now();
        let connections = (0..).zip(streams).map(|(index, (stream, backend))| {
            stream.set_nonblocking(true).expect("a socket");
            let is_v6 = stream.local_addr().expect("an address").is_ipv6();
            Connection {
                stream,
                backend,
                is_v6,
                next: start + PERIOD * index / count,
                message: 0,
                sent: None,
                confirmed: None,
            }
        });
        let state =
            Arc::new(Mutex::new(State { connections: connections.collect(), ..State::default() }));
        let shared = Arc::downgrade(&state);
        thread::spawn(move || {
            while shared.upgrade().map(|state| state.lock().expect("the crowd").turn()).is_some() {
                thread::sleep(TURN);
            }
        });
        Self(state)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("the crowd")
    }

    /// Waits until every connection has carried a fresh message or has failed, and returns what
    /// has happened since the last roll call.
    #[track_caller]
    pub fn roll_call(&self) -> Report {
        Self::roll_call_of([self])[0]
    }

    /// The same for several at once.
    #[track_caller]
    pub fn roll_call_of<'a>(crowds: impl IntoIterator<Item = &'a Self>) -> Vec<Report> {
        let (start, mut reports) = (Some(Instant::now()), vec![]);
        for crowd in crowds {
            wait_until("every connection", || {
                crowd.state().connections.iter().all(|c| c.confirmed > start)
            });
            reports.push(std::mem::take(&mut crowd.state().report));
        }
        reports
    }

    /// Turns on TCP keepalive. Without it, a connection that broke between a message's ACK and its
    /// echo has nothing to send, and waits for ever.
    pub fn keep_alive(&self) {
        let pause = Duration::from_secs(5);
        let probes = TcpKeepalive::new().with_time(pause).with_interval(pause);
        for connection in &self.state().connections {
            SockRef::from(&connection.stream).set_tcp_keepalive(&probes).expect("a socket");
        }
    }

    /// Closes the connections to a backend.
    pub fn part_from(&self, backend: u8) {
        self.state().connections.retain(|connection| connection.backend != backend);
    }
}

impl State {
    fn turn(&mut self) {
        let (Self { connections, report, last_echo }, now) = (self, Instant::now());
        connections.retain_mut(|connection| match connection.step(now) {
            Ok(None) => true,
            Ok(Some(wait)) => {
                let last = last_echo[usize::from(connection.is_v6)].replace(now);
                report.pause = report.pause.max(now - last.unwrap_or(now));
                report.longest_wait = report.longest_wait.max(wait);
                true
            }
            Err(_) => {
                report.lost += 1;
                false
            }
        });
    }
}

impl Connection {
    /// Returns how long a message took, if one has just come back.
    fn step(&mut self, now: Instant) -> io::Result<Option<Duration>> {
        let Some(sent) = self.sent else {
            if now >= self.next {
                self.message = self.message.wrapping_add(1);
                self.stream.write_all(&[self.message])?;
                self.sent = Some(now);
            }
            return Ok(None);
        };
        let mut echo = [0];
        match self.stream.read(&mut echo) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            Ok(1) if echo == [self.message] => {}
            _ => return Err(ErrorKind::ConnectionAborted.into()),
        }
        // Each keeps its place in the period, so that the crowd as a whole is never silent.
        while self.next <= now {
            self.next += PERIOD;
        }
        self.confirmed = self.sent.take();
        Ok(Some(now - sent))
    }
}
