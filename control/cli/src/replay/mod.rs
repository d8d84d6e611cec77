//! `tenbin replay`.

mod capture;
mod chassis;
mod link;
mod report;

use std::{
    fs::File,
    io::{BufWriter, Write},
    net::IpAddr,
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pcap_file::{
    Endianness,
    pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriter},
};

use self::{capture::Capture, chassis::Chassis};
use crate::output::Output;

/// tcpdump's own, and more than any frame that is written.
const SNAP_LEN: u32 = 262_144;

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
    /// A pcap or pcapng file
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
    let mut capture = Capture::open(progress.wrap_read(input)).with_context(reading)?;
    let mut writer = create_output(arguments).with_context(writing)?;

    // What was read before an error is still replayed and reported.
    let ending = loop {
        let record = match capture.next_record() {
            Ok(Some(record)) => record,
            ending => break ending.map(drop),
        };
        for frame in chassis.receive(&record) {
            let packet = PcapPacket::new(record.timestamp, frame.len().try_into()?, frame)?;
            writer.write_packet(&packet).with_context(writing)?;
        }
    };
    writer.flush().with_context(writing)?;
    progress.finish_and_clear();

    let report = chassis.finish();
    if out.wants_json { out.json(&report) } else { report.print(out) }?;
    ending.with_context(|| format!("{}: after {} whole packet(s)", reading(), report.received))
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
