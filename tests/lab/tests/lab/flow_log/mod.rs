//! The flow log of a real chassis.

mod collectors;
mod losses;

use std::{
    fs,
    net::{SocketAddr, UdpSocket},
    os::unix::fs::MetadataExt,
    process::Command,
};

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::Value;
use tenbin_lab::{
    Acceptor, Chassis, FlowLog, Lab, Options, Pair, Settings, binary, listener, output_of,
    plan::{FAMILIES, Family::V4, VIP, VIPS},
    project, replaced, slice, unpacked, wait_until,
};

use self::collectors::Collectors;
use crate::{assert_udp_echoes, udp_client};

const COLLECTOR: &str = "127.0.0.1:4739";
const FILE: &str = "flows.jsonl";
/// The listeners that stay, that lose their backend, and that are removed.
const PORTS: [u16; 3] = [9000, 9001, 9002];

fn now() -> String {
    output_of(Command::new("date").args(["--utc", "+%FT%T.%3NZ"]))
}

fn client_of(pair: &Pair) -> SocketAddr {
    pair.client.local_addr().unwrap()
}

/// As a host with one socket for both families sees it.
fn plain(address: SocketAddr) -> String {
    SocketAddr::new(address.ip().to_canonical(), address.port()).to_string()
}

#[track_caller]
fn assert_is_of(record: &Value, pair: &Pair) {
    let Pair { client, server } = pair;
    let seen = [client.local_addr(), client.peer_addr(), server.peer_addr(), server.local_addr()];
    let logged = ["client", "vip", "nat", "backend"].map(|key| record[key].as_str().unwrap());
    assert_eq!(logged, seen.map(|address| plain(address.unwrap())));
}

fn echoed(lab: &Lab) -> UdpSocket {
    let socket = udp_client(&lab.client, V4);
    assert_udp_echoes(&socket, 10);
    socket
}

fn services(lab: &Lab, is_whole: bool) -> Value {
    let backend = |index: usize| FAMILIES.map(|family| lab.backends[index].address(family));
    let mut short_lived = listener("UDP", 7, "nat", backend(0));
    short_lived["idleTimeoutSeconds"] = 1.into();
    let mut listeners = vec![
        short_lived,
        listener("TCP", 7, "gre", [lab.backends[0].address(V4)]),
        listener("TCP", PORTS[0], "nat", backend(0)),
        listener("TCP", PORTS[1], "nat", backend(usize::from(!is_whole))),
    ];
    listeners.extend(is_whole.then(|| listener("TCP", PORTS[2], "nat", backend(0))));
    slice(listeners)
}

/// With the package's file for logrotate.
fn rotate(lab: &Lab) {
    let packaged = fs::read_to_string(project("conf/debian/tenbind.logrotate")).unwrap();
    let [config, state] = ["logrotate.conf", "logrotate.state"].map(|name| lab.folder().join(name));
    let ours = replaced(&packaged, "/var/log/tenbin", lab.folder().to_str().unwrap());
    fs::write(&config, ours).unwrap();
    let mut logrotate = Command::new(unpacked("usr/sbin/logrotate"));
    output_of(logrotate.args(["--force", "--state"]).arg(state).arg(config));
}

fn assert_a_missing_folder_is_refused(chassis: &Chassis) {
    assert!(!chassis.edit(FILE, "nowhere/flows"));
    let expected = "nowhere/flows is in a folder that does not exist";
    assert!(chassis.process.log().contains(expected));
    let mut check = chassis.host.command(binary("tenbind"));
    let check = check.arg("--check").arg("--config").arg(&chassis.config).output().unwrap();
    assert!(!check.status.success() && str::from_utf8(&check.stdout).unwrap().contains(expected));
    assert!(chassis.edit("nowhere/flows", FILE));
}

