//! Pushes, reloads, crashes and stops.

use std::{
    fs,
    net::{SocketAddr, TcpStream},
    os::unix::fs::{MetadataExt, PermissionsExt},
    process::Command,
    sync::{Arc, OnceLock},
    time::Duration,
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};
use tenbin_lab::{alongside, output_of, wait_until};

use crate::{
    proxy_protocol::probe,
    rig::{
        Backend, HTTP, Peer, Rig,
        http2::{
            self, DATA, END_HEADERS, END_STREAM, GO_AWAY, HEADERS, SETTINGS, WINDOW_UPDATE, frame,
        },
        rule, site,
    },
    streaming::{UPGRADE, echo_tunnel},
};

const DOWNLOAD: &str = "GET /download HTTP/1.1\r\nHost: a\r\n\r\n";

/// The second half of a download comes once the test has set the cell.
fn slow_backend() -> (Backend, Arc<OnceLock<()>>) {
    let barrier = Arc::new(OnceLock::new());
    let resume = barrier.clone();
    let backend = Backend::with(move |peer, request| {
        match request.target() {
            "/socket" => echo_tunnel(peer),
            "/download" => {
                peer.send("HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf");
                barrier.wait();
                peer.send("rest");
            }
            _ => peer.answer(200, "ok"),
        }
        true
    });
    (backend, resume)
}

#[test]
fn changes_under_load_fail_no_request_and_end_no_download_or_tunnel() {
    let ((old, resume), new, rig) = (slow_backend(), Backend::named("ok"), Rig::new());
    rig.configure("threads = 2", "");
    let version = |rig: &Rig, rules| {
        let mut shop = site(rules);
        shop["listeners"] = json!([rig.https("shop", "a")]);
        json!([shop])
    };
    let first = version(&rig, json!([rule("/", &old)]));
    let rig = rig.started(first);
    let [mut tunnel, mut download] = [(); 2].map(|()| rig.connect_tls("a").unwrap());
    assert_eq!(tunnel.ask(UPGRADE).status(), 101);
    let head = download.send(DOWNLOAD).head().unwrap();

    let load = |goes_on: &(dyn Fn() -> bool + Sync)| {
        let mut kept = rig.connect_tls("a").unwrap();
        while goes_on() {
            assert_eq!(kept.get("a", "/page").text(), "ok");
            assert_eq!(rig.connect_tls("a").unwrap().get("a", "/page").text(), "ok");
        }
    };
    alongside(load, || {
        for backend in [&new, &old].repeat(10).into_iter().chain([&new]) {
            let before = backend.seen().len();
            rig.put(version(&rig, json!([rule("/page", backend)])));
            assert!(rig.reload());
            wait_until("requests to go there", || backend.seen().len() > before + 2);
        }
    });
    let renewed =
        tenbin_api::secrets::Secret::read(&rig.path("shop.pem")).unwrap().certificates().unwrap();
    let (socket, config) =
        (TcpStream::connect(rig.at(crate::rig::HTTPS)).unwrap(), rig.client_config(None).into());
    Rig::shake_hands(socket, "a", &config, |tls| {
        assert_eq!(tls.peer_certificates().unwrap(), renewed)
    })
    .unwrap();

    rig.put(json!([]));
    resume.set(()).unwrap();
    assert_eq!(download.body(head).unwrap().text(), "halfrest");
    assert_eq!(download.get("a", "/page").status(), 404);
    tunnel.send("still\r\n");
    assert_eq!([tunnel.line(), tunnel.line()].map(Option::unwrap), ["hello", "still"]);
}

fn named(name: &str, backend: &Backend) -> Value {
    let mut site = site(json!([rule("/", backend)]));
    (site["name"], site["listeners"][0]["hostname"]) = (json!(name), json!(name));
    site
}

