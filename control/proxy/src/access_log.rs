//! The thread that writes the access log, so that a slow disk or reader costs lines and no time.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    sync::{Arc, atomic::AtomicU64, mpsc},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};
use tenbin_http::LogSender;
use tenbin_server::WarnOnce;

use crate::config::AccessLog;

/// Of about 32 KiB each.
const QUEUED_BATCHES: usize = 256;

/// The thread ends when the last sender has gone.
pub(crate) fn start(
    to: &AccessLog,
    lost_lines: &Arc<AtomicU64>,
) -> Result<Option<(LogSender, JoinHandle<()>)>> {
    let mut out: Box<dyn Write + Send> = match to {
        AccessLog::Off => return Ok(None),
        AccessLog::Stdout => Box::new(io::stdout()),
        AccessLog::File(path) => {
            let file = File::options().create(true).append(true).mode(0o640).open(path);
            Box::new(file.with_context(|| format!("access_log: cannot open {}", path.display()))?)
        }
    };
    let (batches, queue) = mpsc::sync_channel::<Vec<u8>>(QUEUED_BATCHES);
    let (sender, lost) =
        (LogSender { batches, lost_lines: lost_lines.clone() }, lost_lines.clone());
    let write = move || {
        let mut log = WarnOnce::default();
        for batch in queue {
            if let Err(error) = out.write_all(&batch) {
                LogSender::count_lost(&lost, &batch);
                log.warn(format!("cannot write the access log: {error}"));
            }
        }
    };
    Ok(Some((sender, thread::Builder::new().name("access-log".into()).spawn(write)?)))
}
