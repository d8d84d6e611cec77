//! The proxy's HTTP/2 against the RFC's rules, and against another implementation at both ends.

use std::future::poll_fn;

use bytes::Bytes;
use futures_util::future::join_all;
use h2::{Ping, Reason};
use http::{HeaderValue, Response};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use tokio::net::TcpStream;

use crate::rig::{Backend, HTTP, Rig, http2::*, site};

const WHOLE: u8 = END_HEADERS | END_STREAM;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;

#[test]
fn each_broken_rule_ends_the_stream_or_the_connection_with_its_code() {
    let rig = Rig::before(&Backend::with(|_, _| true));
    let open = |stream, flags| frame(HEADERS, flags, stream, &block("POST", "/", &[]));
    let on_open = |more: Vec<u8>| [open(1, END_HEADERS), more].concat();
    let setting = |name: u8, value: u32| {
        frame(SETTINGS, 0, 0, &[&[0, name], &value.to_be_bytes()[..]].concat())
    };
    let update = |stream, bytes: u32| frame(WINDOW_UPDATE, 0, stream, &bytes.to_be_bytes());
    let headers = |block: &[u8]| frame(HEADERS, WHOLE, 1, block);
    let (protocol, flow, size, hpack) = (
        Reason::PROTOCOL_ERROR,
        Reason::FLOW_CONTROL_ERROR,
        Reason::FRAME_SIZE_ERROR,
        Reason::COMPRESSION_ERROR,
    );
    let bomb = [&[0x40, 1, b'a', 0x7f, 0x80, 0x1e][..], &[b'x'; 3967], &[0xbe; 1000]].concat();
    let cases = [
        (frame(DATA, 0, 0, b"x"), GO_AWAY, protocol),
        (frame(DATA, 0, 1, b"x"), GO_AWAY, protocol),
        (frame(RESET, 0, 1, &[0; 4]), GO_AWAY, protocol),
        (open(2, WHOLE), GO_AWAY, protocol),
        ([open(5, WHOLE), open(3, WHOLE)].concat(), GO_AWAY, protocol),
        ([open(1, END_STREAM), frame(PING, 0, 0, &[0; 8])].concat(), GO_AWAY, protocol),
        (frame(CONTINUATION, END_HEADERS, 1, &[]), GO_AWAY, protocol),
        (on_open(frame(DATA, 8, 1, &[2, 0])), GO_AWAY, protocol),
        (frame(5, END_HEADERS, 1, &[0, 0, 0, 2]), GO_AWAY, protocol),
        (setting(2, 2), GO_AWAY, protocol),
        (setting(5, 16_383), GO_AWAY, protocol),
        (update(0, 0), GO_AWAY, protocol),
        (setting(4, 1 << 31), GO_AWAY, flow),
        (update(0, (1 << 31) - 1), GO_AWAY, flow),
        (frame(PING, 0, 0, &[0; 7]), GO_AWAY, size),
        (frame(SETTINGS, 0, 0, &[0; 5]), GO_AWAY, size),
        (on_open(frame(DATA, 0, 1, &[0; 16_385])), GO_AWAY, size),
        (headers(&[0x80]), GO_AWAY, hpack),
        (headers(&[0xbe]), GO_AWAY, hpack),
        (headers(&[0x3f, 0xe2, 0x1f]), GO_AWAY, hpack),
        (headers(&[0x82, 0x20]), GO_AWAY, hpack),
        (headers(&[0x04, 0x82, 0x1f, 0xff]), GO_AWAY, hpack),
        (headers(&[0x04, 0x81, 0x18]), GO_AWAY, hpack),
        (headers(&[0x04, 0x84, 0xff, 0xff, 0xff, 0xff]), GO_AWAY, hpack),
        (headers(&bomb), GO_AWAY, hpack),
        ([open(1, WHOLE), frame(DATA, 0, 1, b"x")].concat(), RESET, Reason::STREAM_CLOSED),
        (on_open(open(1, WHOLE)), RESET, protocol),
        (on_open(frame(HEADERS, END_HEADERS, 1, b"\0\x01a\x01b")), RESET, protocol),
        (on_open(update(1, 0)), RESET, protocol),
        (on_open(update(1, (1 << 31) - 1)), RESET, flow),
        (
            Vec::from_iter((1..=257).step_by(2).flat_map(|id| open(id, WHOLE))),
            RESET,
            Reason::REFUSED_STREAM,
        ),
    ];
    for (index, (frames, answer, reason)) in cases.into_iter().enumerate() {
        let payload = rig.connect().start_http2().send(frames).next_frame(answer);
        assert_eq!(
            payload.unwrap().last_chunk(),
            Some(&u32::from(reason).to_be_bytes()),
            "case {index}"
        );
    }
}

