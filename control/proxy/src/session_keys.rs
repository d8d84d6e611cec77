//! The keys that the proxy keeps for the sessions of sites that bring none.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use tenbin_http::Managed;
use tenbin_server::{Supervisor, every, files, unblocked};
use tenbin_site::{KeyRing, unix_seconds};
use tracing::error;

const CHECK: Duration = Duration::from_secs(3600);

/// The keys are in service when it returns.
pub(crate) fn start(
    supervisor: &Supervisor,
    managed: Arc<Managed>,
    state_dir: &Path,
) -> Result<()> {
    let path = state_dir.join("session-keys");
    let bytes = files::unless_missing(fs::read(&path))
        .with_context(|| format!("cannot read {}", path.display()))?;
    let stored = match bytes {
        Some(bytes) => KeyRing::parse(&String::from_utf8_lossy(&bytes)),
        None => Ok(KeyRing::default()),
    };
    match stored {
        Ok(ring) => managed.session_keys.store(ring.into()),
        // The other sites are served all the same.
        Err(why) => {
            error!(
                "{}: {why}, so nobody can sign in; for new keys, remove it and restart",
                path.display()
            );
            return Ok(());
        }
    }
    rotate(&managed, &path);
    supervisor.spawn("the session keys", keep(managed, path));
    Ok(())
}

async fn keep(managed: Arc<Managed>, path: PathBuf) -> Result<()> {
    let mut check = every(CHECK);
    loop {
        check.tick().await;
        let (managed, path) = (managed.clone(), path.clone());
        unblocked(move || rotate(&managed, &path)).await;
    }
}

/// A key is on disk before it is used.
fn rotate(managed: &Managed, path: &Path) {
    let mut ring = KeyRing::clone(&managed.session_keys.load());
    if ring.rotate(unix_seconds(), rand::random()) {
        match files::replace_private(path, [ring.to_text().as_bytes()]) {
            Ok(()) => managed.session_keys.store(ring.into()),
            Err(cause) => error!("cannot write {}: {cause}", path.display()),
        }
    }
}
