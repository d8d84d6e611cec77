//! The one thread that changes labels. Each change is checked, then on disk, then in the tables.

use std::{io::ErrorKind, sync::Arc};

use anyhow::{Context, Result};
use axum::http::StatusCode;
use tenbin_api::{Problem, SliceVersion, Written};
use tenbin_forward::{Builder, Plan, TooLarge};
use tenbin_slice::Changes;
use tokio::sync::watch;
use tracing::info;

use super::{
    held::{Held, Snapshot},
    load::load,
    store::Store,
    version::{merged, supersedes, writer_name},
    write::{Origin, Write},
};
use crate::config::Chassis;

pub(crate) struct Proposal {
    pub(crate) labels: Arc<Snapshot>,
    /// By label.
    pub(crate) changes: Vec<(String, Changes)>,
    /// Otherwise one label's instances are all that differs.
    pub(crate) is_reload: bool,
}

/// What the labels ask of whoever makes tables of them. A plan is installed or abandoned before
/// the next is made.
pub(crate) trait Installer: Send {
    /// Whether there would be a plan. It leaves nothing to abandon.
    fn check(&self, proposal: &Arc<Proposal>) -> Result<(), TooLarge>;
    /// Blocks until the plan has its Maglev tables.
    fn plan(&self, proposal: &Arc<Proposal>) -> Result<Plan, TooLarge>;
    fn abandon(&self, proposal: &Proposal);
    /// With no plan if forwarding stays the same.
    fn install(&self, proposal: Arc<Proposal>, plan: Option<Plan>);
}

pub(super) struct Writer {
    pub(super) store: Store,
    pub(super) installer: Box<dyn Installer>,
    pub(super) snapshot: watch::Sender<Arc<Snapshot>>,
    /// A reload that has been checked, and waits for traffic to leave. Writes must fit it too.
    pub(super) pending: Option<Snapshot>,
    /// This process's name in versions.
    pub(super) name: String,
}

impl Writer {
    fn current(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    /// Returns the revision. A beat must never describe older labels than the workers have, so the
    /// snapshot goes first.
    fn publish(&mut self, proposal: Arc<Proposal>, plan: Option<Plan>) -> u64 {
        let revision = proposal.labels.revision;
        self.snapshot.send_replace(proposal.labels.clone());
        self.installer.install(proposal, plan);
        revision
    }

    /// The pending reload's labels with this one, if it is still to be pushed to afterwards.
    fn pending_with(&self, held: &Held) -> Option<Snapshot> {
        let pending = self.pending.as_ref()?;
        let settings = &pending.get(held.name()).filter(|l| l.settings.slice.is_none())?.settings;
        Some(pending.with(&Held { settings: settings.clone(), ..held.clone() }.into()))
    }

    fn commit(&mut self, held: &Held, proposal: Arc<Proposal>, plan: Option<Plan>) -> u64 {
        self.pending = self.pending_with(held).or(self.pending.take());
        let revision = self.publish(proposal, plan);
        // Its digest is worked out while the workers take the tables up.
        self.store.save_version(held);
        revision
    }

    /// For a write that makes `new` of its label, if that also fits a pending reload.
    fn propose(
        &self,
        write: &Write,
        new: &Arc<Held>,
        changes: Changes,
    ) -> Result<Arc<Proposal>, Problem> {
        if let Some(pending) = self.pending_with(new) {
            write.change.check_scope(&pending.chassis, pending.require(&write.label)?)?;
            Builder::check(&pending.for_tables()).map_err(|error| write.change.too_large(error))?;
        }
        let (labels, changes) =
            (self.current().with(new).into(), vec![(write.label.clone(), changes)]);
        Ok(Proposal { labels, changes, is_reload: false }.into())
    }

    pub(super) fn dry_run(&self, write: &Write) -> Result<Written, Problem> {
        let (new, changes) = write.applied_to(&self.current())?;
        let new = Arc::new(new);
        let proposal = self.propose(write, &new, changes)?;
        self.installer.check(&proposal).map_err(|error| write.change.too_large(error))?;
        Ok(new.summary())
    }

    pub(super) fn write(&mut self, write: &Write) -> Result<(Written, u64), Problem> {
        let current = self.current();
        let (old, chassis) = (current.require(&write.label)?, &current.chassis);
        let (mut new, changes) = write.applied_to(&current)?;
        write.stamp(old, &mut new, chassis, &self.name);
        if old
            .version
            .as_ref()
            .zip(new.version.as_ref())
            .is_some_and(|(old, new)| old != new && !supersedes(new, old))
        {
            // A peer's slice has won over writes of ours, whose times must not be used again.
            self.name = writer_name();
        }
        if old.lacking.is_none() && old.edition.is_equivalent_to(&new.edition) {
            return Ok((
                old.summary(),
                self.restamp(Held { version: new.version, pushes: new.pushes, ..Held::clone(old) }),
            ));
        }

        let (new, patch) = (Arc::new(new), write.change.as_patch());
        let proposal = self.propose(write, &new, changes)?;
        let plan = self.installer.plan(&proposal).map_err(|error| write.change.too_large(error))?;
        self.store.history.record([old, &new], &proposal.changes[0].1, &write.caller);
        // A label with no slice is not what its file holds, whatever a refused reload has read.
        self.store.save(&new, patch.filter(|_| old.lacking.is_none())).map_err(|error| {
            self.installer.abandon(&proposal);
            self.store.history.retract();
            let status = match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                    StatusCode::INSUFFICIENT_STORAGE
                }
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            Problem::new(
                status,
                format_args!("cannot store the slice, so the old one stays: {error}"),
            )
        })?;
        let (revision, written) = (self.commit(&new, proposal, Some(plan)), new.summary());
        let Written { label, digest, owner, generation, .. } = &written;
        let what = if matches!(write.origin, Origin::Push { .. }) {
            "pushed"
        } else {
            "copied from a peer"
        };
        info!(label, digest, ?owner, generation, caller = %write.caller, "{what}");
        Ok((written, revision))
    }

