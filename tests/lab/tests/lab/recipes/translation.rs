//! Clients and servers that have no family in common.

use serde_json::json;
use tenbin_lab::{
    Device, Host, Lab, Options, SMALL_FILE, listener,
    plan::{
        Family::{self, V4, V6},
        NAT,
    },
};

use super::{first_listener, recipe, serve};
use crate::{assert_udp_echoes, udp_client};

fn keep_only(host: &Host, family: Family) {
    host.sh(&format!("ip {} address flush dev eth0", if family == V4 { "-6" } else { "-4" }));
}

/// Each narrow link's router speaks only to the end that is of its family.
fn translates(clients: Family, servers: Family, [client_mtu, backend_mtu]: [Option<u16>; 2]) {
    let options = Options { device: Device::Tap, far_backends: true, ..Options::new(2, &["nat"]) };
    let lab = Lab::new(Options { client_mtu, backend_mtu, ..options });
    keep_only(&lab.client, clients);
    lab.backends.iter().for_each(|backend| keep_only(&backend.host, servers));
    let ((chassis, log), mut slice) = (serve(&lab, "dual-stack"), recipe("dual-stack"));
    let mut echo = listener("UDP", 7, "nat", lab.backend_addresses(&[servers]));
    echo["translateFamily"] = true.into();
    first_listener(&mut slice)["backends"] = echo["backends"].clone();
    slice["instances"][0]["listeners"] = json!([first_listener(&mut slice), echo]);
    chassis.apply(&slice);

    assert_eq!(lab.whoami(clients).1, NAT.host(servers, 1));
    lab.download(clients, SMALL_FILE);
    lab.upload(clients, SMALL_FILE);
    let socket = udp_client(&lab.client, clients);
    [10, 1400, 8000].into_iter().for_each(|len| assert_udp_echoes(&socket, len));
    let start = log.record("start", socket.local_addr().unwrap());
    let nat: std::net::SocketAddr = start["nat"].as_str().unwrap().parse().unwrap();
    assert_eq!(nat.ip(), NAT.host(servers, 1));
    chassis.metrics_when("every packet to be accounted for", |metrics| metrics.balances());
}

#[test]
fn an_ipv6_only_client_reaches_ipv4_servers_as_the_recipe_has_them() {
    let lab = Lab::new(Options::new(1, &["nat"]));
    keep_only(&lab.client, V6);
    lab.backends.iter().for_each(|backend| keep_only(&backend.host, V4));
    let _chassis = serve(&lab, "dual-stack");
    assert_eq!(lab.whoami(V6).1, NAT.host(V4, 1));
    lab.download(V6, SMALL_FILE);
}

#[test]
fn ipv6_clients_find_the_path_mtu_on_either_side() {
    translates(V6, V4, [Some(1300), None]);
    translates(V6, V4, [None, Some(1300)]);
}

#[test]
fn ipv4_clients_find_the_path_mtu_on_either_side() {
    translates(V4, V6, [Some(1300), None]);
    translates(V4, V6, [None, Some(1300)]);
}
