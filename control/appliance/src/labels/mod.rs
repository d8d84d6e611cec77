//! The labels that the chassis holds, each with its slice. Files, pushes and peers change them, one
//! change at a time.

mod held;
mod history;
mod load;
mod store;
pub(crate) mod version;
mod write;
mod writer;

use std::sync::{Arc, mpsc};

use anyhow::Result;
use tenbin_api::{Problem, SliceVersion, Written};
use tenbin_server::Supervisor;
use tokio::sync::{oneshot, watch};

use self::writer::Writer;
pub(crate) use self::{
    held::{Held, Snapshot, backends_by_vip},
    history::History,
    load::check,
    store::{FOLDER, Store},
    write::{Change, Origin, Write},
    writer::{Installer, Proposal},
};
use crate::config::Chassis;

type Job = Box<dyn FnOnce(&mut Writer) + Send>;

/// The labels at a start.
pub(crate) fn load(chassis: Chassis, store: &mut Store) -> Result<Arc<Snapshot>> {
    let held = load::load(&chassis, &[], store)?;
    let labels = Snapshot { revision: 1, chassis: chassis.into(), held };
    writer::note_loaded(&labels, store);
    store.sync();
    Ok(labels.into())
}

#[derive(Clone)]
pub(crate) struct Labels {
    jobs: mpsc::Sender<Job>,
    pub(crate) snapshot: watch::Receiver<Arc<Snapshot>>,
}

impl Labels {
    pub(crate) fn start(
        supervisor: &Supervisor,
        (labels, store): (Arc<Snapshot>, Store),
        installer: impl Installer + 'static,
    ) -> Result<Self> {
        let ((jobs, inbox), (sender, snapshot)) = (mpsc::channel::<Job>(), watch::channel(labels));
        let name = version::writer_name();
        let mut writer =
            Writer { store, installer: Box::new(installer), snapshot: sender, pending: None, name };
        supervisor.spawn_thread("labels", move || {
            for job in inbox {
                job(&mut writer);
                writer.store.sync();
            }
            Ok(())
        })?;
        Ok(Self { jobs, snapshot })
    }

    pub(crate) fn current(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    /// The job is done even if the caller hangs up.
    async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Writer) -> T + Send + 'static,
    ) -> T {
        let (reply, answer) = oneshot::channel();
        let _ = self.jobs.send(Box::new(|writer| drop(reply.send(job(writer)))));
        match answer.await {
            Ok(answer) => answer,
            // The thread has failed, so the daemon is ending.
            Err(_) => std::future::pending().await,
        }
    }

    /// Also returns the revision that has the change.
    pub(crate) async fn write(&self, write: Write) -> Result<(Written, u64), Problem> {
        self.call(move |writer| writer.write(&write)).await
    }

    /// Answers as [`write`](Self::write) would, short of the disk.
    pub(crate) async fn dry_run(&self, write: Write) -> Result<Written, Problem> {
        self.call(move |writer| writer.dry_run(&write)).await
    }

    pub(crate) async fn merge_version(&self, slice: Written, theirs: SliceVersion) {
        self.call(move |writer| writer.merge(&slice, &theirs)).await;
    }

    /// Changes nothing yet, and returns the labels that the file no longer has.
    pub(crate) async fn prepare_reload(&self, chassis: Chassis) -> Result<Vec<String>> {
        self.call(|writer| writer.prepare_reload(chassis)).await
    }

    /// Returns the revision.
    pub(crate) async fn commit_reload(&self) -> Result<u64> {
        self.call(Writer::commit_reload).await
    }
}
