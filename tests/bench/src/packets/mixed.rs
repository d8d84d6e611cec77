//! The case that is kind to nobody: TCP in five modes and both families, to many listeners, with
//! `nat`'s replies among it, and one packet in a hundred opening a flow.

use std::net::SocketAddr;

use rand::seq::SliceRandom;
use serde_json::{Value, json};
use tenbin_lab::{listener, plan::FAMILIES};
use tenbin_packets::{ACK, PORT_MAC, Packet, ROUTER_MAC, SYN, Seen};

use crate::{
    memif::Link,
    traffic::{PORT, Traffic},
};

const MODES: [&str; 5] = ["gre", "nat", "ipip", "gue", "vxlan"];
const ONE_OPENS_IN: usize = 100;
/// Enough for a window at 40 Mpps.
const SYNS_A_WINDOW: u32 = 110_000;
/// It gives every frame an odd length, which none of the chassis's own has.
const PAYLOAD_LEN: usize = 9;
const ROOM: usize = 96;

/// A frame, with its length in the last byte.
type Frame = [u8; ROOM];
/// The source of a packet as its backend sees it, and that backend.
type Way = [SocketAddr; 2];

/// `traffic` in the listener's family, and the listener's mode.
fn kind(traffic: Traffic, listener: u32) -> (Traffic, &'static str) {
    let number = listener as usize;
    (Traffic { family: FAMILIES[number / MODES.len() % 2], ..traffic }, MODES[number % MODES.len()])
}

pub(super) fn slice(traffic: Traffic) -> Value {
    let instances = (0..traffic.listeners).map(|number| {
        let (traffic, mode) = kind(traffic, number);
        let mut tcp = listener("TCP", PORT, mode, traffic.backends_of(number));
        tcp["idleTimeoutSeconds"] = 3600.into();
        json!({"name": number.to_string(), "addresses": [traffic.vip(number)], "listeners": [tcp]})
    });
    json!({"label": "bench", "instances": Value::from_iter(instances)})
}

pub(super) fn could_return(len: usize) -> bool {
    len % 2 == 1
}

/// Both ends have the flow's number as their first sequence number.
fn frame([from, to]: Way, flags: u8, flow: u32) -> Frame {
    let sequence = if flags & SYN == 0 { flow + 1 } else { flow };
    let packet = Packet { payload: vec![0; PAYLOAD_LEN], ..Packet::tcp(from, to, flags) };
    let (bytes, mut frame) = (packet.numbers(sequence, flow + 1).frame(), [0; ROOM]);
    frame[..bytes.len()].copy_from_slice(&bytes);
    frame[ROOM - 1] = bytes.len().try_into().expect("a short frame");
    frame
}

#[inline(always)]
fn copy(frame: &Frame, to: &mut Frame) -> u16 {
    // No further than the frame's last cache line, as a NIC would write.
    let len = frame[ROOM - 1];
    if len <= 64 {
        to[..64].copy_from_slice(&frame[..64])
    } else {
        *to = *frame
    }
    len.into()
}

fn flow_and_way(seen: &Seen) -> (u32, Way) {
    let way = [seen.ip.source(), (seen.addressee(), seen.ip.destination().port()).into()];
    (seen.ip.tcp().2 - 1, way)
}

pub(super) struct Mixed {
    traffic: Traffic,
    /// For each flow that is established, as its SYN went.
    ways: Vec<Way>,
    /// A packet from each end that sends through the chassis, shuffled, so that the generator reads
    /// them in order.
    established: Vec<Frame>,
    syns: Vec<Frame>,
    newest_flow: u32,
    sent: usize,
    next_established: usize,
}

impl Mixed {
    pub(super) fn new(traffic: Traffic) -> Self {
        let (ways, established, syns, sent, next_established) = Default::default();
        Self {
            traffic,
            ways,
            established,
            syns,
            newest_flow: traffic.flows,
            sent,
            next_established,
        }
    }

    /// The client and the VIP, and the mode.
    fn flow(&self, flow: u32) -> (Way, &'static str) {
        let ends = self.traffic.ends(flow);
        let (traffic, mode) = kind(self.traffic, ends.listener());
        ([ends.from, ends.to].map(|end| traffic.socket(end)), mode)
    }

