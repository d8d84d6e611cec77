//! Streams the packets of a pcap or pcapng file, told apart by their first bytes.

use std::{
    io::{self, BufRead, BufReader, Chain, Cursor, ErrorKind, Read},
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use autocompress::Decoder;
use pcap_file::{
    DataLink,
    pcap::{PcapReader, PcapTsResolution},
};

use super::{link::Link, pcapng};

/// With microseconds and with nanoseconds.
const PCAP_MAGICS: [u32; 2] = [0xa1b2_c3d4, 0xa1b2_3c4d];

/// As either format has it.
pub(super) struct Packet {
    pub(super) timestamp: Duration,
    pub(super) link: DataLink,
    pub(super) data: Vec<u8>,
    pub(super) original_len: u32,
}

pub(super) struct Record {
    pub(super) timestamp: Duration,
    pub(super) link: Link,
    pub(super) data: Vec<u8>,
    /// Whether the snap length cut the packet short.
    pub(super) is_cut: bool,
}

impl Record {
    fn new(Packet { timestamp, link, data, original_len }: Packet) -> Result<Self> {
        let is_cut = data.len() < original_len as usize;
        Ok(Self { timestamp, link: link.try_into()?, data, is_cut })
    }
}

/// A read that meets damage loses all that it had decompressed, and `pcap-file` asks for megabytes.
pub(super) struct ShortReads<R>(R);

impl<R: Read> Read for ShortReads<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(8 << 10).read(buffer)
    }
}

type Source<R> = Chain<Cursor<[u8; 4]>, ShortReads<Decoder<R>>>;

pub(super) enum Capture<R: Read> {
    Pcap(PcapReader<Source<R>>),
    PcapNg(pcapng::Reader<BufReader<Source<R>>>),
}

fn explain(error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    match error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) if cause.kind() == ErrorKind::UnexpectedEof => anyhow!("the file is cut short"),
        Some(cause) if cause.raw_os_error().is_some() => error,
        _ => error.context("the file is damaged"),
    }
}

impl<R: BufRead> Capture<R> {
    /// The file may be compressed.
    pub(super) fn open(file: R) -> Result<Self> {
        let (mut file, mut magic) = (Decoder::suggest(file).map_err(explain)?, [0; 4]);
        file.read_exact(&mut magic).map_err(explain)?;
        let source = Cursor::new(magic).chain(ShortReads(file));
        let number = u32::from_be_bytes(magic);
        if number == pcapng::SECTION_HEADER {
            Ok(Self::PcapNg(pcapng::Reader::new(BufReader::new(source)).map_err(explain)?))
        } else if PCAP_MAGICS.contains(&number) || PCAP_MAGICS.contains(&number.swap_bytes()) {
            Ok(Self::Pcap(PcapReader::new(source).map_err(explain)?))
        } else {
            bail!("not a pcap or pcapng file, plain or compressed with gzip, zstd or lz4")
        }
    }

    pub(super) fn next_record(&mut self) -> Result<Option<Record>> {
        let packet = match self {
            Self::Pcap(reader) => next_in_pcap(reader),
            Self::PcapNg(reader) => reader.next_packet(),
        };
        packet.map_err(explain)?.map(Record::new).transpose()
    }
}

fn next_in_pcap(reader: &mut PcapReader<impl Read>) -> Result<Option<Packet>> {
    let header = reader.header();
    // Raw, since real files hold packets that are longer than their header's snap length.
    let Some(packet) = reader.next_raw_packet().transpose()? else { return Ok(None) };
    let fraction = match header.ts_resolution {
        PcapTsResolution::MicroSecond => Duration::from_micros(packet.ts_frac.into()),
        PcapTsResolution::NanoSecond => Duration::from_nanos(packet.ts_frac.into()),
    };
    Ok(Some(Packet {
        timestamp: Duration::from_secs(packet.ts_sec.into()) + fraction,
        link: header.datalink,
        data: packet.data.into(),
        original_len: packet.orig_len,
    }))
}
