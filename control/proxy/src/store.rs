//! The one writer of the sites. A push is on disk before any request sees it.

use std::{
    cell::OnceCell,
    collections::HashSet,
    fs::File,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result};
use axum::http::StatusCode;
use tenbin_api::{Problem, proxy::Written};
use tenbin_http::{Proxy, Sites};
use tenbin_server::{
    api::{check_digest, check_pushes, check_stamp},
    files,
    journal::{self, Format},
};
use tenbin_site::Patch;
use tokio::sync::watch;
use tracing::{error, info, warn};

use crate::acme;

const FOLDER: &str = "sites";
const NAME: &str = "pushed";
const WHAT: &str = "this proxy";

struct Stored;

impl Format for Stored {
    const KIND: &str = "sites";
    const HAS_KEYS: bool = true;
    /// Only the last version is prepared, which is the slow part.
    type Document = tenbin_site::Sites;
    type Whole = tenbin_site::Sites;
    type Patch = Patch;

    fn open(_: &str, whole: Self::Whole) -> Result<Self::Document> {
        Ok(whole.validate().map(|()| whole)?)
    }

    fn patched(old: &Self::Document, patch: &Patch) -> Result<Self::Document> {
        patch.validate()?;
        let named: HashSet<_> =
            patch.upsert.iter().map(|site| &site.name).chain(&patch.remove).collect();
        let sites =
            old.sites.iter().filter(|site| !named.contains(&site.name)).chain(&patch.upsert);
        let (owner, generation) = (patch.owner.clone(), patch.generation);
        Ok(Self::Document { owner, generation, sites: sites.cloned().collect(), ..*old })
    }
}

pub(crate) enum Change {
    Replace(tenbin_site::Sites),
    Patch(Patch),
}

impl Change {
    fn make(&self, sites: &Sites) -> Result<Sites, tenbin_site::Invalid> {
        match self {
            Self::Replace(whole) => whole.validate().and_then(|()| sites.replaced(whole)),
            Self::Patch(patch) => patch.validate().and_then(|()| sites.patched(patch)),
        }
    }
}

pub(crate) struct Push {
    pub(crate) change: Change,
    pub(crate) if_match: Option<Vec<String>>,
    pub(crate) if_pushes: Option<u64>,
    pub(crate) takeover: bool,
    pub(crate) dry_run: bool,
}

pub(crate) struct Store {
    proxy: Arc<Proxy>,
    journal: journal::Store<Stored>,
    /// The ACME client looks at the sites whenever this is touched.
    pub(crate) acme: watch::Sender<Option<acme::Source>>,
    /// How many have been taken.
    pub(crate) pushes: watch::Sender<u64>,
    _lock: File,
}

pub(crate) fn written(sites: &Sites) -> Written {
    Written { digest: sites.digest, owner: sites.owner.clone(), generation: sites.generation }
}

impl Store {
    pub(crate) fn open(proxy: Arc<Proxy>, state_dir: &Path) -> Result<Self> {
        let lock = files::lock_folder(state_dir, FOLDER, "tenbin-proxy");
        let _lock = lock.with_context(|| format!("state_dir: {}", state_dir.display()))?;
        Ok(Self {
            proxy,
            acme: watch::Sender::default(),
            pushes: watch::Sender::default(),
            journal: journal::Store::new(state_dir.join(FOLDER)),
            _lock,
        })
    }

    /// A push that panicked has published nothing, and the journal copes with one cut short.
    pub(crate) fn lock(store: &Mutex<Self>) -> MutexGuard<'_, Self> {
        store.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Serves what was last pushed. Without that, the proxy fails its health check until a push.
    pub(crate) fn restore(&mut self) {
        let none = self.proxy.sites();
        let prepare = |stored| none.replaced(&stored);
        match self.journal.load(NAME).and_then(|stored| Ok(stored.map(prepare).transpose()?)) {
            Ok(sites) => sites.into_iter().for_each(|sites| self.publish(sites)),
            Err(error) => error!("{error:#}"),
        }
    }

    /// It blocks.
    pub(crate) fn push(
        &mut self,
        Push { change, if_match, if_pushes, takeover, dry_run }: Push,
    ) -> Result<Written, Problem> {
        let (current, whole) = (self.proxy.sites(), OnceCell::new());
        let (stamp, patch) = match &change {
            Change::Replace(whole) => ((&whole.owner, whole.generation), None),
            Change::Patch(patch) => ((&patch.owner, patch.generation), Some(patch)),
        };
        if !takeover {
            check_stamp(WHAT, (&current.owner, current.generation), stamp)?;
        }
        check_digest(WHAT, current.digest, if_match.as_deref())?;
        check_pushes(WHAT, *self.pushes.borrow(), if_pushes)?;
        let new = change.make(&current)?;
        if dry_run {
            return Ok(written(&new));
        }
        self.journal.save(NAME, || whole.get_or_init(|| new.document()), patch).map_err(
            |error| {
                Problem::new(
                    StatusCode::INSUFFICIENT_STORAGE,
                    format_args!("cannot store the sites: {error}"),
                )
            },
        )?;
        let written = written(&new);
        self.publish(new);
        self.pushes.send_modify(|count| *count += 1);
        Ok(written)
    }

    /// Logs the faults that are new.
    pub(crate) fn publish(&self, new: Sites) {
        let old = self.proxy.sites();
        let changed = new
            .faulty()
            .filter(|site| old.get(site.name()).is_none_or(|was| was.digest != site.digest));
        for fault in changed.flat_map(|site| &site.router.faults) {
            warn!("{fault}");
        }
        info!(sites = new.iter().len(), generation = new.generation, digest = %new.digest, "serving");
        self.proxy.publish(new.into());
        self.acme.send_modify(|_| {});
    }
}
