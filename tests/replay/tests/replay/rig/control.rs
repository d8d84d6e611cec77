//! What the control thread does to a running chassis: health, probes and flow sync.

use tenbin_forward::{
    Ailing, Detour, Flow, Health, HeapBuffer, Millis, Pin, ProbeKey, Service, Sharing, Survey,
    Wanted,
};
use tenbin_packets::Seen;
use tenbin_slice::Protocol;

use super::Rig;
use crate::case::PORT;

impl Rig {
    pub(crate) fn now(&self) -> Millis {
        self.now.into()
    }

    pub(crate) fn set_health(&mut self, backends: impl Iterator<Item = (u8, Health)>) {
        let ailing = backends.filter(|&(_, health)| health != Health::Up);
        let ailing: Ailing =
            ailing.map(|(n, health)| ((self.case.backend(n), PORT).into(), health)).collect();
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            self.builder.set_health(
                Service { address: self.case.vip().ip(), protocol, port: PORT },
                ailing.clone(),
            );
        }
        self.builder.follow_health(2);
        self.publish();
    }

    pub(crate) fn set_detour(&mut self, key: ProbeKey, detour: Detour) {
        self.builder.set_detour(key, Some(detour));
        self.publish();
    }

    pub(crate) fn probe(&mut self, frame: &[u8]) -> Vec<Seen> {
        self.recording = None;
        self.pipelines[0].send_probe(
            &self.tables,
            self.now.into(),
            HeapBuffer::new(frame),
            &mut self.tally,
        );
        self.wait(0)
    }

    pub(crate) fn share(&mut self, sharing: Sharing) {
        self.builder.sharing = sharing;
        self.publish();
    }

    fn describe(&self, pins: &[Pin]) -> Vec<Flow> {
        pins.iter().map(|pin| self.tables.describe(pin).unwrap().flow).collect()
    }

    pub(crate) fn take_reports(&mut self) -> Vec<Flow> {
        let pins = std::mem::take(&mut self.tally.reports);
        self.describe(&pins)
    }

    pub(crate) fn survey(&mut self, wanted: Wanted) -> Vec<Flow> {
        let mut pins = vec![];
        for pipeline in &mut self.pipelines {
            let survey = &mut Survey::new(wanted);
            while !pipeline.survey(survey, &self.tables, 10, |pin| pins.push(pin)) {}
        }
        self.describe(&pins)
    }

    pub(crate) fn place(&self, label: &str, flow: &Flow) -> Option<(usize, Pin)> {
        self.tables.place(label, flow, &self.steering)
    }

    /// Both chassis' clocks must have begun together.
    pub(crate) fn adopt(&mut self, flows: &[Flow]) {
        for flow in flows {
            let (worker, pin) = self.place("lab", flow).unwrap();
            self.pipelines[worker].adopt(&self.tables, self.now.into(), &[pin], &mut self.tally);
            self.settle();
        }
    }
}
