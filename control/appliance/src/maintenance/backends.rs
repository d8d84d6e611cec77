//! Backends that an operator has taken out of every listener.
//!
//! They are in the state folder's `drained-backends`: a line `tenbin drained backends 1`, and then
//! a list in JSON after its SHA-256.

use std::{
    collections::BTreeSet,
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use axum::http::StatusCode;
use tenbin_api::{DrainedBackend, Problem};
use tenbin_server::{
    Caller, detached, files,
    journal::{line, parse_line},
    rfc3339_now, unblocked, unix_millis,
};
use tenbin_slice::{Invalid, require, why_not_a_host};
use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};
use tracing::{error, info};

use crate::tables::{Snapshot, Tables};

const FILE: &str = "drained-backends";
const HEADER: &[u8] = b"tenbin drained backends 1\n";
/// Every status lists them all.
const MOST: usize = 1024;
/// A host may be in tens of thousands of listeners, each of which needs a new table.
const PATIENCE: Duration = Duration::from_secs(100);

/// In order of address.
#[derive(Clone, Default)]
pub(crate) struct Drained(pub(crate) Arc<[DrainedBackend]>);

impl Drained {
    fn read(path: &Path) -> Result<Self> {
        let Some(bytes) = files::unless_missing(fs::read(path))? else {
            return Ok(Self::default());
        };
        Ok(Self(parse_line(bytes.strip_prefix(HEADER).context("it is of another format")?)?))
    }

    /// A file that can't be read is set aside, since it must not keep the chassis from starting.
    pub(crate) fn load(state: &Path) -> Self {
        let path = state.join(FILE);
        Self::read(&path).unwrap_or_else(|why| {
            let aside = path.with_extension(format!("damaged-{}", unix_millis()));
            let kept = if fs::rename(&path, &aside).is_ok() { aside } else { path };
            error!("no backend is drained, since {} can't be read: {why:#}", kept.display());
            Self::default()
        })
    }

    pub(crate) fn addresses(&self) -> Arc<BTreeSet<IpAddr>> {
        Arc::new(self.0.iter().map(|backend| backend.address).collect())
    }

    /// One that is drained again keeps its time and its caller.
    fn changed(
        &self,
        addresses: &BTreeSet<IpAddr>,
        drained: bool,
        caller: &Caller,
    ) -> Result<Self, Invalid> {
        let kept = self.0.iter().filter(|old| drained || !addresses.contains(&old.address));
        let new =
            |&address| DrainedBackend { address, since: rfc3339_now(), caller: caller.to_string() };
        let mut all =
            Vec::from_iter(kept.cloned().chain(addresses.iter().filter(|_| drained).map(new)));
        all.sort_by_key(|backend| backend.address);
        all.dedup_by_key(|backend| backend.address);
        require!(
            all.len() <= MOST,
            "backends",
            "{} would be drained, past the limit of {MOST}",
            all.len()
        );
        Ok(Self(all.into()))
    }
}

fn check(addresses: &BTreeSet<IpAddr>) -> Result<(), Invalid> {
    require!(!addresses.is_empty(), "backends", "is empty; leave it out to mean every label");
    require!(addresses.len() <= MOST, "backends", "has more than the limit of {MOST}");
    let wrong = addresses.iter().find_map(|&address| Some((address, why_not_a_host(address)?)));
    wrong.map_or(Ok(()), |(address, kind)| {
        Err(Invalid::new("backends", format_args!("{address} is {kind}")))
    })
}

#[derive(Clone)]
pub(crate) struct BackendDrains {
    tables: Tables,
    /// Held until the tables have been told, so that they hear of changes in the file's order.
    path: Arc<Mutex<PathBuf>>,
    current: watch::Sender<Drained>,
}

impl BackendDrains {
    /// The tables must have started with these.
    pub(crate) fn new(state: &Path, drained: Drained, tables: Tables) -> Self {
        Self {
            tables,
            path: Mutex::new(state.join(FILE)).into(),
            current: watch::Sender::new(drained),
        }
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Drained> {
        self.current.subscribe()
    }

    /// Returns once the change is on disk, and every worker forwards with it.
    pub(crate) async fn set(
        &self,
        addresses: &[IpAddr],
        drained: bool,
        caller: Caller,
    ) -> Result<(), Problem> {
        let addresses = BTreeSet::from_iter(addresses.iter().map(IpAddr::to_canonical));
        check(&addresses)?;
        // A caller who hangs up must not leave the disk and the tables apart.
        let version = detached(self.clone().store(addresses, drained, caller)).await?;
        let has_it =
            |now: &Arc<Snapshot>| now.settled.as_ref().is_some_and(|it| it.drains >= version);
        let is_settled =
            timeout(PATIENCE, self.tables.snapshot.clone().wait_for(has_it)).await.is_ok();
        is_settled.then_some(()).ok_or_else(|| {
            let detail = "the change is made, but the workers have yet to take all of it up";
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
        })
    }

    /// Returns the number that the tables give the change.
    async fn store(
        self,
        addresses: BTreeSet<IpAddr>,
        drained: bool,
        caller: Caller,
    ) -> Result<u64, Problem> {
        let path = self.path.lock().await;
        let new = self.current.borrow().changed(&addresses, drained, &caller)?;
        let (target, list) = (path.clone(), line(&new.0));
        unblocked(move || files::replace(&target, [HEADER, &list])).await.map_err(|error| {
            Problem::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                format_args!("cannot store the drain: {error}"),
            )
        })?;
        info!(backends = ?addresses, %caller, "{}", if drained { "draining" } else { "undraining" });
        self.current.send_replace(new.clone());
        Ok(self.tables.drain_backends(new.addresses()).await)
    }
}
