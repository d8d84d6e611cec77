//! `tenbin replay`.

mod capture;
mod chassis;
mod clock;
mod link;
mod pcapng;
mod report;

use std::{
    collections::VecDeque,
    fs::File,
    io::{BufRead, BufReader, BufWriter, Write},
    iter,
    net::IpAddr,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pcap_file::{
    Endianness,
    pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriter},
};

use self::{
    capture::Capture,
    chassis::Chassis,
    clock::{Clock, LOOKAHEAD},
    report::Report,
};
use crate::output::Output;

/// tcpdump's own, and more than any frame that is written.
const SNAP_LEN: u32 = 262_144;
/// The latest that a pcap can hold.
const LAST_TIMESTAMP: Duration = Duration::from_secs(u32::MAX as u64);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A YAML or JSON file
    #[arg(long)]
    slice: PathBuf,
    /// The port's address, and the source of tunnelled packets [default: 198.18.0.1, 2001:2::1]
    #[arg(long, value_name = "ADDR")]
    source: Vec<IpAddr>,
    /// A NAT address of the label [default: 198.18.0.2, 2001:2::2]
    #[arg(long, value_name = "ADDR")]
    nat_address: Vec<IpAddr>,
    /// The port's MTU
    #[arg(long, default_value_t = 1500, value_parser = clap::value_parser!(u16).range(576..))]
    mtu: u16,
    /// Take a longer gap between two packets for a step of the capture's clock
    #[arg(long, value_name = "SECONDS", value_parser = crate::setting::duration)]
    max_gap: Option<Duration>,
    /// A pcap or pcapng file, which may be compressed with gzip, zstd or lz4
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The pcap file to write
    #[arg(value_name = "OUT")]
    output: PathBuf,
}

pub(crate) fn run(arguments: &Arguments, out: &mut Output) -> Result<()> {
    let reading = || arguments.input.display().to_string();
    let writing = || arguments.output.display().to_string();
    let mut chassis = Chassis::new(arguments)?;

    let input = File::open(&arguments.input).with_context(reading)?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
    let progress = ProgressBar::new(input.metadata()?.len()).with_style(style);
    let progress = progress.with_finish(ProgressFinish::AndClear);
    let mut input = BufReader::new(progress.wrap_read(input));
    let mut capture = Capture::open(&mut input).with_context(reading)?;
    let mut writer = create_output(arguments).with_context(writing)?;

    // What was read before an error is still replayed and reported.
    let mut ending = Ok(());
    let mut records =
        iter::from_fn(|| capture.next_record().map_err(|e| ending = Err(e)).ok()?).fuse();
    let mut clock = Clock::new(arguments.max_gap);
    let mut ahead = VecDeque::from_iter(records.by_ref().take(LOOKAHEAD));
    while let Some(record) = ahead.pop_front() {
        ahead.extend(records.next());
        let following = Vec::from_iter(ahead.iter().map(|record| record.timestamp));
        for frame in chassis.receive(&record, clock.advance(record.timestamp, &following)) {
            let timestamp = record.timestamp.min(LAST_TIMESTAMP);
            let packet = PcapPacket::new(timestamp, frame.len().try_into()?, frame)?;
            writer.write_packet(&packet).with_context(writing)?;
        }
    }
    writer.flush().with_context(writing)?;
    progress.finish_and_clear();
    drop(capture);
    let ending = ending.and_then(|()| check_all_read(input));

    let report = Report { clock_glitches: clock.glitches(), ..chassis.finish() };
    if out.wants_json { out.json(&report) } else { report.print(out) }?;
    ending.with_context(|| format!("{}: after {} whole packet(s)", reading(), report.received))
}

/// lz4's decoder stops after one frame.
fn check_all_read(mut input: impl BufRead) -> Result<()> {
    ensure!(input.fill_buf()?.is_empty(), "more follows the compressed stream; unpack it first");
    Ok(())
}

fn create_output(
    Arguments { slice, input, output, .. }: &Arguments,
) -> Result<PcapWriter<impl Write>> {
    let identity = |path: &PathBuf| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let overwrites = [input, slice].into_iter().any(|path| identity(path) == identity(output));
    ensure!(!overwrites, "this is one of the inputs; name another file to write");
    let header = PcapHeader {
        snaplen: SNAP_LEN,
        ts_resolution: PcapTsResolution::NanoSecond,
        endianness: Endianness::Little,
        ..PcapHeader::default()
    };
    Ok(PcapWriter::with_header(BufWriter::new(File::create(output)?), header)?)
}
