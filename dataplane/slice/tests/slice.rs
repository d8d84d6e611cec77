use std::{fs, net::IpAddr};

use serde_json::{Value, json};
use tenbin_slice::{Scope, Slice, limits};

const EXAMPLE: &str = include_str!("../../../conf/web.yaml");
const PROXIED: &str = include_str!("proxy-protocol.yaml");

fn example() -> Slice {
    Slice::parse(EXAMPLE).unwrap()
}

fn read(bytes: &[u8]) -> Result<Slice, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Slice::read(file.path()).map_err(|error| error.to_string())
}

/// The example with one field of its first listener set.
fn with(field: &str, value: Value) -> Result<Slice, String> {
    let mut slice = json!(example());
    slice["instances"][0]["listeners"][0][field] = value;
    Slice::parse(&slice.to_string()).map_err(|error| error.to_string())
}

#[test]
fn every_release_computes_this_digest() {
    assert_eq!(
        example().digest().to_string(),
        "6f4274145382fc37da43668ec99d17c38ea0fc43011988d4be4dab32a9f2f020"
    );
    let every_field = include_str!("every-field.yaml");
    assert_eq!(
        Slice::parse(every_field).unwrap().digest().to_string(),
        "ebd2f61991a4d1bfa66d81c3648595d3da208c1d0ca02b247cc78e4b53cfbc83"
    );
}

#[test]
fn the_digest_follows_the_proxy_protocol_and_not_its_spelling() {
    let digest = |from, to| Slice::parse(&PROXIED.replace(from, to)).unwrap().digest().to_string();
    let golden = "eb4574d678ddadbe4c211bed7313a6dfad1a325ff93b2fc2e65eaa892d06cf41";
    assert_eq!([digest("v2", "v2"), digest("v2", "V2"), digest("v2", "'v2'")], [golden; 3]);
    assert_ne!(digest("false", "true"), golden);

    let nat = |field| Slice::parse(&EXAMPLE.replace("forwarding: gre", field)).unwrap().digest();
    assert_ne!(nat("proxyProtocol: v2"), nat("forwarding: nat"));
    assert_eq!(nat("proxyProtocol: null"), nat("forwarding: nat"));
}

#[test]
fn only_version_2_of_the_proxy_protocol_is_taken_and_only_in_nat() {
    let error = |to: &str| Slice::parse(&PROXIED.replace("v2", to)).unwrap_err().to_string();
    let field = "instances[0].listeners[0].proxyProtocol";
    for wrong in ["v1", "true", "false", "on", "2", "''", "none", "[v2]", "{version: 2}"] {
        let error = error(wrong);
        assert!(error.starts_with(&format!("{field}: must be `v2`; leave it out")), "{error}");
    }
    for mode in ["l2", "ipip", "gre", "gue", "vxlan"] {
        assert_eq!(
            error(&format!("v2\n        forwarding: {mode}")),
            format!("{field}: only nat needs it; in {mode} backends see the client's address")
        );
    }
}

#[test]
fn the_digest_ignores_order_spelling_and_authorship() {
    let respelt = r#"{
        "generation": 7, "owner": "me", "version": 1, "label": "dataplane1",
        "instances": [{"addresses": ["2001:DB8:0::0010", "192.0.2.10"], "name": "shop/web/0", "listeners": [
            {"port": 53, "protocol": "udp", "forwarding": "nat", "idleTimeoutSeconds": 60, "backends": [
                {"address": "2001:db8:100::13", "port": 5353}, {"address": "198.51.100.13", "port": 5353}]},
            {"port": 443, "protocol": "tcp", "forwarding": "GRE", "tableSize": 16381, "affinity": "flow",
             "backends": [{"address": "198.51.100.12", "weight": 3, "port": 443},
                          {"address": "198.51.100.11", "weight": 1}]}]}]}"#;
    assert_eq!(Slice::parse(respelt).unwrap().digest(), example().digest());

    let allowing = |sources| with("allowedSources", sources).unwrap().digest();
    assert_eq!(
        allowing(json!(["10.128.0.0/9", "10.0.0.1", "10.0.0.0/9"])),
        allowing(json!(["10.0.0.0/8"]))
    );
}

