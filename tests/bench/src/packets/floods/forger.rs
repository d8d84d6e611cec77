//! Writes a flood's packets, each in a few nanoseconds.

use tenbin_packets::{ACK, Packet, SYN};

use super::{DEFAULT_TABLE, FLOODED};
use crate::{
    template::{IPV4, IPV4_CHECKSUM_AT, add_to_checksum},
    traffic::{HEAD_LEN, Head, PORT, random_below},
};

/// Few enough that most ACKs renew a flow, and enough that the rest need room.
const REPEATING_SOURCES: u32 = DEFAULT_TABLE / 4 * 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Syn,
    RepeatedAck,
    Udp,
}

pub(super) struct Forger {
    /// With zeroes for the source.
    blank: Head,
    len: u16,
    checksum_at: usize,
    next_source: Box<dyn FnMut() -> u32 + Send>,
}

impl Forger {
    pub(super) fn new(kind: Kind) -> Self {
        let (from, to) = (FLOODED.socket((0, 0)), (FLOODED.vip(0), PORT).into());
        let (packet, checksum_at) = match kind {
            Kind::Syn => (Packet::tcp(from, to, SYN).numbers(1, 0), 16),
            Kind::RepeatedAck => (Packet::tcp(from, to, ACK).numbers(1, 1), 16),
            Kind::Udp => (Packet::udp(from, to), 6),
        };
        let (frame, mut blank) = (packet.frame(), [0; HEAD_LEN]);
        blank[..frame.len()].copy_from_slice(&frame);
        let sources = if kind == Kind::RepeatedAck { REPEATING_SOURCES } else { u32::MAX };
        Self {
            blank,
            len: frame.len().try_into().expect("a short frame"),
            checksum_at: IPV4[2] + checksum_at,
            next_source: Box::new(random_below(sources)),
        }
    }

    /// Returns the frame's length.
    #[inline(always)]
    pub(super) fn write(&mut self, head: &mut Head) -> u16 {
        let ((address, port), [address_at, _, port_at, _]) =
            (FLOODED.ends((self.next_source)()).from, IPV4);
        *head = self.blank;
        head[address_at..][..4].copy_from_slice(&address.to_be_bytes());
        head[port_at..][..2].copy_from_slice(&port.to_be_bytes());
        add_to_checksum(&self.blank, head, IPV4_CHECKSUM_AT, address.into());
        add_to_checksum(&self.blank, head, self.checksum_at, u64::from(address) + u64::from(port));
        self.len
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use tenbin_packets::Seen;

    use super::*;

    #[test]
    fn every_kind_has_sound_checksums_and_many_sources() {
        for kind in [Kind::Syn, Kind::RepeatedAck, Kind::Udp] {
            let (mut forger, mut head) = (Forger::new(kind), [0; HEAD_LEN]);
            let sources = (0..1000).map(|_| {
                let len = forger.write(&mut head);
                Seen::new(&head[..len.into()]).ip.source()
            });
            assert!(sources.collect::<HashSet<_>>().len() > 950);
        }
    }
}