#[test]
fn the_file_and_collectors_say_who_had_a_nat_port_however_its_flow_ended() {
    let lab = Lab::new(Options::new(2, &["nat", "gre"]));
    let (host, acceptors) = (lab.add_host("chassis"), PORTS.map(|port| Acceptor::new(&lab, port)));
    let collectors = Collectors::start(&host, lab.folder());
    let extra = format!("[flow_log]\nfile = '{FILE}'\nipfix = '{COLLECTOR}'\n");
    let settings = Settings { extra, ..lab.settings() };
    let before = now();
    let mut chassis = lab.start_chassis_on(host, &settings, &services(&lab, true));
    let (log, rotated) = (FlowLog::of(&chassis, FILE), FlowLog::of(&chassis, "flows.jsonl.1"));
    let holders = |record: &Value, at: &str| FlowLog::holders(&[&log.0, &rotated.0], record, at);
    let connect = |index: usize, family| {
        let pair = acceptors[index].connect((VIPS.host(family, VIP), PORTS[index]).into());
        let start = log.record("start", client_of(&pair));
        assert_is_of(&start, &pair);
        (pair, start)
    };

    let lasting = FAMILIES.map(|family| connect(0, family));
    let removed = [connect(1, V4), connect(2, V4)];
    let direct = FAMILIES.map(|family| lab.connect(family).0);
    for stream in &direct {
        let start = log.record("start", stream.local_addr().unwrap());
        let backend = SocketAddr::new(lab.backends[0].address(V4), 7);
        assert_eq!((&start["backend"], &start["nat"]), (&backend.to_string().into(), &Value::Null));
    }
    let during = now();
    let idle = log.record("end", echoed(&lab).local_addr().unwrap());
    assert_eq!([&idle["reason"], &idle["protocol"], &idle["label"]], ["idle", "UDP", "lab"]);
    assert!(idle["lastSeen"].as_str() < idle["time"].as_str(), "{idle}");

    rotate(&lab);
    chassis.apply(&services(&lab, false));
    for (pair, start) in &removed {
        let end = log.record("end", client_of(pair));
        assert_eq!(end["reason"], "backendRemoved");
        for key in ["vip", "nat", "backend", "start"] {
            assert_eq!(end[key], start[key]);
        }
    }
    assert_eq!(fs::metadata(&log.0).unwrap().mode() & 0o137, 0);
    let after = now();
    for (index, (pair, start)) in lasting.iter().chain(&removed).enumerate() {
        let client = vec![client_of(pair).to_string()];
        let later = if index < lasting.len() { client.clone() } else { vec![] };
        assert_eq!(
            [&before, &during, &after].map(|at| holders(start, at)),
            [vec![], client, later]
        );
    }

    let (closing, _) = connect(0, V4);
    let closed = client_of(&closing);
    drop(closing);
    wait_until("the close", || {
        lab.client.sh("ss -Htn state time-wait").contains(&closed.to_string())
    });
    chassis.stop(SIGTERM);
    assert_eq!(log.record("end", closed)["reason"], "closed");
    lasting.iter().for_each(|(pair, _)| assert_is_of(&log.record("stop", client_of(pair)), pair));
    collectors.assert_have(&[rotated.records(), log.records()].concat());

    // The flows outlast the restart, and the new file has them before any packet does.
    rotate(&lab);
    chassis.start_again();
    for (pair, _) in &lasting {
        let active = log.record("active", client_of(pair));
        assert_is_of(&active, pair);
        assert!((&*before..&*after).contains(&active["start"].as_str().unwrap()), "{active}");
    }
    assert_a_missing_folder_is_refused(&chassis);
    chassis.wait_until_ready();
    let (last, start) = connect(0, V4);
    assert!(chassis.edit("[flow_log]", "[flow_log]\nactive_timeout_seconds = 1"));
    wait_until("a record each second", || {
        let is_repeat = |it: &&Value| it["event"] == "active" && it["nat"] == start["nat"];
        log.records().iter().filter(is_repeat).count() > 1
    });
    chassis.stop(SIGKILL);
    assert_eq!(holders(&start, &now()), [client_of(&last).to_string()]);
}
