//! Where messages end: nothing that a client sends may reach a backend as a second request.

use std::net::Shutdown;

use serde_json::json;
use tenbin_lab::wait_until;

use crate::rig::{Backend, Rig, http2::*, rule, site};

const POST: &str = "POST / HTTP/1.1\r\nHost: shop.example\r\n";
const HIDDEN: &str = "GET /hidden HTTP/1.1\r\nHost: shop.example\r\n\r\n";

#[test]
fn a_head_with_doubtful_framing_is_refused_and_its_connection_closed() {
    let backend = Backend::named("ok");
    let rig = Rig::before(&backend);
    for (fields, status) in [
        ("Content-Length: 5\r\nTransfer-Encoding: chunked", 400),
        ("Transfer-Encoding: chunked\r\nContent-Length: 0", 400),
        ("Content-Length: 5\r\nContent-Length: 50", 400),
        ("Content-Length: 5, 50", 400),
        ("Content-Length: +5", 400),
        ("Content-Length: 0x5", 400),
        ("Content-Length:", 400),
        ("Content-Length: 18446744073709551621", 400),
        ("Content-Length : 5", 400),
        ("Transfer-Encoding: identity", 400),
        ("Transfer-Encoding: chunked, identity", 400),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked", 400),
        ("Transfer-Encoding:\r\n chunked", 400),
        ("Transfer-Encoding: \x0bchunked", 400),
        ("X: a\rTransfer-Encoding: chunked", 400),
        ("Transfer-Encoding: gzip, chunked", 501),
    ] {
        let mut client = rig.connect();
        let answer = client.ask(format!("{POST}{fields}\r\n\r\n0\r\n\r\n{HIDDEN}"));
        assert_eq!(answer.outcome(), format!("{status} http_request_error"), "{fields:?}");
        assert_eq!(client.rest(), b"", "{fields:?}");
    }
    let old = "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
    assert_eq!(rig.ask(old).status(), 400);
    assert_eq!(
        rig.ask("CONNECT shop.example:443 HTTP/1.1\r\nHost: shop.example\r\n\r\n").status(),
        501
    );
    assert_eq!(backend.targets(), [""; 0]);
}

#[test]
fn a_bad_chunk_ends_both_connections() {
    let backend = Backend::named("ok");
    let rig = Rig::before(&backend);
    let bad = [
        "zz\r\n",
        "\r\n",
        "-1\r\n",
        "0x0\r\n",
        "0\n",
        "0;a\nb\r\n",
        "1\r\nab\r\n0\r\n",
        "10000000000000000\r\n",
        "0\r\nA: b\n",
    ];
    for chunks in bad {
        assert_eq!(rig.get("/before").status(), 200);
        let mut client = rig.connect();
        let answer = client.ask(format!(
            "{POST}Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n{chunks}\r\n{HIDDEN}"
        ));
        assert_eq!(answer.outcome(), "400 http_request_error", "{chunks:?}");
        assert_eq!(client.rest(), b"");
    }
    assert_eq!(backend.targets(), ["/before"; 9]);
    assert!(backend.seen().iter().map(|(connection, _)| *connection).eq(0..9));
}

#[test]
fn an_http2_body_that_disagrees_with_its_length_is_reset() {
    let backend = Backend::named("ok");
    let rig = Rig::before(&backend);
    for (length, flags) in [("0", END_STREAM), ("5", END_STREAM), ("500", END_STREAM), ("5", 0)] {
        let mut client = rig.connect().start_http2();
        client.send(frame(
            HEADERS,
            END_HEADERS,
            1,
            &block("POST", "/", &[("content-length", length)]),
        ));
        client.send(frame(DATA, flags, 1, format!("12345{HIDDEN}").as_bytes()));
        assert_eq!(client.next_frame(RESET).unwrap(), 1_u32.to_be_bytes(), "{length}");
    }
    assert_eq!(rig.get("/after").status(), 200);
    let seen = backend.seen();
    let (used, after) =
        seen.iter().partition::<Vec<_>, _>(|(_, request)| request.target() != "/after");
    // A length of 0 makes a whole request of the head alone, which may have gone on.
    assert!(
        used.iter().all(|(on, request)| request.target() == "/" && *on != after[0].0),
        "{seen:?}"
    );
}

