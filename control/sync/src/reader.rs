//! Reads a stream of any version, and skips what it doesn't know.

use anyhow::{Context, Result, bail};
use tenbin_forward::{Flow, FlowDetail};

use crate::{
    Beat, LATEST_VERSION,
    beat::wire,
    frame::{self, BEAT, COPIED, Splitter, V1_FLOWS, V2_FLOWS},
    v1, v2,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// With a detail, `state.sequence` is 0: the detail has the numbers.
    pub flow: Flow,
    /// Version 1 has none.
    pub detail: Option<FlowDetail>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Batch {
    pub label: String,
    pub records: Vec<Record>,
    /// How many further records this release could not understand.
    pub skipped: usize,
}

#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub enum Message {
    /// Its labels have only what peers use: no ranges, count of instances or spare.
    Beat(Beat),
    Flows(Batch),
    Copied,
}

/// Takes the stream in pieces of any size.
#[derive(Default)]
pub struct Reader {
    splitter: Splitter,
    version: Option<u16>,
    /// Version 1's records only repeat those of version 2, in a stream that has both.
    has_v2_records: bool,
}

fn version_of(preamble: &[u8]) -> Result<u16> {
    match preamble {
        v1::PREAMBLE => Ok(1),
        v2::PREAMBLE => Ok(2),
        _ => bail!("this is not a flow-sync stream of version 1 to {LATEST_VERSION}"),
    }
}

fn take_v1_record(bytes: &mut &[u8]) -> Result<Option<Record>> {
    Ok(v1::take_record(bytes)?.map(|flow| Record { flow, detail: None }))
}

impl Reader {
    pub fn feed(&mut self, piece: &[u8]) {
        self.splitter.feed(piece);
    }

    /// Known from the first message on.
    pub fn version(&self) -> Option<u16> {
        self.version
    }

    /// `None` until a whole frame has been fed.
    pub fn next_message(&mut self) -> Result<Option<Message>> {
        if self.version.is_none() {
            let Some(version) = self.splitter.preamble(version_of)? else { return Ok(None) };
            self.version = Some(version);
        }
        let flows = |(label, records, skipped)| Message::Flows(Batch { label, records, skipped });
        self.splitter.find_map(|kind, payload| {
            self.has_v2_records |= kind == V2_FLOWS;
            Ok(Some(match kind {
                BEAT => {
                    let beat = serde_json::from_slice::<wire::Beat>(payload);
                    Message::Beat(beat.context("a damaged beat")?.into())
                }
                V1_FLOWS if !self.has_v2_records => {
                    flows(frame::take_batch(payload, take_v1_record)?)
                }
                V2_FLOWS => flows(frame::take_batch(payload, v2::take_record)?),
                COPIED => Message::Copied,
                _ => return Ok(None),
            }))
        })
    }
}
