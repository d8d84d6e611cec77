//! The manual's bonded trunk with BGP, from its own files.

use std::{fs, net::IpAddr};

use serde_json::json;
use tenbin_api::LabelState;
use tenbin_lab::{
    Chassis, Host, Lab, Options, Process, Switch,
    crowd::Crowd,
    documented, for_the_lab, listener, output_of,
    plan::{CHASSIS, FAMILIES, LAN, NAT, Net, RACK, VIP, VIPS},
    replaced, start_bird, wait_until,
};

use crate::assert_none_lost;

fn start_router(lab: &Lab, host: &Host, name: &str, changes: &[(&str, &str)]) -> Process {
    let (folder, config) =
        (lab.folder().join(name), include_str!("../../../../conf/bird/router.conf"));
    fs::create_dir(&folder).unwrap();
    let ranges = [VIPS.prefixed(0), NAT.prefixed(0)].concat();
    host.sh(&String::from_iter(
        ranges.iter().map(|net| format!("ip route replace blackhole {net}\n")),
    ));
    let config =
        changes.iter().fold(config.into(), |text: String, (from, to)| replaced(&text, from, to));
    start_bird(host, &folder, &config, false)
}

fn await_routes(router: &Host, net: Net) {
    let has_route = |(vip, via): (IpAddr, IpAddr)| {
        let family = if vip.is_ipv4() { 4 } else { 6 };
        router.sh(&format!("ip -{family} route show exact {vip}")).contains(&format!("via {via} "))
    };
    wait_until("the routes", || VIPS.hosts(VIP).into_iter().zip(net.hosts(CHASSIS)).all(has_route));
}

#[test]
fn clients_on_one_vlan_reach_backends_on_another_through_either_cable() {
    let lab = Lab::new(Options { far_backends: true, ..Options::new(2, &["l2"]) });
    let (switch, host, folder) = (Switch::default(), Host::default(), lab.folder());
    switch.wire_router(&lab.router, "uplink", 1500);
    switch.wire_router(&lab.rack, "servers", 1500);
    switch.wire_chassis((&host, "eth0"), "swp1");
    switch.wire_chassis((&host, "eth1"), "swp2");
    switch.sh(&documented("deploying.md", "add-bond"));
    let servers_side =
        [("100.1;", "100.129;"), ("100.2 as", "100.130 as"), ("100::2 as", "200::2 as")];
    let _routers = [
        start_router(&lab, &lab.router, "router", &[]),
        start_router(&lab, &lab.rack, "rack", &servers_side),
    ];

    let (config, example) =
        (folder.join("tenbind.toml"), for_the_lab(include_str!("../../../../conf/trunk.toml")));
    fs::write(&config, replaced(&example, "/run/bird/", "")).unwrap();
    for check in ["--check", "--self-test"] {
        output_of(
            host.command(tenbin_lab::binary("tenbind")).arg(check).arg("--config").arg(&config),
        );
    }
    let chassis = Chassis::start(host, config);
    let bird = include_str!("../../../../conf/bird/chassis.conf").to_owned()
        + &documented("deploying.md", "servers4");
    let _bird = start_bird(&chassis.host, folder, &bird, false);
    let backends = lab.backend_addresses(&FAMILIES);
    let mut listeners =
        [("l2", 7), ("nat", 8)].map(|(mode, port)| listener("TCP", port, mode, backends.clone()));
    (0..backends.len()).for_each(|index| listeners[1]["backends"][index]["port"] = 7.into());
    let instance = json!({"name": "echo", "addresses": VIPS.hosts(VIP), "listeners": listeners});
    let api = chassis.local_api();
    api.put(&json!({"label": "dataplane1", "instances": [instance]}));
    api.label_when("dataplane1", LabelState::Announced);
    await_routes(&lab.router, LAN);
    await_routes(&lab.rack, RACK);

    let await_members = |wanted: [u64; 2]| {
        chassis.metrics_when("the members", |it| it.values("bond_member_up", &[]) == wanted);
    };
    await_members([1, 1]);
    let crowds = [7, 8].map(|port| Crowd::open(&lab.client, &VIPS.hosts(VIP), port, 100));
    let routes = chassis.monitor_routes();
    for (cable, left) in [("swp1", [0, 1]), ("swp2", [1, 0])] {
        switch.sh(&format!("ip link set {cable} down"));
        await_members(left);
        assert_none_lost(&crowds, cable);
        switch.sh(&format!("ip link set {cable} up"));
        await_members([1, 1]);
    }
    assert_eq!(routes.changes(), [""; 0]);
    assert_eq!(chassis.metrics().total("kernel_repairs_total"), 0);
}
