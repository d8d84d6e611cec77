//! How much of an answer a probe waits for, and how it ends the connection.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv6Addr, Shutdown, TcpListener, TcpStream},
    sync::Mutex,
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use tenbin_api::Health::{self, *};
use tenbin_lab::{Chassis, Options, PATIENCE, Site, alongside, slice, wait_until};

use super::{await_verdict, counted, to_first_backend};
use crate::{serve, start};

const MODES: [&str; 2] = ["nat", "gre"];
const PORT: u16 = 9000;
/// Between the pieces of an answer.
const PAUSE: Duration = Duration::from_millis(50);
const SIZED: &str = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

#[derive(Clone, Copy)]
enum Then {
    Close,
    /// Leaves it to the client to close.
    Hold,
    /// The last piece, for ever.
    Repeat,
}

#[derive(Clone, Copy)]
struct Script(&'static [&'static str], Then);

impl Script {
    /// Succeeds if the client took the whole answer, and then closed.
    fn play(self, mut stream: &TcpStream, is_http: bool) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        if is_http {
            BufReader::new(stream).lines().map_while(Result::ok).find(String::is_empty);
        }
        let Self(pieces, then) = self;
        let repeated = pieces.last().filter(|_| matches!(then, Then::Repeat));
        for (index, piece) in pieces.iter().chain(repeated.into_iter().cycle()).enumerate() {
            thread::sleep(if index == 0 { Duration::ZERO } else { PAUSE });
            stream.write_all(piece.as_bytes())?;
        }
        if matches!(then, Then::Close) {
            stream.shutdown(Shutdown::Write)?;
        }
        stream.read_to_end(&mut vec![]).map(drop)
    }
}

type Case = (Script, Value, Health, &'static str);
/// For each case, how its connections have ended.
type Endings = Mutex<Vec<Vec<Result<(), io::ErrorKind>>>>;

/// Checks each case's verdict in each mode, and then runs `more`.
fn run((site, _chassis): &(Site, Chassis), cases: &[Case], more: impl FnOnce(&Endings)) {
    let bind = |port| TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)).unwrap();
    let servers: Vec<_> =
        site.lab.backends[0].host.enter(|| (PORT..).take(cases.len()).map(bind).collect());
    servers.iter().for_each(|server| server.set_nonblocking(true).unwrap());
    let endings = &Mutex::new(vec![vec![]; cases.len()]);
    let accept = |goes_on: &(dyn Fn() -> bool + Sync)| {
        thread::scope(|scope| {
            while goes_on() {
                for (index, (server, (script, check, ..))) in servers.iter().zip(cases).enumerate()
                {
                    while let Ok((stream, _)) = server.accept() {
                        scope.spawn(move || {
                            let ending = script.play(&stream, check["protocol"] == "HTTP");
                            endings.lock().unwrap()[index].push(ending.map_err(|e| e.kind()));
                        });
                    }
                }
                thread::sleep(Duration::from_millis(5));
            }
        })
    };
    let all = || MODES.iter().flat_map(|mode| cases.iter().zip(PORT..).map(move |c| (mode, c)));
    alongside(accept, || {
        let listeners = all().zip(1..).map(|((mode, ((_, check, ..), server_port)), port)| {
            let mut listener = to_first_backend(site, ("TCP", port), mode, check.clone());
            listener["healthCheck"]["port"] = server_port.into();
            listener
        });
        serve(site, &slice(listeners));
        for ((_, ((.., health, reason), _)), port) in all().zip(1..) {
            await_verdict(site, port, *health, reason);
        }
        more(endings);
    });
}

fn lab() -> (Site, Chassis) {
    start(Options { backends: 1, ..Options::new(1, &MODES) })
}

#[test]
fn an_answer_is_read_to_its_end_and_the_connection_is_closed_in_order() {
    // So patient that no attempt is cut short on a busy machine.
    let http = || json!({"protocol": "HTTP", "intervalMillis": 3000, "timeoutMillis": 3000});
    let greeted = json!({"expect": "220", "intervalMillis": 3000, "timeoutMillis": 3000});
    let sick = &["HTTP/1.1 503 No\r\nContent-Length: 2\r\n\r\n", "no"];
    let cases = [
        (Script(&[SIZED, "ready"], Then::Close), http(), Up, "HTTP 200"),
        (Script(&[CHUNKED, "2\r\nok\r\n", "0\r\n\r\n"], Then::Close), http(), Up, "HTTP 200"),
        (Script(&["HTTP/1.0 200 OK\r\n\r\n", "ready"], Then::Close), http(), Up, "HTTP 200"),
        (Script(sick, Then::Close), http(), Down, "HTTP 503"),
        (Script(&[SIZED, "ready"], Then::Hold), http(), Up, "HTTP 200"),
        (Script(&["HTTP/1.0 200 OK\r\n\r\n", "ready"], Then::Hold), http(), Up, "HTTP 200"),
        (Script(&["220 ready", " and more\r\n"], Then::Close), greeted, Up, "replied"),
    ];
    let lab = lab();
    let host = &lab.0.lab.backends[0].host;
    // Without timestamps, a TIME-WAIT on the chassis would hold up the next probe of a VIP.
    host.sh("sysctl -qw net.ipv4.tcp_timestamps=0");
    let held = PORT + 4;
    host.filter("input", &format!("tcp dport {PORT} tcp flags rst counter comment \"resets\""));
    let again =
        format!("ip daddr 192.0.2.10 tcp dport {held} tcp flags syn counter comment \"syn\"");
    host.filter("input", &again);
    run(&lab, &cases, |endings| {
        wait_until("a second probe of the VIP", || counted(host, "syn") >= 2);
        wait_until("four endings each", || endings.lock().unwrap().iter().all(|e| e.len() >= 4));
        let endings = endings.lock().unwrap().clone();
        assert!(endings.iter().flatten().all(Result::is_ok), "{endings:?}");
        assert_eq!(counted(host, "resets"), 0);
    });
}

#[test]
fn an_answer_must_be_whole_and_have_what_is_expected() {
    let http = || json!({"protocol": "HTTP"});
    let body = |expect| json!({"protocol": "HTTP", "expect": expect});
    let lacks = "HTTP 200, but the body lacks what is expected";
    let no_reply = "no reply with what is expected within 500 ms";
    let no_body = "no end of the body within 500 ms";
    let no_head = "no end of the headers within 500 ms";
    let cases = [
        (Script(&["HTTP/1.1 200 OK\r\n", "X: 1\r\n"], Then::Repeat), http(), Down, no_head),
        (Script(&["HTTP/1.1 103 Wait\r\n\r\n"], Then::Repeat), http(), Down, no_head),
        (Script(&[CHUNKED, "1\r\nx\r\n"], Then::Repeat), http(), Down, no_body),
        (Script(&[SIZED, "re"], Then::Close), http(), Down, "closed before the end of the body"),
        (Script(&["HTTP/1.0 200 OK\r\n\r\n"], Then::Hold), http(), Up, "HTTP 200"),
        (Script(&[SIZED, "re", "ady"], Then::Close), body("ready"), Up, "HTTP 200"),
        (Script(&[SIZED, "tired"], Then::Close), body("ready"), Down, lacks),
        (Script(&["22", "0 ready"], Then::Hold), json!({"expect": "220"}), Up, "replied"),
        (Script(&["421 busy"], Then::Hold), json!({"expect": "220"}), Down, no_reply),
        (
            Script(&["421 busy"], Then::Close),
            json!({"expect": "220"}),
            Down,
            "the reply lacks what is expected",
        ),
    ];
    run(&lab(), &cases, |_| ());
}
