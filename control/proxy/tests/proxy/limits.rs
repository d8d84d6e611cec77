//! Slow and greedy clients, and a proxy that has run out.

use std::{fs, io, thread, time::Duration};

use serde_json::{Value, json};
use tenbin_lab::wait_until;

use crate::{
    rig::{Backend, Peer, Rig, http2, rule, site},
    streaming::{UPGRADE, echo_tunnel},
};

const HOLD: &str = "GET /hold HTTP/1.1\r\nHost: shop.example\r\n\r\n";

/// It never answers `/hold`, and never ends its answers to `/endless` and `/quiet`.
fn backend() -> Backend {
    Backend::with(|peer, request| {
        match request.target() {
            "/hold" => {}
            "/socket" => echo_tunnel(peer),
            "/quiet" => _ = peer.send("HTTP/1.1 200 OK\r\n\r\n"),
            "/endless" => {
                _ = io::copy(
                    &mut io::repeat(1),
                    peer.send("HTTP/1.1 200 OK\r\n\r\n").stream.get_mut(),
                )
            }
            _ => peer.answer(200, "ok"),
        }
        true
    })
}

/// `shop` has these limits, and `other` is its neighbour on the same port.
fn two_sites(backend: &Backend, limits: Value) -> Value {
    let [mut shop, other] = ["shop", "other"].map(|name| {
        let mut site = site(json!([rule("/", backend)]));
        (site["name"], site["listeners"][0]["hostname"]) =
            (json!(name), json!(format!("{name}.example")));
        site
    });
    shop["limits"] = limits;
    json!([shop, other])
}

fn limited(backend: &Backend, limits: Value) -> Rig {
    let mut shop = site(json!([rule("/", backend)]));
    shop["limits"] = limits;
    Rig::serving(json!([shop]))
}

#[tokio::test]
async fn whatever_is_too_slow_is_timed_out() {
    let timeouts = ["headTimeout", "keepAliveTimeout", "stallTimeout", "idleTimeout"];
    let rig = limited(&backend(), Value::from_iter(timeouts.map(|name| (name, "500ms"))));
    let begun = |text: &str| {
        let mut client = rig.connect();
        client.send(text);
        client
    };
    let mut dripping = begun("GET / HTTP/1.1\r\nHost: a\r\nX: ");
    let mut socket = dripping.socket().try_clone().unwrap();
    thread::spawn(move || {
        while io::Write::write_all(&mut socket, b"x").is_ok() {
            thread::sleep(Duration::from_millis(50));
        }
    });
    let mut stalled = begun("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\nhalf");
    let _deaf = begun("GET /endless HTTP/1.1\r\nHost: a\r\n\r\n");
    let quiet = [
        "",
        "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /quiet HTTP/1.1\r\nHost: a\r\n\r\n",
        UPGRADE,
    ]
    .map(begun);
    let silent_http2 = rig.connect().start_http2();

    for client in [&mut dripping, &mut stalled] {
        assert_eq!(client.message().unwrap().outcome(), "408 http_request_error");
    }
    quiet.into_iter().chain([silent_http2, stalled]).for_each(|mut client| drop(client.rest()));
    assert_eq!(rig.logged("path", "/endless")["error"], "client_stalled");
    assert_eq!(rig.logged("path", "/quiet")["error"], "connection_read_timeout");

    // One that takes its frames, and never opens its window.
    let (response, _) =
        rig.h2c().await.send_request(http2::request("GET", "http://a/endless", &[]), true).unwrap();
    let mut body = response.await.unwrap().into_body();
    while body.data().await.unwrap().is_ok() {}
    drop(body);
    tokio::task::yield_now().await;
    wait_until("every place to be free", || rig.count("connections", &[]) == 0);
}

