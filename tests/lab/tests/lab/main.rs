//! Real clients and servers through a real `tenbind`.

mod bonds;
mod check;
mod drivers;
mod floods;
mod flow_log;
mod forwarding;
mod from_keepalived;
mod kernel_path;
mod metrics;
mod modes;
mod package;
mod pcap_port;
mod ports;
mod proxy_protocol;
#[cfg(feature = "qemu")]
mod qemu;
mod recipes;
mod reloads;
mod self_test;
mod shares;
mod startup;
mod tutorial;

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream, UdpSocket},
    time::Duration,
};

use tenbin_lab::{
    Host,
    plan::{Family, VIP, VIPS},
    wait_for,
};

/// Panics unless the connection still carries data both ways.
#[track_caller]
fn assert_echoes(mut stream: &TcpStream) {
    let mut echo = [0; 5];
    stream.write_all(b"hello").and_then(|()| stream.read_exact(&mut echo)).expect("an echo");
    assert_eq!(&echo, b"hello");
}

/// A socket that is connected to the VIP's echo port.
fn udp_client(host: &Host, family: Family) -> UdpSocket {
    let socket = host.udp_socket(family);
    socket.connect(SocketAddr::new(VIPS.host(family, VIP), 7)).expect("a route");
    socket.set_read_timeout(Some(Duration::from_millis(500))).expect("a timeout");
    socket
}

/// Sends again after a silence or an ICMP error, as UDP clients do.
#[track_caller]
fn assert_udp_echoes(socket: &UdpSocket, len: usize) {
    let (datagram, mut echo): (Vec<u8>, _) =
        ((0..=250).cycle().take(len).collect(), vec![0; len + 1]);
    let received =
        wait_for("an echo", || socket.send(&datagram).and_then(|_| socket.recv(&mut echo)).ok());
    assert!(echo[..received] == datagram, "the echo differs");
}
