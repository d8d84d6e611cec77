//! What the control thread does to a running chassis: health, probes and flow sync.

use tenbin_forward::{
    Ailing, Detour, Flow, Health, Millis, Pin, ProbeKey, Service, Sharing, Wanted,
};
use tenbin_packets::Seen;
use tenbin_slice::Protocol;

use super::Rig;
use crate::case::PORT;

impl Rig {
    pub(crate) fn now(&self) -> Millis {
        self.chassis.now()
    }

    pub(crate) fn set_health(&mut self, backends: impl Iterator<Item = (u8, Health)>) {
        let ailing = backends.filter(|&(_, health)| health != Health::Up);
        let ailing: Ailing =
            ailing.map(|(n, health)| ((self.case.backend(n), PORT).into(), health)).collect();
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            self.chassis.builder.set_health(
                Service { address: self.case.vip().ip(), protocol, port: PORT },
                ailing.clone(),
            );
        }
        self.chassis.builder.follow_health(2);
        self.publish();
    }

    pub(crate) fn set_detour(&mut self, key: ProbeKey, detour: Detour) {
        self.chassis.builder.set_detour(key, Some(detour));
        self.publish();
    }

    pub(crate) fn probe(&mut self, frame: &[u8]) -> Vec<Seen> {
        self.recording = None;
        let sent = self.chassis.probe(frame);
        self.keep(sent).iter().map(|frame| Seen::new(frame)).collect()
    }

    pub(crate) fn share(&mut self, sharing: Sharing) {
        self.chassis.builder.sharing = sharing;
        self.publish();
    }

    /// Returns whether that was a change.
    pub(crate) fn await_flows(&mut self, labels: &[&str]) -> bool {
        let labels = labels.iter().map(ToString::to_string).collect();
        let is_change = self.chassis.builder.set_awaiting_flows(labels);
        self.recording = None;
        self.chassis.swap();
        is_change
    }

    pub(crate) fn refused_adoptions(&self) -> usize {
        self.chassis.refused_adoptions().try_into().unwrap()
    }

    fn describe(&self, pins: &[Pin]) -> Vec<Flow> {
        pins.iter().map(|pin| self.tables().describe(pin).unwrap().flow).collect()
    }

    pub(crate) fn take_reports(&mut self) -> Vec<Flow> {
        let pins = std::mem::take(&mut self.chassis.tally.reports);
        self.describe(&pins)
    }

    pub(crate) fn survey(&mut self, wanted: Wanted) -> Vec<Flow> {
        let pins = self.chassis.survey(wanted);
        self.describe(&pins)
    }

    pub(crate) fn try_adopt(&mut self, label: &str, flow: &Flow) -> Option<()> {
        self.chassis.adopt(label, flow)
    }

    /// Both chassis' clocks must have begun together.
    pub(crate) fn adopt(&mut self, flows: &[Flow]) {
        flows.iter().for_each(|flow| self.try_adopt("lab", flow).unwrap());
    }
}
