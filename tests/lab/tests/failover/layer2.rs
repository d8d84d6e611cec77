//! Failover without BGP, on the manual's flat pair.

use std::{
    collections::HashMap,
    io::{Read, Write},
    net::IpAddr,
};

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use serde_json::json;
use socket2::{Domain, Protocol, Socket, Type};
use tenbin_api::{Drain, LabelState};
use tenbin_lab::{
    PATIENCE,
    crowd::{self, Crowd},
    flat::FlatPair,
    output_of, wait_until,
};

use crate::assert_none_lost;

/// A busy machine can starve a chassis for longer than the default.
const PATIENT: &str = "[routing]\ntakeover_millis = 2000\nconfirm_seconds = 2\n";

/// Then a backend is added, so that the hash alone would send a third of them astray.
fn pinned_crowds(pair: &FlatPair, count: u32) -> [Crowd; 2] {
    let crowds = pair.crowds(count);
    pair.push(&pair.slice(3));
    assert_none_lost(&crowds, "a push");
    crowds
}

/// The chassis that answer when the router asks afresh for both VIPs.
fn answerers(pair: &FlatPair) -> Vec<u8> {
    let answered = || pair.chassis.each_ref().map(|it| it.metrics().dropped("neighbour_answered"));
    let before = answered();
    let pings =
        FlatPair::vips().map(|vip| format!("ip neighbour flush to {vip}; ping -c1 -w30 {vip}\n"));
    pair.site.lab.router.sh(&pings.concat());
    (1..)
        .zip(answered().into_iter().zip(before))
        .filter(|(_, (now, then))| now > then)
        .map(|(n, _)| n)
        .collect()
}

fn cable(pair: &FlatPair, chassis: u8, vlan: u16) {
    pair.switch.sh(&format!("ovs-vsctl set port lb{chassis:02} tag={vlan}"));
}

fn management(pair: &FlatPair, chassis: u8, state: &str) {
    pair.site.operator.sh(&format!("ip link set lb{chassis:02} {state}"));
}

#[test]
fn a_thousand_connections_outlive_a_crash_and_the_return() {
    let mut pair = FlatPair::new("");
    let crowds = pinned_crowds(&pair, 500);
    pair.await_spare(1);
    pair.chassis[0].stop(SIGKILL);
    pair.await_answerer(2, &[2]);
    assert_none_lost(&crowds, "the crash");
    let newer = pair.crowds(20);
    pair.chassis[0].start_again();
    pair.await_spare(1);
    assert_none_lost(&crowds, "the return");
    assert_none_lost(&newer, "the return");
}

#[test]
fn drains_restarts_and_a_pause_move_the_addresses_and_lose_nothing() {
    let mut pair = FlatPair::new(PATIENT);
    let crowds = pinned_crowds(&pair, 50);
    assert_eq!(answerers(&pair), [1]);
    assert_eq!(pair.chassis.each_ref().map(|it| it.metrics().total("label_answering")), [2, 0]);
    let said = output_of(pair.site.tenbin(&[1, 2]).arg("status"));
    assert_eq!(said.matches("answered by lb01").count(), 2, "{said}");

    pair.site.remote(1).drain(false).unwrap();
    pair.await_answerer(2, &[1, 2]);
    assert_eq!(answerers(&pair), [2]);
    assert!(pair.site.remote(2).drain(false).is_err());
    assert_none_lost(&crowds, "the drain");
    pair.site.remote(1).call(async |client| client.undrain(&Drain::default()).await).unwrap();
    pair.await_spare(1);

    for chassis in [0, 1] {
        pair.chassis[chassis].stop(SIGTERM);
        pair.chassis[chassis].start_again();
        pair.await_spare(1);
    }
    assert_none_lost(&crowds, "the restarts");

    pair.chassis[0].process.signal(SIGSTOP);
    pair.await_answerer(2, &[2]);
    let newer = pair.crowds(20);
    pair.chassis[0].process.signal(SIGCONT);
    pair.await_spare(1);
    assert_none_lost(&crowds, "the pause");
    assert_none_lost(&newer, "the pause");
}

#[test]
fn without_the_management_network_one_answers_and_one_that_returns_waits_for_the_flows() {
    let mut pair = FlatPair::new(PATIENT);
    let crowds = pinned_crowds(&pair, 50);
    management(&pair, 1, "down");
    for chassis in &pair.chassis {
        chassis.metrics_when("the streams to end", |it| it.0.contains("\"} NaN"));
    }
    assert_none_lost(&crowds, "the management network's loss");
    assert_eq!(answerers(&pair), [1]);
    assert!(!pair.chassis[1].process.log().contains("arp=true"));

    pair.chassis[0].stop(SIGKILL);
    pair.await_answerer(2, &[2]);
    pair.chassis[0].start_again();
    wait_until("it to have waited out its confirmation", || {
        pair.label(1).reason == "awaiting the flows of the holder that answers"
    });
    assert_none_lost(&crowds, "the crash");
    assert_eq!((answerers(&pair), pair.label(1).state), (vec![2], LabelState::Unconfirmed));
    management(&pair, 1, "up");
    pair.await_spare(1);
    assert_none_lost(&crowds, "the return");
}

