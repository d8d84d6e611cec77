//! Bounds what goes on at once, so that one tenant's many names hold up no other's.

use std::{collections::HashMap, sync::Arc};

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

pub(crate) struct FairLimit {
    all: Arc<Semaphore>,
    by_tenant: Mutex<HashMap<String, Arc<Semaphore>>>,
    for_each: usize,
}

impl FairLimit {
    pub(crate) fn new(in_all: usize, for_each: usize) -> Self {
        Self { all: Semaphore::new(in_all).into(), by_tenant: Mutex::default(), for_each }
    }

    /// A tenant waits for its own first, and so holds few of all. It lasts until it is dropped.
    pub(crate) async fn take(&self, tenant: &str) -> [Option<OwnedSemaphorePermit>; 2] {
        let new = || Semaphore::new(self.for_each).into();
        let own = self.by_tenant.lock().await.entry(tenant.into()).or_insert_with(new).clone();
        [own.acquire_owned().await.ok(), self.all.clone().acquire_owned().await.ok()]
    }
}
