//! The one reading of a burst's headers: what each plain TCP or UDP packet is, and its flow's hash.

use std::net::Ipv6Addr;

use tenbin_slice::Protocol;

use super::{
    families::{Families, PerFamily},
    indexes::{PacketIndex, PacketSet, PerPacket},
    metadata::Metadata,
};
use crate::{
    BURST, Buffer, InstructionSet, Mac,
    cpu::Block,
    flow::{FlowTable, Hasher, Key, Pairs},
    wire::{ETHER_TYPE_AT, ETHERNET_LEN, Family, Plain, ip_of, read, tcp_flags, vlan, write},
};

/// Takes the frames that are for `mac`, with a tag or without, and starts loading what their lookups
/// will read first.
#[inline(always)]
pub(super) fn parse<const IS_TAGGED: bool>(
    packets: &[impl Buffer],
    mac: Mac,
    families: &Families,
    into: &mut Metadata,
) {
    let (v4, v6) = (&families.v4.flows.table, &families.v6.flows.table);
    into.tcp_flags = PerPacket([0; _]);
    let starts_with_v6 = packets
        .first()
        .and_then(|packet| Ipv6Addr::packet_in(packet.data().get(tag_len(IS_TAGGED)..)?));
    into.plain = if starts_with_v6.is_some() {
        let (of_v6, of_v4) = parse_both::<IS_TAGGED, _, _>(packets, mac, (v6, v4), into);
        [of_v4, of_v6]
    } else {
        parse_both::<IS_TAGGED, _, _>(packets, mac, (v4, v6), into).into()
    };
    into.control =
        PacketSet::first(packets.len()).without(into.tcp_flags.lacking_bits(tcp_flags::CONTROL));
    // Most of these open or close a flow, which takes its bucket's tags.
    into.plain[0].within(into.control).for_each(|index| v4.prefetch_home(into.hashes[index]));
    into.plain[1].within(into.control).for_each(|index| v6.prefetch_home(into.hashes[index]));
}

/// Tries every frame as the likelier family, and what is left as the other.
#[inline(always)]
fn parse_both<const IS_TAGGED: bool, A: PerFamily, B: PerFamily>(
    packets: &[impl Buffer],
    mac: Mac,
    (likelier, other): (&FlowTable<A>, &FlowTable<B>),
    into: &mut Metadata,
) -> (PacketSet, PacketSet) {
    let all = PacketSet::first(packets.len());
    let rest = parse_as::<IS_TAGGED, _, _>(
        move |len| (0..len.min(BURST)).map(PacketIndex::new),
        packets,
        mac,
        likelier,
        into,
    );
    let neither = if rest == PacketSet::NONE {
        rest
    } else {
        parse_as::<IS_TAGGED, _, _>(move |_| rest, packets, mac, other, into)
    };
    (all.without(rest), rest.without(neither))
}

/// Returns the frames that are not plain ones of this family. `which` gets their number, and is
/// called in the loop's own function, so that the compiler can count them.
#[inline(always)]
fn parse_as<const IS_TAGGED: bool, A: PerFamily, I: Iterator<Item = PacketIndex>>(
    which: impl FnOnce(usize) -> I,
    packets: &[impl Buffer],
    mac: Mac,
    table: &FlowTable<A>,
    into: &mut Metadata,
) -> PacketSet {
    table.hasher.instruction_set.run(
        #[inline(always)]
        move |set| {
            let (parser, mut rest) =
                (Parser::<IS_TAGGED, A>::new(mac, table, set), PacketSet::NONE);
            for index in which(packets.len()) {
                let Some(packet) = packets.get(index.get()) else { break };
                if parser.parse(packet.data(), index, into).is_none() {
                    std::hint::cold_path();
                    rest.insert(index);
                }
            }
            rest
        },
    )
}

const fn tag_len(is_tagged: bool) -> usize {
    if is_tagged { vlan::TAG_LEN as usize } else { 0 }
}

struct Parser<'a, const IS_TAGGED: bool, A: PerFamily> {
    /// The destination, the first EtherType and without a tag IP's first byte, for one compare.
    start: Block,
    mask: Block,
    hasher: Hasher,
    pairs: Pairs<'a, A>,
}

impl<'a, const IS_TAGGED: bool, A: PerFamily> Parser<'a, IS_TAGGED, A> {
    #[inline(always)]
    fn new(mac: Mac, table: &'a FlowTable<A>, set: InstructionSet) -> Self {
        let block = |mac: Mac, ether_type: u16, first_byte: u8| {
            let mut bytes = [0; 16];
            write(&mut bytes, 0, mac);
            write(&mut bytes, ETHER_TYPE_AT, ether_type.to_be_bytes());
            write(&mut bytes, ETHERNET_LEN, [first_byte]);
            Block::new(bytes)
        };
        let (ether_type, (first_byte, mask)) =
            if IS_TAGGED { (vlan::TAGGED, (0, 0)) } else { (A::ETHER_TYPE, A::PLAIN_FIRST_BYTE) };
        Self {
            start: block(mac, ether_type, first_byte),
            mask: block([0xff; 6], 0xffff, mask),
            hasher: table.hasher.using(set),
            pairs: table.pairs(),
        }
    }

    #[inline(always)]
    fn parse(&self, frame: &[u8], index: PacketIndex, into: &mut Metadata) -> Option<()> {
        if frame.len() < tag_len(IS_TAGGED) + ETHERNET_LEN + Plain::shortest::<A>() {
            return None;
        }
        let differences = Block::new(read(frame, 0)?) ^ self.start;
        differences.is_zero_in(self.mask, self.hasher.instruction_set).then_some(())?;
        if IS_TAGGED {
            let ([high, low], (first_byte, mask)) =
                (A::ETHER_TYPE.to_be_bytes(), A::PLAIN_FIRST_BYTE);
            let start = u32::from_ne_bytes(read(frame, ETHERNET_LEN + 2)?)
                & u32::from_ne_bytes([0xff, 0xff, mask, 0]);
            (start == u32::from_ne_bytes([high, low, first_byte & mask, 0])).then_some(())?;
            into.tags[index] = u16::from_ne_bytes(read(frame, ETHERNET_LEN)?);
        }
        let frame = frame.get(tag_len(IS_TAGGED)..)?;
        let excess = Plain::excess::<A>(ip_of(frame))?;
        into.excesses[index] = excess;
        let Plain { protocol, flags } = Plain::check::<A>(ip_of(frame), excess)?;
        if protocol == Protocol::Tcp {
            into.tcp_flags[index] = flags;
        }

        A::keys_mut(into)[index] = Key::of_plain(ip_of(frame))?;
        let hash = self.hasher.hash(into.key::<A>(index));
        into.hashes[index] = hash;
        self.pairs.prefetch(hash);
        Some(())
    }
}
