//! `tenbind --self-test`.

use tenbin_lab::{Host, MockCard, Settings};

use crate::drivers::Rack;

/// Whether it passed, and all that it printed, with single spaces.
fn run(rack: &Rack, settings: &Settings) -> (bool, String) {
    let (host, config) = (Host::default(), settings.write(rack.lab.folder(), &rack.slice()));
    let mut tenbind = host.command(MockCard::tenbind(rack.lab.folder()));
    let output = tenbind.arg("--self-test").arg("--config").arg(config).output().unwrap();
    assert_eq!(
        host.sh("ip route show table all type blackhole; ip -oneline link show type tun"),
        ""
    );
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), Vec::from_iter(text.split_whitespace()).join(" "))
}

#[track_caller]
fn assert_says((passed, text): (bool, String), should_pass: bool, parts: &[&str]) {
    let missing = Vec::from_iter(parts.iter().filter(|part| !text.contains(*part)));
    assert!(passed == should_pass && missing.is_empty(), "{missing:?} in {text}");
}

#[test]
fn it_reports_each_member_and_each_gateway() {
    let rack = Rack::new(&["mlx5_pci", "net_ixgbe_vf"]);
    let expected = [
        "tenbin0, VLAN 100, gateway 198.51.100.1 answer ok from 02:00:00:00:01:01 mtu ok a ping of 9000",
        "gateway 2001:db8:100::1 answer ok",
        "checksum ok the device computed",
        "driver mlx5_pci, 02:00:00:00:ca:31 link ok up, 25000 Mbit/s, LACP partner",
    ];
    let (passed, text) = run(&rack, &rack.settings());
    let lines = text.split("queues ok 2 of 8 rss ").skip(1);
    let rss = Vec::from_iter(lines.filter_map(|line| line.split(' ').next()));
    // Open vSwitch may keep every hash on the member that it enabled first.
    assert!(matches!(rss[..], ["ok", "slower" | "unchecked"] | ["unchecked", "slower"]), "{text}");
    assert_says((passed, text), true, &expected);
}

#[test]
fn it_tells_whether_a_cards_rss_agrees_with_the_software_hash() {
    for (driver, verdict) in [("mlx5_pci", "rss ok 128 of 128"), ("net_ixgbe_vf", "rss slower")] {
        let rack = Rack::new(&[driver]);
        assert_says(run(&rack, &rack.settings()), true, &[verdict]);
    }
}

#[test]
fn it_names_what_is_wrong() {
    let rack = Rack::new(&["net_vmxnet3"]);
    let wrong_vlan = Settings { extra_port: "vlan = 7".into(), ..rack.settings() };
    assert_says(run(&rack, &wrong_vlan), false, &["FAILED none to ARP", "FAILED none to NDP"]);
    let three = Settings { cpus: Settings::new(3, "").cpus, ..rack.settings() };
    assert_says(run(&rack, &three), false, &["may need 1, 2, 4 or 8 CPUs in dpdk.workers"]);
    rack.switch.sh("ip link set router mtu 1500");
    assert_says(run(&rack, &rack.settings()), false, &["mtu FAILED", "one of 9000 did not"]);
    let _chassis = rack.start();
    assert_says(run(&rack, &rack.settings()), false, &["the chassis is running"]);
}
