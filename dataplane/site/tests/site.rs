//! Reading, refusing and fingerprinting sites.

use std::fs;

use tenbin_site::{Digest, Duration, Sites, hostname};

const EVERY_FIELD: &str = include_str!("every-field.yaml");

#[test]
fn every_field_survives_being_stored_and_has_the_digest_that_it_always_had() {
    let document = Sites::parse(EVERY_FIELD).unwrap();
    assert_eq!(Sites::parse(&serde_json::to_string(&document).unwrap()).unwrap(), document);
    let digest = Digest::of_all([document.sites[0].digest()]);
    assert_eq!(
        digest.to_string(),
        "c597f419f5d9d0e946a31768b5e3f0d49146b262b6c7e0feb9eddb41e008023c"
    );

    assert!(!format!("{document:?}").contains("secret"));
}

#[test]
fn no_key_is_shown_whichever_field_it_is_in() {
    let block =
        |label, body| format!("-----BEGIN {label}-----\\n{body}\\n-----END {label}-----\\n");
    let both =
        format!("\"{}{}\"", block("EC PRIVATE KEY", "secret"), block("CERTIFICATE", "public"));
    let text = EVERY_FIELD.replace("chain", &both).replace("authority", &both);
    let shown = serde_json::to_string(&Sites::parse(&text).unwrap().sites[0].redacted()).unwrap();
    assert_eq!(["public", "secret"].map(|word| shown.matches(word).count()), [4, 0]);
}

#[test]
fn the_manual_has_every_field() {
    let manual = include_str!("../../../docs/sites.md");
    let keys = EVERY_FIELD.split([' ', '{', '\n']).filter_map(|word| word.strip_suffix(':'));
    assert_eq!(Vec::from_iter(keys.filter(|key| !manual.contains(key))), [""; 0]);
}

#[test]
fn a_mistake_is_named_by_its_field() {
    for (old, new, error) in [
        ("version: 1", "version: 2", "version: is 2, and this release reads 1"),
        ("192.0.2.10, \"2001:db8::10\"", "", "sites[0].addresses: is empty"),
        (" [192.0.2.10, \"2001:db8::10\"]", "", "sites[0].addresses: is empty"),
        ("streams: 50", "streams: 0", "limits.streams: must be from 1 to 1000"),
        ("5s", "5", "limits.headTimeout: "),
        ("name: pass", "name: http", "listeners[2]: \"http\" is listed twice"),
        ("port: 80,", "port: 443,", "listeners[1]: listener \"http\" has port 443 for HTTP"),
        (
            "        hostname: \"*.shop.example\"\n",
            "",
            "listeners[2]: listener \"https\" has the same port",
        ),
        ("[{certificate: chain, key: secret one}]", "", "listeners[1].certificates: is empty"),
        (", key: secret one", "", "certificates[0]: needs `key` or `keyFile`"),
        (
            "{ca: authority, ",
            "{caFile: /etc/ca.pem, ",
            "clientCertificates.caFile: a push may name no file",
        ),
        (
            "listeners: [https]",
            "listeners: [htps]",
            "routes[0].listeners[0]: the site has no listener \"htps\"",
        ),
        (
            "[www.shop.example]",
            "[WWW.shop.example]",
            "hostnames[0]: \"WWW.shop.example\" is not a hostname: write it in lower",
        ),
        ("[www.shop.example]", "[\"www.shop.example:443\"]", "no scheme, port or path"),
        ("        hostnames:", "        hostname:", "unknown field `hostname`"),
        ("value: /api", "value: api", "matches[0].path.value: \"api\" must start with /"),
        ("value: /api", "value: /a/%2e%2E/b", "can't have //, /./ or /../"),
        ("type: PathPrefix", "type: Exact", "urlRewrite.path: ReplacePrefixMatch needs"),
        ("method: GET", "method: get", "method: \"get\" is not a method"),
        (
            "backendRequest: 2s",
            "backendRequest: 1m",
            "timeouts.backendRequest: 1m is longer than `request`, 10s",
        ),
        (
            "name: a, value: b",
            "name: Content-Length, value: b",
            "set[0].name: only the proxy may set",
        ),
        ("value: b}", "value: \"b\\r\\nc: d\"}", "set[0].value: has a line break"),
        ("name: a, value: b", "name: Host, value: a b", "set[0].value: is not a host"),
        (
            "type: URLRewrite",
            "type: RequestMirror",
            "filters[1]: type RequestMirror needs `requestMirror`",
        ),
        ("percent: 10", "percent: 101", "requestMirror: can copy from none to all"),
        (
            "https://*.shop.example",
            "shop.example",
            "allowOrigins[0]: \"shop.example\" is not an origin",
        ),
        (
            "198.51.100.11:8443",
            "0.0.0.0:8443",
            "backends[0].endpoints[0]: 0.0.0.0:8443 is not a host",
        ),
        ("weight: 9", "weight: 1000001", "backends[0].weight: must be from 0 to 1000000"),
        ("statusCode: 308", "statusCode: 200", "statusCode: must be 301"),
    ] {
        assert!(EVERY_FIELD.contains(old), "{old}");
        let found = Sites::parse(&EVERY_FIELD.replacen(old, new, 1)).unwrap_err().to_string();
        assert!(found.contains(error), "{found}");
    }
    let hosts = Vec::from_iter((0..100_001).map(|number| format!("h{number}"))).join(",");
    let error = Sites::parse(&EVERY_FIELD.replace("www.shop.example", &hosts)).unwrap_err();
    assert!(error.reason.contains("200002 matches"), "{error}");
}

