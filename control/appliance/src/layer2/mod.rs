//! Failover without BGP. The holders of a label with `answer_neighbours` elect the one that answers
//! ARP and NDP for it, by adverts on the data network, and that one tells the network so.

mod advert;
mod election;
mod gratuitous;
mod label;
mod segments;

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use tenbin_api::Family;
use tenbin_forward::{PortId, link::announcement};
use tenbin_worker::{Layer2Path, View};
use tracing::info;

use self::{
    advert::{Advert, MOST_RANGES},
    label::{Label, Turn},
    segments::{Segment, Segments},
};
use crate::{
    config::{self, Chassis},
    devices::Ports,
    readiness::Band,
    sync::FlowSync,
};

/// Of a longer gap between two turns, no more than this counts against another holder.
const LONGEST_TURN: Duration = Duration::from_millis(40);
const ADVERTS_PER_TURN: usize = 1024;

/// For each family of a label.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) answers: [bool; 2],
    pub(crate) answered_by: [Option<String>; 2],
}

/// Each turn is a [`listen`](Self::listen), an [`elect`](Self::elect) for each label, and an
/// [`announce`](Self::announce).
pub(crate) struct Layer2 {
    path: Layer2Path,
    sync: FlowSync,
    workers: View,
    name: String,
    segments: Segments,
    labels: BTreeMap<String, Label>,
    turn: Turn,
    turned_at: Instant,
    /// As it was last logged.
    elected: BTreeMap<String, [bool; 2]>,
}

impl Layer2 {
    pub(crate) fn new(
        (chassis, ports): (&Chassis, &Ports),
        (path, workers): (Layer2Path, View),
        sync: FlowSync,
    ) -> Self {
        let interfaces = (0..=PortId::MAX).zip(chassis.interfaces()).zip(ports.by_interface());
        let segments = interfaces.map(|((port, interface), own)| Segment {
            port,
            mac: own.mac,
            subnets: interface.addresses.iter().map(|address| address.trunc()).collect(),
            is_up: false,
        });
        Self {
            path,
            sync,
            workers,
            name: chassis.name.clone(),
            segments: Segments(segments.collect()),
            labels: BTreeMap::new(),
            turn: Turn::default(),
            turned_at: Instant::now(),
            elected: BTreeMap::new(),
        }
    }

    /// `links` says whether each port and VLAN is up.
    pub(crate) fn listen(
        &mut self,
        chassis: &Chassis,
        links: impl Iterator<Item = bool>,
        is_flooded: bool,
    ) {
        self.begin_turn(chassis.routing.takeover_time(), is_flooded);
        self.segments.0.iter_mut().zip(links).for_each(|(segment, is_up)| segment.is_up = is_up);
        let held = chassis.labels.iter().filter(|label| label.answer_neighbours);
        let held: BTreeMap<_, _> = held.map(|label| (label.name.as_str(), label)).collect();
        self.labels.retain(|name, _| held.contains_key(name.as_str()));

        for (port, frame) in self.path.receive(ADVERTS_PER_TURN) {
            if let Some(advert) = Advert::read(&frame)
                && advert.incarnation != self.sync.incarnation()
                && let Some(label) = self.labels.get_mut(&advert.label)
                && held
                    .get(&*advert.label)
                    .is_some_and(|own| self.segments.admit(own, port, &advert))
            {
                let has_flows = self.sync.has_flows_of(advert.incarnation, &advert.label);
                label.hear(advert, has_flows.unwrap_or(!self.sync.has_peers()));
            }
        }
        for (name, settings) in held {
            let can_hear = !self.segments.for_adverts(settings).is_empty();
            let is_serving = |holder| self.sync.serves(holder, name);
            self.labels.entry(name.into()).or_default().listen(self.turn, can_hear, is_serving);
        }
    }

