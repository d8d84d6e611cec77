//! curl, dig and iperf3, in `nat` and `gre`, with one worker and with two.

use std::collections::BTreeSet;

use serde_json::Value;
use tenbin_lab::{
    BIG_FILE, Device, Lab, Options, listener, output_of,
    plan::{CLIENT, CLIENTS, FAMILIES, Family, LAN, NAT, VIP, VIPS},
    slice,
};

use crate::{assert_echoes, assert_udp_echoes, udp_client};

fn serves_real_clients(workers: usize, mode: &'static str) {
    let mut lab = Lab::new(Options::new(workers, &[mode]));
    for backend in &mut lab.backends {
        backend.start_dns();
        backend.start_iperf();
    }
    let on = |protocol, port| listener(protocol, port, mode, lab.backend_addresses(&FAMILIES));
    // iperf3's control and data connections must meet the same server.
    let mut iperf = on("TCP", 5201);
    iperf["affinity"] = "sourceAddress".into();
    let chassis = lab.start_chassis(&slice([on("TCP", 80), on("UDP", 53), iperf]));

    let both = BTreeSet::from(["backend11".to_owned(), "backend12".to_owned()]);
    for family in FAMILIES {
        let (backends, clients): (BTreeSet<_>, BTreeSet<_>) =
            (0..24).map(|_| lab.whoami(family)).unzip();
        assert_eq!(backends, both);
        let seen_as =
            if mode == "nat" { NAT.host(family, 1) } else { CLIENTS.host(family, CLIENT) };
        assert_eq!(clients, [seen_as].into());
        assert_eq!((0..24).map(|_| lab.dig(family)).collect::<BTreeSet<_>>(), both);
        lab.download(family, BIG_FILE);

        let mut iperf = lab.client.command("iperf3");
        iperf
            .args(["--json", "--parallel=4", "--bytes=20M", "--client"])
            .arg(VIPS.host(family, VIP).to_string());
        let report: Value = serde_json::from_str(&output_of(&mut iperf)).unwrap();
        assert!(report["end"]["sum_received"]["bytes"].as_u64() > Some(0), "{report}");
    }

    let metrics = chassis.metrics_when("every packet to be accounted for", |m| m.balances());
    assert_eq!(
        metrics.values("forwarded_packets_total", &[]).iter().filter(|&&n| n > 0).count(),
        workers
    );
    // The kernel spreads flows by a hash of its own, so about half reach the wrong worker first.
    assert_eq!(metrics.total("hand_offs_total") > 0, workers > 1);
}

#[test]
fn nat_with_one_worker() {
    serves_real_clients(1, "nat");
}

#[test]
fn nat_with_two_workers() {
    serves_real_clients(2, "nat");
}

#[test]
fn gre_with_one_worker() {
    serves_real_clients(1, "gre");
}

#[test]
fn gre_with_two_workers() {
    serves_real_clients(2, "gre");
}

#[test]
fn af_xdp_forwards_and_nat_changes_the_port() {
    let lab = Lab::new(Options { device: Device::AfXdp, ..Options::new(1, &["nat"]) });
    let mut web = listener("TCP", 80, "nat", lab.backend_addresses(&[Family::V4]));
    (0..2).for_each(|index| web["backends"][index]["port"] = 8080.into());
    let _chassis = lab.start_chassis(&slice([web]));
    for backend in &lab.backends {
        backend.host.filter("input", "tcp dport 80 drop");
    }
    lab.download(Family::V4, BIG_FILE);
}

#[test]
fn a_backend_can_be_a_client_of_its_own_vip() {
    let lab = Lab::new(Options { backends: 1, ..Options::new(2, &["nat"]) });
    let _chassis = lab.start_chassis(&slice([listener("TCP", 80, "nat", LAN.hosts(11))]));
    for family in FAMILIES {
        let url = format!("http://{}/", std::net::SocketAddr::new(VIPS.host(family, VIP), 80));
        let answer = output_of(lab.backends[0].host.command("curl").args(["-sSf", "-m60", &url]));
        assert_eq!(answer, format!("backend11 {}", NAT.host(family, 1)));
    }
}

#[test]
fn jumbo_frames_pass_whole() {
    let lab = Lab::new(Options { mtu: 9000, ..Options::new(2, &["vxlan"]) });
    let on = |protocol, mode| listener(protocol, 7, mode, lab.backend_addresses(&FAMILIES));
    let chassis = lab.start_chassis(&slice([on("UDP", "nat"), on("TCP", "nat")]));
    // While it starts, the switch may give it a few frames that are for other addresses.
    let strays = chassis.metrics().dropped("other_mac");
    for mode in ["nat", "vxlan"] {
        chassis.apply(&slice([on("UDP", mode), on("TCP", mode)]));
        for family in FAMILIES {
            assert_udp_echoes(&udp_client(&lab.client, family), 8800);
            assert_echoes(&lab.connect(family).0);
        }
    }
    let metrics = chassis.metrics();
    assert_eq!(
        (metrics.total("generated_packets_total"), metrics.total("dropped_packets_total")),
        (0, strays)
    );
    let udp = |name| metrics.sum(name, &[("protocol", "UDP")]);
    assert!(udp("listener_bytes_total") > 8800 * udp("listener_packets_total"));
}
