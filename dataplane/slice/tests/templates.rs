//! Slices as templates write them: with values in quotes, and keys whose value was missing.

use serde_json::{Value, json};
use tenbin_slice::{Patch, Slice, Syntax};

const EXAMPLE: &str = include_str!("../../../conf/web.yaml");

/// Between them they have every number and every boolean of a slice.
const SLICES: [&str; 4] = [
    include_str!("every-field.yaml"),
    include_str!("optional-fields.yaml"),
    include_str!("proxy-protocol.yaml"),
    "label: a
instances:
  - name: '80'
    addresses: [192.0.2.1]
    listeners:
      - protocol: TCP
        port: 80
        backends: [{address: 198.51.100.1, port: 8080}]
        healthCheck: {protocol: HTTP, statuses: [200, 404], expect: '200', intervalMillis: 500,
                      timeoutMillis: 100, rise: 1, fall: 1, jitterPercent: 0}
      - {protocol: TCP, port: 81, backends: [], healthCheck: {protocol: GRPC, tls: true, verify: true}}
      - {protocol: UDP, port: 53, backends: [], healthCheck: {expectReply: false, livenessPort: 22}}",
];

fn quoted(value: Value) -> Value {
    match value {
        Value::Number(_) | Value::Bool(_) => value.to_string().into(),
        Value::Array(items) => items.into_iter().map(quoted).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, it)| (key, quoted(it))).collect(),
        _ => value,
    }
}

#[test]
fn numbers_and_booleans_may_be_in_quotes() {
    for text in SLICES {
        let slice = Slice::parse(text).unwrap();
        let patch =
            Patch { generation: u64::MAX, upsert: slice.instances.clone(), ..Patch::default() };
        for syntax in [Syntax::Yaml, Syntax::Json] {
            assert_eq!(syntax.parse(&quoted(json!(slice)).to_string()).as_ref(), Ok(&slice));
            assert_eq!(syntax.parse(&quoted(json!(patch)).to_string()).as_ref(), Ok(&patch));
        }
    }
    let digest = |port| Slice::parse(&EXAMPLE.replace("443", port)).unwrap().digest();
    for port in ["\"443\"", "'443'", "' 443 '", "!!str 443", "0x1bb", "4_43", "+443"] {
        assert_eq!(digest(port), digest("443"), "{port}");
    }
}

#[test]
fn what_is_no_number_is_refused_with_its_field_and_line() {
    for (port, shown) in [
        ("\"https\"", "\"https\""),
        ("\"\"", "\"\""),
        ("\"443/tcp\"", "\"443/tcp\""),
        ("\"-1\"", "\"-1\""),
        ("\"65536\"", "65536"),
        ("65536", "65536"),
        ("\"4.43\"", "\"4.43\""),
        // It may be meant as a thousand.
        ("1.000", "1.0"),
        ("true", "true"),
        ("[443]", "sequence"),
    ] {
        let yaml = Slice::parse(&EXAMPLE.replace("443", port)).unwrap_err();
        let text = json!(Slice::parse(EXAMPLE).unwrap()).to_string().replace("443", port);
        for error in [&yaml, &Syntax::Json.parse::<Slice>(&text).unwrap_err()] {
            assert_eq!(error.field, "instances[0].listeners[0].port");
            let parts = [shown, "expected a whole number from 0 to 65535"];
            assert!(parts.iter().all(|part| error.reason.contains(part)), "{port}: {error}");
        }
        assert!(yaml.reason.contains("line 7"), "{yaml}");
    }
    for (to, expected) in [
        ("port: 0443", "leading zero"),
        ("port: '0443'", "leading zero"),
        ("port:", "port: has no value"),
        ("port: 443\n        preserveSource: 'maybe'", "expected true or false"),
    ] {
        let error = Slice::parse(&EXAMPLE.replace("port: 443", to)).unwrap_err().to_string();
        assert!(error.contains(expected), "{to}: {error}");
    }
}

#[test]
fn a_key_with_nothing_after_it_counts_as_left_out_and_gets_a_warning() {
    let with = |lines: &str| EXAMPLE.replace("port: 443", &format!("port: 443\n        {lines}"));
    for (lines, key, consequence) in [
        ("healthCheck:", "healthCheck", "the listener's backends are not checked"),
        ("'healthCheck': # soon\n        #  port: 80", "healthCheck", "are not checked"),
        ("perSource:", "perSource", "no source is limited"),
        ("maxFlows:   ", "maxFlows", "no limit of its own"),
        ("endPort:", "endPort", "no range"),
        ("proxyProtocol:", "proxyProtocol", "no PROXY header"),
        ("slowStartSeconds:", "slowStartSeconds", "at once"),
        ("quic:", "quic", "connection IDs are not used"),
        ("idleTimeoutSeconds:", "idleTimeoutSeconds", "it counts as left out"),
        ("tunnel: {vni: }", "tunnel.vni", "it counts as left out"),
    ] {
        for text in [with(lines), format!("\u{feff}{}", with(lines).replace('\n', "\r\n"))] {
            let (slice, warnings) = Slice::parse_with_warnings(&text).unwrap();
            assert_eq!(slice, Slice::parse(EXAMPLE).unwrap());
            let [warning] = &warnings[..] else { panic!("{lines}: {warnings:?}") };
            let field = format!("instances[0].listeners[0].{key}");
            assert_eq!((&warning.field, warning.line), (&field, 8));
            assert!(warning.reason.contains(consequence), "{warning}");
        }
    }
    for meant in ["healthCheck: null", "healthCheck: ~", "healthCheck: {}", "# healthCheck:"] {
        assert_eq!(Slice::parse_with_warnings(&with(meant)).unwrap().1, []);
    }
    // These would let everyone in, so they are errors.
    for key in ["allowedSources", "deniedSources"] {
        assert!(Slice::parse(&with(&format!("{key}:"))).unwrap_err().field.ends_with(key));
    }
}

#[test]
fn a_warning_has_its_place_after_lists_and_aliases() {
    let patch = "upsert:
  - {name: a, addresses: [192.0.2.1], listeners: &none []}
  - {name: b, addresses: [192.0.2.2], listeners: *none}
  - name: c
    addresses: [192.0.2.3]
    listeners:
      - &web {protocol: TCP, port: 80, backends: &all [{address: 198.51.100.1}]}
      - *web
      - <<: *web
        backends: *all
        perSource: {newFlowsPerSecond: 1, maxFlows: }
owner:";
    Syntax::Yaml.parse::<Patch>(patch).unwrap();
    assert_eq!(
        Vec::from_iter(Slice::warnings(patch).iter().map(ToString::to_string)),
        [
            "upsert[2].listeners[2].perSource.maxFlows at line 11 has nothing after it, so a source may have any number of flows",
            "owner at line 12 has nothing after it, so the slice has no owner",
        ]
    );
}

#[test]
fn a_million_may_have_an_exponent_as_helm_writes_it() {
    let limit = |text: &str| {
        let slice =
            Slice::parse(&EXAMPLE.replace("443", &format!("443\n        maxFlows: {text}")));
        slice.ok().and_then(|slice| slice.instances[0].listeners[0].max_flows)
    };
    assert_eq!(["1e+06", "\"2.5e+06\""].map(limit), [Some(1_000_000), Some(2_500_000)]);
    assert_eq!(["1.0000005e+06", "1e+10", "1e+30", "'inf'", "'10.000'"].map(limit), [None; 5]);
}
