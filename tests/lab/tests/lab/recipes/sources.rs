//! Sources that are denied, limited, and shown to the backend.

use std::{
    io::{self, Write},
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    time::Duration,
};

use socket2::{Domain, Socket, Type};
use tenbin_api::Health::Up;
use tenbin_lab::{
    Lab, Options, PATIENCE, SMALL_FILE, documented,
    plan::{CHASSIS, CLIENT, CLIENTS, FAMILIES, Family::V4, LAN, VIP, VIPS},
    wait_until,
};

use super::{PAGE, await_health, first_listener, recipe, serve, tenbin};

fn connect(lab: &Lab, from: IpAddr, patience: Duration) -> io::Result<TcpStream> {
    let vip = SocketAddr::new(VIPS.hosts(VIP)[usize::from(from.is_ipv6())], 80);
    let socket = lab.client.enter(|| Socket::new(Domain::for_address(vip), Type::STREAM, None))?;
    socket.bind(&SocketAddr::new(from, 0).into())?;
    socket.connect_timeout(&vip.into(), patience).map(|()| socket.into())
}

#[test]
fn an_abuser_is_held_to_its_limit_and_then_shut_out_while_others_are_served() {
    let lab = Lab::new(Options::new(2, &["nat"]));
    let (chassis, log) = serve(&lab, "public");
    let [abuser, listed] = [20, 70].map(|number| {
        lab.client.sh(&format!("ip address add {}/32 dev lo", CLIENTS.host(V4, number)));
        CLIENTS.host(V4, number)
    });
    let assert_unanswered = |from, reason| {
        let before = chassis.metrics().dropped(reason);
        let error = connect(&lab, from, Duration::from_millis(100)).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        chassis.metrics_when(reason, |metrics| metrics.dropped(reason) > before);
        let explanation = tenbin(&chassis, &format!("explain tcp {from}:4000 192.0.2.10:80"));
        assert!(explanation.contains(reason), "{explanation}");
        FAMILIES.into_iter().for_each(|family| drop(lab.whoami(family)));
    };
    assert_unanswered(listed, "denied");
    let open = Vec::from_iter((0..100).map(|_| connect(&lab, abuser, PATIENCE).unwrap()));
    assert_unanswered(abuser, "source_max_flows");

    let (mut slice, many) =
        (recipe("public"), (0..99_999).map(|n| Ipv4Addr::from(10 << 24 | n << 1)));
    first_listener(&mut slice)["deniedSources"] =
        many.map(IpAddr::from).chain([abuser]).map(|address| address.to_string()).collect();
    chassis.apply(&slice);
    (&open[0]).write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert_unanswered(abuser, "denied");
    for stream in [&open[0], &open[99]] {
        assert_eq!(log.record("end", stream.local_addr().unwrap())["reason"], "denied");
    }
    wait_until("the backend to be rid of them", || {
        lab.backends[0].host.sh("ss -Htn state established sport = :80").is_empty()
    });
}

#[test]
fn backends_with_only_a_route_see_the_client() {
    let lab = Lab::new(Options::new(2, &["nat"]));
    lab.backends.iter().for_each(|backend| drop(backend.host.sh(&documented(PAGE, "ip rule"))));
    let (chassis, _) = serve(&lab, "legacy");
    await_health(&chassis, &[Up, Up]);
    for _ in 0..20 {
        assert_eq!(lab.whoami(V4).1, CLIENTS.host(V4, CLIENT));
    }
    lab.download(V4, SMALL_FILE);
    lab.upload(V4, SMALL_FILE);
}

#[test]
fn a_backend_that_sees_clients_still_reaches_every_address_of_the_chassiss_kernel() {
    let lab = Lab::new(Options::new(1, &["nat"]));
    let (chassis, _) = serve(&lab, "legacy");
    let (backend, own) = (&lab.backends[0].host, CLIENTS.host(V4, 99));
    chassis.host.sh(&format!("ip link set lo up; ip address add {own}/32 dev lo"));
    backend.sh(&format!("ip route add {own} via {}", LAN.host(V4, CHASSIS)));
    let server = chassis.host.enter(|| TcpListener::bind((own, 0))).unwrap();
    let address = server.local_addr().unwrap();
    wait_until("the backend to connect", || {
        backend.enter(|| TcpStream::connect_timeout(&address, Duration::from_secs(1))).is_ok()
    });
}
