//! HTTP/2 on either side, gRPC, and clients that abuse it.

use std::{process::Command, sync::mpsc};

use bytes::Bytes;
use h2::Reason;
use http::{HeaderMap, Response};
use serde_json::json;
use tenbin_lab::{alongside, output_of, wait_until};

use crate::rig::{Backend, HTTPS, Rig, http2::*, rule, site};

const GRPC: &[(&str, &str)] = &[("content-type", "application/grpc"), ("te", "trailers")];

/// It sends each piece back as it comes, and then trailers.
fn echo() -> Backend {
    Backend::h2c(async |request, mut respond, connection| {
        let mut response = Response::builder().header("connection-number", connection);
        response = response.header("url", request.uri().to_string());
        if let Some(te) = request.headers().get("te") {
            response = response.header("had-te", te);
        }
        let (mut body, mut out) = (
            request.into_body(),
            respond.send_response(response.body(()).unwrap(), false).unwrap(),
        );
        while let Some(Ok(data)) = body.data().await {
            body.flow_control().release_capacity(data.len()).unwrap();
            out.send_data(data, false).unwrap();
        }
        let _ =
            out.send_trailers(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]));
    })
}

#[tokio::test]
async fn cookies_are_joined_for_http1_and_set_cookies_stay_apart() {
    let backend = Backend::with(|peer, _| {
        peer.send("HTTP/1.1 200 OK\r\nSet-Cookie: a=1\r\nConnection: keep-alive\r\nSet-Cookie: b=2, c\r\nContent-Length: 0\r\n\r\n");
        true
    });
    let rig = Rig::before(&backend);
    let cookies = [("cookie", "a=1"), ("accept", "*/*"), ("cookie", "b=2"), ("cookie", "")];
    let answer = ask(&rig.h2c().await, request("GET", "http://shop.example/", &cookies)).await;
    assert_eq!(backend.last().all("cookie"), ["a=1; b=2"]);
    assert_eq!(answer.all("set-cookie"), ["a=1", "b=2, c"]);
    assert_eq!(rig.get("/").all("set-cookie"), ["a=1", "b=2, c"]);
}

#[tokio::test]
async fn a_grpc_call_streams_both_ways_and_ends_with_its_trailers() {
    let (backend, rig) = (echo(), Rig::new());
    let mut shop = site(json!([
        {"matches": [{"grpc": {"service": "shop.Cart"}}], "backends": [backend.reference()]},
        {"matches": [{"grpc": {"service": "shop.Down"}}], "backends": [Backend::absent().reference()]},
    ]));
    shop["listeners"] = json!([rig.https("shop", "shop.example")]);
    let rig = rig.started(json!([shop]));
    let client = rig.h2("shop.example").await;
    let call = |name| request("POST", &format!("https://shop.example/shop.{name}"), GRPC);

    let (response, mut out) = client.clone().send_request(call("Cart/Watch"), false).unwrap();
    let mut response = response.await.unwrap();
    for message in ["one", "two"] {
        out.send_data(message.into(), false).unwrap();
        assert_eq!(response.body_mut().data().await.unwrap().unwrap(), message);
    }
    // Another call shares the backend's connection, and is more than any window.
    let (other, mut large) = client.clone().send_request(call("Cart/Add"), false).unwrap();
    large.send_data(vec![5; 3 << 20].into(), true).unwrap();
    let other = whole(other.await.unwrap()).await.unwrap();
    assert!(other.body == vec![5; 3 << 20] && other.header("connection-number") == "0");

    out.send_data(Bytes::new(), true).unwrap();
    let answer = whole(response).await.unwrap();
    let expected = ["0", "trailers", "http://shop.example/shop.Cart/Watch"];
    assert_eq!(["grpc-status", "had-te", "url"].map(|name| answer.header(name)), expected);

    for (name, status) in [("Other/Add", "12"), ("Down/Add", "14")] {
        let answer = ask(&client, call(name)).await;
        assert_eq!((answer.status(), &*answer.header("grpc-status")), (200, status));
    }
    assert_eq!(rig.logged("path", "/shop.Down/Add")["status"], 502);
}