    /// What a forwarder that tracks each flow must hold.
    pub(super) fn entries(&self) -> usize {
        self.established.len()
    }

    /// Shakes hands the first time, and sends each end's packet every time.
    pub(super) fn visit_every_flow(&mut self, link: &mut Link) {
        let mut pass = |frames: &[Frame], take: &mut dyn FnMut(&[u8])| {
            let count = frames.len().try_into().expect("fewer frames");
            link.pass_through(
                count,
                |index, to| copy(&frames[index as usize], to),
                |frame| could_return(frame.len()).then(|| take(frame)).is_some(),
            );
        };
        if self.ways.is_empty() {
            let flows = 0..self.traffic.flows;
            let from_clients =
                |flags| Vec::from_iter(flows.clone().map(|n| frame(self.flow(n).0, flags, n)));
            let mut ways = vec![];
            pass(&from_clients(SYN), &mut |frame| ways.push(flow_and_way(&Seen::new(frame))));
            let in_nat = ways.iter().filter(|&&(flow, _)| self.flow(flow).1 == "nat");
            let from_backends = |flags| {
                Vec::from_iter(in_nat.clone().map(|&(n, [nat, to])| frame([to, nat], flags, n)))
            };
            pass(&from_backends(SYN | ACK), &mut |_| {});
            self.established = [from_clients(ACK), from_backends(ACK)].concat();
            self.ways = ways.into_iter().map(|(_, way)| way).collect();
        }
        pass(&self.established, &mut |_| {});
        self.established.shuffle(&mut rand::rng());
    }

    /// Before each window, since there is no time for it during one.
    pub(super) fn make_syns(&mut self) {
        while self.syns.len() < SYNS_A_WINDOW as usize {
            self.newest_flow += 1;
            self.syns.push(frame(self.flow(self.newest_flow).0, SYN, self.newest_flow));
        }
    }

    #[inline(always)]
    pub(super) fn write_next(&mut self, to: &mut Frame) -> u16 {
        self.sent += 1;
        if self.sent.is_multiple_of(ONE_OPENS_IN) {
            return copy(&self.syns.pop().expect("enough SYNs for a window"), to);
        }
        self.next_established += 1;
        if self.next_established == self.established.len() {
            self.next_established = 0;
        }
        copy(&self.established[self.next_established], to)
    }

    /// Panics if the frame is wrong in any way.
    pub(super) fn verify(&self, frame: &[u8]) {
        // This checks every length and checksum, and the tunnel's header.
        let seen = Seen::new(frame);
        assert_eq!(frame[..12], [ROUTER_MAC, PORT_MAC].concat(), "MAC addresses");
        let (flow, way) = flow_and_way(&seen);
        let ([client, vip], mode) = self.flow(flow);
        assert_eq!(seen.tunnel.as_ref().map_or("nat", |tunnel| tunnel.mode), mode);
        if mode != "nat" {
            assert_eq!([seen.ip.source(), seen.ip.destination()], [client, vip]);
        }
        let is_reply = mode == "nat" && way == [vip, client];
        let is_as_before = self.ways.get(flow as usize).is_none_or(|&first| way == first);
        assert!(is_reply || is_as_before, "a flow moved");
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_has_every_mode_in_both_families_and_a_syn_in_every_hundred() {
        let mut mixed = Mixed::new(Traffic { listeners: 1000, ..Traffic::gre(1000) });
        mixed.established = (0..1000).map(|flow| frame(mixed.flow(flow).0, ACK, flow)).collect();
        mixed.make_syns();
        let (mut kinds, mut opened) = (BTreeSet::new(), BTreeSet::new());
        for _ in 0..10_000 {
            let mut bytes = [0; ROOM];
            let len = mixed.write_next(&mut bytes).into();
            let seen = Seen::new(&bytes[..len]);
            let (flow, way) = flow_and_way(&seen);
            assert!(could_return(len) && way == mixed.flow(flow).0);
            kinds.insert((mixed.flow(flow).1, way[0].is_ipv4()));
            opened.extend((seen.ip.tcp().0 == SYN && flow > 1000).then_some(flow));
        }
        assert_eq!((kinds.len(), opened.len()), (2 * MODES.len(), 100));
    }
}
