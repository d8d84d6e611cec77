//! One line of JSON for each request. A worker gathers lines, and never waits for their writer.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{SyncSender, TrySendError},
    },
    time::SystemTime,
};

use serde::Serialize;

const BATCH_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub struct LogSender {
    /// Each is whole lines.
    pub batches: SyncSender<Vec<u8>>,
    pub lost_lines: Arc<AtomicU64>,
}

impl LogSender {
    pub fn count_lost(lost_lines: &AtomicU64, batch: &[u8]) {
        lost_lines.fetch_add(batch.iter().filter(|&&byte| byte == b'\n').count() as u64, Relaxed);
    }
}

/// The query is left out, since that is where tokens are.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Line<'a> {
    pub(crate) request_id: &'a str,
    pub(crate) trace_id: Option<&'a str>,
    pub(crate) client: SocketAddr,
    pub(crate) destination: SocketAddr,
    pub(crate) protocol: Option<&'static str>,
    pub(crate) method: Option<&'a str>,
    pub(crate) host: Option<&'a str>,
    pub(crate) path: Option<&'a str>,
    pub(crate) user: Option<&'a str>,
    pub(crate) site: Option<&'a str>,
    pub(crate) route: Option<&'a str>,
    pub(crate) rule: Option<&'a str>,
    pub(crate) endpoint: Option<SocketAddr>,
    pub(crate) attempts: Option<u8>,
    pub(crate) status: u16,
    pub(crate) error: Option<&'static str>,
    pub(crate) details: Option<&'static str>,
    pub(crate) received_bytes: u64,
    pub(crate) sent_bytes: u64,
    pub(crate) duration_seconds: f64,
    pub(crate) user_agent: Option<&'a str>,
}

pub(crate) struct AccessLog {
    sender: LogSender,
    batch: Vec<u8>,
}

impl AccessLog {
    pub(crate) fn new(sender: LogSender) -> Self {
        Self { sender, batch: vec![] }
    }

    pub(crate) fn write(&mut self, line: &Line) {
        #[derive(Serialize)]
        struct Stamped<'a> {
            time: std::fmt::Arguments<'a>,
            #[serde(flatten)]
            line: &'a Line<'a>,
        }
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        let stamped = Stamped { time: format_args!("{now}"), line };
        serde_json::to_writer(&mut self.batch, &stamped).expect("plain data");
        self.batch.push(b'\n');
        if self.batch.len() >= BATCH_BYTES {
            self.flush();
        }
    }

    pub(crate) fn flush(&mut self) {
        if !self.batch.is_empty()
            && let Err(TrySendError::Full(batch) | TrySendError::Disconnected(batch)) =
                self.sender.batches.try_send(std::mem::take(&mut self.batch))
        {
            LogSender::count_lost(&self.sender.lost_lines, &batch);
        }
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        self.flush();
    }
}
