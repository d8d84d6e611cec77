//! Frames in and out of a worker's links with no pipeline, for a test of the ports themselves.

use arrayvec::ArrayVec;
use tenbin_forward::{Buffer, Millis, Origin, PortId};

use crate::{Link, Stats, links::Links};

pub struct RawPorts {
    links: Links,
    stats: Stats,
}

impl RawPorts {
    pub fn new(links: Vec<Link>) -> Self {
        Self { links: Links::new(links), stats: Stats::default() }
    }

    /// Sends what waits, and lends out what has arrived, untagged, with its link's index and its port.
    pub fn poll(&mut self, now: Millis, mut take: impl FnMut(usize, PortId, &[u8])) {
        let Self { links, stats } = self;
        links.maintain(now);
        links.flush(stats);
        for link in 0..links.len() {
            let mut burst = ArrayVec::new();
            links.get(link).map(|link| link.receive(&mut burst, stats));
            let Some(entry) = links.admit(link, &mut burst, stats) else { continue };
            let ports = entry.untag(&mut burst, stats);
            burst.iter().zip(ports).for_each(|(packet, port)| take(link, port, packet.data()));
        }
    }

    pub fn send(&mut self, port: PortId, frame: &[u8]) {
        if let Some(packet) = self.links.copy_in(port, [frame, &[]]) {
            self.links.send(port, packet, Origin::Generated, &self.stats);
        }
    }

    /// For UDP in IPv6, whose checksum field has the sum of the pseudo-header. It sends nothing, and
    /// returns `false`, unless the device takes on the rest.
    pub fn send_with_offload(&mut self, port: PortId, frame: &[u8]) -> bool {
        let Some(mut packet) = self.links.copy_in(port, [frame, &[]]) else { return false };
        let is_offloaded = self.links.offload_udp6_checksum(port, &mut packet);
        if is_offloaded {
            self.links.send(port, packet, Origin::Generated, &self.stats);
        }
        is_offloaded
    }
}