#[test]
fn what_was_acknowledged_survives_a_kill_and_no_key_is_given_back() {
    let (backend, mut rig) = (Backend::named("ok"), Rig::new());
    let mut secure = named("secure", &backend);
    secure["listeners"] = json!([rig.https("secure", "secure")]);
    let tls = json!({"hostname": "inner", "ca": rig.read("ca.pem"), "clientCertificate": rig.pair("secure")});
    let mirror = json!({"backend": {"endpoints": [Backend::absent().address], "tls": tls}});
    secure["routes"][0]["rules"][0]["backends"][0]["filters"] =
        json!([{"type": "RequestMirror", "requestMirror": mirror}]);
    rig.start();
    rig.put(json!([secure, named("gone", &backend)]));
    let patch = json!({"owner": "me", "generation": 7, "upsert": [named("new", &backend)], "remove": ["gone"]});
    let written = rig.api("PATCH /v1/sites", &patch).json();
    rig.start();

    let answers = ["new", "gone"].map(|host| rig.connect().get(host, "/").status());
    assert_eq!((answers, rig.health()), ([200, 404], 200));
    assert_eq!(rig.connect_tls("secure").unwrap().get("secure", "/").status(), 200);
    let mut digests = rig.api("GET /v1/digests", &Value::Null).json();
    assert_eq!(
        digests.as_object_mut().unwrap().remove("sites").unwrap().as_object().unwrap().len(),
        2
    );
    assert_eq!(digests, written);
    let shown = rig.api("GET /v1/sites", &Value::Null).text();
    assert!(
        shown.contains("BEGIN CERTIFICATE") && !(shown + &rig.process().log()).contains("PRIVATE")
    );

    let (path, stored) =
        (rig.path("state/sites/pushed.sites"), rig.read("state/sites/pushed.sites"));
    assert!(
        stored.starts_with("tenbin sites 1 ")
            && fs::metadata(&path).unwrap().mode() & 0o777 == 0o600
    );
    fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).unwrap();
    assert_eq!(rig.api("PUT /v1/sites?takeover=true", &json!({"sites": []})).status(), 200);
    assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);

    fs::write(&path, stored.replace("secure", "sicure")).unwrap();
    rig.start();
    assert_eq!((&rig.status()["state"], rig.health()), (&json!("empty"), 503));
    assert!(rig.process().log().contains("was set aside"));
}

#[test]
fn a_refused_push_names_its_cause_and_changes_nothing() {
    let (backend, rig) = (Backend::named("ok"), Rig::serving(json!([])));
    let stamped = |mut patch: Value| {
        (patch["owner"], patch["generation"]) = (json!("me"), json!(5));
        patch
    };
    let written =
        rig.api("PATCH /v1/sites", &stamped(json!({"upsert": [named("shop", &backend)]}))).json();
    let changed = |pointer, value| {
        let mut site = named("other", &backend);
        *site.pointer_mut(pointer).unwrap() = value;
        stamped(json!({"upsert": [named("fine", &backend), site]}))
    };
    let files = json!({"name": "a", "port": 443, "protocol": "HTTPS", "certificates": [{"certificateFile": "/etc/passwd"}]});
    for (patch, status, cause) in [
        (
            changed("/listeners/0/hostname", json!("shop")),
            422,
            "upsert[1].listeners[0]: site \"shop\" has port 8080 for shop",
        ),
        (
            changed("/listeners/0", files),
            422,
            "upsert[1].listeners[0].certificates[0].certificateFile: a push may name no file",
        ),
        (
            changed("/routes/0/rules/0/backends/0/endpoints/0", json!("db:80")),
            422,
            "upsert[1].routes[0].rules[0].backends[0].endpoints[0]",
        ),
        (json!({"owner": "you", "generation": 9}), 409, "\"me\" owns this proxy"),
        (json!({"owner": "me", "generation": 4}), 409, "generation 4 is lower"),
    ] {
        let answer = rig.api("PATCH /v1/sites", &patch);
        assert!(
            answer.status() == status && answer.json()["detail"].as_str().unwrap().contains(cause),
            "{}",
            answer.text()
        );
    }
    let removal = stamped(json!({"remove": ["shop"]}));
    let if_match = |digest: &Value| {
        rig.api(&format!("PATCH /v1/sites\nif-match: {digest}\r\n"), &removal).status()
    };
    assert_eq!(if_match(&json!("0")), 412);
    assert_eq!(
        (&rig.status()["digest"], rig.connect().get("shop", "/").status()),
        (&written["digest"], 200)
    );
    assert_eq!(if_match(&written["digest"]), 200);
}

