//! `tenbin capture`.

use std::{
    fs::File,
    io::{self, IsTerminal, Seek, Write},
    net::IpAddr,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tenbin_api::{CaptureQuery, Stream};
use tenbin_slice::Prefix;

use crate::{fleet::Fleet, output::plain};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    vip: IpAddr,
    /// The pcapng file, or - for standard output
    output: PathBuf,
    /// Stop after this many records from a chassis; a forwarded packet makes two
    #[arg(long, default_value_t = 1000)]
    packets: usize,
    /// Stop after this long
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    /// Keep only this many bytes of each frame
    #[arg(long, value_name = "BYTES")]
    snap_length: Option<u16>,
}

async fn copy(stream: &mut Stream, to: &mut dyn Write) -> Result<()> {
    while let Some(piece) = stream.next().await? {
        to.write_all(&piece).and_then(|()| to.flush())?;
    }
    Ok(())
}

impl Arguments {
    fn open(&self) -> Result<Box<dyn Write>> {
        if self.output.as_os_str() == "-" {
            ensure!(
                !io::stdout().is_terminal(),
                "pcapng is not for a terminal: name a file, or use a pipe"
            );
            return Ok(Box::new(io::stdout()));
        }
        // Packets hold users' data.
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&self.output);
        Ok(Box::new(file.with_context(|| self.output.display().to_string())?))
    }

    pub(crate) async fn run(self, fleet: &Fleet) -> Result<()> {
        let Self { vip, packets, seconds, snap_length, .. } = self;
        let query =
            CaptureQuery { vip, packets: Some(packets), seconds: Some(seconds), snap_length };
        let started = fleet.ask(async |client, status| {
            match status.labels.iter().any(|label| Prefix::any_contains(&label.vip_ranges, vip)) {
                true => client.capture(&query).await.map(Some),
                false => Ok(None),
            }
        });
        let mut answers =
            started.await.or_else(|| format!("{vip} is in no listed chassis's VIP ranges"))?;
        let mut out = self.open()?;
        let names: Vec<_> = answers.good.iter().map(|answer| plain(&answer.name)).collect();
        eprintln!("Capturing on {}, for up to {seconds} s or {packets} records", names.join(", "));

        // A pcapng file may have several sections. The first is written as it comes.
        let mut spools = answers
            .good
            .iter()
            .skip(1)
            .map(|_| tempfile::tempfile())
            .collect::<io::Result<Vec<_>>>()?;
        let sinks = [&mut *out as &mut dyn Write]
            .into_iter()
            .chain(spools.iter_mut().map(|s| s as &mut dyn Write));
        try_join_all(
            answers.good.iter_mut().zip(sinks).map(|(answer, sink)| copy(&mut answer.value, sink)),
        )
        .await?;
        for mut spool in spools {
            spool.rewind().and_then(|()| io::copy(&mut spool, &mut out))?;
        }
        answers.finish()
    }
}
