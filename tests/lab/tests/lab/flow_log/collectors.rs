//! nfdump's collector on a chassis's own loopback, and a capture of what it is sent.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use nix::sys::signal::Signal::SIGTERM;
use serde_json::Value;
use tenbin_lab::{Host, Process, documented, output_of, unpacked, wait_for, wait_until};

use super::COLLECTOR;

pub(super) struct Collectors {
    nfcapd: Process,
    _dumpcap: Process,
    host: Host,
    folder: PathBuf,
}

/// The addresses and ports of a line of the JSON log.
fn tuples(record: &Value) -> String {
    let keys = if record["nat"].is_null() {
        &["client", "vip"][..]
    } else {
        &["client", "vip", "nat", "backend"]
    };
    let places =
        keys.iter().map(|&key| record[key].as_str().unwrap().parse::<SocketAddr>().unwrap());
    Vec::from_iter(places.map(|place| format!("{} {}", place.ip(), place.port()))).join(" ")
}

/// The same, after its times. nfdump 1.7.1 drops IPv6 addresses after NAT.
fn as_nfdump_stores(record: &Value) -> String {
    let times =
        ["start", "lastSeen"].map(|key| record[key].as_str().unwrap().trim_end_matches('Z'));
    let tuples = tuples(record);
    let kept = tuples.split(' ').enumerate().filter(|(at, word)| *at < 4 || !word.contains(':'));
    Vec::from_iter(times.into_iter().chain(kept.map(|(_, word)| word))).join(" ")
}

fn as_stored(flow: &Value) -> String {
    let keys = "first last src4_addr src6_addr src_port dst4_addr dst6_addr dst_port \
        src4_xlt_ip src_xlt_port dst4_xlt_ip dst_xlt_port";
    let values = keys.split(' ').filter_map(|key| flow.get(key));
    Vec::from_iter(values.map(Value::to_string)).join(" ").replace('"', "")
}

impl Collectors {
    pub(super) fn start(host: &Host, folder: &Path) -> Self {
        let (folder, (address, port)) = (folder.join("ipfix"), COLLECTOR.split_once(':').unwrap());
        fs::create_dir_all(folder.join("flows")).unwrap();
        let mut nfcapd = host.command(unpacked("usr/bin/nfcapd"));
        nfcapd.args(["-b", address, "-p", port, "-w"]).arg(folder.join("flows"));
        let nfcapd = Process::start(&mut nfcapd, &folder.join("nfcapd.log"));
        let mut dumpcap = host.command("dumpcap");
        dumpcap.args(["-q", "-i", "lo", "-f", &format!("udp port {port}"), "-w"]);
        let dumpcap = Process::start(dumpcap.arg(folder.join("pcap")), &folder.join("dumpcap.log"));
        wait_until("the collector and the capture", || {
            host.sh("ss -Huln").contains(COLLECTOR) && dumpcap.log().contains("File:")
        });
        Self { nfcapd, _dumpcap: dumpcap, host: host.clone(), folder }
    }

    /// Panics unless both have exactly the flows of these lines of the JSON log, in that order.
    pub(super) fn assert_have(mut self, records: &[Value]) {
        self.assert_tshark_reads(records);
        wait_until("nfcapd to read all", || {
            self.host.sh("ss -Huln").split_whitespace().nth(1) == Some("0")
        });
        self.nfcapd.signal(SIGTERM);
        self.nfcapd.wait();
        let log = self.nfcapd.log();
        assert!(log.contains("Sequence Errors: 0, Bad Packets: 0"), "{log}");

        let stored = Vec::from_iter(self.nfdump("any").iter().map(as_stored));
        assert_eq!(stored, Vec::from_iter(records.iter().map(as_nfdump_stores)));

        let nat = records[0]["nat"].as_str().unwrap();
        let (address, port) = nat.split_once(':').unwrap();
        let example = documented("flow-log.md", "nfdump ");
        let filter = example.split('\'').nth(1).unwrap();
        let found = self.nfdump(&filter.replace("192.0.2.65", address).replace("40001", port));
        let expected = records.iter().filter(|record| record["nat"] == nat).map(as_nfdump_stores);
        assert_eq!(Vec::from_iter(found.iter().map(as_stored)), Vec::from_iter(expected));
    }

    fn nfdump(&self, filter: &str) -> Vec<Value> {
        let mut nfdump = Command::new(unpacked("usr/bin/nfdump"));
        nfdump.env("TZ", "UTC").arg("-R").arg(self.folder.join("flows"));
        serde_json::from_str(&output_of(nfdump.args(["-o", "json", filter]))).unwrap()
    }

    fn assert_tshark_reads(&self, records: &[Value]) {
        let mut tshark = Command::new("tshark");
        tshark.arg("-r").arg(self.folder.join("pcap")).args(["-Tpdml"]);
        let dissected = wait_for("the capture to be written", || {
            let text = String::from_utf8(tshark.output().unwrap().stdout).unwrap();
            (text.matches("\"cflow.firewall_event\"").count() >= records.len()).then_some(text)
        });
        assert!(!dissected.contains("_ws.expert"), "{dissected}");
        let flows =
            dissected.split("\"cflow.observation_time_milliseconds\"").skip(1).map(|flow| {
                let fields = flow.lines().filter_map(|line| {
                    let name = line.split_once("name=\"cflow.")?.1.split('"').next()?;
                    let is_wanted =
                        ["src", "dst", "post_n"].iter().any(|start| name.starts_with(start));
                    line.split_once(" show=\"")?.1.split('"').next().filter(|_| is_wanted)
                });
                Vec::from_iter(fields).join(" ")
            });
        assert_eq!(Vec::from_iter(flows), Vec::from_iter(records.iter().map(tuples)));
    }
}
