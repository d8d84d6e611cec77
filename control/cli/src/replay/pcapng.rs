//! Streams the packets of a pcapng file.
//!
//! It reads only the fields that a packet needs. `pcap-file` decodes every option, and can't get past
//! a section or an interface whose text isn't UTF-8.

use std::{
    io::{BufRead, Read},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};

use super::capture::Packet;

pub(super) const SECTION_HEADER: u32 = 0x0a0d_0d0a;
const INTERFACE_DESCRIPTION: u32 = 1;
const OBSOLETE_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
const ENHANCED_PACKET: u32 = 6;
const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;

const OPT_ENDOFOPT: u16 = 0;
const IF_TSRESOL: u16 = 9;
const IF_TSOFFSET: u16 = 14;

/// A block's type, and its length twice.
const FRAMING_LEN: usize = 12;
/// So that a damaged length can't take all the memory.
const MAX_BLOCK_LEN: usize = 128 << 20;

pub(super) struct Reader<R> {
    source: R,
    is_big_endian: bool,
    interfaces: Vec<Interface>,
    /// For the packets that have no timestamp.
    latest: Duration,
}

impl<R: BufRead> Reader<R> {
    /// Reads the first section's header.
    pub(super) fn new(source: R) -> Result<Self> {
        let mut reader =
            Self { source, is_big_endian: false, interfaces: vec![], latest: Duration::ZERO };
        reader.next_block().map(|_| reader)
    }

    pub(super) fn next_packet(&mut self) -> Result<Option<Packet>> {
        while !self.source.fill_buf()?.is_empty() {
            let (kind, body) = self.next_block()?;
            let mut fields = self.fields(&body);
            let (interface, len, original_len) = match kind {
                INTERFACE_DESCRIPTION => {
                    self.interfaces.push(Interface::read(fields)?);
                    continue;
                }
                SIMPLE_PACKET => {
                    let (interface, original_len) = (self.interface(0)?, fields.u32()?);
                    (interface, original_len.min(interface.snap_len), original_len)
                }
                ENHANCED_PACKET | OBSOLETE_PACKET => {
                    let id = match kind {
                        ENHANCED_PACKET => fields.u32()?,
                        // The second is a count of drops.
                        _ => [fields.u16()?, fields.u16()?][0].into(),
                    };
                    let interface = self.interface(id)?;
                    let ticks = u64::from(fields.u32()?) << 32 | u64::from(fields.u32()?);
                    self.latest = interface.timestamp(ticks);
                    (interface, fields.u32()?, fields.u32()?)
                }
                _ => continue,
            };
            let (link, data) =
                (u32::from(interface.link).into(), fields.take(len as usize)?.into());
            return Ok(Some(Packet { timestamp: self.latest, link, data, original_len }));
        }
        Ok(None)
    }

    /// Its type and its body.
    fn next_block(&mut self) -> Result<(u32, Vec<u8>)> {
        let mut head = [0; FRAMING_LEN];
        self.source.read_exact(&mut head)?;
        // That type reads the same in both byte orders.
        if head.starts_with(&SECTION_HEADER.to_be_bytes()) {
            self.is_big_endian = head.ends_with(&BYTE_ORDER_MAGIC.to_be_bytes());
            let is_known = self.is_big_endian || head.ends_with(&BYTE_ORDER_MAGIC.to_le_bytes());
            ensure!(is_known, "a section has no known byte order");
            self.interfaces.clear();
        }
        let mut fields = self.fields(&head);
        let (kind, len) = (fields.u32()?, fields.u32()? as usize);
        let is_possible = (FRAMING_LEN..=MAX_BLOCK_LEN).contains(&len) && len.is_multiple_of(4);
        ensure!(is_possible, "a block has the length {len}");
        let mut body = vec![0; len - FRAMING_LEN + 4];
        fields.rest.chain(&mut self.source).read_exact(&mut body)?;
        let repeated = self.fields(&body[len - FRAMING_LEN..]).u32()?;
        ensure!(repeated as usize == len, "a block's two lengths differ");
        body.truncate(len - FRAMING_LEN);
        Ok((kind, body))
    }

    fn fields<'a>(&self, rest: &'a [u8]) -> Fields<'a> {
        Fields { rest, is_big_endian: self.is_big_endian }
    }

    fn interface(&self, id: u32) -> Result<Interface> {
        let known = self.interfaces.get(id as usize).copied();
        known.context("a packet names an interface that the file lacks")
    }
}

#[derive(Clone, Copy)]
struct Interface {
    link: u16,
    snap_len: u32,
    ticks_per_second: u128,
    offset_seconds: i64,
}

impl Interface {
    fn read(mut fields: Fields) -> Result<Self> {
        let (link, _reserved, snap_len) = (fields.u16()?, fields.u16()?, fields.u32()?);
        let snap_len = if snap_len == 0 { u32::MAX } else { snap_len };
        let mut interface = Self { link, snap_len, ticks_per_second: 1_000_000, offset_seconds: 0 };
        while !fields.rest.is_empty() {
            let (code, len) = (fields.u16()?, usize::from(fields.u16()?));
            let mut value = Fields { rest: fields.take(len.next_multiple_of(4))?, ..fields };
            match code {
                OPT_ENDOFOPT => break,
                IF_TSRESOL => {
                    interface.ticks_per_second = match value.big_endian().map(u8::from_be_bytes)? {
                        exponent @ 0x80.. => 1 << (exponent - 0x80),
                        exponent @ ..=38 => 10_u128.pow(exponent.into()),
                        exponent => bail!("an interface has the resolution 10^-{exponent} s"),
                    }
                }
                IF_TSOFFSET => interface.offset_seconds = i64::from_be_bytes(value.big_endian()?),
                _ => {}
            }
        }
        Ok(interface)
    }

    fn timestamp(self, ticks: u64) -> Duration {
        let time =
            Duration::from_nanos_u128(u128::from(ticks) * 1_000_000_000 / self.ticks_per_second);
        let offset = Duration::from_secs(self.offset_seconds.unsigned_abs());
        if self.offset_seconds < 0 {
            time.saturating_sub(offset)
        } else {
            time.saturating_add(offset)
        }
    }
}

/// What is left of a block.
struct Fields<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
}

impl<'a> Fields<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).context("a block is shorter than what it should hold")
    }

    /// The bytes of the next number, with the most significant first.
    fn big_endian<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes: [u8; N] = self.take(N)?.try_into()?;
        if !self.is_big_endian {
            bytes.reverse();
        }
        Ok(bytes)
    }

    fn u16(&mut self) -> Result<u16> {
        self.big_endian().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.big_endian().map(u32::from_be_bytes)
    }
}
