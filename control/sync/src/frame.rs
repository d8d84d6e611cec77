//! What all versions share: a preamble, then frames of a kind, a length and a payload.

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, BytesMut};

pub(crate) const BEAT: u8 = 1;
pub(crate) const V1_FLOWS: u8 = 2;
pub(crate) const COPIED: u8 = 3;
pub(crate) const V2_FLOWS: u8 = 4;

/// Ends the bulk copy, in every version.
pub const COPIED_FRAME: &[u8] = &[COPIED, 0, 0, 0, 0];

const PREAMBLE_LEN: usize = 15;
const HEAD_LEN: usize = 5;
const FLOWS_PER_FRAME: usize = 1024;
const USUAL_RECORD_LEN: usize = 64;
const MOST_BYTES: usize = 4 << 20;

pub(crate) fn put(out: &mut Vec<u8>, kind: u8, fill: impl FnOnce(&mut Vec<u8>)) {
    out.extend([kind, 0, 0, 0, 0]);
    let start = out.len();
    fill(out);
    let len = u32::try_from(out.len() - start).expect("frames are small");
    out[start - 4..start].copy_from_slice(&len.to_be_bytes());
}

/// In as many frames as it takes, each of which names the label.
pub(crate) fn put_batches<T>(
    out: &mut Vec<u8>,
    kind: u8,
    label: &str,
    flows: &[T],
    put_record: impl Fn(&mut Vec<u8>, &T),
) {
    for flows in flows.chunks(FLOWS_PER_FRAME) {
        out.reserve(flows.len() * USUAL_RECORD_LEN);
        put(out, kind, |out| {
            out.put_u8(label.len().try_into().expect("a label's name is short"));
            out.extend(label.as_bytes());
            flows.iter().for_each(|flow| put_record(out, flow));
        });
    }
}

/// A batch's label, and its records. `take_record` gives `None` for one that it has skipped.
pub(crate) fn take_batch<T>(
    mut bytes: &[u8],
    take_record: impl Fn(&mut &[u8]) -> Result<Option<T>>,
) -> Result<(String, Vec<T>, usize)> {
    let mut take = || {
        let len = bytes.try_get_u8()?;
        let label = str::from_utf8(bytes.split_off(..usize::from(len)).context("no label")?)?;
        // No record is shorter than 29 bytes.
        let (mut records, mut skipped) =
            (Vec::with_capacity(FLOWS_PER_FRAME.min(bytes.len() / 29)), 0);
        while !bytes.is_empty() {
            match take_record(&mut bytes)? {
                Some(record) => records.push(record),
                None => skipped += 1,
            }
        }
        anyhow::Ok((label.into(), records, skipped))
    };
    take().context("a damaged batch of flows")
}

/// Cuts a stream, fed in pieces of any size, into frames.
#[derive(Default)]
pub(crate) struct Splitter(BytesMut);

impl Splitter {
    pub(crate) fn feed(&mut self, piece: &[u8]) {
        self.0.extend_from_slice(piece);
    }

    /// Takes the preamble once all of it has come, unless `check` refuses it.
    pub(crate) fn preamble<T>(
        &mut self,
        check: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        let found = self.0.get(..PREAMBLE_LEN).map(check).transpose()?;
        Ok(found.inspect(|_| self.0.advance(PREAMBLE_LEN)))
    }

    /// Gives each whole frame's kind and payload to `read`, until it makes something of one.
    pub(crate) fn find_map<T>(
        &mut self,
        mut read: impl FnMut(u8, &[u8]) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        while let Some((&[kind, len @ ..], rest)) = self.0.split_first_chunk::<HEAD_LEN>() {
            let len = u32::from_be_bytes(len) as usize;
            ensure!(len <= MOST_BYTES, "a frame of {len} bytes is past the limit of {MOST_BYTES}");
            let Some(payload) = rest.get(..len) else { break };
            let found = read(kind, payload)?;
            self.0.advance(HEAD_LEN + len);
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}
