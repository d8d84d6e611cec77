//! Floods, and disks and collectors that fail, cost counted records and nothing else.

use std::{fs, net::UdpSocket, path::Path, process::Command};

use nix::sys::signal::Signal::SIGTERM;
use tenbin_lab::{
    Chassis, FlowLog, Lab, Metrics, Options, PATIENCE, Settings, binary, listener, output_of,
    plan::{CLIENT, Family::V4, VIP},
    slice, wait_until,
};

use super::{COLLECTOR, FILE, echoed};
use crate::udp_client;

fn written(metrics: &Metrics, output: &str) -> u64 {
    metrics.sum("flow_log_records_total", &[("output", output)])
}

fn lost(metrics: &Metrics, output: &str, cause: &str) -> u64 {
    metrics.sum("flow_log_lost_records_total", &[("output", output), ("cause", cause)])
}

/// Opens flows to the echo port, each of which must get its answer at the first attempt.
fn flood(lab: &Lab, flows: usize) -> Vec<UdpSocket> {
    let sockets = Vec::from_iter((0..flows).map(|_| udp_client(&lab.client, V4)));
    for some in sockets.chunks(50) {
        some.iter().for_each(|socket| assert_eq!(socket.send(b"x").unwrap(), 1));
        for socket in some {
            socket.set_read_timeout(Some(PATIENCE)).and_then(|()| socket.recv(&mut [0])).unwrap();
        }
    }
    sockets
}

fn outrun_the_rate(lab: &Lab, chassis: &Chassis) -> Vec<UdpSocket> {
    let (log, mut sockets) = (FlowLog::of(chassis, FILE), vec![]);
    let mut bystanders = vec![];
    // Each connects while the flood has all the room that it can get.
    wait_until("the flood to lose records", || {
        let before = lost(&chassis.metrics(), "file", "backlog");
        sockets.extend(flood(lab, 100));
        if lost(&chassis.metrics(), "file", "backlog") > before {
            bystanders.push(lab.connect(V4).0);
        }
        bystanders.len() == 5
    });
    bystanders.iter().for_each(|stream| drop(log.record("start", stream.local_addr().unwrap())));
    wait_until("each record to be in the file, or counted there and in the metrics", || {
        let (records, metrics) = (log.records(), chassis.metrics());
        let noted: u64 = records.iter().filter_map(|line| line["records"].as_u64()).sum();
        let starts = records.iter().filter(|line| line["event"] == "start").count() as u64;
        noted == lost(&metrics, "file", "backlog")
            && starts + noted >= metrics.total("listener_new_flows_total")
    });
    sockets
}

/// The file is a pipe that nobody reads.
fn hang_the_disk(lab: &Lab, chassis: &Chassis) -> Vec<UdpSocket> {
    let collector = chassis.host.enter(|| UdpSocket::bind(COLLECTOR)).unwrap();
    collector.set_nonblocking(true).unwrap();
    output_of(Command::new("mkfifo").arg(lab.folder().join("pipe")));
    assert!(chassis.edit(FILE, "pipe") && chassis.edit("second = 100", "second = 1000"));
    let (before, mut sockets) = (lost(&chassis.metrics(), "file", "backlog"), vec![]);
    let mut last = 0;
    wait_until("the pipe to fill and the queue to overflow", || {
        sockets.extend(flood(lab, 100));
        let metrics = chassis.metrics();
        let is_stuck = std::mem::replace(&mut last, written(&metrics, "file")) == last;
        is_stuck && lost(&metrics, "file", "backlog") > before
    });
    // Any of them will do, since the test's socket may overflow.
    let (mut datagram, mut later_flows) = ([0; 1500], vec![]);
    wait_until("the collector to hear of a later flow", || {
        let [high, low] = lab.connect(V4).0.local_addr().unwrap().port().to_be_bytes();
        // TCP, the client's address and port, and the VIP.
        later_flows.push([6, 203, 0, 113, CLIENT, high, low, 192, 0, 2, VIP]);
        let is_later = |bytes: &[u8]| later_flows.iter().any(|flow| flow == bytes);
        let read = || collector.recv(&mut datagram).ok().map(|len| datagram[..len].to_vec());
        std::iter::from_fn(read).any(|message| message.windows(11).any(is_later))
    });
    sockets
}

