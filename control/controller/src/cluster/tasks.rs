//! A task for each entry of a map that changes.

use std::collections::BTreeMap;

use anyhow::{Error, Result};
use tokio::task::{AbortHandle, JoinSet};

pub(crate) struct Tasks<K, V> {
    running: BTreeMap<K, (V, AbortHandle)>,
    set: JoinSet<Result<()>>,
}

impl<K, V> Default for Tasks<K, V> {
    fn default() -> Self {
        Self { running: BTreeMap::new(), set: JoinSet::new() }
    }
}

impl<K: Ord + Clone, V: PartialEq + Clone> Tasks<K, V> {
    /// Ends the tasks of entries that are gone or have changed, and starts those that are missing.
    pub(crate) fn follow<F: Future<Output = Result<()>> + Send + 'static>(
        &mut self,
        wanted: &BTreeMap<K, V>,
        mut start: impl FnMut(&K, &V) -> F,
    ) {
        let over = self.running.extract_if(.., |key, (value, _)| wanted.get(key) != Some(value));
        over.for_each(|(_, (_, task))| task.abort());
        for (key, value) in wanted {
            if !self.running.contains_key(key) {
                self.running
                    .insert(key.clone(), (value.clone(), self.set.spawn(start(key, value))));
            }
        }
    }

    /// Returns only if one of them fails.
    pub(crate) async fn failure(&mut self) -> Error {
        loop {
            match self.set.join_next().await {
                None => std::future::pending().await,
                Some(Ok(Err(error))) => return error,
                Some(Err(error)) if error.is_panic() => return error.into(),
                Some(_) => {}
            }
        }
    }
}