#[test]
fn a_field_that_http1_would_read_otherwise_gets_400() {
    let backend = Backend::named("ok");
    let rig = Rig::before(&backend);
    let (mut client, mut streams) = (rig.connect().start_http2(), (1..).step_by(2));
    let mut answer = |block: Vec<u8>| {
        // With padding and a priority, and then the rest of the block.
        let (id, (first, rest)) = (streams.next().unwrap(), block.split_at(5));
        client.send(frame(
            HEADERS,
            END_STREAM | 8 | 0x20,
            id,
            &[&[2, 0, 0, 0, 0, 9], first, &[0, 0]].concat(),
        ));
        client.send(frame(CONTINUATION, END_HEADERS, id, rest)).send(frame(42, 0, id, b"unknown"));
        String::from_utf8(client.next_frame(DATA).unwrap()).unwrap()
    };
    for field in [
        ("a", "b\r\nc: d"),
        ("a", "b\0"),
        ("a: b\r\nc", "d"),
        ("a b", "c"),
        ("A", "b"),
        ("", "b"),
        ("transfer-encoding", "chunked"),
        ("connection", "close"),
        ("te", "gzip"),
        ("content-length", "5"),
        ("content-length", "-1"),
        (":path", "/other"),
        (":status", "200"),
    ] {
        assert!(answer(block("GET", "/", &[field])).starts_with("400"), "{field:?}");
    }
    for (method, path) in [
        ("GET /hidden HTTP/1.1", "/"),
        ("GET", "/ HTTP/1.1"),
        ("GET", ""),
        ("GET", "http://other/"),
    ] {
        assert!(answer(block(method, path, &[])).starts_with("400"), "{method} {path}");
    }
    assert_eq!(answer(block("GET", "/fine", &[])), "ok");
    assert_eq!(backend.targets(), ["/fine"]);
}

