//! TCP through one chassis.

use std::{
    fs,
    io::{Read, Write},
    net::Shutdown,
    thread,
};

use serde_json::Value;
use tenbin_lab::{
    BIG_FILE, Chassis, File, Host, Lab, Options, Process, SMALL_FILE, crowd,
    plan::{FAMILIES, Family, VIP, VIPS},
    slice, wait_until,
};

use super::{
    client::{Client, Opening, Opening::*},
    rule::{AFTER_SYN_ACK, HEADER, Rule},
    servers::{Server, start_nginx_and_haproxy},
};

/// For the router's `forward`.
const CLIENTS_ACK: &str = "iifname edge tcp flags == ack";

struct Rig {
    chassis: Chassis,
    _servers: [Process; 2],
    lab: Lab,
}

/// One of the kernel's `TcpExt` counters.
fn tcp_counter(host: &Host, name: &str) -> usize {
    let listing = host.sh(&format!("nstat --ignore --noupdate --zeros TcpExt{name}"));
    listing.split_whitespace().nth(2).unwrap().parse().unwrap()
}

impl Rig {
    fn new() -> Self {
        let lab = Lab::new(Options { backends: 1, ..Options::new(2, &["nat"]) });
        let _servers = start_nginx_and_haproxy(&lab, &lab.backends[0]);
        Self {
            chassis: lab.start_chassis(&slice(Server::listeners(&lab.backends[0]))),
            _servers,
            lab,
        }
    }

    fn backend(&self) -> &Host {
        &self.lab.backends[0].host
    }

    /// Returns how many connections it made.
    fn assert_clients_known(&self, openings: &[Opening]) -> usize {
        let clients = Client::open_all(&self.lab, &self.lab.backends[0], openings);
        clients.iter().for_each(Client::assert_known);
        clients.len()
    }

    /// Each of the ways in which the start of a connection can go, with every server and family.
    fn assert_every_start_works(&self, without_last_ack: &[Opening]) {
        let (router, backend, both) = (&self.lab.router, self.backend(), &[Listens, Speaks][..]);
        self.assert_clients_known(both);
        for (host, hook, packets, openings) in [
            (backend, "input", HEADER, both),
            (backend, "output", AFTER_SYN_ACK, both),
            (router, "forward", CLIENTS_ACK, without_last_ack),
            (router, "forward", "oifname edge tcp flags & (syn | ack) == syn | ack", both),
        ] {
            eprintln!("lost at {hook}: {packets}");
            let loss = Rule::lose_first(host, hook, packets);
            assert!(self.assert_clients_known(openings) <= loss.packets());
        }

        // A client that is kept waiting for 200 ms sends a bare ACK after all.
        wait_until("every handshake's last ACK to carry data", || {
            let after_syn = "iifname edge tcp flags & syn == 0";
            let with_data =
                Rule::on_first(router, "forward", after_syn, "tcp flags & psh != 0 counter");
            self.assert_clients_known(&[SpeaksInAck]) == with_data.packets()
        });
    }

    /// Through HAProxy to the echo server, and back.
    fn assert_echoes(&self, family: Family, file: File) {
        let client =
            Client::open(&self.lab, (&self.lab.backends[0], Server::Haproxy), family, Listens);
        client.assert_known();
        let (sent, mut echo) = (fs::read(self.lab.file(file)).unwrap(), vec![]);
        thread::scope(|scope| {
            let mut stream = &client.stream;
            let sent = &sent;
            scope.spawn(move || {
                stream.write_all(sent).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap()
            });
            stream.read_to_end(&mut echo).unwrap();
        });
        assert!(echo == sent, "the echo differs");
    }
}

#[test]
fn the_header_arrives_once_whatever_is_lost() {
    let rig = Rig::new();
    rig.assert_every_start_works(&[Listens, Speaks]);
    rig.chassis.metrics_when("every packet to be accounted for", |metrics| metrics.balances());
}

#[test]
fn the_same_holds_for_a_backend_that_uses_syn_cookies() {
    let rig = Rig::new();
    rig.backend().sh("sysctl -qw net.ipv4.tcp_syncookies=2");
    let count = rig.assert_clients_known(&[Listens, Speaks]);
    assert!(tcp_counter(rig.backend(), "SyncookiesRecv") >= count);
    // Such a backend repeats no SYN-ACK, so on any path a silent client would wait for ever.
    rig.assert_every_start_works(&[Speaks]);
}

#[test]
fn open_connections_outlive_a_change_of_the_field() {
    let rig = Rig::new();
    let (lab, backend) = (&rig.lab, &rig.lab.backends[0]);
    let with_header = Client::open_all(lab, backend, &[Speaks]);
    with_header.iter().for_each(Client::assert_known);
    let mut plain = Server::listeners(backend);
    plain.iter_mut().for_each(|listener| listener["proxyProtocol"] = Value::Null);
    rig.chassis.apply(&slice(plain));
    with_header.iter().for_each(Client::assert_works);

    let echo = |vip| (vip, Server::Echo.vip_port(backend)).into();
    let without = VIPS.hosts(VIP).map(|vip| crowd::connect(&lab.client, echo(vip)).unwrap());
    rig.chassis.apply(&slice(Server::listeners(backend)));
    without.iter().for_each(crate::assert_echoes);
    rig.assert_clients_known(&[Speaks]);
}

#[test]
fn data_in_a_syn_comes_after_the_header() {
    let rig = Rig::new();
    // Fast Open without a cookie.
    rig.lab.client.sh("sysctl -qw net.ipv4.tcp_fastopen=5");
    let with_data =
        Rule::count(&rig.lab.router, "forward", "iifname edge tcp flags == syn @ih,0,8 != 0");
    let count = rig.assert_clients_known(&[SpeaksInSyn]);
    assert_eq!(with_data.packets(), count);
}

#[test]
fn timestamps_and_sack_work_across_the_header() {
    let rig = Rig::new();
    let (client, backend) = (&rig.lab.client, rig.backend());
    // Some stacks drop a segment without a timestamp, once both ends have agreed on them.
    let unstamped =
        Rule::count(backend, "input", &format!("{HEADER} tcp option timestamp missing"));
    let loss = Rule::lose_first(backend, "input", HEADER);
    assert_eq!(rig.assert_clients_known(&[Listens, Speaks]), loss.packets());
    assert_eq!(unstamped.packets(), 0);
    drop(loss);

    for family in FAMILIES {
        let recoveries = || [client, backend].map(|host| tcp_counter(host, "TCPSackRecovery"));
        let before = recoveries();
        let losses = [client, backend].map(|host| {
            Rule::lose_all(
                host,
                "input",
                "iifname eth0 meta length gt 1000 numgen inc mod 100 == 50",
            )
        });
        rig.assert_echoes(family, SMALL_FILE);
        rig.lab.upload(family, SMALL_FILE);
        assert!(losses.iter().all(|loss| loss.packets() > 0));
        assert!(recoveries().iter().zip(before).all(|(&now, before)| now > before));
    }

    client.sh("sysctl -qw net.ipv4.tcp_timestamps=0 net.ipv4.tcp_sack=0");
    let count = rig.assert_clients_known(&[Listens, Speaks]);
    assert!(unstamped.packets() >= count);
}

#[test]
fn an_upload_of_100_mb_arrives_byte_for_byte() {
    let rig = Rig::new();
    rig.lab.upload(Family::V4, BIG_FILE);
    rig.assert_echoes(Family::V6, BIG_FILE);
}
