//! What a packet is matched by.

use std::{
    fmt::Debug,
    net::{Ipv4Addr, Ipv6Addr},
};

use tenbin_slice::Protocol;

use super::{EitherEntry, Entry};
use crate::{
    InstructionSet,
    cpu::Block,
    tables::{Handle, Routed},
    wire::{Tuple, ports_on_wire, read, write},
};

/// In place of TCP's number. It is reserved, so no packet that is forwarded has it.
const SUCCESSOR: u8 = 255;
/// In a key: where the addresses start.
const ENDS_AT: usize = 4;

/// What differs between the two families' entries.
pub(crate) trait FlowFamily: Routed {
    type Other: FlowFamily<Other = Self>;
    type KeyBytes: AsRef<[u8]> + AsMut<[u8]> + Copy + Debug + for<'a> TryFrom<&'a [u8]>;
    /// One word, or none where the hot half has no room for it.
    type SpareWord: AsRef<[u32]> + AsMut<[u32]> + Copy + Default;
    const NO_KEY: Self::KeyBytes;

    fn wrap(entry: Entry<Self>) -> EitherEntry;
    fn unwrap(entry: &EitherEntry) -> Option<&Entry<Self>>;
}

macro_rules! flow_family {
    ($address:ty, $other:ty, $variant:ident, $key_len:literal, $spare_words:literal) => {
        impl FlowFamily for $address {
            type Other = $other;
            type KeyBytes = [u8; $key_len];
            type SpareWord = [u32; $spare_words];
            const NO_KEY: Self::KeyBytes = [0; $key_len];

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

flow_family!(Ipv4Addr, Ipv6Addr, V4, 16, 1);
flow_family!(Ipv6Addr, Ipv4Addr, V6, 40, 0);

/// A tuple as it lies in a packet without options: the bytes from 4 before its addresses to the end
/// of its ports. Of those 4 only the protocol counts. The other three are *gaps*, which hold
/// anything, so that a key is one load from a packet and one compare with an entry.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(8))]
pub(crate) struct Key<A: FlowFamily>(A::KeyBytes);

impl<A: FlowFamily> Key<A> {
    pub(crate) const NONE: Self = Self(A::NO_KEY);
    const PACKET_AT: usize = A::SOURCE_AT - ENDS_AT;
    const PROTOCOL_AT: usize = A::PROTOCOL_AT - Self::PACKET_AT;
    const PORTS_AT: usize = ENDS_AT + 2 * A::LEN;
    const BYTE_GAP_AT: usize = A::HOP_LIMIT_AT - Self::PACKET_AT;
    const WORD_GAP_AT: usize = if A::IS_V6 { 0 } else { 2 };
    /// For the first block.
    const WITHOUT_GAPS: Block =
        Block::new((u128::MAX << (8 * ENDS_AT) | 0xff << (8 * Self::PROTOCOL_AT)).to_le_bytes());

    #[inline(always)]
    pub(crate) fn new(Tuple { source, destination, protocol }: &Tuple<A>) -> Self {
        let mut key = Self::NONE.with_protocol(*protocol as u8);

        write(key.0.as_mut(), ENDS_AT, source.address.bytes());
        write(key.0.as_mut(), ENDS_AT + A::LEN, destination.address.bytes());
        write(key.0.as_mut(), Self::PORTS_AT, ports_on_wire(source.port, destination.port));
        key
    }

    /// For a TCP or UDP packet without options.
    #[inline(always)]
    pub(crate) fn of_plain(packet: &[u8]) -> Option<Self> {
        packet.get(Self::PACKET_AT..A::HEADER_LEN + 4)?.try_into().ok().map(Self)
    }

    #[inline(always)]
    pub(crate) fn tuple(&self) -> Tuple<A> {
        let bytes = self.0.as_ref();
        let address = |at| A::read(bytes, ENDS_AT + at).unwrap_or(A::UNSPECIFIED);
        let protocol = if self.is_tcp() { Protocol::Tcp } else { Protocol::Udp };
        let ports = read(bytes, Self::PORTS_AT).unwrap_or_default();
        Tuple::new(address(0), address(A::LEN), protocol, ports)
    }

    #[inline(always)]
    pub(super) fn protocol(&self) -> u8 {
        self.0.as_ref().get(Self::PROTOCOL_AT).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub(super) fn with_protocol(mut self, protocol: u8) -> Self {
        write(self.0.as_mut(), Self::PROTOCOL_AT, [protocol]);
        self
    }

    /// For a key that has this protocol already. Saying so spares a loop its branches.
    #[inline(always)]
    pub(crate) fn of_protocol(self, is_tcp: bool) -> Self {
        self.with_protocol(if is_tcp { Protocol::Tcp } else { Protocol::Udp } as u8)
    }

    #[inline(always)]
    pub(crate) fn is_tcp(&self) -> bool {
        self.protocol() != Protocol::Udp as u8
    }

    /// Where a second connection on this tuple waits, until it is known which of the two is real.
    pub(crate) fn successor(self) -> Self {
        self.with_protocol(SUCCESSOR)
    }

    /// For a client's UDP tuple in `nat`: where its flow with this member is, if it may have several.
    /// The member's slot takes the VIP's place, as an address in 0.16.0.0/12 that nobody can have.
    #[inline(always)]
    pub(crate) fn toward(mut self, member: Handle) -> Self {
        let address = A::from_u128(1 << 20 | member.slot() as u128).unwrap_or(A::UNSPECIFIED);
        write(self.0.as_mut(), ENDS_AT + A::LEN, address.bytes());
        self
    }

    #[inline(always)]
    pub(crate) fn is_successor(&self) -> bool {
        self.protocol() == SUCCESSOR
    }

    #[inline(always)]
    pub(super) fn gaps(&self) -> (u8, u16) {
        let [byte] = read(self.0.as_ref(), Self::BYTE_GAP_AT).unwrap_or_default();
        (byte, read(self.0.as_ref(), Self::WORD_GAP_AT).map_or(0, u16::from_be_bytes))
    }

    #[inline(always)]
    pub(super) fn set_gaps(&mut self, byte: u8, word: u16) {
        write(self.0.as_mut(), Self::BYTE_GAP_AT, [byte]);
        write(self.0.as_mut(), Self::WORD_GAP_AT, word.to_be_bytes());
    }

    #[inline(always)]
    pub(super) fn equals(&self, other: &Self, set: InstructionSet) -> bool {
        let differs = |at| self.block(at) ^ other.block(at);
        if !A::IS_V6 {
            return differs(0).is_zero_in(Self::WITHOUT_GAPS, set);
        }
        let any = differs(0) & Self::WITHOUT_GAPS | differs(16) | differs(24);
        any.is_zero_in(any, set)
    }

    /// The destination's address, its port and the protocol are the same.
    #[inline(always)]
    pub(crate) fn has_service_of(&self, other: &Self, set: InstructionSet) -> bool {
        let differs = |at| self.block(at) ^ other.block(at);
        if !A::IS_V6 {
            const SERVICE: u128 = 0xffff << 112 | 0xffff_ffff << 64 | 0xff << 8;
            return differs(0).is_zero_in(Block::new(SERVICE.to_le_bytes()), set);
        }
        let rest = |key: &Self| (key.protocol(), read::<2>(key.0.as_ref(), Self::PORTS_AT + 2));
        let address = differs(ENDS_AT + A::LEN);
        address.is_zero_in(address, set) && rest(self) == rest(other)
    }

    /// All that counts. In IPv4 the first block has it.
    #[inline(always)]
    pub(super) fn blocks(&self) -> [Block; 3] {
        // A load that spanned two of the stores that made the key would wait for both to retire.
        let last = read(self.0.as_ref(), 32).map_or(0, u64::from_le_bytes);
        let last = Block::new(u128::from(last).to_le_bytes());
        [self.block(0) & Self::WITHOUT_GAPS, self.block(16), last]
    }

    #[inline(always)]
    fn block(&self, at: usize) -> Block {
        Block::new(read(self.0.as_ref(), at).unwrap_or_default())
    }
}
