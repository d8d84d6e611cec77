//! Streams the packets of a pcap or pcapng file, told apart by their first bytes.

use std::{
    error::Error,
    io::{self, Chain, Cursor, ErrorKind, Read},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use pcap_file::{
    DataLink,
    pcap::{PcapReader, PcapTsResolution},
    pcapng::{Block, PcapNgReader},
};

use super::link::Link;

const PCAPNG_MAGIC: u32 = 0x0a0d_0d0a;
/// With microseconds and with nanoseconds.
const PCAP_MAGICS: [u32; 2] = [0xa1b2_c3d4, 0xa1b2_3c4d];

pub(super) struct Record {
    pub(super) timestamp: Duration,
    pub(super) link: Link,
    pub(super) data: Vec<u8>,
    /// Whether the snap length cut the packet short.
    pub(super) is_cut: bool,
}

impl Record {
    fn new(timestamp: Duration, link: DataLink, data: &[u8], original_len: u32) -> Result<Self> {
        let is_cut = data.len() < original_len as usize;
        Ok(Self { timestamp, link: link.try_into()?, data: data.into(), is_cut })
    }
}

type Source<R> = Chain<Cursor<[u8; 4]>, R>;

pub(super) enum Capture<R: Read> {
    Pcap(PcapReader<Source<R>>),
    /// With the latest timestamp, for the packets that have none.
    PcapNg(Box<PcapNgReader<Source<R>>>, Duration),
}

fn explain(error: impl Error + Send + Sync + 'static) -> anyhow::Error {
    let error = anyhow::Error::new(error);
    let kinds = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    match kinds.map(io::Error::kind).next() {
        Some(ErrorKind::UnexpectedEof) => anyhow!("the file is cut short"),
        Some(_) => error,
        None => error.context("the file is damaged"),
    }
}

impl<R: Read> Capture<R> {
    pub(super) fn open(mut file: R) -> Result<Self> {
        let mut magic = [0; 4];
        file.read_exact(&mut magic).map_err(explain)?;
        let source = Cursor::new(magic).chain(file);
        let number = u32::from_be_bytes(magic);
        if number == PCAPNG_MAGIC {
            Ok(Self::PcapNg(PcapNgReader::new(source).map_err(explain)?.into(), Duration::ZERO))
        } else if PCAP_MAGICS.contains(&number) || PCAP_MAGICS.contains(&number.swap_bytes()) {
            Ok(Self::Pcap(PcapReader::new(source).map_err(explain)?))
        } else {
            bail!("not a pcap or pcapng file; if it is compressed, unpack it first")
        }
    }

    pub(super) fn next_record(&mut self) -> Result<Option<Record>> {
        match self {
            Self::Pcap(reader) => next_in_pcap(reader),
            Self::PcapNg(reader, latest) => {
                let record = next_in_pcapng(reader, *latest)?;
                Ok(record.inspect(|record| *latest = record.timestamp))
            }
        }
    }
}

fn next_in_pcap(reader: &mut PcapReader<impl Read>) -> Result<Option<Record>> {
    let header = reader.header();
    // Raw, since real files hold packets that are longer than their header's snap length.
    let Some(packet) = reader.next_raw_packet().transpose().map_err(explain)? else {
        return Ok(None);
    };
    let fraction = match header.ts_resolution {
        PcapTsResolution::MicroSecond => Duration::from_micros(packet.ts_frac.into()),
        PcapTsResolution::NanoSecond => Duration::from_nanos(packet.ts_frac.into()),
    };
    let timestamp = Duration::from_secs(packet.ts_sec.into()) + fraction;
    Record::new(timestamp, header.datalink, &packet.data, packet.orig_len).map(Some)
}

fn next_in_pcapng(
    reader: &mut PcapNgReader<impl Read>,
    latest: Duration,
) -> Result<Option<Record>> {
    while let Some((block, state)) = reader.next_block().transpose().map_err(explain)? {
        let (interface, timestamp, data, original_len) = match &block {
            Block::EnhancedPacket(p) => (p.interface_id, p.timestamp, &p.data, p.original_len),
            Block::Packet(p) => (p.interface_id.into(), p.timestamp, &p.data, p.original_len),
            Block::SimplePacket(p) => (0, latest, &p.data, p.original_len),
            _ => continue,
        };
        let interface = state.interfaces().get(interface as usize);
        let link = interface.context("a packet names an interface that the file lacks")?.linktype;
        return Record::new(timestamp, link, data, original_len).map(Some);
    }
    Ok(None)
}