#[tokio::test]
async fn heads_and_bodies_past_a_sites_limits_are_refused() {
    let backend = backend();
    let rig = limited(&backend, json!({"headBytes": 2000, "bodyBytes": 10, "streams": 7}));
    let padded = |bytes| format!("GET / HTTP/1.1\r\nHost: a\r\nX: {}", "x".repeat(bytes));
    assert_eq!(rig.ask(padded(1900) + "\r\n\r\n").status(), 200);
    let many = format!("GET / HTTP/1.1\r\nHost: a\r\n{}\r\n", "a:\r\n".repeat(300));
    for head in [padded(2000) + "\r\n\r\n", padded(2000), padded(200_000), many] {
        assert_eq!(rig.ask(head).outcome(), "431 http_request_error");
    }
    let (client, padding) = (rig.h2c().await, "x".repeat(2000));
    let answer = http2::ask(&client, http2::request("GET", "http://a/", &[("x", &padding)])).await;
    assert_eq!(
        (&*answer.outcome(), client.current_max_send_streams()),
        ("431 http_request_error", 7)
    );

    let post = |rest| rig.ask(format!("POST / HTTP/1.1\r\nHost: a\r\n{rest}")).status();
    assert_eq!(post("Content-Length: 10\r\n\r\n0123456789"), 200);
    assert_eq!(post("Content-Length: 11\r\n\r\n"), 413);
    assert_eq!(
        post("Transfer-Encoding: chunked\r\n\r\n6\r\n012345\r\n5\r\n67890\r\n0\r\n\r\n"),
        413
    );
    assert_eq!(backend.seen().len(), 2);
}

#[test]
fn a_site_at_its_own_limits_is_refused_and_its_neighbour_is_not() {
    let backend = backend();
    let rig = Rig::serving(two_sites(&backend, json!({"connections": 3, "requests": 2})));
    let mut held = [(); 2].map(|()| rig.connect());
    held.iter_mut().for_each(|client| _ = client.send(HOLD));
    wait_until("both to be in progress", || backend.seen().len() == 2);
    // The counts outlast a change to the site.
    rig.put(two_sites(&backend, json!({"connections": 3, "requests": 2, "streams": 9})));
    let mut third = rig.connect();
    assert!(third.get("shop.example", "/").header("proxy-status").contains("too many requests"));
    let answer = rig.get("/");
    assert_eq!(
        (&*answer.outcome(), &*answer.header("connection")),
        ("503 connection_limit_reached", "close")
    );
    assert!(answer.text().contains("too many connections"));
    assert_eq!(rig.connect().get("other.example", "/").status(), 200);
    drop(held);
    wait_until("room", || third.get("shop.example", "/").status() == 200);
}

#[test]
fn a_site_with_no_limits_of_its_own_still_cannot_use_up_the_proxy() {
    for (resource, most) in [("connections", 40), ("requests", 40)] {
        let (backend, rig) = (backend(), Rig::new());
        rig.configure("threads = 2", &format!("[limits]\n{resource} = 50"));
        let rig = rig.started(two_sites(&backend, json!({})));
        let hold = |count| {
            let mut client = rig.connect();
            client.send(HOLD);
            wait_until("it to be in progress", || backend.seen().len() == count);
            client
        };
        let _held: Vec<_> = (1..=most).map(hold).collect();
        for _ in 0..20 {
            assert_eq!(rig.get("/").outcome(), "503 connection_limit_reached", "{resource}");
            wait_until("its close", || rig.count("connections", &[]) == most as u64);
        }
        assert_eq!(rig.connect().get("other.example", "/").status(), 200);
    }
}

/// In ticks of 10 ms.
fn cpu_time(rig: &Rig) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", rig.process().id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

