//! A reader of a chassis's flow-sync stream, which reads only when it is asked for a frame.

use std::{collections::HashSet, net::SocketAddr};

use tenbin_api::Stream;
use tenbin_sync::{Beat, Decoder, Frame};

use crate::{PATIENCE, Remote};

pub struct Subscriber<'a> {
    stream: Stream,
    decoder: Decoder,
    remote: Remote<'a>,
}

impl<'a> Subscriber<'a> {
    #[track_caller]
    pub fn new(remote: Remote<'a>, labels: &[&str]) -> Self {
        let labels: Vec<_> = labels.iter().map(|&label| label.into()).collect();
        let stream = remote.call(async |api| api.sync(1, &labels).await).expect("a stream");
        Self { stream, decoder: Decoder::default(), remote }
    }

    /// Panics if the stream ends or falls silent.
    #[track_caller]
    pub fn frame(&mut self) -> Frame {
        loop {
            if let Some(frame) = self.decoder.next_frame().expect("a valid stream") {
                return frame;
            }
            let stream = &mut self.stream;
            let piece =
                self.remote.call(async |_| tokio::time::timeout(PATIENCE, stream.next()).await);
            let piece = piece.expect("the stream not to fall silent").ok().flatten();
            self.decoder.feed(&piece.expect("the stream to go on"));
        }
    }

    #[track_caller]
    pub fn beat(&mut self) -> Beat {
        loop {
            if let Frame::Beat(beat) = self.frame() {
                return beat;
            }
        }
    }

    /// Reads to the end of the bulk copy, and returns the label and the client of each flow.
    #[track_caller]
    pub fn bulk_copy(&mut self) -> HashSet<(String, SocketAddr)> {
        let mut copied = HashSet::new();
        loop {
            match self.frame() {
                Frame::Copied => return copied,
                Frame::Flows(label, flows) => {
                    copied.extend(flows.iter().map(|flow| (label.clone(), flow.client)));
                }
                _ => {}
            }
        }
    }
}