#[test]
fn the_digest_follows_everything_that_changes_forwarding() {
    let changes = json!({
        "port": 444, "protocol": "UDP", "forwarding": "gue", "rejectWeight": 1, "tableSize": 251,
        "affinity": "sourceAddress", "allowedSources": ["::/0"], "idleTimeoutSeconds": 60,
        "maxFlows": 1, "maxSegmentSize": 1400, "backends": [],
    });
    for (field, value) in changes.as_object().unwrap() {
        assert_ne!(with(field, value.clone()).unwrap().digest(), example().digest(), "{field}");
    }
    for (from, to) in
        [("dataplane1", "other"), ("web/0", "web/1"), ("2.10", "2.11"), ("weight: 3", "weight: 2")]
    {
        assert_ne!(
            Slice::parse(&EXAMPLE.replace(from, to)).unwrap().digest(),
            example().digest(),
            "{to}"
        );
    }
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let utf16: Vec<u8> =
        format!("\u{feff}{EXAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let tabbed = format!("{:#}", json!(example())).replace("  ", "\t");
    for bytes in [
        format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n")).into_bytes(),
        format!("# a comment\n---\n{}\n\n", EXAMPLE.replace('\n', "  # more\n")).into_bytes(),
        EXAMPLE.replace("TCP", "tcp").trim_end().into(),
        format!("\u{feff}{tabbed}").into_bytes(),
        utf16,
    ] {
        assert_eq!(read(&bytes), Ok(example()));
    }
    let latin1 = [EXAMPLE.as_bytes(), b"# caf\xe9\n"].concat();
    assert!(read(&latin1).unwrap_err().contains("line 17 is not UTF-8"));
}

#[test]
fn a_mistake_in_the_text_names_its_field_and_line() {
    for (from, to, expected) in [
        ("weight: 3", "wieght: 3", &["listeners[0].backends[1]", "wieght", "line 11"][..]),
        ("port: 443", "port: 70000", &["instances[0].listeners[0].port", "line 7"]),
        ("weight: 3", "weight: -1", &["backends[1].weight", "line 11"]),
        ("gre", "gree", &["forwarding", "gree", "vxlan", "line 8"]),
        ("100.11", "100.311", &["backends[0].address", "line 10"]),
        ("port: 443", "port: 443\n        port: 444", &["port", "line 8"]),
        ("port: 443", "port:\u{a0}443", &["line 7 has U+00A0, which only looks like a space"]),
        ("label:", "// web\nlabel:", &["line 1 starts with //"]),
        ("instances:", "instances: []\n---\ninstances:", &["document"]),
    ] {
        let error = Slice::parse(&EXAMPLE.replace(from, to)).unwrap_err().to_string();
        assert!(expected.iter().all(|part| error.contains(part)), "{to}: {error}");
    }
}

#[test]
fn a_file_cut_short_at_a_list_is_not_an_empty_list() {
    for key in ["dataplane1", "instances:", "listeners:", "backends:"] {
        let cut = &EXAMPLE[..EXAMPLE.find(key).unwrap() + key.len()];
        assert!(Slice::parse(cut).is_err(), "{cut}");
    }
    assert!(Slice::parse("").is_err());
    assert!(with("allowedSources", Value::Null).unwrap_err().contains("is empty"));
}

#[test]
fn each_rule_names_its_field() {
    let backend = |address: &str| json!([{"address": address}]);
    for (field, value, expected) in [
        ("port", json!(0), "port: must be from 1"),
        ("tableSize", json!(1000), "tableSize: 1000 is not a prime; the next is 1009"),
        ("tableSize", json!(4_294_967_291_u32), "tableSize: 4294967291 is past the limit"),
        ("backends", backend("127.0.0.1"), "backends[0].address: 127.0.0.1 is a loopback"),
        ("backends", backend("fe80::1"), "backends[0].address: fe80::1 is a link-local"),
        ("backends", backend("224.0.0.1"), "backends[0].address: 224.0.0.1 is a multicast"),
        ("backends", json!([{"address": "10.0.0.1", "port": 1}]), "backends[0].port: only nat can"),
        (
            "backends",
            json!([{"address": "10.0.0.1"}, {"address": "10.0.0.1", "port": 443}]),
            "backends[1].address: 10.0.0.1 port 443 is listed twice",
        ),
        ("allowedSources", json!(["10.0.0.1/8"]), "allowedSources[0]: 10.0.0.1/8 has host bits"),
        ("idleTimeoutSeconds", json!(0), "idleTimeoutSeconds: must be from 1"),
        ("maxFlows", json!(0), "maxFlows: is 0"),
        ("maxSegmentSize", json!(10), "maxSegmentSize: must be at least"),
        ("tunnel", json!({"port": 1}), "tunnel.port: gre has no UDP port"),
        ("tunnel", json!({"vni": 1}), "tunnel.vni: only vxlan"),
    ] {
        let error = with(field, value).unwrap_err();
        assert!(error.starts_with(&format!("instances[0].listeners[0].{expected}")), "{error}");
    }
    let error = Slice::parse(&format!("version: 2\n{EXAMPLE}")).unwrap_err();
    assert_eq!(error.to_string(), "version: this release reads 1, not 2");
}

#[test]
fn a_listener_that_two_instances_want_is_refused_with_both_names() {
    let mut slice = example();
    slice.instances.push(
        tenbin_slice::Instance { name: "thief\n".into(), ..(*slice.instances[0]).clone() }.into(),
    );
    assert_eq!(
        slice.validate().unwrap_err().to_string(),
        r#"instances[1].listeners[0].port: "thief\n" wants TCP port 443 on 192.0.2.10, which "shop/web/0" has"#
    );
}

#[test]
fn past_a_limit_the_refusal_names_it() {
    let backends = |count: u32| {
        (0..count).map(|n| json!({"address": IpAddr::from((10 << 24 | n).to_be_bytes())})).collect()
    };
    assert!(with("backends", backends(4096)).is_ok());
    assert!(with("backends", backends(4097)).unwrap_err().contains("limit of 4096"));

    let mut slice = example();
    std::sync::Arc::make_mut(&mut slice.instances[0]).addresses =
        vec![slice.instances[0].addresses[0]; limits::LISTENERS];
    assert!(slice.validate().unwrap_err().reason.contains("limit of 65536"));

    assert!(read(&vec![b' '; (64 << 20) + 1]).unwrap_err().contains("limit of 64 MiB"));
    assert!(Slice::parse(&format!("label: a\ninstances: {}", "[".repeat(100_000))).is_err());
}

#[test]
fn a_chassis_holds_a_slice_to_its_labels_scope() {
    let parse = |all: &[&str]| all.iter().map(|text| text.parse().unwrap()).collect::<Vec<_>>();
    let (vips, backends) =
        (parse(&["192.0.2.0/26", "2001:db8::/112"]), parse(&["198.51.100.0/24"]));
    let addresses: [IpAddr; 2] = ["203.0.113.1", "2001:db8:1::1"].map(|text| text.parse().unwrap());
    let scope = || Scope {
        label: "dataplane1",
        vip_ranges: &vips,
        backend_ranges: None,
        nat_addresses: &addresses,
        port_addresses: &addresses,
        reserved: &|_| None,
    };
    assert_eq!(scope().check(&example()), Ok(()));
    for (scope, expected) in [
        (
            Scope { label: "other", ..scope() },
            "label: is \"dataplane1\", but the slice is for \"other\"",
        ),
        (
            Scope { vip_ranges: &vips[..1], ..scope() },
            "addresses[1]: 2001:db8::10 is outside the vip_ranges",
        ),
        (
            Scope { backend_ranges: Some(&backends), ..scope() },
            "2001:db8:100::13 is outside the backend_ranges",
        ),
        (Scope { nat_addresses: &addresses[..1], ..scope() }, "nat needs an IPv6 address"),
        (
            Scope { port_addresses: &addresses[1..], ..scope() },
            "a tunnel to it needs an IPv4 address",
        ),
        (
            Scope { reserved: &|_| Some("ours"), ..scope() },
            "backends[0].address: 198.51.100.11 is ours",
        ),
    ] {
        let error = scope.check(&example()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

/// The error for an unknown field lists those that there are.
#[test]
fn the_manual_has_every_field() {
    let manual = [
        include_str!("../../../docs/configuration.md"),
        include_str!("../../../docs/health-checks.md"),
    ]
    .concat();
    let bogus = json!({"bogus": 1});
    let in_listener = |listener: Value| json!({"instances": [{"listeners": [listener]}]});
    let parts = [
        bogus.clone(),
        json!({"backends": [bogus]}),
        json!({"tunnel": bogus}),
        json!({"healthCheck": bogus}),
        json!({"perSource": bogus}),
        json!({"quic": bogus}),
    ];
    for slice in parts.map(in_listener).into_iter().chain([json!({"instances": [bogus]}), bogus]) {
        let error = Slice::parse(&slice.to_string()).unwrap_err().to_string();
        let (_, fields) = error.split_once("expected ").unwrap();
        let fields = fields.trim_start_matches("one of").split(" at line").next().unwrap();
        for field in fields.split(['`', ',', ' ']).filter(|word| !["", "or"].contains(word)) {
            let forms = [
                format!("`{field}`"),
                format!(".{field}`"),
                format!("{field}[]"),
                format!("`{field}."),
            ];
            assert!(forms.iter().any(|form| manual.contains(form)), "{field}: {error}");
        }
    }
}