#[tokio::test]
async fn random_heads_and_bodies_pass_through_small_windows_on_both_sides() {
    let echo = Backend::h2c(async |request, mut respond, _| {
        let ((parts, mut body), mut response) = (request.into_parts(), Response::new(()));
        response
            .headers_mut()
            .extend(parts.headers.get_all("echo").iter().map(|v| (http::header::ETAG, v.clone())));
        let mut out = respond.send_response(response, false).unwrap();
        while let Some(data) = body.data().await.transpose().unwrap() {
            body.flow_control().release_capacity(data.len()).unwrap();
            out.send_data(data, false).unwrap();
        }
        out.send_data(Bytes::new(), true).unwrap();
    });
    let rig = before_http2(&echo);
    let mut random = StdRng::seed_from_u64(1);
    for (window, table, most) in [(7, 0, 300), (1000, 100, 20_000), (1 << 20, 4096, 600_000)] {
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(window).header_table_size(table).initial_max_send_streams(128);
        let socket = TcpStream::connect(rig.at(HTTP)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let (sender, mut connection) = builder.handshake::<_, Bytes>(socket).await.unwrap();
        let mut ping = connection.ping_pong().unwrap();
        tokio::spawn(connection);
        let exchanges = (0..if most > 20_000 { 20 } else { 150 }).map(|index| {
            // Every byte that a value may have, so that each has its Huffman code read.
            let mut value = |len| {
                Vec::from_iter(
                    (0..len).map(|_| random.random_range(b'!'..=0xff)).filter(|&b| b != 0x7f),
                )
            };
            let values = [b"the\tsame again".into(), value(if index == 7 { 20_000 } else { 200 })];
            let (len, mut sender) = (random.random_range(0..most), sender.clone());
            let body = Bytes::from_iter((0..len).map(|_| random.random::<u8>()));
            async move {
                let mut request = request("POST", "http://a/", &[]);
                values.iter().for_each(|v| {
                    _ = request.headers_mut().append("echo", HeaderValue::from_bytes(v).unwrap())
                });
                poll_fn(|cx| sender.poll_ready(cx)).await.unwrap();
                let (response, mut out) = sender.send_request(request, false).unwrap();
                out.send_data(body.clone(), true).unwrap();
                let mut response = response.await.unwrap();
                assert!(
                    response
                        .headers_mut()
                        .get_all("etag")
                        .iter()
                        .map(HeaderValue::as_bytes)
                        .eq(&values)
                );
                response.headers_mut().clear();
                assert!(whole(response).await.unwrap().body == body);
            }
        });
        join_all(exchanges).await;
        ping.ping(Ping::opaque()).await.unwrap();
    }
}

#[tokio::test]
async fn streams_that_share_a_window_take_turns() {
    let backend = Backend::with(|peer, _| {
        _ = std::io::copy(
            &mut std::io::repeat(1),
            peer.send("HTTP/1.1 200 OK\r\n\r\n").stream.get_mut(),
        );
        false
    });
    let (rig, mut builder) = (Rig::before(&backend), h2::client::Builder::new());
    let socket = TcpStream::connect(rig.at(HTTP)).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let (sender, connection) =
        builder.initial_window_size(1 << 30).handshake::<_, Bytes>(socket).await.unwrap();
    tokio::spawn(connection);
    let received = &[(); 5].map(|()| std::cell::Cell::new(0));
    let downloads = received.iter().map(async |own| {
        let (response, _) =
            sender.clone().send_request(request("GET", "http://a/", &[]), true).unwrap();
        let mut body = response.await.unwrap().into_body();
        while received.iter().any(|bytes| bytes.get() < 1 << 20) {
            let len = body.data().await.unwrap().unwrap().len();
            body.flow_control().release_capacity(len).unwrap();
            own.set(own.get() + len);
            assert!(own.get() < 200 << 20, "{received:?}");
        }
    });
    join_all(downloads).await;
}

fn before_http2(backend: &Backend) -> Rig {
    Rig::serving(json!([site(
        json!([{"backends": [{"protocol": "HTTP2", "endpoints": [backend.address]}]}])
    )]))
}

#[tokio::test]
async fn a_body_that_was_accepted_before_it_was_read_arrives_whole() {
    let (totals, mut total) = tokio::sync::mpsc::unbounded_channel();
    let (may_read, waits) = tokio::sync::watch::channel(true);
    let rig = before_http2(&Backend::h2c(move |request, mut respond, _| {
        let (totals, mut waits) = (totals.clone(), waits.clone());
        async move {
            let _open = respond.send_response(Response::new(()), true).unwrap();
            waits.wait_for(|may| *may).await.unwrap();
            let body = whole(Response::new(request.into_body())).await;
            totals.send(body.map(|whole| whole.body.len()).ok()).unwrap();
        }
    }));
    let (_response, mut out) =
        rig.h2c().await.send_request(request("POST", "http://a/", &[]), false).unwrap();
    out.send_data(vec![1; 2 << 20].into(), true).unwrap();
    assert_eq!(total.recv().await.unwrap(), Some(2 << 20));

    // Here the client has left, and the proxy holds the end of its request.
    may_read.send_replace(false);
    let mut client = rig.connect().start_http2();
    client.next_frame(WINDOW_UPDATE).unwrap();
    client.send(frame(HEADERS, END_HEADERS, 1, &block("POST", "/", &[])));
    client.send(frame(DATA, 0, 1, &[1; 10_000]).repeat(20)).send(frame(DATA, END_STREAM, 1, &[]));
    client.next_frame(HEADERS).unwrap();
    client.socket().shutdown(std::net::Shutdown::Write).unwrap();
    client.rest();
    may_read.send_replace(true);
    assert_eq!(total.recv().await.unwrap(), Some(200_000));
}

#[tokio::test]
async fn uploads_that_are_held_up_hold_up_no_other() {
    let rig = before_http2(&Backend::h2c(async |request, mut respond, _| {
        if request.uri().path() == "/deaf" {
            std::future::pending::<()>().await;
        }
        whole(Response::new(request.into_body())).await.unwrap();
        respond.send_response(Response::new(()), true).unwrap();
    }));
    let sender = rig.h2c().await;
    let post = |url| {
        let (response, mut out) =
            sender.clone().send_request(request("POST", url, &[]), false).unwrap();
        out.send_data(vec![1; 1 << 20].into(), true).unwrap();
        response
    };
    // They fill one connection to the backend.
    let _held = ["http://a/deaf"; 10].map(post);
    assert_eq!(post("http://a/other").await.unwrap().status(), 200);
}
