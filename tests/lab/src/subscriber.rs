//! A reader of a chassis's flow-sync stream, which reads only when it is asked for a message.

use std::{collections::HashSet, net::SocketAddr};

use tenbin_api::Stream;
use tenbin_sync::{Beat, LATEST_VERSION, Message, Reader, Record};

use crate::{PATIENCE, Remote};

pub struct Subscriber<'a> {
    stream: Stream,
    reader: Reader,
    remote: Remote<'a>,
}

impl<'a> Subscriber<'a> {
    #[track_caller]
    pub fn new(remote: Remote<'a>, labels: &[&str]) -> Self {
        Self::knowing(LATEST_VERSION, remote, labels)
    }

    /// As a release whose latest version is this one.
    #[track_caller]
    pub fn knowing(version: u16, remote: Remote<'a>, labels: &[&str]) -> Self {
        let labels: Vec<_> = labels.iter().map(|&label| label.into()).collect();
        let stream = remote.call(async |api| api.sync(version, &labels).await).expect("a stream");
        Self { stream, reader: Reader::default(), remote }
    }

    /// Known from the first message on.
    pub fn version(&self) -> Option<u16> {
        self.reader.version()
    }

    /// Panics if the stream ends or falls silent.
    #[track_caller]
    pub fn message(&mut self) -> Message {
        loop {
            if let Some(message) = self.reader.next_message().expect("a valid stream") {
                return message;
            }
            let stream = &mut self.stream;
            let piece =
                self.remote.call(async |_| tokio::time::timeout(PATIENCE, stream.next()).await);
            let piece = piece.expect("the stream not to fall silent").ok().flatten();
            self.reader.feed(&piece.expect("the stream to go on"));
        }
    }

    #[track_caller]
    pub fn beat(&mut self) -> Beat {
        loop {
            if let Message::Beat(beat) = self.message() {
                return beat;
            }
        }
    }

    /// Reads to the end of the bulk copy, and returns each record with its label.
    #[track_caller]
    pub fn records(&mut self) -> Vec<(String, Record)> {
        let mut copied = vec![];
        loop {
            match self.message() {
                Message::Copied => return copied,
                Message::Flows(batch) => {
                    copied.extend(batch.records.iter().map(|&it| (batch.label.clone(), it)));
                }
                _ => {}
            }
        }
    }

    /// The same, with only the client of each flow.
    #[track_caller]
    pub fn bulk_copy(&mut self) -> HashSet<(String, SocketAddr)> {
        self.records().into_iter().map(|(label, record)| (label, record.flow.client)).collect()
    }
}
