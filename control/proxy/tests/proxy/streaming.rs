//! Bodies that are large, slow or endless, and tunnels.

use std::{
    io::{self, Read},
    net::Shutdown,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use serde_json::json;
use tenbin_lab::wait_until;

use crate::rig::{Backend, Peer, Rig, rule, site};

const BLOCK: usize = 1 << 20;
pub(crate) const UPGRADE: &str = "GET /socket HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n";

/// It switches protocols, greets, and then echoes.
pub(crate) fn echo_tunnel(peer: &mut Peer) {
    peer.send("HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nhello\r\n");
    while let Some(line) = peer.line() {
        peer.send(line + "\r\n");
    }
    let _ = peer.try_send("bye\r\n");
}

/// Sends blocks that begin with their number, and counts them.
fn pour(peer: &mut Peer, blocks: usize, sent: &AtomicUsize) {
    let mut block = vec![7; BLOCK];
    for number in 0..blocks {
        block[..8].copy_from_slice(&number.to_be_bytes());
        peer.send(&block);
        sent.fetch_add(1, Relaxed);
    }
}

/// Waits for the sender to be held back, and then checks all that it sends.
fn take(peer: &mut Peer, blocks: usize, sent: &AtomicUsize) {
    wait_until("the sender to stall", || {
        let before = sent.load(Relaxed);
        thread::sleep(Duration::from_millis(200));
        assert!(before < 64, "{before} MiB were taken with nobody reading");
        sent.load(Relaxed) == before
    });
    let (mut block, filler) = (vec![0; BLOCK], vec![7; BLOCK - 8]);
    for number in 0..blocks {
        peer.stream.read_exact(&mut block).unwrap();
        assert!(block[..8] == number.to_be_bytes() && block[8..] == filler);
    }
}

#[test]
fn a_huge_body_passes_either_way_at_the_pace_of_the_slower_side() {
    // Past what 32 bits count in the clear, where it is spliced; less under TLS, where it is copied.
    for (is_tls, blocks) in [(false, 5 << 10), (true, 100)] {
        let (counts, length) = (Arc::new([0, 0].map(AtomicUsize::new)), blocks * BLOCK);
        let [up, down] = &*counts.clone();
        let backend = Backend::raw(move |mut peer, _| {
            assert_eq!(peer.head().unwrap().header("content-length"), length.to_string());
            take(&mut peer, blocks, &counts[0]);
            peer.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n"));
            pour(&mut peer, blocks, &counts[1]);
            peer.head().inspect(|_| peer.answer(200, "next"));
        });
        let (rig, mut shop) = (Rig::new(), site(json!([rule("/", &backend)])));
        shop["listeners"].as_array_mut().unwrap().push(rig.https("shop", "shop.example"));
        let rig = rig.started(json!([shop]));
        let mut client =
            if is_tls { rig.connect_tls("shop.example").unwrap() } else { rig.connect() };
        client.send(format!(
            "PUT / HTTP/1.1\r\nHost: shop.example\r\nContent-Length: {length}\r\n\r\n"
        ));
        pour(&mut client, blocks, up);
        assert_eq!(client.head().unwrap().status(), 200);
        take(&mut client, blocks, down);
        assert_eq!(client.get("shop.example", "/").text(), "next");
        assert_eq!(rig.logged("method", "PUT")["sentBytes"], length);
    }
}

#[test]
fn each_piece_of_a_stream_arrives_before_the_next_is_sent() {
    let backend = Backend::raw(|mut peer, _| {
        peer.head().unwrap();
        peer.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
        while let chunk @ [_, ..] = &peer.chunk().unwrap()[..] {
            peer.send(format!("{:x}\r\n", chunk.len())).send(chunk).send("\r\n");
        }
        peer.send("0\r\nSum: 3\r\n\r\n");
    });
    let rig = Rig::before(&backend);
    let mut client = rig.connect();
    let head = client
        .send("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n")
        .head()
        .unwrap();
    for event in ["data: 1\n\n", "data: 2\n\n"] {
        assert_eq!(client.send(format!("9\r\n{event}\r\n")).chunk().unwrap(), event.as_bytes());
    }
    assert_eq!(client.send("0\r\n\r\n").body(head).unwrap().header("sum"), "3");
}

#[test]
fn the_backend_decides_whether_a_body_is_wanted() {
    let backend = Backend::raw(|mut peer, _| {
        while let Some(head) = peer.head() {
            match head.target() {
                "/wanted" => {
                    assert_eq!(head.header("expect"), "100-continue");
                    let request = peer.send("HTTP/1.1 100 Continue\r\n\r\n").body(head).unwrap();
                    peer.answer(200, &request.text());
                }
                _ => return peer.answer(413, "too much"),
            }
        }
    });
    let rig = Rig::before(&backend);
    let put = |target, more| format!("PUT {target} HTTP/1.1\r\nHost: a\r\n{more}\r\n\r\n");
    let (mut client, expects) = (rig.connect(), "Expect: 100-continue\r\nContent-Length: 4");
    assert_eq!(client.ask(put("/wanted", expects)).status(), 100);
    assert_eq!(client.ask("body").text(), "body");
    assert_eq!(client.ask(put("/unwanted", expects)).text(), "too much");
    assert_eq!(client.rest(), b"");

    // One that doesn't ask is still sending when the answer comes.
    let mut client = rig.connect();
    let mut socket =
        client.send(put("/unwanted", "Content-Length: 1000000000")).socket().try_clone().unwrap();
    thread::spawn(move || io::copy(&mut io::repeat(0).take(100 << 20), &mut socket));
    assert_eq!(client.message().unwrap().text(), "too much");
}

#[test]
fn a_tunnel_opens_only_after_a_101() {
    let backend = Backend::with(|peer, request| match request.target() {
        "/socket" => (echo_tunnel(peer), false).1,
        _ => (peer.answer(200, "plain"), true).1,
    });
    let rig =
        Rig::serving(json!([site(json!([rule("/socket", &backend), rule("/page", &backend)]))]));
    let mut client = rig.connect();
    let unrouted = "GET /admin HTTP/1.1\r\nHost: a\r\n\r\n";
    assert_eq!(client.ask(UPGRADE.replace("/socket", "/page") + unrouted).text(), "plain");
    assert_eq!(client.message().unwrap().outcome(), "404 destination_not_found");
    // That would be a tunnel for requests that no rule has seen.
    client.ask(UPGRADE.replace("/socket", "/page").replace("websocket", "h2c"));
    assert_eq!(
        backend.seen().iter().map(|(_, r)| r.header("upgrade")).collect::<Vec<_>>(),
        ["websocket", ""]
    );

    let head = client.ask(format!("{UPGRADE}early\r\n"));
    assert_eq!(
        [head.target(), &head.header("connection"), &head.header("upgrade")],
        ["101", "upgrade", "websocket"]
    );
    client.send("late\r\n").socket().shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.rest(), b"hello\r\nearly\r\nlate\r\nbye\r\n");
    assert_eq!(backend.targets(), ["/page", "/page", "/socket"]);
    assert_eq!(rig.logged("path", "/socket")["receivedBytes"], 13);
    wait_until("its places to be free", || {
        rig.count("connections", &[]) + rig.count("active_requests", &[]) == 0
    });
}
