//! Pools, balancing, ejection and retries.

use std::{
    net::Shutdown,
    sync::{
        Arc, Barrier,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    time::Duration,
};

use nix::sys::signal::Signal;
use serde_json::json;
use tenbin_lab::wait_until;

use crate::rig::{Backend, Rig, site};

fn over(endpoints: &[&Backend]) -> Rig {
    let endpoints: Vec<_> = endpoints.iter().map(|backend| backend.address).collect();
    Rig::serving(json!([site(json!([{"backends": [{"endpoints": endpoints}]}]))]))
}

fn with_body(start: &str) -> String {
    format!("{start} HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbody")
}

#[test]
fn a_request_that_a_closing_backend_may_have_seen_is_repeated_only_if_it_has_no_effect() {
    // It drops each connection on its second request.
    let (seen, requests) = mpsc::channel();
    let backend = Backend::raw(move |mut peer, _| {
        for answers in [true, false] {
            let Some(request) = peer.message() else { return };
            seen.send(format!("{} {}", request.target(), request.text())).unwrap();
            if answers {
                peer.answer(200, "ok");
            }
        }
    });
    let rig = Rig::before(&backend);
    assert_eq!(rig.get("/first").status(), 200);
    assert_eq!(rig.ask(with_body("GET /again")).status(), 200);
    assert_eq!(Vec::from_iter(requests.try_iter()), ["/first ", "/again body", "/again body"]);
    for method in ["POST", "PUT", "DELETE", "PATCH"] {
        assert_eq!(
            rig.ask(with_body(&format!("{method} /once"))).outcome(),
            "502 connection_terminated"
        );
        assert_eq!(rig.get("/first").status(), 200);
        assert_eq!(Vec::from_iter(requests.try_iter()), ["/once body", "/first "]);
    }
}

#[test]
fn a_post_that_crosses_the_backends_close_is_sent_on_a_new_connection() {
    let (turn, (seen, requests)) = (Arc::new(Barrier::new(2)), mpsc::channel());
    let backend = Backend::raw({
        let turn = turn.clone();
        move |mut peer, number| {
            let request = peer.message().unwrap();
            seen.send(format!("{number} {} {}", request.target(), request.text())).unwrap();
            peer.answer(200, "ok");
            if number == 0 {
                turn.wait();
                peer.socket().shutdown(Shutdown::Both).unwrap();
                turn.wait();
            }
        }
    });
    let rig = Rig::before(&backend);
    let mut client = rig.connect();
    client.get("a", "/first");
    // So that it wakes to the request and to the FIN at once.
    rig.process().signal(Signal::SIGSTOP);
    client.send(with_body("POST /order"));
    turn.wait();
    turn.wait();
    rig.process().signal(Signal::SIGCONT);
    assert_eq!(client.message().unwrap().status(), 200);
    assert_eq!(Vec::from_iter(requests.try_iter()), ["0 /first ", "1 /order body"]);
}

#[test]
fn an_endpoint_that_refuses_is_ejected_with_no_failed_request_and_comes_back() {
    let (up, down) = (Backend::named("up"), Backend::absent());
    let rig = over(&[&up, &down]);
    let mut client = rig.connect();
    for _ in 0..200 {
        assert_eq!(client.ask(with_body("POST /")).text(), "up");
    }
    let seen = up.seen();
    assert!(seen.len() == 200 && seen.iter().all(|(_, request)| request.text() == "body"));
    let [ejections, retries] =
        ["ejections_total", "retries_total"].map(|name| rig.count(name, &[]));
    assert!((1..10).contains(&ejections) && retries == ejections, "{ejections} {retries}");
    assert!(seen.iter().all(|(connection, _)| *connection as u64 <= retries));

    let _down = down.answering(None, |peer, _| (peer.answer(200, "back"), true).1);
    wait_until("it to get requests again", || client.get("a", "/").text() == "back");
}

#[test]
fn errors_eject_an_endpoint_but_never_most_of_them() {
    let is_poisoned = Arc::new(AtomicBool::new(false));
    let [good, other, bad] = [false, false, true].map(|is_bad| {
        let is_poisoned = is_poisoned.clone();
        Backend::with(move |peer, _| {
            (peer.answer(if is_bad || is_poisoned.load(Relaxed) { 500 } else { 200 }, ""), true).1
        })
    });
    let rig = over(&[&good, &other, &bad]);
    let mut client = rig.connect();
    let errors = (0..300).filter(|_| client.get("a", "/").status() == 500).count() as u64;
    assert_eq!(errors, 4 + rig.count("ejections_total", &[]));
    assert_eq!(rig.count("retries_total", &[]), 0);

    is_poisoned.store(true, Relaxed);
    let shares = || [&good, &other, &bad].map(|backend| backend.seen().len());
    let before = shares();
    (0..300).for_each(|_| assert_eq!(client.get("a", "/").status(), 500));
    let largest = shares().iter().zip(before).map(|(after, before)| after - before).max();
    assert!(largest < Some(220), "{before:?} {:?}", shares());
}

#[test]
fn of_two_endpoints_the_less_loaded_gets_the_request() {
    let backends = ["one", "two"].map(|name| {
        Backend::with(move |peer, request| {
            request.target() == "/hold" || (peer.answer(200, name), true).1
        })
    });
    let rig = over(&backends.each_ref());
    let mut holder = rig.connect();
    holder.send("GET /hold HTTP/1.1\r\nHost: a\r\n\r\n");
    wait_until("one to be busy", || backends.iter().any(|backend| !backend.seen().is_empty()));
    let idle = if backends[0].seen().is_empty() { "one" } else { "two" };
    assert!((0..30).all(|_| rig.get("/").text() == idle));

    // A client that leaves takes its load with it.
    socket2::SockRef::from(holder.socket()).set_linger(Some(Duration::ZERO)).unwrap();
    drop(holder);
    assert_eq!(rig.logged("path", "/hold")["status"], 499);
    wait_until("both to be used", || rig.get("/").text() != idle);
}