#[test]
fn a_files_files_are_relative_to_it_and_take_their_places() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut text) = (folder.path().join("sites.yaml"), EVERY_FIELD.to_owned());
    for (field, content) in [
        ("certificate", "chain"),
        ("key", "secret one"),
        ("ca", "authority"),
        ("key", "secret two"),
    ] {
        text = text.replace(&format!("{field}: {content}"), &format!("{field}File: {content}.pem"));
        fs::write(folder.path().join(format!("{content}.pem")), format!("\u{feff}{content}"))
            .unwrap();
    }
    fs::write(&path, text).unwrap();
    assert_eq!(Sites::read(&path).unwrap(), Sites::parse(EVERY_FIELD).unwrap());

    fs::remove_file(folder.path().join("secret two.pem")).unwrap();
    let error = Sites::read(&path).unwrap_err().to_string();
    assert!(
        error.contains("rules[0].tls.clientCertificate.keyFile: ") && error.contains("two.pem"),
        "{error}"
    );
}

#[test]
fn a_file_with_a_secret_reads_the_same_however_its_line_ends() {
    let folder = tempfile::tempdir().unwrap();
    let identity = "{issuer: 'https://login.example', clientId: a, clientSecretFile: secret}";
    let site = format!(
        "{{name: a, listeners: [], identity: {identity}, sessionKeys: [{{secretFile: secret}}]}}"
    );
    fs::write(folder.path().join("sites.yaml"), format!("sites: [{site}]")).unwrap();
    let [plain, saved] = ["", " \r\n\r\n"].map(|end| {
        fs::write(folder.path().join("secret"), "s".repeat(32) + end).unwrap();
        Sites::read(&folder.path().join("sites.yaml")).unwrap()
    });
    assert_eq!(plain, saved);
}

#[test]
fn durations_are_gateway_apis() {
    for (text, canonical) in
        [("0h0m", "0s"), ("150m", "2h30m"), ("10s30m1h", "1h30m10s"), ("00060m1ms", "1h1ms")]
    {
        assert_eq!(text.parse::<Duration>().unwrap().to_string(), canonical);
    }
    for text in ["", "1", "1m1", "1d", "1h30m10s20ms50h", "999999h", "1.5h", "-15m"] {
        assert!(text.parse::<Duration>().is_err(), "{text}");
    }
}

#[test]
fn a_wildcard_stands_for_one_label_or_more() {
    assert!(
        ["a.example", "a.b.example", "*.b.example"]
            .iter()
            .all(|host| hostname::covers("*.example", host))
    );
    assert!(
        !["example", "anexample", "*.test"].iter().any(|host| hostname::overlap("*.example", host))
    );
}
