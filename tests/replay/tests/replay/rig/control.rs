//! What the control thread does to a running chassis: health, probes and flow sync.

use tenbin_forward::{
    Described, Duty, Flow, FlowChange, FlowEvent, FlowRecord, Health, Millis, ProbeKey, ProbeRoute,
    Service, Sharing, UnhealthyBackends, Wanted,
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
        let unhealthy = backends.filter(|&(_, health)| health != Health::Up);
        let unhealthy: UnhealthyBackends =
            unhealthy.map(|(n, health)| ((self.case.backend(n), PORT).into(), health)).collect();
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            self.chassis.builder.set_health(
                Service { address: self.case.vip().ip(), protocol, port: PORT },
                unhealthy.clone(),
            );
        }
        self.chassis.builder.follow_health(2);
        self.publish();
    }

    pub(crate) fn set_probe_route(&mut self, key: ProbeKey, route: ProbeRoute) {
        self.chassis.builder.set_probe_route(key, Some(route));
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

    /// Of the first label. Returns whether that was a change.
    pub(crate) fn set_duty(&mut self, duty: Duty) -> bool {
        let is_change = self.chassis.builder.set_duties([("lab".into(), duty)].into());
        self.recording = None;
        self.chassis.swap();
        is_change
    }

    pub(crate) fn lose_updates(&mut self, loses: bool) {
        self.chassis.loses_updates = loses;
    }

    pub(crate) fn back_up_workers(&mut self) {
        self.chassis.tally.workers_are_backed_up = true;
    }

    pub(crate) fn refused_adoptions(&self) -> usize {
        self.chassis.refused_adoptions().try_into().unwrap()
    }

    fn describe(&self, records: &[FlowRecord]) -> Vec<Flow> {
        records.iter().map(|record| self.tables().describe(record).unwrap().flow).collect()
    }

    pub(crate) fn take_events(&mut self) -> Vec<FlowEvent> {
        std::mem::take(&mut self.chassis.tally.events)
    }

    /// The beginnings and the ends since the last call.
    pub(crate) fn take_milestones(&mut self) -> Vec<FlowChange> {
        let changes = self.take_events().into_iter().map(|event| event.change);
        changes.filter(|&change| change != FlowChange::Changed).collect()
    }

    pub(crate) fn take_reports(&mut self) -> Vec<Flow> {
        let records = std::mem::take(&mut self.chassis.tally.reports);
        self.describe(&records)
    }

    pub(crate) fn scan(&mut self, wanted: Wanted) -> Vec<Flow> {
        let records = self.chassis.scan(wanted);
        self.describe(&records)
    }

    pub(crate) fn try_adopt(&mut self, label: &str, flow: &Flow) -> Option<()> {
        self.chassis.adopt(label, flow, None).map(drop)
    }

    /// Copies all that `from` has, with the detail, and returns what that sent.
    pub(crate) fn copy_flows_of(&mut self, from: &mut Self) -> Vec<Seen> {
        let records = from.chassis.scan(Wanted::All);
        let adopt = |record: FlowRecord| {
            let Described { label, flow, .. } = from.chassis.tables().describe(&record).unwrap();
            self.chassis.adopt(label, &flow, Some(record.detail())).unwrap()
        };
        let sent = records.into_iter().flat_map(adopt).collect();
        self.recording = None;
        self.keep(sent).iter().map(|frame| Seen::new(frame)).collect()
    }

    /// Both chassis' clocks must have begun together.
    pub(crate) fn adopt(&mut self, flows: &[Flow]) {
        flows.iter().for_each(|flow| self.try_adopt("lab", flow).unwrap());
    }
}
