//! What no document can cause, and so the daemon's tests can't.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use crate::{Capacity, Listen, Phase, Proxy, Site, Sites};

#[test]
fn a_panic_fails_only_its_own_request() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let text = format!(
        "sites: [{{name: a, listeners: [{{name: a, port: {}, protocol: HTTP}}], routes: [{{name: a, rules: [
            {{matches: [{{path: {{value: /panic}}}}], backends: [{{endpoints: ['{address}'], tls: {{hostname: a, ca: x}}}}]}}]}}]}}]",
        address.port()
    );
    let mut site =
        Site::new(&tenbin_site::Sites::parse(&text).unwrap().sites[0], None, &Default::default());
    // Its backend's settings are now out of bounds.
    site.transports.clear();
    let mut sites = Sites::default();
    sites.table = tenbin_route::Table::default().with([&Arc::new(site)]).unwrap();

    let proxy = Arc::new(Proxy::new(1));
    proxy.publish(sites.into());
    proxy.configure(
        vec![Listen::bind(address, 1, false, &[]).unwrap()],
        Capacity { connections: 9, requests: 9 },
        None,
    );
    let worker = thread::spawn({
        let proxy = proxy.clone();
        move || proxy.work(0, || {})
    });
    let (mut client, mut answers) = (TcpStream::connect(address).unwrap(), String::new());
    client.write_all(b"GET /panic HTTP/1.1\r\nHost: a\r\n\r\nGET / HTTP/1.0\r\n\r\n").unwrap();
    client.read_to_string(&mut answers).unwrap();
    assert!(
        answers.starts_with("HTTP/1.1 500") && answers.contains("error=proxy_internal_error"),
        "{answers}"
    );
    assert!(answers.contains("HTTP/1.1 404"), "{answers}");
    assert_eq!(proxy.load().requests, 0);
    proxy.enter(Phase::Closing);
    worker.join().unwrap().unwrap();
}
