//! Publishes Events one at a time, behind the writes that matter.

use std::time::Duration;

use kube::{Client, runtime::events::Recorder};
use tokio::{sync::mpsc, time::timeout};
use tracing::debug;

use crate::reconcile::Notice;

/// More than this many are dropped.
const WAITING: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Events(mpsc::Sender<Box<Notice>>);

impl Events {
    pub(crate) fn start(client: Client, controller_name: &str) -> Self {
        let recorder = Recorder::new(client, controller_name.into());
        let (sender, mut waiting) = mpsc::channel::<Box<Notice>>(WAITING);
        tokio::spawn(async move {
            while let Some(notice) = waiting.recv().await {
                let outcome =
                    timeout(PATIENCE, recorder.publish(&notice.event, &notice.about)).await;
                debug!(?outcome, reason = notice.event.reason, "published an Event");
            }
        });
        Self(sender)
    }

    pub(super) fn publish(&self, notice: Box<Notice>) {
        let _ = self.0.try_send(notice);
    }
}