#[test]
fn out_of_descriptors_it_sheds_idle_connections_and_does_not_spin() {
    // By default its limits keep it within its files. Here they are also set too high for that.
    for limits in ["", "[limits]\nconnections = 10000\nrequests = 10000"] {
        let (backend, mut rig) = (backend(), Rig::new());
        rig.configure("threads = 2", limits);
        rig.start_under(&["prlimit", "--nofile=128"]);
        rig.put(json!([site(json!([rule("/", &backend)]))]));
        let served = |_| {
            let mut client = rig.connect();
            assert_eq!(client.get("a", "/").outcome(), "200", "{limits}");
            client
        };
        let mut idle: Vec<Peer> = (0..200).map(served).collect();
        assert_eq!(idle[0].rest(), b"");
        assert_eq!(idle[199].get("a", "/").status(), 200);
        drop(idle);
        assert!(rig.count("closed_connections_total", &[("reason", "shed")]) >= 72);
        if limits.is_empty() {
            continue;
        }

        // Now none is idle, and more are waiting than it can accept.
        let mut busy: Vec<Peer> = (0..200).map(|_| rig.connect()).collect();
        busy.iter_mut().for_each(|client| _ = client.try_send(HOLD));
        let files = || fs::read_dir(format!("/proc/{}/fd", rig.process().id())).unwrap().count();
        wait_until("it to run out", || files() >= 127);
        wait_until("a quiet moment", || {
            let before = cpu_time(&rig);
            thread::sleep(Duration::from_millis(300));
            cpu_time(&rig) - before < 5
        });
        drop(busy);
        wait_until("it to recover", || {
            rig.connect()
                .send("GET / HTTP/1.0\r\n\r\n")
                .message()
                .is_some_and(|m| m.status() == 200)
        });
    }
}

#[tokio::test]
async fn a_client_gains_nothing_by_calling_its_request_grpc() {
    let backends = [(); 2].map(|()| {
        Backend::raw(|mut peer, _| {
            if peer.head().is_some_and(|head| head.start.starts_with("PRI")) {
                peer.answer(400, "only HTTP/1.1");
            }
            peer.rest();
        })
    });
    let endpoints = backends.each_ref().map(|backend| backend.address);
    let mut shop = site(json!([
        {"matches": [{"path": {"value": "/told"}}], "backends": [{"endpoints": endpoints, "protocol": "HTTP1"}]},
        {"backends": [{"endpoints": endpoints}]},
    ]));
    shop["limits"] = json!({"stallTimeout": "100ms"});
    let rig = Rig::serving(json!([shop]));
    let stalled =
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Type: application/grpc\r\nContent-Length: 9\r\n\r\n";
    assert_eq!(rig.ask(stalled).outcome(), "200 http_request_error");
    for (path, error) in [("/guessed", "http_protocol_error"); 20]
        .into_iter()
        .chain([("/told", "http_request_error")])
    {
        let call = http2::request(
            "POST",
            &format!("http://a{path}"),
            &[("content-type", "application/grpc")],
        );
        let (response, _body) = rig.h2c().await.send_request(call, false).unwrap();
        assert_eq!(
            http2::whole(response.await.unwrap()).await.unwrap().outcome(),
            format!("200 {error}")
        );
    }
    assert_eq!(["ejections_total", "retries_total"].map(|name| rig.count(name, &[])), [0, 20]);
}

#[test]
fn one_sites_idle_connections_to_backends_cost_no_other_site_its_clients() {
    let (backends, mut rig) = ([(); 150].map(|()| Backend::named("ok")), Rig::new());
    rig.start_under(&["prlimit", "--nofile=128"]);
    let mut sites = two_sites(&backends[0], json!({}));
    sites[0]["routes"][0]["rules"] =
        backends.iter().zip(0..).map(|(to, n)| rule(&format!("/{n}"), to)).collect();
    rig.put(sites);
    let (mut neighbour, mut client) = (rig.connect(), rig.connect());
    assert_eq!(neighbour.get("other.example", "/").status(), 200);
    (0..150).for_each(|n| assert_eq!(client.get("shop.example", &format!("/{n}")).status(), 200));
    assert_eq!(neighbour.get("other.example", "/").status(), 200);
}