    /// For a label whose slice stays the same.
    fn restamp(&mut self, held: Held) -> u64 {
        let held = Arc::new(held);
        let labels = self.current().with(&held).into();
        self.commit(&held, Proposal { labels, changes: vec![], is_reload: false }.into(), None)
    }

    /// A peer has this same slice, so whatever its version supersedes, ours does.
    pub(super) fn merge(&mut self, slice: &Written, theirs: &SliceVersion) {
        let current = self.current();
        let Some(held) = current.get(&slice.label).filter(|held| held.summary() == *slice) else {
            return;
        };
        let version = held.version.as_ref().map(|ours| merged(ours, theirs));
        if version != held.version {
            self.restamp(Held { version, ..Held::clone(held) });
        }
    }

    /// All of a reload that can be refused. Returns the labels that it removes.
    pub(super) fn prepare_reload(&mut self, chassis: Chassis) -> Result<Vec<String>> {
        let current = self.current();
        let held = load(&chassis, &current.held, &mut self.store)?;
        let pending = self.pending.insert(Snapshot { revision: 0, chassis: chassis.into(), held });
        Ok(current.names().filter(|name| pending.get(name).is_none()).collect())
    }

    /// Fails only while a stuck worker keeps the slots of old backends.
    pub(super) fn commit_reload(&mut self) -> Result<u64> {
        let (current, pending) =
            (self.current(), self.pending.take().context("no reload is pending")?);
        let labels = Arc::new(Snapshot { revision: current.revision + 1, ..pending });
        let changes = labels.changes_since(&current.held);
        let proposal = Arc::new(Proposal { labels: labels.clone(), changes, is_reload: true });
        let plan = self.installer.plan(&proposal)?;
        for held in labels.held.iter().filter(|held| held.settings.slice.is_some()) {
            self.store.forget(held.name());
        }
        note_loaded(&labels, &mut self.store);
        Ok(self.publish(proposal, Some(plan)))
    }
}

/// In the log and the histories.
pub(super) fn note_loaded(labels: &Snapshot, store: &mut Store) {
    for held in labels.held.iter().filter(|held| held.lacking.is_none()) {
        let (slice, digest) = (held.edition.slice(), held.edition.digest());
        info!(label = slice.label, instances = slice.instances.len(), %digest, "loaded");
        let file = held.settings.slice.as_ref().map(|path| format!("the file {path:?}"));
        store.history.follow(held, file.as_deref().unwrap_or("found in the state folder"));
    }
}
