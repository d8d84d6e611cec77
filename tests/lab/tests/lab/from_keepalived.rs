//! The label and the slice of the guide for keepalived's users, and its move of a VIP.

use std::net::IpAddr;

use serde_json::{Value, json};
use tenbin_lab::{
    Lab, Options, Settings, documented,
    plan::{CLIENT, CLIENTS, Family::V4},
    replaced, wait_until,
};

const PAGE: &str = "from-keepalived.md";
const VIP: &str = "198.51.100.100";
const FREE_ADDRESS: &str = "198.51.100.101";

fn slice_for(address: &str) -> Value {
    serde_saphyr::from_str(&replaced(&documented(PAGE, "instances:"), VIP, address)).unwrap()
}

/// The number of the host that answers. It must see the client's own address.
fn answerer(lab: &Lab, address: &str) -> Option<u8> {
    let answer = lab.client.sh(&format!("curl --silent --max-time 1 http://{address}/ || true"));
    let (number, client) = answer.strip_prefix("backend")?.split_once(' ')?;
    assert_eq!(client.parse::<IpAddr>(), Ok(CLIENTS.host(V4, CLIENT)));
    number.parse().ok()
}

#[track_caller]
fn await_answer(lab: &Lab, address: &str, from: &[u8]) {
    wait_until(&format!("one of {from:?} to answer at {address}"), || {
        answerer(lab, address).is_some_and(|number| from.contains(&number))
    });
}

#[test]
fn a_vip_moves_from_a_director_to_a_chassis_and_back() {
    let lab = Lab::new(Options { backends: 4, ..Options::new(1, &["l2"]) });
    // The last stands in for the director: it has the VIP on its link, and answers by itself.
    let (director, servers) = lab.backends.split_last().unwrap();
    let on_director = |verb| director.host.sh(&format!("ip address {verb} {VIP}/32 dev eth0"));
    for server in servers {
        server
            .host
            .sh(&format!("ip address add {VIP} dev lo; ip address add {FREE_ADDRESS} dev lo"));
    }
    on_director("add");
    // Only gratuitous ARP can then move the router's entry.
    lab.router.sh("sysctl -qw net.ipv4.neigh.lan.base_reachable_time_ms=3600000");
    let settings =
        Settings { labels: Some(vec![documented(PAGE, "[[labels]]")]), ..lab.settings() };
    let chassis = lab.start_chassis_on(lab.add_host("chassis"), &settings, &json!({}));
    let api = chassis.local_api();

    api.put(&slice_for(FREE_ADDRESS));
    await_answer(&lab, FREE_ADDRESS, &[11, 12]);
    assert_eq!(answerer(&lab, VIP), Some(director.number));

    on_director("delete");
    api.put(&slice_for(VIP));
    await_answer(&lab, VIP, &[11, 12]);
    servers[..2].iter().for_each(|server| server.set_healthy(false));
    await_answer(&lab, VIP, &[13]);

    api.put(&slice_for(FREE_ADDRESS));
    lab.router.sh("sysctl -qw net.ipv4.neigh.lan.retrans_time_ms=100");
    wait_until("nobody to answer ARP for the VIP", || {
        let ask =
            format!("ip neighbour flush {VIP}; ping -c 1 -W 1 {VIP} || ip neighbour show {VIP}");
        lab.router.sh(&ask).contains("FAILED")
    });
    on_director("add");
    await_answer(&lab, VIP, &[director.number]);
}
