//! The card: its filters, its RSS and its queues, on a tap.

use std::collections::VecDeque;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use tun_rs::SyncDevice;

use crate::model::{AllMulticast, Model};

pub(crate) const MOST_QUEUES: u16 = 8;
const QUEUE_LEN: usize = 256;
const HEADER_AND_TAG: usize = 18;
const SHORTEST_FRAME: usize = 60;

/// All that a reset wipes.
#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) is_started: bool,
    pub(crate) mtu: Option<u16>,
    /// With RSS.
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) table: Vec<u16>,
    pub(crate) queues: Vec<VecDeque<Vec<u8>>>,
    pub(crate) is_promiscuous: bool,
    pub(crate) takes_all_multicast: bool,
    pub(crate) groups: Vec<[u8; 6]>,
    pub(crate) vlans: Vec<u16>,
}

pub(crate) struct Card {
    pub(crate) model: Model,
    pub(crate) cable: SyncDevice,
    pub(crate) mac: [u8; 6],
    pub(crate) settings: Settings,
    pub(crate) has_link: bool,
    pub(crate) is_stalled: bool,
    /// It neither sends nor receives.
    pub(crate) is_hung: bool,
    /// It takes this many bursts to send one packet, as if its wire were full.
    pub(crate) slowness: u32,
    pub(crate) bursts: u32,
    pub(crate) failing_resets: u32,
    /// Frames that its filters, its MTU or a full queue refused.
    pub(crate) discards: u64,
}

impl Card {
    fn fits(&self, frame: &[u8]) -> bool {
        frame.len() <= usize::from(self.settings.mtu.unwrap_or(1500)) + HEADER_AND_TAG
    }

    fn admits(&self, frame: &[u8]) -> bool {
        let (Settings { vlans, groups, .. }, to) = (&self.settings, &frame[..6]);
        let is_filtered = self.model.drops_unlisted_vlans || !vlans.is_empty();
        let takes_all = match self.model.all_multicast {
            AllMulticast::Always => true,
            AllMulticast::Pretended => false,
            _ => self.settings.takes_all_multicast,
        };
        let is_wanted = takes_all && to[0] & 1 == 1 || groups.iter().any(|group| group == to);
        self.fits(frame)
            && tag_of(frame).is_none_or(|id| !is_filtered || vlans.contains(&id))
            && (to == self.mac || to == [0xff; 6] || is_wanted || self.settings.is_promiscuous)
    }

    fn queue_for(&self, frame: &[u8]) -> Option<usize> {
        let Settings { key, table, queues, .. } = &self.settings;
        let packet = SlicedPacket::from_ethernet(frame).ok()?;
        let addresses = match packet.net? {
            NetSlice::Ipv4(ip) => ip.header().slice()[12..20].to_vec(),
            NetSlice::Ipv6(ip) => ip.header().slice()[8..].to_vec(),
            NetSlice::Arp(_) => return None,
        };
        let ports = match packet.transport? {
            TransportSlice::Tcp(tcp) => &tcp.slice()[..4],
            TransportSlice::Udp(udp) => &udp.slice()[..4],
            _ => return None,
        };
        let hash = toeplitz(key.as_ref()?, &[&addresses, ports].concat()) as usize;
        // Until it is programmed, its table is unlike any that `tenbind` would choose.
        let default = || (hash >> 16) % queues.len();
        Some(hash.checked_rem(table.len()).map_or_else(default, |at| table[at].into()))
    }

    pub(crate) fn receive(&mut self, queue: usize) -> Option<Vec<u8>> {
        let mut buffer = [0; 16 << 10];
        if self.settings.queues.get(queue)?.is_empty() {
            for _ in 0..4 * QUEUE_LEN {
                let Ok(len) = self.cable.recv(&mut buffer) else { break };
                let frame = &buffer[..len];
                let (is_admitted, own) = (self.admits(frame), self.queue_for(frame).unwrap_or(0));
                match &mut self.settings.queues[own] {
                    own if is_admitted && own.len() < QUEUE_LEN => own.push_back(frame.into()),
                    _ => self.discards += 1,
                }
            }
        }
        self.settings.queues[queue].pop_front().filter(|_| !self.is_hung)
    }

    /// Whether it takes another packet of a burst, which has had `taken`.
    pub(crate) fn has_room(&mut self, taken: u16) -> bool {
        self.bursts += u32::from(taken == 0);
        let is_full =
            self.slowness > 0 && (taken > 0 || !self.bursts.is_multiple_of(self.slowness));
        !self.is_stalled && !is_full
    }

    /// `sum_from` is where a UDP header starts whose checksum is to be finished.
    pub(crate) fn transmit(&mut self, frame: &mut [u8], sum_from: Option<usize>) {
        if let Some(from) = sum_from.filter(|_| self.model.sums_ipv6) {
            let sum = etherparse::checksum::Sum16BitWords::new().add_slice(&frame[from..]);
            frame[from + 6..][..2]
                .copy_from_slice(&sum.to_ones_complement_with_no_zero().to_ne_bytes());
        }
        let is_runt = frame.len() < SHORTEST_FRAME && !self.model.pads;
        if self.is_hung || is_runt || !self.fits(frame) || self.cable.send(frame).is_err() {
            self.discards += 1;
        }
    }
}

pub(crate) fn tag_of(frame: &[u8]) -> Option<u16> {
    (frame[12..14] == [0x81, 0]).then(|| u16::from_be_bytes([frame[14], frame[15]]) & 0xfff)
}

fn toeplitz(key: &[u8], input: &[u8]) -> u32 {
    let bit = |bytes: &[u8], at: usize| u32::from(bytes[at / 8] >> (7 - at % 8) & 1);
    let window = |from: usize| (from..from + 32).fold(0, |word, at| word << 1 | bit(key, at));
    (0..8 * input.len()).filter(|&at| bit(input, at) == 1).map(window).fold(0, |a, b| a ^ b)
}
