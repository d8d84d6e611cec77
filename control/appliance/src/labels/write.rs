//! A write to one label's slice: checked, then on disk, then in every worker.

use std::{io::ErrorKind, sync::Arc};

use axum::http::StatusCode;
use tenbin_api::{Problem, Written};
use tenbin_slice::{Edition, Invalid, Patch, Slice};
use tracing::info;

use super::{Held, backends_only_in, in_scope};
use crate::{config::Chassis, daemon::Daemon, tasks::unblocked};

pub(crate) enum Change {
    Replace(Slice),
    Patch(Patch),
}

pub(crate) struct Write {
    pub(crate) label: String,
    pub(crate) change: Change,
    /// The slice must have one of these digests.
    pub(crate) if_match: Option<Vec<String>>,
    pub(crate) takeover: bool,
    /// A push vouches for the slice; a copy from a peer waits for that peer to.
    pub(crate) is_push: bool,
}

pub(crate) fn not_held(label: &str) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, format_args!("this chassis does not hold label {label:?}"))
}

impl Write {
    fn check_authority(&self, held: &Held) -> Result<(), Problem> {
        let conflict = |detail| Err(Problem::new(StatusCode::CONFLICT, detail));
        let (owner, generation) = match &self.change {
            Change::Replace(slice) => (&slice.owner, slice.generation),
            Change::Patch(patch) => (&patch.owner, patch.generation),
        };
        let (label, current) = (&self.label, held.edition.slice());
        if let Some(path) = &held.settings.slice {
            return conflict(format!("the file {} owns label {label:?}", path.display()));
        }
        if let Some(holder) =
            current.owner.as_ref().filter(|_| !self.takeover && *owner != current.owner)
        {
            return conflict(format!("{holder:?} owns label {label:?}; takeover overrides that"));
        }
        if generation < current.generation && !self.takeover {
            return conflict(format!(
                "generation {generation} is lower than label {label:?}'s {}; takeover overrides that",
                current.generation
            ));
        }
        let digest = held.edition.digest().to_string();
        if self.if_match.as_ref().is_some_and(|digests| !digests.contains(&digest)) {
            let detail = format_args!("the digest of label {label:?} is now {digest}");
            return Err(Problem::new(StatusCode::PRECONDITION_FAILED, detail));
        }
        Ok(())
    }
}

impl Change {
    /// Also returns the change itself, if it is a patch.
    fn make(self, chassis: &Chassis, held: &Held) -> Result<(Edition, Option<Patch>), Invalid> {
        match self {
            Self::Replace(slice) => {
                slice.validate()?;
                in_scope(chassis, &held.settings, |scope| scope.check(&slice))?;
                Ok((held.edition.replaced(slice)?, None))
            }
            Self::Patch(patch) => {
                let edition = held.edition.patched(&patch)?;
                in_scope(chassis, &held.settings, |s| s.check_instances("upsert", &patch.upsert))?;
                Ok((edition, Some(patch)))
            }
        }
    }
}

fn summary(edition: &Edition) -> Written {
    let Slice { label, owner, generation, .. } = &**edition.slice();
    let digest = edition.digest().to_string();
    Written { label: label.clone(), digest, owner: owner.clone(), generation: *generation }
}

impl Daemon {
    pub(crate) async fn write(self: Arc<Self>, write: Write) -> Result<Written, Problem> {
        // A caller who hangs up must not leave the disk and the workers apart.
        let task = tokio::spawn(async move {
            let written = self.commit(write).await?;
            self.settle().await?;
            Ok(written)
        });
        task.await.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
    }

    async fn commit(&self, write: Write) -> Result<Written, Problem> {
        let mut store = self.store.clone().lock_owned().await;
        let (chassis, old) = self.appliance().await.configuration();
        let index = old.iter().position(|held| held.name() == write.label);
        let index = index.ok_or_else(|| not_held(&write.label))?;
        write.check_authority(&old[index])?;
        // A blind patch says nothing about the rest of the slice, unless nobody can have more.
        let is_whole = matches!(write.change, Change::Replace(_))
            || write.if_match.is_some()
            || self.appliance().await.announcer.is_vouched(&write.label)
            || (old[index].lacking.as_deref() == Some(super::NEVER_PUSHED)
                && chassis.sync.is_none());
        let vouches = write.is_push && is_whole;

        let (held, Write { label, change, is_push, .. }) = (old[index].clone(), write);
        let (edition, patch, written) = unblocked(move || {
            let (edition, patch) = change.make(&chassis, &held)?;
            let written = summary(&edition);
            Ok::<_, Invalid>((edition, patch, written))
        })
        .await?;
        if old[index].lacking.is_none() && written == summary(&old[index].edition) {
            self.appliance().await.announcer.vouch(&label, vouches);
            return Ok(written);
        }

        let mut new = old.to_vec();
        (new[index].edition, new[index].lacking) = (edition.clone(), None);
        let gained = backends_only_in(&new, &old);
        let mut appliance = self.appliance().await;
        let field = if patch.is_some() { "upsert" } else { "instances" };
        let mut plan = appliance.plan(&new).map_err(|error| Invalid::new(field, error))?;
        appliance.kernel.add_backends(&gained).await;
        drop(appliance);

        let (saved, _store) = unblocked(move || {
            plan.fill_tables();
            (store.save(&edition, patch.as_ref()).map(|()| plan), store)
        })
        .await;
        let mut appliance = self.appliance().await;
        let plan = saved.map_err(|error| {
            appliance.kernel.remove_backends(&gained);
            let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
            let status = if is_full {
                StatusCode::INSUFFICIENT_STORAGE
            } else {
                StatusCode::INTERNAL_SERVER_ERROR
            };
            Problem::new(
                status,
                format_args!("cannot store the slice, so the old one stays: {error}"),
            )
        })?;
        appliance.install(new, plan);
        appliance.announcer.vouch(&label, vouches);
        let Written { digest, owner, generation, .. } = &written;
        info!(
            label,
            digest,
            ?owner,
            generation,
            "{}",
            if is_push { "pushed" } else { "copied from a peer" }
        );
        Ok(written)
    }
}
