//! Packets from forged sources, whose sender sees no answer.

use std::ops::Range;

use tenbin_forward::BURST;
use tenbin_packets::{ACK, FIN, SYN};

use super::Rig;
use crate::case::Case;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flood {
    Syn,
    Ack,
    Udp,
    /// A SYN, an ACK and a FIN from each source.
    Closing,
}

impl Flood {
    pub(crate) const ALL: [Self; 4] = [Self::Syn, Self::Ack, Self::Udp, Self::Closing];

    fn frames(self, case: Case, client: u32) -> Vec<Vec<u8>> {
        let tcp = |flags, sequence| case.tcp(client, flags).numbers(sequence, 12_345).frame();
        match self {
            Self::Syn => vec![tcp(SYN, 0)],
            Self::Ack => vec![tcp(ACK, 1)],
            Self::Udp => vec![case.udp(client).frame()],
            Self::Closing => vec![tcp(SYN, 0), tcp(ACK, 1), tcp(FIN | ACK, 1)],
        }
    }
}

impl Rig {
    pub(crate) fn flood(&mut self, case: Case, kind: Flood, clients: impl Iterator<Item = u32>) {
        let frames: Vec<_> = clients.flat_map(|client| kind.frames(case, client)).collect();
        frames.chunks(BURST).for_each(|burst| drop(self.send_raw(burst)));
    }

    /// Twice, a second apart, so that its flows look like lasting ones. The second time it goes
    /// backwards, and so reaches those that are left before it evicts them.
    pub(crate) fn flood_twice(&mut self, case: Case, kind: Flood, clients: Range<u32>) {
        self.flood(case, kind, clients.clone());
        self.wait(1000);
        self.flood(case, kind, clients.rev());
    }
}
