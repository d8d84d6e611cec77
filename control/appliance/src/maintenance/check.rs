//! The check before a drain: that a peer will serve each label, and isn't being drained itself.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use tenbin_api::Problem;
use tenbin_server::poll_for;

use crate::sync::{FlowSync, Spare};

const POLL: Duration = Duration::from_millis(10);
/// A push on its way to the spare, or a bulk copy that is nearly done, is no reason to refuse.
const SPARE_PATIENCE: Duration = Duration::from_secs(2);
/// Longer than a hand-over, and so than another chassis's check.
const PATIENCE: Duration = Duration::from_secs(12);

/// While it lasts, beats tell the peers of the drain.
pub(super) struct PendingDrain<'a>(&'a FlowSync);

impl Drop for PendingDrain<'_> {
    fn drop(&mut self) {
        self.0.moves().set_pending_drains(BTreeSet::new());
    }
}

fn refusal(why: &str) -> Problem {
    Problem::new(StatusCode::CONFLICT, format_args!("{why}. `force` (--force) drains it anyway"))
}

async fn await_spares(
    sync: &FlowSync,
    labels: &BTreeSet<String>,
    is_pending: bool,
) -> Result<(), Problem> {
    let start = Instant::now();
    let verdict = poll_for(POLL, PATIENCE, || {
        for label in sync.own_labels().iter().filter(|label| labels.contains(&label.name)) {
            let unready =
                |why| refusal(&format!("the spare of label {:?} is not ready: {why}", label.name));
            match sync.spare_of(label) {
                Spare::Ready(_) => {}
                Spare::Contended { name, gives_way: false } if is_pending => {
                    return Some(Err(unready(format!("{name} is being drained"))));
                }
                Spare::Contended { .. } => return None,
                Spare::NotReady(why) => {
                    return (start.elapsed() > SPARE_PATIENCE).then(|| Err(unready(why)));
                }
            }
        }
        Some(Ok(()))
    });
    verdict.await.unwrap_or_else(|| Err(refusal("another holder is being drained")))
}

/// A peer grants an ask only after it has read the beats before it. So of two chassis that are
/// drained at once, at least one sees the other's drain pending in the second check.
pub(super) async fn check(
    sync: &FlowSync,
    serving: BTreeSet<String>,
) -> Result<PendingDrain<'_>, Problem> {
    let moves = sync.moves();
    await_spares(sync, &serving, false).await?;

    let pending = PendingDrain(sync);
    moves.set_pending_drains(serving.clone());
    let ask = moves.ask();
    let is_granted = || {
        moves.extend(&serving);
        serving.iter().all(|label| moves.is_granted(&ask, label)).then_some(())
    };
    poll_for(POLL, PATIENCE, is_granted).await;
    await_spares(sync, &serving, true).await.map(|()| pending)
}
