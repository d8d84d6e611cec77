//! Renews each session once, however many of its requests come together: an issuer may take a
//! refresh token only once, and end the session when it sees one twice.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use tokio::{
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};

use crate::{fingerprint, policy::Policy, session::Session};

/// A request waits so long, and then goes on with the session that it has.
const PATIENCE: Duration = Duration::from_secs(2);
/// A renewal is kept for requests that still have the old cookie: so long, and then so much longer
/// if the site has room.
const MEMORY: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(105)];
/// After the issuer has failed, no request waits for it for so long.
const PAUSE: Duration = Duration::from_secs(5);
/// That a site keeps.
pub(crate) const MOST: usize = 8192;
const MOST_OF_A_CLIENT: usize = MOST / 2;

#[derive(Clone)]
pub(crate) enum Renewal {
    Renewed(Session),
    Ended,
    /// The issuer has not said.
    Open,
}

pub(crate) struct Renewals {
    recent: Mutex<Recent>,
    /// The site's.
    room: Arc<Semaphore>,
}

#[derive(Default)]
struct Recent {
    all: HashMap<[u8; 32], watch::Receiver<Option<Renewal>>>,
    failed_at: Option<Instant>,
}

impl Renewals {
    pub(crate) fn new(room: Arc<Semaphore>) -> Self {
        Self { recent: Mutex::default(), room }
    }

    fn lock(&self) -> MutexGuard<'_, Recent> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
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
        if let Some(outcome) = recent.all.get(&key) {
            return Some(outcome.clone());
        }
        if recent.failed_at.is_some_and(|at| at.elapsed() < PAUSE)
            || recent.all.len() >= MOST_OF_A_CLIENT
        {
            return None;
        }
        let place = policy.client.renewals.room.clone().try_acquire_owned().ok()?;
        let (sender, outcome) = watch::channel(None);
        recent.all.insert(key, outcome.clone());
        let (client, shared, session) =
            (policy.client.clone(), policy.shared.clone(), session.clone());
        // A task, so that the new token is not lost with a client that hangs up.
        tokio::spawn(async move {
            match Box::pin(client.renew(session, &shared.groups)).await {
                Ok(session) => {
                    sender.send_replace(Some(session.map_or(Renewal::Ended, Renewal::Renewed)));
                    sleep(MEMORY[0]).await;
                    if place.semaphore().available_permits() > MOST - MOST_OF_A_CLIENT / 2 {
                        sleep(MEMORY[1]).await;
                    }
                }
                Err(_) => client.renewals.lock().failed_at = Some(Instant::now()),
            }
            client.renewals.lock().all.remove(&key);
        });
        Some(outcome)
    }
}
