//! The check for UDP services that never reply.

use std::net::{Ipv6Addr, UdpSocket};

use serde_json::{Value, json};
use tenbin_api::Health::*;
use tenbin_lab::{
    Options, Site,
    plan::{FAMILIES, Family::V4, VIP, VIPS},
    slice, wait_until,
};

use super::{await_verdict, backends, counted, to_first_backend};
use crate::{serve, start};

const SYSLOG: u16 = 514;
const PASSED: &str = "the host answers, and the port is not unreachable";
const CLOSED: &str = "port unreachable";

fn silent(port: u16) -> Value {
    json!({"port": port, "expectReply": false, "send": "<15>probe"})
}

fn listen(site: &Site, port: u16) -> UdpSocket {
    site.lab.backends[0].host.enter(|| UdpSocket::bind((Ipv6Addr::UNSPECIFIED, port))).unwrap()
}

#[test]
fn a_silent_service_is_up_until_its_port_closes_or_its_host_dies() {
    let modes = ["nat", "l2", "ipip", "gre", "gue", "vxlan"];
    let (site, _chassis) = start(Options { backends: 1, ..Options::new(1, &modes) });
    let host = &site.lab.backends[0].host;
    host.sh("sysctl -qw net.ipv6.icmp.ratelimit=0");
    let syslog = listen(&site, SYSLOG);
    let listeners = (1..)
        .zip(modes)
        .map(|(port, mode)| to_first_backend(&site, ("UDP", port), mode, silent(SYSLOG)));
    let mut firewalled = to_first_backend(&site, ("UDP", 7), "gre", silent(SYSLOG));
    firewalled["healthCheck"]["livenessPort"] = 80.into();
    serve(&site, &slice(listeners.chain([firewalled])));
    let expect = |ports: std::ops::RangeInclusive<u16>, health, reason| {
        ports.for_each(|port| await_verdict(&site, port, health, reason));
    };
    expect(1..=7, Up, PASSED);
    let mut datagram = [0; 20];
    let len = syslog.recv(&mut datagram).unwrap();
    assert_eq!(&datagram[..len], b"<15>probe");

    let no_answer = "no answer from the host within 500 ms";
    host.filter("input", &format!("tcp dport {SYSLOG} drop"));
    expect(1..=6, Down, no_answer);
    expect(7..=7, Up, PASSED);
    host.unfilter();
    expect(1..=7, Up, PASSED);

    // From here on the router answers for the VIPs, to whatever reaches it.
    let each_vip = |command: &str| VIPS.hosts(VIP).map(|v| command.replace("VIP", &v.to_string()));
    site.lab.router.sh(&each_vip("ip address add VIP dev lo\n").concat());
    host.filter("input", "meta l4proto != ipv6-icmp drop");
    expect(1..=7, Down, no_answer);
    host.unfilter();
    expect(1..=7, Up, PASSED);

    // A host that has lost the VIP and forwards would pass the probe on to the router.
    host.sh("sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1");
    host.filter("forward", "meta l4proto udp drop");
    host.sh(&each_vip("ip address flush to VIP\n").concat());
    expect(2..=7, Down, "no answer from the host: host unreachable");
    expect(1..=1, Up, PASSED);

    drop(syslog);
    expect(1..=1, Down, CLOSED);
}

#[test]
fn closed_ports_stay_down_although_their_host_limits_its_icmp_errors() {
    let (site, _chassis) = start(Options { backends: 1, ..Options::new(1, &["nat", "gre"]) });
    let host = &site.lab.backends[0].host;
    // Linux's defaults, which the lab's hosts lack.
    host.sh("sysctl -qw net.ipv4.icmp_ratemask=6168 net.ipv6.icmp.ratelimit=1000");
    host.filter("input", "ip daddr 192.0.2.10 udp dport 600 counter comment \"open\"");
    let _open = listen(&site, 600);
    let listeners = [(600, "gre"), (601, "gre"), (602, "nat")].map(|(port, mode)| {
        let mut check = silent(port);
        (check["intervalMillis"], check["fall"]) = (200.into(), 3.into());
        to_first_backend(&site, ("UDP", port), mode, check)
    });
    serve(&site, &slice(listeners));
    [601, 602].into_iter().for_each(|port| await_verdict(&site, port, Down, CLOSED));

    // So many intervals would have used up the host's burst of six several times.
    let enough = counted(host, "open") + 20;
    wait_until("twenty intervals", || {
        for (family, port) in FAMILIES.into_iter().flat_map(|f| [(f, 601), (f, 602)]) {
            assert_eq!(backends(&site, family, port)[0].health, Down, "{family:?} {port}");
        }
        counted(host, "open") >= enough
    });
    await_verdict(&site, 600, Up, PASSED);
    let _reopened = listen(&site, 601);
    await_verdict(&site, 601, Up, PASSED);
}

#[test]
fn a_port_that_is_unreachable_fewer_times_than_its_fall_stays_up() {
    let (site, _chassis) = start(Options { backends: 1, ..Options::new(1, &["nat"]) });
    let (host, _syslog) = (&site.lab.backends[0].host, listen(&site, SYSLOG));
    let mut check = silent(SYSLOG);
    (check["intervalMillis"], check["timeoutMillis"]) = (200.into(), 200.into());
    check["fall"] = 3.into();
    serve(&site, &slice([to_first_backend(&site, ("UDP", 1), "nat", check)]));
    await_verdict(&site, 1, Up, PASSED);

    // The next datagram is refused, and no other.
    let once = "numgen inc mod 1000000 0 reject";
    host.filter("input", &format!("meta nfproto ipv4 udp dport {SYSLOG} {once}"));
    host.filter(
        "input",
        &format!("meta nfproto ipv4 udp dport {SYSLOG} counter comment \"later\""),
    );
    wait_until("ten more datagrams", || {
        assert_eq!(backends(&site, V4, 1)[0].health, Up);
        counted(host, "later") >= 10
    });
    await_verdict(&site, 1, Up, PASSED);
}
