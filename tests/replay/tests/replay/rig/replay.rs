//! Checks the `tenbin replay` command against the rig.

use std::{collections::BTreeMap, net::IpAddr, process::Command, time::Duration};

use serde_json::{Value, json};
use tenbin_forward::Port;
use tenbin_lab::{binary, output_of};
use tenbin_packets::pcap;
use tenbin_replay::Tally;

use super::Rig;

impl Rig {
    /// `tenbin replay` must turn the same capture into the same packets and the same counts.
    pub(super) fn compare_with_replay(&self, recording: &[(Duration, Vec<u8>)]) {
        let folder = tempfile::tempdir().unwrap();
        let [slice, input, output] = ["slice", "in", "out"].map(|name| folder.path().join(name));
        std::fs::write(&slice, json!(self.label.slice).to_string()).unwrap();
        pcap::write(&input, recording.iter().map(|(time, frame)| (*time, &frame[..])));

        let Port { mtu, addresses, .. } = &self.network.ports[0];
        let flags = |flag: &'static str, all: &[IpAddr]| {
            all.iter().map(|a| format!("--{flag}={a}")).collect::<Vec<_>>()
        };
        let mut replay = Command::new(binary("tenbin"));
        replay.args(["replay", "--json", &format!("--mtu={mtu}")]);
        replay
            .args(flags("source", addresses))
            .args(flags("nat-address", &self.label.nat_addresses));
        let mut report: Value = serde_json::from_str(&output_of(
            replay.arg("--slice").args([slice, input]).arg(&output),
        ))
        .unwrap();

        let Tally { forwarded, generated, to_host, dropped, .. } = &self.chassis.tally;
        let dropped: BTreeMap<_, _> =
            dropped.iter().map(|(reason, count)| (reason.name(), count)).collect();
        let expected = json!({
            "received": self.chassis.received(), "forwarded": forwarded, "toHost": to_host.len(),
            "generated": generated, "dropped": dropped,
        });
        // The rig's clock is steady, but replay can't know that of a gap before the last packet.
        let glitches = report.as_object_mut().unwrap().remove("clockGlitches").unwrap_or(json!([]));
        assert!(glitches.as_array().unwrap().iter().all(|it| it["kind"] == "gapAtEnd"));
        assert_eq!(report, expected);
        // Its neighbours' MAC addresses end in the same byte as ours. It takes packets one by one,
        // which gives outer headers other IDs than a burst does.
        let bodies = |frames: &[Vec<u8>]| {
            Vec::from_iter(
                frames.iter().map(|frame| self.case.without_outer_id(frame).split_off(5)),
            )
        };
        assert!(
            bodies(&pcap::read(&output)) == bodies(&self.sent),
            "tenbin replay sent other bytes"
        );
    }
}