#[test]
fn over_tls_the_api_takes_a_token_and_holds_it_to_its_role() {
    let mut rig = Rig::new();
    rig.certificate("api", "px01");
    rig.write("writer", "w");
    rig.write("reader", "r");
    let api = "certificate = 'api.pem'\nkey = 'api.key'\ntoken_file = 'writer'\ncredentials = [{role = 'read', token_file = 'reader'}]";
    rig.configure("", &format!("[api]\nlisten = '{}'\n{api}", rig.at(7443)));
    rig.start();
    let call = |method, token| {
        let (socket, config) =
            (TcpStream::connect(rig.at(7443)).unwrap(), rig.client_config(None).into());
        let head =
            format!("{method} /v1/sites HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n");
        Rig::shake_hands(socket, "px01", &config, |_| {})
            .unwrap()
            .ask(head + "Content-Length: 9\r\n\r\nsites: []")
            .status()
    };
    assert_eq!(
        [call("GET", "x"), call("GET", "r"), call("PUT", "r"), call("PUT", "w")],
        [401, 200, 403, 200]
    );
}

#[test]
fn a_reload_takes_the_whole_of_both_files_or_nothing() {
    let ([one, two], mut rig) = (["one", "two"].map(Backend::named), Rig::new());
    let write = |rig: &Rig, port, backend: &Backend| {
        let mut shop = site(json!([rule("/", backend)]));
        shop["listeners"][0]["port"] = json!(port);
        rig.write("sites.yaml", json!({"sites": [shop]}));
    };
    let check = |rig: &Rig| rig.command(&[]).arg("--check").output().unwrap();
    write(&rig, HTTP, &one);
    rig.configure("sites = 'sites.yaml'", "");
    rig.start();
    assert!(check(&rig).status.success());
    assert_eq!(rig.api("PUT /v1/sites", &json!({"sites": []})).status(), 409);

    for text in
        ["", "sites:", "sites: [{name: shop}]", "sites: [{name: shop, listeners: [], route: []}]"]
    {
        rig.write("sites.yaml", text);
        assert!(
            !rig.reload() && String::from_utf8_lossy(&check(&rig).stderr).contains("sites.yaml: "),
            "{text}"
        );
    }
    write(&rig, 8081, &two);
    let taken = std::net::TcpListener::bind(rig.at(8081)).unwrap();
    rig.configure(
        "sites = 'sites.yaml'\nthreads = 7",
        &format!("[[listen]]\naddress = '{}'", rig.at(8081)),
    );
    assert!(!rig.reload() && rig.process().log().contains("listen[3]: cannot listen"));
    assert_eq!(rig.get("/").text(), "one");

    drop(taken);
    fs::rename(rig.path("access.log"), rig.path("access.log.1")).unwrap();
    assert!(rig.reload() && rig.process().log().contains("`threads` takes a restart"));
    assert_eq!(Peer::connect(rig.at(8081)).get("a", "/new").text(), "two");
    rig.logged("path", "/new");
}

#[test]
fn an_address_that_would_fail_a_start_fails_the_check() {
    let rig = Rig::new();
    let _taken = std::net::TcpListener::bind(rig.at(8081)).unwrap();
    for (address, complaint) in [
        ("192.0.2.251:8080".into(), "listen[3]: cannot listen on 192.0.2.251:8080: no interface"),
        (rig.at(8081).to_string(), "another program does"),
        (rig.at(9465).to_string(), "needs the port that listen[3] has"),
        ("[::]:9465".into(), "needs the port that listen[3] has"),
    ] {
        rig.configure("", &format!("[[listen]]\naddress = '{address}'"));
        let checked = rig.command(&[]).arg("--check").output().unwrap();
        let said = String::from_utf8_lossy(&checked.stderr);
        assert!(!checked.status.success() && said.contains(complaint), "{address}: {said}");
    }
}

#[test]
fn the_check_before_a_reload_passes_whatever_waits_for_a_restart() {
    let rig = Rig::serving(json!([]));
    rig.configure("socket = 'moved.sock'", "");
    let checked = rig.command(&[]).args(["--check", "--allow-faults"]).output().unwrap();
    assert!(checked.status.success() && rig.reload(), "{checked:?}");
}

