//! Who gets in, and what an unwelcome caller can cost.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::{fs::PermissionsExt, net::UnixStream},
    process::Command,
};

use serde_json::{Value, json};
use tenbin_lab::{
    Authority, Options, PATIENCE, Site, TOKEN, binary, label, output_of, plan::Family::V4,
    wait_until,
};

use crate::{answer, authorized, curl, instance, serve, start, write};

fn web(backend: u8) -> Value {
    json!({"label": "lab", "instances": [instance("web", 10, 80, backend)]})
}

#[test]
fn each_credential_has_its_role_and_no_more() {
    let site = Site::new(Options { backends: 0, ..Options::new(1, &[]) });
    let [admins, staff, strangers] =
        ["admins", "staff", "strangers"].map(|name| Authority::new(&site.path(name)));
    for (authority, name) in
        [(&admins, "admin"), (&staff, "viewer"), (&staff, "intern"), (&strangers, "stranger")]
    {
        authority.issue(&site.path(name), if name == "stranger" { "viewer" } else { name });
    }
    let mut settings = site.settings(1, &[label("lab", 0, 100)]);
    settings.extra += "client_ca = '../admins'\n[[api.credentials]]\nrole = 'read'\nclient_ca = '../staff'\nname = 'viewer'\n";
    for role in ["read", "write", "peer"] {
        fs::write(
            site.path(role),
            format!("\u{feff}# old, then new\r\nx\r\n {role}-token \r\n")
                .replace('x', &role.repeat(2)),
        )
        .unwrap();
        settings.extra +=
            &format!("[[api.credentials]]\nrole = '{role}'\ntoken_file = '../{role}'\n");
    }
    let _chassis = site.start(&settings);

    // A refusal for the version shows that the caller got as far as the stream.
    let routes = [
        ("GET", "/v1/labels/lab/slice"),
        ("GET", "/v1/flows"),
        ("PATCH", "/v1/labels/lab/slice"),
        ("GET", "/v1/capture?vip=192.0.2.10&packets=0"),
        ("GET", "/v1/sync?version=0&labels=lab"),
    ];
    let token = |token: &str| vec!["--oauth2-bearer".into(), token.to_owned()];
    let certificate = |name| {
        ["--cert", &format!("{name}.pem"), "--key", &format!("{name}.key")]
            .map(String::from)
            .to_vec()
    };
    for (credentials, expected) in [
        (token(TOKEN), [200, 200, 200, 200, 422]),
        (certificate("admin"), [200, 200, 200, 200, 422]),
        (token("write-token"), [200, 200, 200, 200, 403]),
        (token("read-token"), [200, 200, 403, 403, 403]),
        (token("readread"), [200, 200, 403, 403, 403]),
        (certificate("viewer"), [200, 200, 403, 403, 403]),
        (token("peer-token"), [200, 403, 403, 403, 422]),
        (certificate("intern"), [401; 5]),
        (token(&TOKEN[1..]), [401; 5]),
        (vec!["--header".into(), "Authorization: Bearer ".into()], [401; 5]),
        (vec![], [401; 5]),
        (certificate("stranger"), [0; 5]),
    ] {
        let status = |(method, path)| {
            answer(curl(&site, method, path).args(&credentials).args([
                "--json",
                "{}",
                "--output",
                "/dev/null",
            ]))
            .status
        };
        assert_eq!(routes.map(status), expected, "{credentials:?}");
    }
    answer(&mut curl(&site, "GET", "/nothing")).assert_problem(401, &["token"]);
}

#[test]
fn tokens_and_certificates_change_without_a_restart_and_stay_out_of_the_log() {
    let (site, chassis) = start(Options { backends: 0, ..Options::new(1, &[]) });
    let status_with =
        |token| answer(curl(&site, "GET", "/v1/status").args(["--oauth2-bearer", token])).status;
    fs::write(site.path("token"), "secret-two\n").unwrap();
    wait_until("the new token", || status_with("secret-two") == 200);
    assert_eq!(status_with(TOKEN), 401);

    let key = chassis.config.with_file_name("api.key");
    let old_key = fs::read_to_string(&key).unwrap();
    fs::write(&key, old_key.replace("-----END", "END")).unwrap();
    fs::write(site.path("token"), "secret three\n").unwrap();
    assert!(!chassis.reload());
    wait_until("a complaint", || chassis.process.log().contains("the old credentials stay"));
    assert_eq!(status_with("secret-two"), 200);

    fs::write(site.path("token"), "secret-four").unwrap();
    Authority::new(&site.path("ca.pem")).issue(&key, Site::address(1));
    assert!(chassis.reload());
    assert_eq!(status_with("secret-four"), 200);
    let log = chassis.process.log();
    assert!(
        [TOKEN, "secret", old_key.lines().nth(1).unwrap()]
            .iter()
            .all(|secret| !log.contains(secret)),
        "{log}"
    );
}