#[test]
fn bodies_are_framed_afresh_and_pipelined_requests_keep_their_order() {
    let backend = Backend::with(|peer, request| (peer.answer(200, &request.text()), true).1);
    let rig = Rig::before(&backend);
    let mut client = rig.connect();
    let trailers = "Sum: 1\r\nX-Forwarded-For: 192.0.2.9\r\nContent-Length: 3\r\n";
    client.send(format!(
        "{POST}Transfer-Encoding: Chunked\r\n\r\n002 ; x=\"y\"\r\nab\r\nA\r\n0123456789\r\n0\r\n{trailers}\r\n\
         {POST}Content-Length: 2\r\nContent-Length: 2\r\nConnection: Content-Length\r\n\r\ncd{POST}\r\n"
    ));
    client.socket().shutdown(Shutdown::Write).unwrap();
    assert_eq!([(); 3].map(|()| client.message().unwrap().text()), ["ab0123456789", "cd", ""]);
    let [(0, first), (0, second), (0, third)] = &backend.seen()[..] else {
        panic!("{:?}", backend.seen())
    };
    assert_eq!(
        ["sum", "x-forwarded-for", "content-length"].map(|name| first.header(name)),
        ["1", "127.0.0.1", ""]
    );
    assert_eq!([second, third].map(|request| request.header("content-length")), ["2", "0"]);
}

#[test]
fn each_kind_of_response_ends_where_it_should() {
    let backend = Backend::with(|peer, request| {
        let answer = match request.target() {
            "/head" => "HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n",
            "/304" => "HTTP/1.1 304 X\r\nContent-Length: 7\r\n\r\n",
            "/204" => {
                "HTTP/1.1 204 X\r\nKeep-Alive: timeout=1\r\nConnection: X-Hop\r\nX-Hop: 1\r\n\r\n"
            }
            "/hints" => {
                "HTTP/1.1 103 X\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
            }
            "/surplus" => {
                "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 666 X\r\nContent-Length: 0\r\n\r\n"
            }
            "/both" => {
                "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"
            }
            "/switch" => "HTTP/1.1 101 X\r\nUpgrade: websocket\r\n\r\n",
            "/garbage" => "SSH-2.0\r\n",
            "/close" => "HTTP/1.0 200 OK\r\n\r\nto the end",
            _ => "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\ncut\r\n",
        };
        peer.send(answer);
        !["/close", "/cut"].contains(&request.target())
    });
    let rig = Rig::before(&backend);
    let mut client = rig.connect();
    for start in ["HEAD /head", "GET /304"] {
        let head = client.send(format!("{start} HTTP/1.1\r\nHost: a\r\n\r\n")).head().unwrap();
        assert_eq!(head.header("content-length"), "7");
    }
    let names: Vec<_> = client.get("a", "/204").headers.into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["date", "x-request-id"]);
    assert_eq!(client.get("a", "/hints").header("link"), "</a>");
    assert_eq!(client.message().unwrap().status(), 200);
    assert_eq!(client.get("a", "/surplus").text(), "ok");
    assert!(backend.seen().iter().all(|(connection, _)| *connection == 0));
    assert_eq!(client.get("a", "/close").text(), "to the end");
    for target in ["/both", "/switch", "/garbage"] {
        assert_eq!(client.get("a", target).outcome(), "502 http_protocol_error", "{target}");
    }
    assert!(client.send("GET /cut HTTP/1.1\r\nHost: a\r\n\r\n").message().is_none());
    assert_eq!(rig.logged("path", "/cut")["error"], "http_response_incomplete");

    let mut old = rig.connect();
    assert_eq!(
        old.ask("GET /surplus HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").header("connection"),
        "keep-alive"
    );
    old.send("GET /close HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").head().unwrap();
    assert_eq!(old.rest(), b"to the end");
    assert_eq!(backend.last().header("host"), rig.at(crate::rig::HTTP).to_string());
}

#[test]
fn a_body_that_nobody_wants_is_read_and_not_taken_for_a_request() {
    let backend = Backend::named("ok");
    let rig =
        Rig::serving(json!([site(json!([rule("/known", &backend), rule("/hidden", &backend)]))]));
    let mut client = rig.connect();
    assert_eq!(client.ask(format!("{POST}Content-Length: {}\r\n\r\n", HIDDEN.len())).status(), 404);
    assert_eq!(client.send(HIDDEN).get("a", "/known").text(), "ok");
    assert_eq!(backend.targets(), ["/known"]);

    let answer = client.ask(format!("{POST}Content-Length: 9\r\nExpect: 100-continue\r\n\r\n"));
    assert_eq!((answer.status(), &*answer.header("connection")), (404, "close"));
    drop(client);
    wait_until("its place to be free", || rig.count("connections", &[]) == 0);
}