#[tokio::test]
async fn a_stop_fails_the_health_check_first_and_then_lets_requests_finish() {
    let ((backend, resume), rig) = (slow_backend(), Rig::new());
    rig.configure("threads = 2", "[stop]\nnotice_seconds = 3");
    let mut rig = rig.started(json!([site(json!([rule("/", &backend)]))]));
    let [mut idle, mut download] = [(); 2].map(|()| rig.connect());
    assert_eq!((idle.get("a", "/").status(), probe(&rig)), (200, 200));
    let head = download.send(DOWNLOAD).head().unwrap();
    let mut multiplexed = rig.h2c().await;
    let (response, _) =
        multiplexed.send_request(http2::request("GET", "http://a/download", &[]), true).unwrap();
    let response = response.await.unwrap();

    rig.process().signal(Signal::SIGTERM);
    wait_until("the check to fail", || rig.health() == 503);
    assert_eq!(probe(&rig), 503);
    wait_until("answers to ask for a close", || rig.get("/").header("connection") == "close");
    assert_eq!(idle.rest(), b"");
    wait_until("the port to close", || TcpStream::connect(rig.at(HTTP)).is_err());

    resume.set(()).unwrap();
    assert_eq!(download.body(head).unwrap().text(), "halfrest");
    assert_eq!(http2::whole(response).await.unwrap().text(), "halfrest");
    drop((download, multiplexed));
    let mut process = rig.process.take().unwrap();
    assert!(tokio::task::spawn_blocking(move || process.wait()).await.unwrap().success());
    assert_eq!(rig.read("access.log").matches("/download").count(), 2);
}

#[test]
fn a_stop_waits_for_a_slow_client_to_read_what_the_kernel_has_taken() {
    const BYTES: usize = 512 << 10;
    let backend = Backend::with(|peer, _| (peer.answer(200, &"x".repeat(BYTES)), true).1);
    let mut rig = Rig::before(&backend);
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(16 << 10).unwrap();
    socket.connect(&rig.at(HTTP).into()).unwrap();
    let mut client = Peer::wrapping(socket.into(), |socket| socket).start_http2();
    let (window, ask) = ((1_u32 << 24).to_be_bytes(), http2::block("GET", "/", &[]));
    let more_window = frame(WINDOW_UPDATE, 0, 0, &window);
    client.send(frame(SETTINGS, 0, 0, &[&[0, 4], &window[..]].concat())).send(&more_window);
    client
        .send(frame(HEADERS, END_HEADERS | END_STREAM, 1, &ask))
        .send(frame(GO_AWAY, 0, 0, &[0; 8]));
    let mut received = client.next_frame(DATA).unwrap().len();
    rig.process().signal(Signal::SIGTERM);
    while received < BYTES {
        // Its pace makes the whole last longer than one linger. A closed socket would answer with a reset.
        std::thread::sleep(Duration::from_millis(150));
        received += client.send(&more_window).next_frame(DATA).expect("the rest").len();
    }
    drop(client);
    assert!(rig.process.as_mut().unwrap().wait().success());
}

#[test]
fn a_reload_moves_a_port_to_an_address_that_overlaps_its_own() {
    let (backend, rig) = (Backend::named("ok"), Rig::new());
    let rig = rig.started(json!([site(json!([rule("/", &backend)]))]));
    let (mut kept, mapped) = (rig.connect(), SocketAddr::from((rig.ip.to_ipv6_mapped(), HTTP)));
    assert_eq!(kept.get("a", "/").text(), "ok");
    let file = rig.read("proxy.toml");
    rig.write("proxy.toml", file.replace(&rig.at(HTTP).to_string(), &mapped.to_string()));
    assert!(rig.reload());
    wait_until("the old socket to close", || {
        let listening =
            output_of(Command::new("ss").args(["-Hltn", "src", &rig.at(HTTP).to_string()]));
        listening.lines().count() == 1 && listening.contains(&mapped.to_string())
    });
    assert_eq!([kept.get("a", "/").text(), rig.get("/").text()], ["ok"; 2]);
}

#[test]
fn a_tunnel_holds_up_a_stop_only_for_its_grace() {
    let ((backend, _), rig) = (slow_backend(), Rig::new());
    rig.configure("", "[stop]\ngrace_seconds = 1");
    let mut rig = rig.started(json!([site(json!([rule("/", &backend)]))]));
    let mut tunnel = rig.connect();
    tunnel.ask(UPGRADE);
    rig.process().signal(Signal::SIGTERM);
    assert_eq!(tunnel.rest(), b"hello\r\n");
    assert!(rig.process.as_mut().unwrap().wait().success());
    assert!(rig.process().log().contains("stop.grace_seconds is over"));
}
