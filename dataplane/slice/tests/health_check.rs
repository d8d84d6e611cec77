use serde_json::{Value, json};
use tenbin_slice::Slice;

fn checked(protocol: &str, check: Value) -> Result<Slice, String> {
    let listener = json!({
        "protocol": protocol, "port": 80, "healthCheck": check,
        "backends": [{"address": "198.51.100.11", "port": 8080}],
    });
    let instance = json!({"name": "a", "addresses": ["192.0.2.1"], "listeners": [listener]});
    let slice = json!({"label": "a", "instances": [instance]});
    Slice::parse(&slice.to_string()).map_err(|error| error.to_string())
}

fn digest(protocol: &str, check: Value) -> String {
    checked(protocol, check).unwrap().digest().to_string()
}

#[test]
fn the_digest_ignores_how_a_check_is_spelt() {
    let defaults = json!({
        "protocol": "tcp", "port": 8080, "intervalMillis": 2000, "timeoutMillis": 1000, "rise": 2,
        "fall": 3, "jitterPercent": 10, "whenAllDown": "useAll", "encoding": "hex",
        "proxyHeader": true, "service": "", "tls": false, "verify": false, "expectReply": true,
    });
    assert_eq!(digest("TCP", defaults), digest("TCP", json!({})));
    assert_ne!(digest("TCP", json!({})), digest("TCP", Value::Null));
    assert_ne!(digest("TCP", json!({})), digest("TCP", json!({"port": 80})));
    assert_eq!(
        digest("TCP", json!({"protocol": "HTTP", "path": "/", "statuses": [204, 200, 204]})),
        digest("TCP", json!({"protocol": "http", "statuses": [200, 204]}))
    );
    assert_eq!(
        digest("UDP", json!({"send": "ping", "expect": "n"})),
        digest("UDP", json!({"send": "70696E67", "expect": "6e", "encoding": "hex"}))
    );
    let silent = |port| digest("UDP", json!({"expectReply": false, "livenessPort": port}));
    assert_eq!(silent(Some(8080)), silent(None));
    assert_ne!(silent(Some(80)), silent(None));
}

#[test]
fn the_server_name_is_the_host_without_its_port() {
    for (host, name) in [
        ("shop.example", "shop.example"),
        ("shop.example:8443", "shop.example"),
        ("[2001:db8::1]", "2001:db8::1"),
        ("[2001:db8::1]:8443", "2001:db8::1"),
    ] {
        let slice = checked("TCP", json!({"protocol": "HTTPS", "host": host})).unwrap();
        let check = slice.instances[0].listeners[0].health_check.as_ref().unwrap();
        assert_eq!(check.server_name(), Some(name));
    }
}

#[test]
fn every_release_computes_these_digests() {
    let http = json!({
        "protocol": "HTTP", "port": 81, "path": "/up", "host": "shop.example", "statuses": [200],
        "intervalMillis": 500, "timeoutMillis": 200, "rise": 1, "fall": 2, "jitterPercent": 0,
        "whenAllDown": "refuse",
    });
    assert_eq!(
        [digest("TCP", http), digest("UDP", json!({"send": "ping", "expect": "pong"}))],
        [
            "123e4c0bc1b9b53369ca642d6470c4bf1a84ae5ec0adce22d0a1e4559877fbc9",
            "c0322cc4a929be502c7a219b4043fedaee1547a29101bbac3b4b6d8f97e67dff"
        ]
    );
}

#[test]
fn each_mistake_is_named() {
    let trusting = |ca: &str| json!({"protocol": "HTTPS", "verify": true, "ca": ca});
    let pem = |kind| format!("-----BEGIN {kind}-----\nAAAA\n-----END {kind}-----\n");
    for (check, expected) in [
        (json!({"port": 0}), "port: must be from 1"),
        (json!({"intervalMillis": 99}), "intervalMillis: 99 is not from 100"),
        (json!({"timeoutMillis": 2001}), "timeoutMillis: 2001 is not from 10 to 2000"),
        (json!({"rise": 0}), "rise: 0 is not"),
        (json!({"path": "/"}), "path: needs `protocol: HTTP`"),
        (json!({"protocol": "HTTP", "path": "up"}), "path: must start with /"),
        (json!({"protocol": "HTTP", "path": "/\r\nX: 1"}), "path: must have 1 to 512 ASCII"),
        (json!({"protocol": "HTTP", "host": "a b"}), "host: must have"),
        (json!({"protocol": "HTTP", "statuses": []}), "statuses: is empty"),
        (json!({"protocol": "HTTP", "statuses": [99]}), "statuses: must be"),
        (json!({"protocol": "HTTP", "send": "ping"}), "send: needs `protocol: UDP` or `TCP`"),
        (json!({"host": "a"}), "host: needs `protocol: HTTP`, `HTTPS` or `GRPC`"),
        (json!({"protocol": "GRPC", "path": "/"}), "path: needs `protocol: HTTP` or `HTTPS`"),
        (json!({"protocol": "GRPC", "expect": "a"}), "expect: needs another protocol"),
        (json!({"protocol": "GRPC", "service": "a b"}), "service: must have 1 to 512"),
        (json!({"protocol": "GRPC", "host": "::1:80"}), "host: must be a DNS name"),
        (json!({"protocol": "HTTPS", "host": "a/b"}), "host: must be a DNS name"),
        (json!({"service": "a"}), "service: needs `protocol: GRPC`"),
        (json!({"protocol": "HTTP", "tls": true}), "tls: needs `protocol: GRPC`"),
        (json!({"protocol": "GRPC", "verify": true}), "verify: needs `protocol: HTTPS`, or"),
        (json!({"protocol": "HTTPS", "ca": ""}), "ca: needs `verify: true`"),
        (trusting("/etc/tenbin/ca.pem"), "ca: must be certificates in PEM, not a file's name"),
        (trusting(&pem("CERTIFICATE")), "ca: certificate 1 is malformed"),
        (trusting(&pem("EC PRIVATE KEY")), "ca: has a private key"),
        (trusting(&"x".repeat(8193)), "ca: 8193 bytes are past the limit of 8192"),
        (json!({"protocol": "HTTPS", "caFile": "ca.pem"}), "caFile: unknown field"),
        (json!({"expectReply": false}), "expectReply: needs `protocol: UDP`"),
        (json!({"protocol": "UDP", "expectReply": false, "expect": "a"}), "expect: can't go with"),
        (
            json!({"protocol": "UDP", "livenessPort": 22}),
            "livenessPort: needs `expectReply: false`",
        ),
        (json!({"livenessPort": 0}), "livenessPort: must be from 1"),
        (json!({"protocol": "UDP", "encoding": "hex", "expect": "f"}), "expect: is not hex"),
        (json!({"protocol": "UDP", "send": "x".repeat(513)}), "send: 513 bytes are past"),
        (json!({"proxyHeader": false}), "proxyHeader: needs `proxyProtocol`"),
        (json!({"interval": 2}), "interval: unknown field"),
    ] {
        let error = checked("TCP", check).unwrap_err();
        assert!(error.contains(&format!("listeners[0].healthCheck.{expected}")), "{error}");
    }
}
