//! Every lasting task and thread of a daemon starts here, so that none can fail or hang unseen.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, anyhow};
use axum::{
    http::{StatusCode, header::CONNECTION},
    response::IntoResponse,
};
use futures_util::FutureExt;
use tokio::{
    runtime::{self, Handle},
    sync::mpsc,
    task::{AbortHandle, JoinError},
};

/// Far longer than one turn of any part's loop.
const STALL: Duration = Duration::from_secs(10);

type Feedings = Arc<Mutex<Vec<(&'static str, Instant)>>>;

fn lock(feedings: &Feedings) -> MutexGuard<'_, Vec<(&'static str, Instant)>> {
    feedings.lock().expect("nothing panics under this lock")
}

/// Starts tasks on one runtime.
#[derive(Clone)]
pub struct Supervisor {
    runtime: Handle,
    failures: mpsc::UnboundedSender<Error>,
    feedings: Feedings,
}

pub struct Failures(mpsc::UnboundedReceiver<Error>);

impl Failures {
    /// The next error or panic, with the name of the task.
    pub async fn next(&mut self) -> Error {
        self.0.recv().await.unwrap_or_else(|| anyhow!("no task is left"))
    }
}

/// A loop feeds it once a turn.
pub struct Watchdog(Feedings, usize);

impl Watchdog {
    pub fn feed(&self) {
        lock(&self.0)[self.1].1 = Instant::now();
    }
}

impl Supervisor {
    /// For the current runtime.
    pub fn new() -> (Self, Failures) {
        let (failures, receiver) = mpsc::unbounded_channel();
        (
            Self { runtime: Handle::current(), failures, feedings: Arc::default() },
            Failures(receiver),
        )
    }

    fn report(&self, name: &'static str, outcome: thread::Result<Result<()>>) {
        if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked"))) {
            let _ = self.failures.send(error.context(format!("{name} failed")));
        }
    }

    pub fn spawn(
        &self,
        name: &'static str,
        task: impl Future<Output = Result<()>> + Send + 'static,
    ) -> AbortHandle {
        let (this, task) = (self.clone(), AssertUnwindSafe(task).catch_unwind());
        self.runtime.spawn(async move { this.report(name, task.await) }).abort_handle()
    }

    /// For a loop that blocks.
    pub fn spawn_thread(
        &self,
        name: &'static str,
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let this = self.clone();
        let run = move || this.report(name, catch_unwind(AssertUnwindSafe(work)));
        thread::Builder::new().name(name.into()).spawn(run).map(drop).context("start a thread")
    }

    /// Runs `start` in a runtime with a thread of its own, and gives it that runtime's supervisor.
    pub async fn start_on_thread<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        name: &'static str,
        start: impl FnOnce(Self) -> F,
    ) -> Result<T> {
        let mut runtime = runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().thread_name(format!("{name}-pool")).build()?;
        let handle = runtime.handle().clone();
        self.spawn_thread(name, move || runtime.block_on(std::future::pending()))?;
        Ok(joined(handle.spawn(start(Self { runtime: handle.clone(), ..self.clone() })).await)
            .await)
    }

    pub fn watchdog(&self, name: &'static str) -> Watchdog {
        let mut feedings = lock(&self.feedings);
        feedings.push((name, Instant::now()));
        Watchdog(self.feedings.clone(), feedings.len() - 1)
    }

    /// A loop that has stopped feeding its watchdog.
    pub fn stalled(&self) -> Option<&'static str> {
        lock(&self.feedings).iter().find(|(_, fed)| fed.elapsed() > STALL).map(|&(name, _)| name)
    }

    /// The answer to a probe of whether the daemon is alive.
    pub fn liveness(&self) -> impl IntoResponse + use<> {
        let stalled = |part| (StatusCode::SERVICE_UNAVAILABLE, format!("{part} has stalled\n"));
        ([(CONNECTION, "close")], self.stalled().map(stalled).map_or(Ok("ok\n"), Err))
    }
}

async fn joined<T>(result: Result<T, JoinError>) -> T {
    match result {
        Ok(result) => result,
        Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
        // The process is ending.
        Err(_) => std::future::pending().await,
    }
}

/// Runs a daemon on this thread.
pub fn run(daemon: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(daemon);
    // A thread that waits for a disk or for the log must not keep the process from ending.
    runtime.shutdown_background();
    result
}

/// Runs slow work on another thread.
pub async fn unblocked<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work).await).await
}

/// Runs work to its end even if the caller hangs up.
pub async fn detached<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    joined(tokio::spawn(work).await).await
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[tokio::test]
    async fn errors_and_panics_are_reported_by_name_wherever_they_happen() {
        let (supervisor, mut failures) = Supervisor::new();
        supervisor.spawn("a job", async { Ok(()) });
        supervisor.spawn("a loop", std::future::pending()).abort();
        supervisor.spawn("a task", async { panic!("on purpose") });
        assert_eq!(format!("{:#}", failures.next().await), "a task failed: it panicked");

        supervisor.spawn_thread("a thread", || bail!("no more")).unwrap();
        assert_eq!(format!("{:#}", failures.next().await), "a thread failed: no more");

        let start = async |own: Supervisor| {
            own.spawn("a part", async { bail!("on {}", thread::current().name().unwrap()) })
        };
        supervisor.start_on_thread("its own", start).await.unwrap();
        assert_eq!(format!("{:#}", failures.next().await), "a part failed: on its own");
    }

    #[tokio::test]
    async fn a_loop_counts_as_stalled_until_it_feeds_its_watchdog() {
        let (supervisor, _) = Supervisor::new();
        let [_quick, slow] = ["quick", "slow"].map(|name| supervisor.watchdog(name));
        lock(&supervisor.feedings)[1].1 -= 2 * STALL;
        assert_eq!(supervisor.stalled(), Some("slow"));
        slow.feed();
        assert_eq!(supervisor.stalled(), None);
    }
}
