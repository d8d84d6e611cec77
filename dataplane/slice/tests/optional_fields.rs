//! Port ranges, sources, balancing and translation: what is refused, and what the digest follows.

use std::net::IpAddr;

use serde_json::{Value, json};
use tenbin_slice::{Scope, Slice, limits};

const ALL: &str = include_str!("optional-fields.yaml");

/// Each has what it lacks of a UDP listener on port 100, in `nat`.
fn parse(listeners: &[Value]) -> Result<Slice, String> {
    let instances = listeners.iter().enumerate().map(|(name, fields)| {
        let mut all =
            json!({"protocol": "UDP", "port": 100, "backends": [{"address": "10.0.0.1"}]});
        all.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        json!({"name": name.to_string(), "addresses": ["192.0.2.1"], "listeners": [all]})
    });
    let slice = json!({"label": "a", "instances": Vec::from_iter(instances)});
    Slice::parse(&slice.to_string()).map_err(|error| error.to_string())
}

#[test]
fn the_digest_follows_each_field_and_not_its_spelling() {
    let digest = |from: &str, to: &str| {
        assert!(ALL.contains(from), "{from}");
        Slice::parse(&ALL.replace(from, to)).unwrap().digest().to_string()
    };
    let golden = "ea96f2af64c3a4f7cb7a5b9cac7ba8ef904b16232f8e9f4948b3114d63240f80";
    for (from, to) in [
        ("\"0a01\"", "0A01"),
        ("203.0.113.0/24", "203.0.113.128/25, 203.0.113.7, 203.0.113.0/25"),
        ("port: 514", "port: 514, endPort: 514, deniedSources: [], preserveSource: false"),
    ] {
        assert_eq!(digest(from, to), golden, "{to}");
    }
    for (from, to) in [
        ("withdrawWhenDown: true", ""),
        ("30999", "30998"),
        ("client", "sourceAddress"),
        ("113.0/24", "113.0/25"),
        ("maxFlows: 10", "maxFlows: 11"),
        (": 20}", ": 21}"),
        ("preserveSource: true", ""),
        (", backup: true", ""),
        ("leastFlows", "maglev"),
        ("Seconds: 30", "Seconds: 31"),
        ("translateFamily: true", ""),
        ("0a01", "0a02"),
        ("perPacket", "maglev"),
    ] {
        assert_ne!(digest(from, to), golden, "{from}");
    }
}

#[test]
fn a_server_id_of_digits_needs_no_quotes() {
    let id = |text: &str| {
        let slice = Slice::parse(&ALL.replace("\"0a01\"", text)).unwrap();
        slice.instances[0].listeners[1].backends[0].server_id.unwrap().to_string()
    };
    for text in ["0001", "1000", "1e10", "0b01"] {
        assert_eq!(id(text), text);
    }
}