    fn begin_turn(&mut self, takeover_time: Duration, is_flooded: bool) {
        let gap = std::mem::replace(&mut self.turned_at, Instant::now()).elapsed();
        self.turn = Turn {
            elapsed: gap.min(LONGEST_TURN),
            takeover_time,
            was_paused: gap > takeover_time,
            is_flooded,
            forwarded: self.workers.stats().map(|stats| stats.forwarded.get()).sum(),
        };
    }

    /// For each family: why another holder should answer.
    pub(crate) fn impairments(&self, settings: &config::Label) -> [Option<&'static str>; 2] {
        Family::ALL.map(|family| {
            let label = self.labels.get(&settings.name)?;
            if self.segments.are_cut_off(settings, family) {
                return Some("the port on the subnet of its addresses is down");
            }
            let metric = Band::Upper.metric(settings.preference);
            label
                .awaits_flows(family, metric)
                .then_some("awaiting the flows of the holder that answers")
        })
    }

    /// From the label's addresses and the metrics of its routes.
    pub(crate) fn elect(
        &mut self,
        settings: &config::Label,
        (vips, nat_addresses): (&Arc<BTreeMap<IpAddr, usize>>, &[IpAddr]),
        metrics: [Option<u32>; 2],
    ) -> Outcome {
        let Some(label) = self.labels.get_mut(&settings.name) else { return Outcome::default() };
        let incarnation = self.sync.incarnation();
        label.set_addresses(vips, nat_addresses);
        label.elect(incarnation, self.turn, metrics);
        if label.is_advert_due(self.turn.elapsed) {
            let advert = Advert {
                chassis: config::advertised_name(&self.name),
                incarnation,
                label: settings.name.clone(),
                vip_ranges: settings.vip_ranges.iter().take(MOST_RANGES).map(|it| it.0).collect(),
                claims: label.claims(),
            };
            for segment in self.segments.for_adverts(settings) {
                self.path.send(segment.port, &advert.to_frame(segment.mac));
            }
        }
        let answers = label.claims().map(|claim| claim.answers);
        let who = |family| match label.incumbent(family) {
            _ if answers[family as usize] => Some(self.name.clone()),
            Some(name) if name == self.name => Some(format!("another chassis named {name}")),
            other => other.map(String::from),
        };
        Outcome { answers, answered_by: Family::ALL.map(who) }
    }

    /// Tells the workers who answers, and the network as much as the pace allows.
    pub(crate) fn announce(&mut self) {
        self.tell_workers();
        let mut allowance = gratuitous::allowance(self.turn.elapsed);
        // Labels and families take turns, so that a large one holds up no other.
        while allowance > 0 {
            let before = allowance;
            for label in self.labels.values_mut() {
                for address in label.schedules.each_mut().map(|it| it.next()).into_iter().flatten()
                {
                    allowance = allowance.saturating_sub(1);
                    let segments = self.segments.of(address.into());
                    for segment in segments.filter(|it| it.is_up && label.has(address)) {
                        let frame = announcement(segment.mac, address);
                        frame.inspect(|frame| self.path.send(segment.port, frame));
                    }
                }
            }
            if allowance == before {
                break;
            }
        }
    }

    fn tell_workers(&mut self) {
        let answers = |label: &Label| label.claims().map(|claim| claim.answers);
        let elected = self.labels.iter().map(|(name, label)| (name.clone(), answers(label)));
        let elected = BTreeMap::from_iter(elected);
        if elected.is_empty() && self.elected.is_empty() {
            return;
        }
        // Each turn, since a label's tables may have come after its election.
        self.workers.tables().set_elected(|label| elected.get(label).copied().unwrap_or_default());
        for (label, &[arp, ndp]) in &elected {
            if self.elected.get(label).unwrap_or(&[false; 2]) != &[arp, ndp] {
                info!(
                    label,
                    arp,
                    ndp,
                    "{}",
                    if arp || ndp { "answering" } else { "no longer answering" }
                );
            }
        }
        self.elected = elected;
    }
}
