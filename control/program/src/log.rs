//! A daemon's log, on standard error. A thread of its own writes it, so that a reader who is slow
//! or gone costs lines and nothing else.

use std::{
    backtrace::Backtrace,
    fmt::Display,
    io::{self, IsTerminal, Write},
    process::ExitCode,
    sync::{
        Arc, Condvar, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, SyncSender},
    },
    thread,
    time::Duration,
};

use tracing_subscriber::{EnvFilter, filter::LevelFilter, fmt::MakeWriter};

const QUEUE_LINES: usize = 4096;
/// A line can quote a request, so the queue has a bound in bytes too.
const QUEUE_BYTES: usize = 16 << 20;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

static LOST: AtomicU64 = AtomicU64::new(0);
/// Bytes that wait to be written.
static QUEUED: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

fn change_queued<T>(change: impl FnOnce(&mut usize) -> T) -> T {
    change(&mut QUEUED.0.lock().expect("nothing panics under this lock"))
}

struct Queue(SyncSender<Vec<u8>>);

/// Each write is one whole line.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        change_queued(|queued| {
            if *queued < QUEUE_BYTES && self.0.try_send(line.into()).is_ok() {
                *queued += line.len();
            } else {
                LOST.fetch_add(1, Relaxed);
            }
        });
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `TENBIN_LOG` sets the level, except for the `noisy` crates, which log only errors. Each line is
/// written before its caller goes on.
pub fn start_log(noisy: &[&str]) {
    start(noisy, io::stderr);
}

/// Like [`start_log`], but nobody waits for a line. End with [`exit_code`] or [`flush_log`].
pub fn start_background_log(noisy: &[&str]) {
    let (queue, lines) = mpsc::sync_channel::<Vec<u8>>(QUEUE_LINES);
    let write = move || {
        for line in lines {
            LOST.fetch_add(io::stderr().write_all(&line).is_err().into(), Relaxed);
            change_queued(|queued| *queued -= line.len());
            QUEUED.1.notify_all();
        }
    };
    thread::Builder::new().name("log".into()).spawn(write).expect("a thread for the log");
    start(noisy, Arc::new(Queue(queue)));
    // The usual hook would wait for standard error, so nobody might ever hear of the panic.
    std::panic::set_hook(Box::new(|panic| {
        let name = thread::current().name().unwrap_or_default().to_owned();
        tracing::error!(thread = name, "{:?} {}", panic.to_string(), Backtrace::capture());
        flush_log();
    }));
}

/// For a program that can't go on without any of its parts. Builds unwind, for the proxy's sake, so
/// in a release this ends the process once the panic has been logged.
pub fn abort_on_panic() {
    if !cfg!(debug_assertions) {
        let log = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            log(panic);
            std::process::abort();
        }));
    }
}

fn start(noisy: &[&str], writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    let filter = filter.with_env_var("TENBIN_LOG").from_env_lossy();
    let muted = noisy.iter().map(|name| format!("{name}=error").parse().expect("a crate's name"));
    tracing_subscriber::fmt()
        .with_env_filter(muted.fold(filter, EnvFilter::add_directive))
        .with_writer(writer)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .init();
}

/// Lines that found the queue full, or that standard error refused.
pub fn lost_log_lines() -> u64 {
    LOST.load(Relaxed)
}

/// Blocks until the queued lines are written, for a second at most.
pub fn flush_log() {
    if let Ok(queued) = QUEUED.0.lock() {
        drop(QUEUED.1.wait_timeout_while(queued, FLUSH_PATIENCE, |queued| *queued > 0));
    }
}

/// Logs the error, with its causes.
pub fn exit_code(result: Result<(), impl Display>) -> ExitCode {
    let result = result.inspect_err(|error| tracing::error!("{error:#}"));
    flush_log();
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