/// Returns the folder, which only the chassis has mounted.
fn restart_on_a_small_disk(lab: &Lab, chassis: &mut Chassis) -> String {
    let (folder, tenbind) = (lab.folder().display(), binary("tenbind"));
    let inner = format!(
        "mount -t tmpfs -o size=64k none {folder}/disk && exec {} \"$@\"",
        tenbind.display()
    );
    let script = format!("#!/bin/sh\nexec unshare --mount sh -c '{inner}' - \"$@\"");
    // By another process, since a file that one of our children has open for writing can't be run.
    lab.client
        .sh(&format!("cd {folder}; mkdir disk; cat >start <<'EOF'\n{script}\nEOF\nchmod +x start"));
    chassis.stop(SIGTERM);
    assert!(chassis.process.log().contains("the flow log's last records are lost"));
    let text = fs::read_to_string(&chassis.config).unwrap();
    fs::write(&chassis.config, text.replace("'pipe'", &format!("'disk/{FILE}'"))).unwrap();
    fs::remove_file(chassis.state_folder().join("flows")).unwrap();
    chassis.start_again_as(&lab.folder().join("start"));
    chassis.wait_until_ready();
    format!("/proc/{}/root{folder}/disk", chassis.process.id())
}

fn fill_the_disk(lab: &Lab, chassis: &Chassis, disk: &Path) {
    let (log, ballast) = (FlowLog(disk.join(FILE)), disk.join("ballast"));
    fs::write(&ballast, vec![0; 56 << 10]).unwrap();
    let sockets = flood(lab, 100);
    let metrics = chassis.metrics_when("every record to be counted", |now| {
        written(now, "file") + lost(now, "file", "error") >= sockets.len() as u64
            && lost(now, "ipfix", "error") > 0
    });
    assert!(written(&metrics, "file") > 0 && lost(&metrics, "file", "error") > 0);
    fs::remove_file(ballast).unwrap();
    log.record("start", echoed(lab).local_addr().unwrap());
    wait_until("the file and the metrics to agree", || {
        let (records, metrics) = (log.records(), chassis.metrics());
        let (notes, flows): (Vec<_>, Vec<_>) = records.iter().partition(|it| it["event"] == "lost");
        let noted = notes.iter().filter_map(|note| note["records"].as_u64()).sum();
        (flows.len() as u64, noted) == (written(&metrics, "file"), lost(&metrics, "file", "error"))
    });
    for warning in ["No space left on device", "Connection refused"] {
        wait_until(warning, || chassis.process.log().contains(warning));
    }
}

#[test]
fn a_flood_a_hung_disk_a_full_one_and_a_missing_collector_lose_only_counted_records() {
    tenbin_lab::allow_many_files();
    let lab = Lab::new(Options { backends: 1, ..Options::new(2, &["nat"]) });
    let listeners = ["UDP", "TCP"].map(|it| listener(it, 7, "nat", lab.backend_addresses(&[V4])));
    let extra = format!(
        "[flow_log]\nfile = '{FILE}'\nipfix = '{COLLECTOR}'\nmax_records_per_second = 100\n"
    );
    let settings = Settings { extra, ..lab.settings() };
    let mut chassis = lab.start_chassis_on(lab.add_host("chassis"), &settings, &slice(listeners));
    // They are kept, so that no later flow has the same client port.
    let _first = outrun_the_rate(&lab, &chassis);
    let _second = hang_the_disk(&lab, &chassis);
    let disk = restart_on_a_small_disk(&lab, &mut chassis);
    fill_the_disk(&lab, &chassis, disk.as_ref());
}