#[test]
fn an_http1_client_reaches_an_http2_backend_and_a_refused_stream_is_sent_again() {
    let (backend, (seen, streams)) = (echo(), mpsc::channel());
    let choosy = Backend::h2c(move |request, mut respond, _| {
        seen.send(()).unwrap();
        let reason = if request.uri().path() == "/refused" {
            Reason::REFUSED_STREAM
        } else {
            Reason::INTERNAL_ERROR
        };
        async move { respond.send_reset(reason) }
    });
    let backends = |all: &[&Backend]| json!([{"protocol": "HTTP2", "endpoints": Vec::from_iter(all.iter().map(|b| b.address))}]);
    let rig = Rig::serving(json!([site(json!([
        {"matches": [{"path": {"value": "/failed"}}], "backends": backends(&[&choosy])},
        {"backends": backends(&[&backend, &choosy])},
    ]))]));
    let post =
        |target| format!("POST {target} HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbody");
    assert_eq!(rig.ask(post("/failed")).outcome(), "502 connection_terminated");
    assert_eq!(rig.get("/failed").status(), 502);
    assert_eq!(streams.try_iter().count(), 2);
    wait_until("a stream to be refused", || {
        let answer = rig.ask(post("/refused"));
        assert_eq!([answer.text(), answer.header("grpc-status")], ["body", "0"]);
        streams.try_recv().is_ok()
    });
}

#[test]
fn curl_gets_a_large_answer_in_each_version() {
    let text = "0123456789".repeat(300_000);
    let backend = Backend::with({
        let text = text.clone();
        move |peer, _| (peer.answer(200, &text), true).1
    });
    let (rig, mut shop) = (Rig::new(), site(json!([rule("/", &backend)])));
    shop["listeners"] = json!([rig.https("shop", "shop.example")]);
    let rig = rig.started(json!([shop]));
    for (flags, version) in [("--http2", "2"), ("--http1.1", "1.1"), ("--tls-max 1.2", "2")] {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--noproxy", "*", "--write-out", "%{http_version}"])
            .args(flags.split(' '));
        curl.arg("--cacert")
            .arg(rig.path("ca.pem"))
            .arg("--resolve")
            .arg(format!("shop.example:{HTTPS}:{}", rig.ip));
        assert!(
            output_of(curl.arg(format!("https://shop.example:{HTTPS}/"))) == text.clone() + version,
            "{flags}"
        );
        assert_eq!(backend.last().header("x-forwarded-proto"), "https");
    }
}

#[test]
fn a_client_that_resets_streams_or_never_ends_a_head_is_cut_off_alone() {
    let (arrived, arrivals) = mpsc::channel();
    let backend = Backend::with(move |peer, request| match request.target() {
        "/slow" => arrived.send(()).is_ok(),
        _ => (peer.answer(200, "ok"), true).1,
    });
    let rig = Rig::before(&backend);
    let open =
        |stream| frame(HEADERS, END_HEADERS | END_STREAM, stream, &block("GET", "/slow", &[]));
    let reset = |stream| frame(RESET, 0, stream, &8_u32.to_be_bytes());
    let bystander = |goes_on: &(dyn Fn() -> bool + Sync)| {
        let mut client = rig.connect();
        while client.get("a", "/").status() == 200 && goes_on() {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        goes_on()
    };
    let (has_failed, ()) = alongside(bystander, || {
        let calm = u32::from(Reason::ENHANCE_YOUR_CALM).to_be_bytes();
        // Each stream is reset only once its work has begun.
        let mut patient = rig.connect().start_http2();
        for stream in (1..2000).step_by(2) {
            patient.send(open(stream));
            arrivals.recv().unwrap();
            patient.send(reset(stream));
        }
        assert_eq!(
            [(); 2].map(|()| patient.next_frame(GO_AWAY).unwrap()[4..8].to_vec()),
            [[0; 4], calm]
        );

        let mut rapid = rig.connect().start_http2();
        let _ = rapid.try_send(Vec::from_iter(
            (1..4000).step_by(2).flat_map(|id| [open(id), reset(id)].concat()),
        ));
        assert_eq!(rapid.next_frame(GO_AWAY).unwrap()[4..8], calm);
        rapid.rest();

        for filler in [
            vec![],
            block("GET", "/", &[("a", &"b".repeat(100))]).split_off(block("GET", "/", &[]).len()),
        ] {
            let mut endless = rig.connect().start_http2();
            endless.send(frame(HEADERS, END_STREAM, 1, &block("GET", "/", &[])));
            let _ = endless.try_send(frame(CONTINUATION, 0, 1, &filler).repeat(10_000));
            assert!(endless.next_frame(GO_AWAY).is_some());
            endless.rest();
        }
    });
    assert!(!has_failed);
    assert_eq!(rig.count("closed_connections_total", &[("site", "shop"), ("reason", "http2")]), 4);
    wait_until("their requests to end", || rig.count("active_requests", &[]) == 0);
}
