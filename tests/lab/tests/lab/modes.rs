//! Every mode over narrow paths, and with datagrams that must be fragmented.

use tenbin_lab::{
    BIG_FILE, Chassis, Device, Lab, Options, SMALL_FILE, listener,
    plan::{FAMILIES, Family},
    slice,
};

use crate::{assert_udp_echoes, udp_client};

const NARROW: Option<u16> = Some(1300);

/// Runs `test` for each family of client, and in a tunnel for each family of backend.
fn in_each_family(
    options: Options,
    protocol: &str,
    port: u16,
    test: impl Fn(&Lab, &Chassis, Family, Family),
) {
    let mode = options.modes[0];
    let lab = Lab::new(Options { far_backends: mode != "l2", backends: 1, ..options });
    let chassis = lab.start_chassis(&slice([]));
    let is_tunnel = !matches!(mode, "nat" | "l2");
    for outer in FAMILIES {
        chassis.apply(&slice([listener(protocol, port, mode, lab.backend_addresses(&[outer]))]));
        for inner in FAMILIES.into_iter().filter(|&inner| is_tunnel || inner == outer) {
            // Each case must discover its path MTU for itself.
            for host in [&lab.client, &lab.backends[0].host] {
                host.sh("ip route flush cache; ip -6 route flush cache");
            }
            eprintln!("{mode}: {inner:?} client, {outer:?} backend");
            test(&lab, &chassis, inner, outer);
        }
    }
    chassis.metrics_when("every packet to be accounted for", |metrics| metrics.balances());
}

fn transfers(options: Options) {
    in_each_family(options, "TCP", 80, |lab, _, inner, outer| {
        // The pairs of one family have shown the long run, and a path MTU is found in the first kilobytes.
        let file = if inner == outer { BIG_FILE } else { SMALL_FILE };
        lab.upload(inner, file);
        lab.download(inner, file);
    });
}

fn large_datagrams(options: Options) {
    in_each_family(
        Options { device: Device::Tap, ..options },
        "UDP",
        7,
        |lab, chassis, family, _| {
            let packets_in =
                || chassis.metrics().sum("listener_packets_total", &[("direction", "in")]);
            let before = packets_in();
            assert_udp_echoes(&udp_client(&lab.client, family), 8000);
            assert!(packets_in() >= before + 6, "the fragments were joined before they arrived");
        },
    );
}

macro_rules! modes {
    ($($mode:ident)*) => {$(
        mod $mode {
            use super::*;

            fn options() -> Options {
                Options::new(2, &[stringify!($mode)])
            }

            #[test]
            fn transfers_100_mb() {
                transfers(options());
            }

            #[test]
            fn transfers_100_mb_with_a_narrow_link_before_the_client() {
                transfers(Options { client_mtu: NARROW, ..options() });
            }

            #[test]
            fn transfers_100_mb_with_a_narrow_link_before_the_backend() {
                transfers(Options { backend_mtu: NARROW, ..options() });
            }

            #[test]
            fn echoes_8000_bytes() {
                large_datagrams(options());
            }
        }
    )*};
}

modes!(nat l2 ipip gre gue vxlan);

#[test]
fn large_datagrams_cross_narrow_links_on_both_sides() {
    for mode in ["nat", "vxlan"] {
        large_datagrams(Options {
            client_mtu: NARROW,
            backend_mtu: NARROW,
            ..Options::new(2, &[mode])
        });
    }
}

#[test]
fn the_clamp_spares_a_client_that_ignores_icmp() {
    let lab = Lab::new(Options::new(1, &["nat"]));
    let mut web = listener("TCP", 80, "nat", lab.backend_addresses(&FAMILIES));
    web["maxSegmentSize"] = 1200.into();
    let _chassis = lab.start_chassis(&slice([web]));
    lab.router.filter("forward", "meta length gt 1300 drop");
    // Without offload the filter sees packets as they are on the wire.
    for family in FAMILIES {
        lab.upload(family, SMALL_FILE);
        lab.download(family, SMALL_FILE);
    }
}
