//! Syslog by `perPacket`, and a database by `leastFlows`.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket},
    time::Duration,
};

use tenbin_api::Health::{Down, Up};
use tenbin_lab::{
    Lab, Options, PATIENCE,
    plan::{Family::V4, VIP, VIPS},
    wait_for,
};

use super::{await_health, backends, serve, tenbin};

#[test]
fn one_senders_syslog_is_shared_among_the_servers_that_listen() {
    let lab = Lab::new(Options::new(2, &["gre"]));
    let vip = SocketAddr::new(VIPS.host(V4, VIP), 514);
    let mut servers = Vec::from_iter(lab.backends.iter().map(|backend| {
        let socket = backend.host.enter(|| UdpSocket::bind(vip)).unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        socket
    }));
    let ((chassis, _), sender) = (serve(&lab, "syslog"), lab.client.udp_socket(V4));
    let shares = |servers: &[UdpSocket]| {
        let (mut counts, line) = (vec![0; servers.len()], b"<14>shop: an order");
        let has_it = |server: &UdpSocket| {
            let mut received = [0; 100];
            server.recv(&mut received).is_ok_and(|len| received[..len] == line[..])
        };
        for _ in 0..40 {
            sender.send_to(line, vip).unwrap();
            counts[wait_for("the line", || servers.iter().position(has_it))] += 1;
        }
        counts
    };
    await_health(&chassis, &[Up, Up]);
    assert_eq!(shares(&servers), [20, 20]);
    assert_eq!(chassis.metrics().total("flow_table_entries"), 0);
    servers.pop();
    await_health(&chassis, &[Up, Down]);
    assert_eq!(shares(&servers), [40]);
}

#[test]
fn a_database_is_evened_out_falls_back_and_starts_slowly() {
    let lab = Lab::new(Options { backends: 3, ..Options::new(2, &["nat"]) });
    let vip = SocketAddr::new(VIPS.host(V4, VIP), 5432);
    let listen = |index: usize| {
        lab.backends[index].host.enter(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, 5432))).unwrap()
    };
    let [first, second, _backup] = [0, 1, 2].map(listen);
    let ((chassis, _), mut open) = (serve(&lab, "replicas"), vec![]);
    let opened = || Vec::from_iter(backends(&chassis).iter().map(|it| it.counts.new_flows));
    let mut spread = |count| {
        let (before, connect) = (opened(), |_| TcpStream::connect_timeout(&vip, PATIENCE).unwrap());
        open.extend(lab.client.enter(|| Vec::from_iter((0..count).map(connect))));
        Vec::from_iter(opened().iter().zip(before).map(|(now, before)| now - before))
    };
    await_health(&chassis, &[Up; 3]);
    assert_eq!(spread(20), [10, 10, 0]);

    drop(first);
    await_health(&chassis, &[Down, Up, Up]);
    let first = listen(0);
    await_health(&chassis, &[Up; 3]);
    // At its full weight it would get half of these.
    let (shares, percent) = (spread(20), backends(&chassis)[0].slow_start_percent.unwrap());
    assert!(shares[0] < 10 && shares[2] == 0, "{shares:?} at {percent}%");
    let table = tenbin(&chassis, "backends");
    assert!(table.contains("% of 1") && table.contains("backup"), "{table}");

    drop((first, second));
    await_health(&chassis, &[Down, Down, Up]);
    assert_eq!(spread(5), [0, 0, 5]);
    let explanation = tenbin(&chassis, &format!("explain tcp 203.0.113.5:4000 {vip}"));
    assert!(explanation.contains("leastFlows") && explanation.contains("backup"), "{explanation}");
}