#[test]
fn a_field_where_it_makes_no_sense_is_refused_with_the_reason() {
    let with_id = |id| json!([{"address": "10.0.0.1", "serverId": id}]);
    let two = |second: Value| json!([{"address": "10.0.0.1", "serverId": "01"}, second]);
    let quic = json!({"serverIdLength": 1});
    for (fields, expected) in [
        (json!({"endPort": 99}), "endPort: 99 is below the port"),
        (
            json!({"endPort": 101, "backends": [{"address": "10.0.0.1", "port": 1}]}),
            "backends[0].port: with endPort, backends get the port that the client used",
        ),
        (json!({"deniedSources": ["10.0.0.1/8"]}), "deniedSources[0]: 10.0.0.1/8 has host bits"),
        (json!({"deniedSources": null}), "deniedSources: has no value"),
        (json!({"perSource": {}}), "perSource: needs maxFlows or newFlowsPerSecond"),
        (json!({"perSource": {"maxFlows": 0}}), "perSource.maxFlows: is 0"),
        (json!({"perSource": {"newFlowsPerSecond": 0}}), "perSource.newFlowsPerSecond: must be"),
        (json!({"slowStartSeconds": 3601}), "slowStartSeconds: must be from 1 to 3600"),
        (json!({"balance": "leastFlows", "affinity": "client"}), "balance: leastFlows can't go"),
        (json!({"balance": "perPacket", "protocol": "TCP"}), "balance: perPacket is only for UDP"),
        (json!({"balance": "perPacket", "quic": quic}), "balance: perPacket can't go with quic"),
        (json!({"balance": "perPacket", "perSource": {"maxFlows": 1}}), "perSource: it counts"),
        (
            json!({"balance": "perPacket", "forwarding": "gre", "maxFlows": 1}),
            "maxFlows: perPacket keeps no flows in gre",
        ),
        (
            json!({"affinity": "client", "backends": [{"address": "10.0.0.1"}, {"address": "10.0.0.1", "port": 1}]}),
            "backends[1].address: 10.0.0.1 is listed twice",
        ),
        (json!({"preserveSource": true, "forwarding": "l2"}), "preserveSource: only nat needs it"),
        (json!({"translateFamily": true, "forwarding": "gue"}), "translateFamily: gue takes"),
        (json!({"translateFamily": true, "forwarding": "l2"}), "translateFamily: only nat can"),
        (json!({"translateFamily": true, "preserveSource": true}), "translateFamily: can't go"),
        (json!({"quic": quic, "protocol": "TCP"}), "quic: QUIC runs only over UDP"),
        (json!({"quic": quic}), "quic: no backend has a serverId"),
        (json!({"quic": {"serverIdLength": 16}}), "quic.serverIdLength: must be from 1 to 15"),
        (json!({"backends": with_id("01")}), "backends[0].serverId: needs `quic`"),
        (json!({"quic": quic, "backends": with_id("0102")}), "backends[0].serverId: 0102 must"),
        (json!({"quic": quic, "backends": with_id("xy")}), "backends[0].serverId: \"xy\" is not"),
        (
            json!({"quic": quic, "backends": two(json!({"address": "10.0.0.2", "serverId": "01"}))}),
            "backends[1].serverId: 01 is used twice",
        ),
    ] {
        let error = parse(&[fields]).unwrap_err();
        assert!(error.starts_with(&format!("instances[0].listeners[0].{expected}")), "{error}");
    }
    let too_many = vec!["10.0.0.1"; limits::DENIED_SOURCES + 1];
    assert!(parse(&[json!({"deniedSources": too_many})]).unwrap_err().contains("limit of 250000"));
}

#[test]
fn ranges_may_touch_and_not_overlap() {
    let range = |first: u16, last: u16| json!({"port": first, "endPort": last});
    let beside = |other| parse(&[range(100, 199), other]);
    for other in [range(1, 99), range(200, 65_535), json!({"protocol": "TCP"})] {
        beside(other).unwrap();
    }
    let range_too = " as part of ports 100 to 199";
    for (other, shared, rest) in [
        (range(1, 100), "port 100", range_too),
        (json!({"port": 150}), "port 150", range_too),
        (range(190, 300), "ports 190 to 199", range_too),
        (range(1, 65_535), "ports 100 to 199", ""),
    ] {
        let (error, expected) = (
            beside(other).unwrap_err(),
            format!(r#""1" wants UDP {shared} on 192.0.2.1, which "0" has{rest}"#),
        );
        assert!(error.ends_with(&expected), "{error}");
    }
}

#[test]
fn a_label_needs_nat_addresses_of_the_families_that_backends_are_sent() {
    let ipv4: [IpAddr; 1] = [[203, 0, 113, 1].into()];
    let check = |fields, nat_addresses: &[IpAddr]| {
        let scope = Scope {
            label: "a",
            vip_ranges: &["192.0.2.0/26".parse().unwrap()],
            backend_ranges: None,
            nat_addresses,
            port_addresses: &ipv4,
            reserved: &|_| None,
        };
        scope.check(&parse(&[fields]).unwrap()).map_err(|error| error.to_string())
    };
    assert_eq!(check(json!({"preserveSource": true}), &[]), Ok(()));
    let mut translated = json!({"translateFamily": true, "backends": [{"address": "2001:db8::1"}]});
    assert!(check(translated.clone(), &ipv4).unwrap_err().contains("nat needs an IPv6 address"));
    let ipv6 = ["2001:db8:1::1".parse().unwrap()];
    assert_eq!(check(translated.clone(), &ipv6), Ok(()));
    translated["healthCheck"] = json!({"send": "x"});
    assert!(check(translated, &ipv6).unwrap_err().contains("probes need an IPv6 address"));
}
