//! What a packet is matched by, and the flow table's own hash of that.

use std::{
    fmt::Debug,
    net::{Ipv4Addr, Ipv6Addr},
};

use tenbin_slice::Protocol;

use super::{EitherEntry, Entry};
use crate::{
    tables::Routed,
    wire::{Tuple, read, write},
};

/// In place of TCP's number. It is reserved, so no packet that is forwarded has it.
const SUCCESSOR: u8 = 255;

/// What differs between the two families' entries.
pub(crate) trait FlowFamily: Routed {
    /// Both addresses and both ports, as they lie in a packet without options.
    type Ends: AsRef<[u8]> + AsMut<[u8]> + Copy + Debug + for<'a> TryFrom<&'a [u8]>;
    /// One word, or none where the hot half has no room for it.
    type SpareWord: AsRef<[u32]> + AsMut<[u32]> + Copy + Default;
    const NO_ENDS: Self::Ends;

    fn wrap(entry: Entry<Self>) -> EitherEntry;
    fn unwrap(entry: &EitherEntry) -> Option<&Entry<Self>>;
}

macro_rules! flow_family {
    ($address:ty, $variant:ident, $ends_len:literal, $spare_words:literal) => {
        impl FlowFamily for $address {
            type Ends = [u8; $ends_len];
            type SpareWord = [u32; $spare_words];
            const NO_ENDS: Self::Ends = [0; $ends_len];

            #[inline(always)]
            fn wrap(entry: Entry<Self>) -> EitherEntry {
                EitherEntry::$variant(entry)
            }

            #[inline(always)]
            fn unwrap(entry: &EitherEntry) -> Option<&Entry<Self>> {
                if let EitherEntry::$variant(entry) = entry { Some(entry) } else { None }
            }
        }
    };
}

flow_family!(Ipv4Addr, V4, 12, 1);
flow_family!(Ipv6Addr, V6, 36, 0);

/// A tuple in the packet's own bytes, so that nothing is swapped or shifted to compare it.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(8))]
pub(crate) struct Key<A: FlowFamily> {
    pub(super) ends: A::Ends,
    pub(super) protocol: u8,
}

impl<A: FlowFamily> Key<A> {
    pub(crate) const NONE: Self = Self { ends: A::NO_ENDS, protocol: 0 };

    #[inline(always)]
    pub(crate) fn new(Tuple { source, destination, protocol }: &Tuple<A>) -> Self {
        let mut key = Self { protocol: *protocol as u8, ..Self::NONE };
        let ends = key.ends.as_mut();
        write(ends, 0, source.address.bytes());
        write(ends, A::LEN, destination.address.bytes());
        write(
            ends,
            2 * A::LEN,
            [source.port, destination.port].map(u16::to_be_bytes).as_flattened(),
        );
        key
    }

    /// For a frame of this family: its key if it is plain TCP or UDP, or else any.
    #[inline(always)]
    pub(crate) fn of_plain(frame: &[u8]) -> Option<Self> {
        let packet = A::packet_in(frame)?;
        let ends = packet.get(A::SOURCE_AT..A::HEADER_LEN + 4)?.try_into().ok()?;
        Some(Self { ends, protocol: *packet.get(A::PROTOCOL_AT)? })
    }

    #[inline(always)]
    pub(crate) fn tuple(&self) -> Tuple<A> {
        let ends = self.ends.as_ref();
        let address = |at| A::read(ends, at).unwrap_or(A::UNSPECIFIED);
        let protocol = if self.is_tcp() { Protocol::Tcp } else { Protocol::Udp };
        Tuple::new(address(0), address(A::LEN), protocol, self.ports())
    }

    #[inline(always)]
    pub(crate) fn is_tcp(&self) -> bool {
        self.protocol != Protocol::Udp as u8
    }

    /// Where a second connection on this tuple waits, until it is known which of the two is real.
    pub(crate) fn successor(self) -> Self {
        Self { protocol: SUCCESSOR, ..self }
    }

    #[inline(always)]
    pub(crate) fn is_successor(&self) -> bool {
        self.protocol == SUCCESSOR
    }

    #[inline(always)]
    pub(super) fn equals(&self, other: &Self) -> bool {
        (0..A::LEN / 4).all(|number| self.word(number) == other.word(number))
            && self.ports() == other.ports()
            && self.protocol == other.protocol
    }

    /// A quick guess at [`equals`](Self::equals), by the parts that differ most between flows. It
    /// has no branch, since which of two neighbouring entries matches can't be predicted.
    #[inline(always)]
    pub(super) fn resembles(&self, other: &Self) -> bool {
        let ports = u32::from_ne_bytes(self.ports()) ^ u32::from_ne_bytes(other.ports());
        let with_source_host = usize::from(A::IS_V6);
        (u64::from(ports) | (self.word(with_source_host) ^ other.word(with_source_host))) == 0
    }

    #[inline(always)]
    fn word(&self, number: usize) -> u64 {
        read(self.ends.as_ref(), 8 * number).map_or(0, u64::from_le_bytes)
    }

    #[inline(always)]
    fn ports(&self) -> [u8; 4] {
        read(self.ends.as_ref(), 2 * A::LEN).unwrap_or_default()
    }
}

/// A key's hash, for one table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hash {
    /// Of slots, which are its favourites.
    pub(super) pair: u32,
    entropy: u32,
}

impl Hash {
    pub(crate) const BLANK: Self = Self { pair: 0, entropy: 0 };

    /// Never 0, which marks a free lane.
    #[inline(always)]
    pub(super) fn tag(self) -> u16 {
        ((self.entropy & 0xffff) as u16).max(1)
    }

    /// The same for all of a flow's packets.
    #[inline(always)]
    pub(crate) fn entropy(self) -> u32 {
        self.entropy
    }
}

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "each half is taken in turn")]
pub(crate) fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    (product >> 64) as u64 ^ product as u64
}

/// Keyed, so that nobody can aim flows at one bucket.
pub(super) struct Hasher {
    pub(super) secrets: [u64; 6],
    pub(super) pairs: u32,
}

impl Hasher {
    #[inline(always)]
    pub(super) fn hash<A: FlowFamily>(&self, key: &Key<A>) -> Hash {
        let [s0, s1, s2, s3, s4, s5] = self.secrets;
        let addresses = if A::IS_V6 {
            mix(key.word(0) ^ s2, key.word(1) ^ s3) ^ mix(key.word(2) ^ s4, key.word(3) ^ s5)
        } else {
            key.word(0)
        };
        let rest = u64::from(u32::from_le_bytes(key.ports())) | u64::from(key.protocol) << 32;
        // The second round evens out keys that differ in only a few bits.
        let bits = mix(mix(addresses ^ s0, rest ^ s1), 0x9e37_79b9_7f4a_7c15);
        let pair = (((bits >> 32) * u64::from(self.pairs)) >> 32) as u32;
        Hash { pair, entropy: (bits & 0xffff_ffff) as u32 }
    }
}
