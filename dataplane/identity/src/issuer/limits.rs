//! How many calls go to an issuer at once.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    time::timeout,
};

/// For one call, with its wait for a turn.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// It lasts until it is dropped.
pub(super) type Turn = [Option<OwnedSemaphorePermit>; 2];

pub(crate) struct CallLimits {
    site: Arc<Semaphore>,
    /// So that one slow issuer leaves room for the site's others.
    issuer: Arc<Semaphore>,
    /// Anyone can cause these, so they leave room for renewals and keys.
    sign_ins: Semaphore,
}

impl CallLimits {
    pub(crate) const OF_A_SITE: usize = 32;

    pub(crate) fn new(site: Arc<Semaphore>) -> Self {
        let [issuer, sign_ins] = [2, 4].map(|part| Semaphore::new(Self::OF_A_SITE / part));
        Self { site, issuer: issuer.into(), sign_ins }
    }

    pub(crate) async fn begin_sign_in(&self) -> Option<SemaphorePermit<'_>> {
        timeout(PATIENCE, self.sign_ins.acquire()).await.ok()?.ok()
    }

    pub(super) async fn begin_call(&self) -> Turn {
        let own = self.issuer.clone().acquire_owned().await;
        [own.ok(), self.site.clone().acquire_owned().await.ok()]
    }
}
