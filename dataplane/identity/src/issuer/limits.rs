//! How many calls go to an issuer at once.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

/// For one call, with its wait for a turn.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct CallLimits {
    site: Arc<Semaphore>,
    /// So that one slow issuer leaves room for the site's others.
    issuer: Semaphore,
    /// Anyone can cause these, so they leave room for renewals and keys.
    sign_ins: Semaphore,
}

impl CallLimits {
    pub(crate) const OF_A_SITE: usize = 32;

    pub(crate) fn new(site: Arc<Semaphore>) -> Self {
        let [issuer, sign_ins] = [2, 4].map(|part| Semaphore::new(Self::OF_A_SITE / part));
        Self { site, issuer, sign_ins }
    }

    pub(crate) async fn begin_sign_in(&self) -> Option<SemaphorePermit<'_>> {
        timeout(PATIENCE, self.sign_ins.acquire()).await.ok()?.ok()
    }

    pub(super) async fn begin_call(&self) -> [Option<SemaphorePermit<'_>>; 2] {
        [self.issuer.acquire().await.ok(), self.site.acquire().await.ok()]
    }
}