#[test]
fn after_a_partition_of_either_chassis_one_answers_and_tells_the_network() {
    let pair = FlatPair::new(PATIENT);
    let crowds = pinned_crowds(&pair, 50);
    for cut_off in [2, 1] {
        cable(&pair, cut_off, 999);
        management(&pair, cut_off, "down");
        [1, 2].into_iter().for_each(|number| pair.await_answerer(number, &[number]));
        let newer = pair.crowds(20);
        // As if the router had heard the other one last.
        let poison = |vip| {
            format!("ip neighbour replace {vip} lladdr 02:00:00:00:00:99 dev lan nud stale\n")
        };
        let delay =
            "for f in ipv4 ipv6; do sysctl -qw net.$f.neigh.lan.delay_first_probe_time=600; done\n";
        let poisoned = FlatPair::vips().map(poison).concat();
        pair.site.lab.router.sh(&format!("{delay}{poisoned}"));

        cable(&pair, cut_off, 100);
        pair.await_answerer(3 - cut_off, &[1, 2]);
        assert_none_lost(&crowds, "the partition");
        assert_eq!(answerers(&pair), [3 - cut_off]);
        management(&pair, cut_off, "up");
        pair.await_spare(1);
        assert_none_lost(&newer, "the healing");
    }
}

#[test]
fn connections_that_opened_during_a_partition_outlive_it_though_they_are_silent() {
    let pair = FlatPair::new(PATIENT);
    cable(&pair, 1, 999);
    management(&pair, 1, "down");
    [1, 2].into_iter().for_each(|number| pair.await_answerer(number, &[number]));
    let mut stream =
        crowd::connect(&pair.site.lab.client, (FlatPair::vips()[0], 8).into()).unwrap();
    wait_until("the traffic to be long over", || {
        let busy = pair.chassis[1].metrics().total("forwarded_packets_total");
        // The silence is the test's input.
        std::thread::sleep(std::time::Duration::from_millis(1500));
        busy == pair.chassis[1].metrics().total("forwarded_packets_total")
    });
    cable(&pair, 1, 100);
    pair.await_answerer(2, &[1, 2]);
    stream.write_all(b"x").and_then(|()| stream.read_exact(&mut [0])).unwrap();
}

#[test]
fn thousands_of_vips_are_each_announced_several_times_and_a_spare_that_cannot_hear_is_not_ready() {
    const VIPS: u16 = 3000;
    let mut pair = FlatPair::new(PATIENT);
    let mut slice = pair.slice(3);
    let instance = |number| json!({"name": format!("{number}"), "addresses": [FlatPair::numbered_vip(number)], "listeners": []});
    slice["instances"].as_array_mut().unwrap().extend((1..VIPS).map(instance));
    pair.push(&slice);

    cable(&pair, 2, 999);
    wait_until("the spare to be in doubt", || {
        pair.label(1).spare.unwrap().reason.contains("hears no adverts")
    });
    let said = output_of(pair.site.tenbin(&[1, 2]).arg("status"));
    assert!(said.contains("lb01 and lb02 all answer for it"), "{said}");
    wait_until("the other's spare to be in doubt", || !pair.label(2).spare.unwrap().ready);
    cable(&pair, 2, 100);
    pair.await_spare(1);

    let ipv6 = Protocol::from(i32::from(0x86dd_u16.to_be()));
    let wire = pair.site.lab.backends[0]
        .host
        .enter(|| Socket::new(Domain::PACKET, Type::RAW, Some(ipv6)))
        .unwrap();
    wire.set_read_timeout(Some(PATIENCE)).unwrap();
    nix::sys::socket::setsockopt(&wire, nix::sys::socket::sockopt::RcvBufForce, &(64 << 20))
        .unwrap();
    let mac = pair.chassis[1].host.sh("ip -brief link show tenbin0");
    pair.chassis[0].stop(SIGKILL);
    let (mut heard, mut done, mut frame) = (HashMap::<IpAddr, u32>::new(), 0, [0; 2048]);
    while done <= VIPS {
        let len = (&wire).read(&mut frame).unwrap();
        let source =
            macaddr::MacAddr6::from(*frame[6..].first_chunk().unwrap()).to_string().to_lowercase();
        // An unsolicited advertisement that overrides.
        if len == 86 && frame[54] == 136 && frame[58] == 0x20 && mac.contains(&source) {
            let count =
                heard.entry((*frame[62..].first_chunk::<16>().unwrap()).into()).or_default();
            *count += 1;
            done += u16::from(*count == 2);
        }
    }
}
