//! Names and answers that resolvers would trip over.

use tenbin_lab::cluster::{DNS, ZONE, manifests::*};

use crate::{one_chassis, serve};

#[test]
fn a_reply_comes_from_the_address_that_was_asked() {
    let mut platform = one_chassis();
    let vip = serve(&platform, "a");
    let host = platform.cluster.host.clone();
    host.sh("ip address add 2001:db8:53::1 dev lo; ip address add 2001:db8:53::2 dev lo");
    let (v4, v6) = (("127.0.0.1", "127.0.0.2"), ("2001:db8:53::1", "2001:db8:53::2"));
    for (all, pairs) in [("0.0.0.0", &[v4][..]), ("[::]", &[v4, v6])] {
        platform.restart_controller(&format!("--dns-listen {all}:{DNS}"));
        platform.cluster.await_addresses("a.default", 1);
        for (from, to) in pairs {
            let answer =
                host.sh(&format!("dig +short +tries=1 -b {from} @{to} -p {DNS} a.default.{ZONE}"));
            assert_eq!(answer, vip.to_string());
        }
    }
}

#[test]
fn the_do_bit_is_echoed() {
    let platform = one_chassis();
    serve(&platform, "a");
    for (option, flags) in [("+dnssec", "flags: do;"), ("+nodnssec", "flags:;")] {
        let answer = platform.cluster.dig(DNS, &format!("{option} a.default.{ZONE}"));
        assert!(answer.contains(&format!("EDNS: version: 0, {flags}")), "{answer}");
    }
}

#[test]
fn every_programmed_gateway_has_a_name_that_resolves() {
    let platform = one_chassis();
    platform.apply([namespace("xn--b")]);
    for (namespace, name) in [("default", "xn--a"), ("xn--b", "0"), ("default", "ab--c")] {
        platform.apply([gateway(&format!("{namespace}/{name}"), &[("TCP", 7)])]);
        let vip = platform.vips(&format!("-n {namespace} {name}"))[0];
        let host = format!("{name}.{namespace}.{ZONE}");
        assert_eq!(
            platform.cluster.dig(DNS, &format!("+short +noidnin {host}")),
            format!("{vip}\n")
        );
        let found = platform.cluster.get(&format!("gateway -n {namespace} {name}"));
        assert_eq!(found["status"]["addresses"][0]["value"], host);
    }
}
