//! Renews each session once, however many of its requests come together: an issuer may take a
//! refresh token only once, and end the session when it sees one twice.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use tokio::{sync::watch, time::timeout};

use crate::{fingerprint, policy::Policy, session::Session};

/// A request waits so long, and then goes on with the session that it has.
const PATIENCE: Duration = Duration::from_secs(2);
/// For requests that still have the old cookie.
const MEMORY: Duration = Duration::from_secs(120);
/// After the issuer has failed, no request waits for it for so long.
const PAUSE: Duration = Duration::from_secs(5);
const MOST: usize = 4096;

#[derive(Clone)]
pub(crate) enum Renewal {
    Renewed(Session),
    Ended,
    /// The issuer has not said.
    Open,
}

#[derive(Default)]
pub(crate) struct Renewals(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    all: HashMap<[u8; 32], (Instant, watch::Receiver<Option<Renewal>>)>,
    swept_at: Option<Instant>,
    failed_at: Option<Instant>,
}

impl Recent {
    fn has_room(&mut self) -> bool {
        if self.swept_at.is_none_or(|at| at.elapsed() > PAUSE) {
            // When full, only those that are under way or just done are worth their room.
            let memory = if self.all.len() < MOST { MEMORY } else { 3 * PAUSE };
            self.all.retain(|_, (began, _)| began.elapsed() < memory);
            self.swept_at = Some(Instant::now());
        }
        self.all.len() < MOST
    }
}

impl Renewals {
    fn lock(&self) -> MutexGuard<'_, Recent> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn renew(policy: &Policy, session: &Session) -> Renewal {
        let Some(mut outcome) = Self::join_or_begin(policy, session) else { return Renewal::Open };
        let outcome = timeout(PATIENCE, outcome.wait_for(Option::is_some)).await;
        outcome.ok().and_then(|outcome| outcome.ok()?.clone()).unwrap_or(Renewal::Open)
    }

    fn join_or_begin(
        policy: &Policy,
        session: &Session,
    ) -> Option<watch::Receiver<Option<Renewal>>> {
        let key =
            fingerprint((&session.refresh_token, session.confirmed_at, session.tokens_expire_at));
        let mut recent = policy.client.renewals.lock();
        if let Some((_, outcome)) =
            recent.all.get(&key).filter(|(began, _)| began.elapsed() < MEMORY)
        {
            return Some(outcome.clone());
        }
        if recent.failed_at.is_some_and(|at| at.elapsed() < PAUSE) || !recent.has_room() {
            return None;
        }
        let (sender, outcome) = watch::channel(None);
        recent.all.insert(key, (Instant::now(), outcome.clone()));
        let (client, shared, session) =
            (policy.client.clone(), policy.shared.clone(), session.clone());
        // A task, so that the new token is not lost with a client that hangs up.
        tokio::spawn(async move {
            let renewal = match client.renew(session, &shared.groups).await {
                Ok(session) => session.map_or(Renewal::Ended, Renewal::Renewed),
                Err(_) => {
                    let mut recent = client.renewals.lock();
                    recent.all.remove(&key);
                    recent.failed_at = Some(Instant::now());
                    Renewal::Open
                }
            };
            sender.send_replace(Some(renewal));
        });
        Some(outcome)
    }
}