#[test]
fn abuse_is_refused_while_forwarding_and_pushes_go_on() {
    let (site, chassis) = start(Options::new(1, &["nat"]));
    serve(&site, &web(11));
    tenbin_lab::allow_many_files();
    let connect = || site.operator.enter(|| TcpStream::connect((Site::address(1), 443))).unwrap();
    let mut idle: Vec<_> = (0..1000).map(|_| connect()).collect();
    assert_eq!(answer(&mut write(&site, "PUT", "", &web(12))).status, 200);
    assert_eq!(site.lab.whoami(V4).0, "backend12");

    let put = |mut curl: Command, body: &[u8], extra: &[&str]| {
        fs::write(site.path("body"), body).unwrap();
        answer(curl.args(["--data-binary", "@body"]).args(extra))
    };
    let known = || authorized(&site, "PUT", "/v1/labels/lab/slice");
    let deep = format!(r#"{{"label": "lab", "instances": {}"#, "[".repeat(1_000_000));
    for kind in ["Content-Type: application/json", "Content-Type: application/yaml"] {
        for body in
            [&br#"{"label": "lab", "instances": [{"#[..], b"", b"\xff\xff\0", deep.as_bytes()]
        {
            put(known(), body, &["--header", kind]).assert_problem(422, &[]);
        }
    }
    let huge = vec![b' '; (64 << 20) + 1];
    for extra in [&["--header", "Expect:"], &["--header", "Transfer-Encoding: chunked"]] {
        put(known(), &huge, extra).assert_problem(413, &["64 MiB"]);
    }
    // These promise a body and never send it, so only a refusal that doesn't wait for it arrives.
    let unsent = ["--header", "Content-Length: 1000000"];
    put(curl(&site, "PUT", "/v1/labels/lab/slice"), b"", &unsent).assert_problem(401, &[]);
    put(known(), b"", &["--header", "Content-Length: 99999999999"]).assert_problem(413, &[]);
    put(known(), b"", &unsent).assert_problem(408, &["slowly"]);

    let mut plain = connect();
    plain
        .write_all(
            format!("GET /v1/status HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\n\r\n").as_bytes(),
        )
        .unwrap();
    idle.extend([plain, chassis.host.enter(|| TcpStream::connect("127.0.0.1:9464")).unwrap()]);
    for mut stream in idle {
        let mut received = vec![];
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let ending = stream.read_to_end(&mut received).map_err(|error| error.kind());
        assert!(ending != Err(std::io::ErrorKind::WouldBlock) && !received.starts_with(b"HTTP"));
    }
    serve(&site, &web(11));
    assert_eq!(site.lab.whoami(V4).0, "backend11");
}

#[test]
fn the_socket_is_for_its_owner_and_group_alone() {
    let (_site, chassis) = start(Options { backends: 0, ..Options::new(1, &[]) });
    let socket = chassis.state_folder().join("api.sock");
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o660);
    let status =
        output_of(Command::new(binary("tenbin")).arg("status").arg("--socket").arg(&socket));
    assert!(status.contains("lab    lb01"), "{status}");

    // A head that never ends is cut off too.
    let mut stream = UnixStream::connect(socket).unwrap();
    stream
        .set_read_timeout(Some(PATIENCE))
        .and_then(|()| stream.write_all(b"GET /v1/status HTTP/1.1\r\nA: "))
        .unwrap();
    stream.read_to_end(&mut vec![]).unwrap();
}

#[test]
fn the_openapi_document_has_every_route_that_the_manual_has() {
    let (site, _chassis) = start(Options { backends: 0, ..Options::new(1, &[]) });
    let served = answer(&mut authorized(&site, "GET", "/v1/openapi.json")).json();
    let printed = output_of(Command::new(binary("tenbind")).arg("--openapi"));
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), served);
    for reference in printed.split("\"$ref\": \"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(served.pointer(pointer).is_some(), "{pointer}");
    }
    let schemas = &served["components"]["schemas"];
    assert_eq!(schemas["ProxyProtocol"]["enum"], json!(["v2"]));
    assert!(schemas["Listener"]["properties"]["proxyProtocol"].is_object());

    let paths = served["paths"].as_object().unwrap().iter();
    let routes = paths.flat_map(|(path, item)| {
        item.as_object().unwrap().keys().map(move |m| format!("{} {path}", m.to_uppercase()))
    });
    let manual = include_str!("../../../../docs/api.md").lines();
    let documented = manual.filter_map(|line| {
        line.strip_prefix("| `")?.split('`').next().filter(|r| r.contains(" /v1/"))
    });
    assert_eq!(
        routes.chain(["GET /v1/openapi.json".into()]).collect::<std::collections::BTreeSet<_>>(),
        documented.map(String::from).collect()
    );
}
