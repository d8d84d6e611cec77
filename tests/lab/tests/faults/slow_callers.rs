//! A caller that is slow to read or to send holds up nobody else.

use std::{
    io::{ErrorKind, Read, Write},
    net::TcpStream,
    thread,
    time::Duration,
};

use serde_json::{Value, json};
use tenbin_api::LabelState::Draining;
use tenbin_lab::{
    PATIENCE, Stuck, alongside, listener,
    plan::{Family::V4, VIP, VIPS},
};

use crate::{alone, connect_to_api, echoes};

#[test]
fn scrapers_that_stop_reading_hold_up_no_other_and_little_memory() {
    const SCRAPERS: usize = 40;
    let (site, chassis) = alone();
    let instances = (1000..2800).map(|port| {
        let listeners = [listener("TCP", port, "nat", site.lab.backend_addresses(&[V4]))];
        json!({"name": format!("{port:0500}"), "addresses": [VIPS.host(V4, VIP)], "listeners": listeners})
    });
    site.remote(1).patch("lab", &json!({"upsert": instances.collect::<Value>()})).unwrap();
    let whole = chassis.metrics().0;
    assert!(whole.len() > 10_000_000, "only {} bytes", whole.len());
    let samples = |text: &str| text.matches("\ntenbin_").count();
    let (expected, memory) = (samples(&whole), chassis.process.memory_mib("VmRSS"));

    let stalled = [(); SCRAPERS].map(|()| {
        let mut stream = chassis.host.enter(|| TcpStream::connect("127.0.0.1:9464")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream
    });
    for (index, stream) in stalled.iter().enumerate() {
        assert_eq!(stream.peek(&mut [0]).ok(), Some(1), "scraper {index} got no answer");
    }
    assert_eq!(samples(&chassis.metrics().0), expected);
    // Whole copies would take over 400.
    let growth = chassis.process.memory_mib("VmRSS") - memory;
    assert!(growth < 150.0, "{growth} MiB more");

    thread::scope(|scope| {
        for mut stream in stalled {
            scope.spawn(move || {
                let mut text = String::new();
                stream.read_to_string(&mut text).expect("a stalled scraper to be still connected");
                assert_eq!(samples(&text), expected);
            });
        }
    });
}

#[test]
fn pushes_that_trickle_hold_up_no_status_drain_push_or_withdrawal() {
    let (site, chassis) = alone();
    let kinds = [("Transfer-Encoding: chunked", "1\r\n \r\n"), ("Content-Length: 67108864", " ")];
    let trickling = kinds.repeat(4).into_iter().map(|(header, space)| {
        let mut stream = connect_to_api(&chassis);
        let head = "PUT /v1/labels/lab/slice HTTP/1.1\r\nHost: a\r\nContent-Type: application/json";
        write!(stream, "{head}\r\n{header}\r\n\r\n{space}").unwrap();
        stream.set_nonblocking(true).unwrap();
        (stream, space)
    });
    let trickling: Vec<_> = trickling.collect();
    let trickle = |goes_on: &(dyn Fn() -> bool + Sync)| {
        while goes_on() {
            // A push that has been ended is found below.
            trickling.iter().for_each(|(stream, space)| _ = (&*stream).write(space.as_bytes()));
            thread::sleep(Duration::from_millis(100));
        }
    };
    alongside(trickle, || {
        let remote = site.remote(1);
        remote.status();
        assert_eq!(remote.drain(true).unwrap().labels[0].state, Draining);
        remote.put(&echoes(&site));
        let _stuck = Stuck::thread(&chassis, "worker0");
        chassis.await_route_metrics(&[]);
    });

    for (stream, _) in &trickling {
        let answer = (&*stream).read(&mut [0]).map_err(|error| error.kind());
        assert_eq!(answer, Err(ErrorKind::WouldBlock), "the others waited for this push to end");
    }
    let (mut chunked, body, mut answer) = (&trickling[0].0, echoes(&site).to_string(), [0; 12]);
    chunked.set_nonblocking(false).unwrap();
    write!(chunked, "{:x}\r\n{body}\r\n0\r\n\r\n", body.len()).unwrap();
    chunked.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 200");
}
