//! A capture through the real workers, on DPDK's pcap port.

use std::{net::SocketAddr, process::Command, time::Duration};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use serde_json::Value;
use tenbin_lab::{
    Chassis, Folder, Metrics, Settings, binary, listener, output_of,
    plan::{CLIENTS, FAMILIES, NAT, RACK, VIP, VIPS},
    slice, wait_for,
};
use tenbin_packets::{Packet, SYN, Seen, pcap};

/// The driver gives it to its first port.
const PORT_MAC: [u8; 6] = *b"\x02pcap\0";

fn write_capture(folder: &Folder, frames: &[Vec<u8>]) -> std::path::PathBuf {
    let path = folder.path().join("in.pcap");
    pcap::write(&path, frames.iter().map(|frame| (Duration::ZERO, &frame[..])));
    path
}

/// What a chassis has sent by the time it has taken all of `input` and `complete` holds.
pub(crate) fn run(
    input: &[Vec<u8>],
    slice: &Value,
    extra_port: &str,
    complete: impl Fn(&[Vec<u8>]) -> bool,
) -> (Metrics, Vec<Vec<u8>>) {
    let (folder, host) =
        (Folder::default(), Chassis::host_with_known_gateways("02:70:63:61:70:00"));
    let for_port = |frame: &Vec<u8>| match frame.strip_prefix(&tenbin_packets::PORT_MAC) {
        Some(rest) => [&PORT_MAC, rest].concat(),
        None => frame.clone(),
    };
    let input: Vec<_> = input.iter().map(for_port).collect();
    let (from, to) = (write_capture(&folder, &input), folder.path().join("out.pcap"));
    let device = format!("net_pcap0,rx_pcap={},tx_pcap={}", from.display(), to.display());
    let settings = Settings { extra_port: extra_port.into(), ..Settings::new(1, &device) };
    let chassis = Chassis::start(host, settings.write(folder.path(), slice));

    let metrics = chassis.metrics_when("the whole capture", |metrics| {
        metrics.total("received_packets_total") == input.len() as u64 && metrics.balances()
    });
    (metrics, wait_for("the output", || Some(pcap::read(&to)).filter(|sent| complete(sent))))
}

#[test]
fn the_appliance_and_replay_pick_the_same_backends() {
    let backends = || (11..31).flat_map(|number| RACK.hosts(number));
    let mut listeners =
        [listener("TCP", 80, "gre", backends()), listener("UDP", 53, "nat", backends())];
    listeners[0]["backends"][3]["weight"] = 9.into();
    let slice = slice(listeners);
    let mut random = SmallRng::seed_from_u64(7);
    let input: Vec<_> = (0..2000_u16)
        .map(|index| {
            let family = FAMILIES[random.random_range(0..2)];
            let from =
                SocketAddr::new(CLIENTS.host(family, random.random_range(1..100)), random.random());
            let to = |port| SocketAddr::new(VIPS.host(family, VIP), port);
            let packet = if random.random() {
                Packet::tcp(from, to(80), SYN)
            } else {
                Packet::udp(from, to(53))
            };
            Packet { payload: [b"tag", &index.to_be_bytes()[..]].concat(), ..packet }.frame()
        })
        .collect();
    // Each packet's tag and backend. The kernel's own packets have no tag.
    let choices = |frames: &[Vec<u8>]| {
        let tagged = frames.iter().filter(|frame| frame[frame.len() - 5..].starts_with(b"tag"));
        let mut choices: Vec<_> =
            tagged.map(|f| (f[f.len() - 2..].to_vec(), Seen::new(f).addressee())).collect();
        choices.sort();
        choices
    };

    let (metrics, live) = run(&input, &slice, "", |_| true);
    assert_eq!(metrics.total("forwarded_packets_total"), 2000);

    let folder = Folder::default();
    let (slice_path, output) = (folder.path().join("slice.json"), folder.path().join("out.pcap"));
    std::fs::write(&slice_path, slice.to_string()).unwrap();
    let mut replay = Command::new(binary("tenbin"));
    replay.arg("replay").args(NAT.hosts(1).map(|address| format!("--nat-address={address}")));
    output_of(replay.arg("--slice").args([&slice_path, &write_capture(&folder, &input), &output]));

    assert_eq!(choices(&live).len(), 2000);
    assert_eq!(choices(&live), choices(&pcap::read(&output)));
}
