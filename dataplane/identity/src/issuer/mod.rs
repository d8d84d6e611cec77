//! One site's knowledge of one issuer. All workers share it, and one fetch runs at a time.

mod fetch;
mod limits;
mod metadata;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use tokio::sync::{Mutex, OwnedMutexGuard};

pub(crate) use self::{
    fetch::{Fetcher, Reply, Trouble},
    limits::CallLimits,
    metadata::Metadata,
};
use crate::{
    Refusal,
    token::{Claims, KeySet, Token},
};

/// After this it is fetched again, in the background.
const FRESH: Duration = Duration::from_secs(600);
/// While the issuer is down, it is used for this long.
const USABLE: Duration = Duration::from_secs(86_400);
/// The fetches that strangers can cause: so many at once, and then one for each `PACE`.
const BURST: u32 = 4;
const PACE: Duration = Duration::from_secs(5);

pub(crate) struct Known {
    pub(crate) metadata: Arc<Metadata>,
    keys: KeySet,
    /// When the metadata was fetched.
    since: Instant,
}

#[derive(Default)]
struct Fetches {
    /// When the whole burst will be there again.
    rested_at: Option<Instant>,
    /// The last fetch did for all who came before this.
    covers: Option<Instant>,
}

impl Fetches {
    fn take_turn(&mut self, now: Instant) -> bool {
        let rested_at = self.rested_at.map_or(now, |at| at.max(now)) + PACE;
        let has_turn = rested_at <= now + BURST * PACE;
        self.rested_at = if has_turn { Some(rested_at) } else { self.rested_at };
        has_turn
    }
}

/// Who has handed a token in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sender {
    Issuer,
    Stranger,
}

pub(crate) struct Issuer {
    site: String,
    pub(crate) name: String,
    pub(crate) fetcher: Fetcher,
    known: ArcSwapOption<Known>,
    fetches: Arc<Mutex<Fetches>>,
    /// Of the last request to it.
    pub(crate) trouble: ArcSwapOption<Trouble>,
}

impl Issuer {
    pub(crate) fn new(site: &str, name: &str, fetcher: Fetcher) -> Self {
        let (known, fetches, trouble) = Default::default();
        Self { site: site.into(), name: name.into(), fetcher, known, fetches, trouble }
    }

    /// Keeps the outcome of a request for the status, and logs trouble that is news.
    pub(crate) fn note<T>(&self, outcome: Result<T, Trouble>) -> Result<T, Refusal> {
        let old = self.trouble.swap(outcome.as_ref().err().cloned().map(Arc::new));
        outcome.map_err(|trouble| {
            if old.is_none_or(|old| old.0 != trouble.0) {
                tracing::warn!(site = self.site, why = ?trouble.1, "sign-in fails");
            }
            trouble.0
        })
    }

    fn usable(&self) -> Option<Arc<Known>> {
        self.known.load_full().filter(|known| known.since.elapsed() < USABLE)
    }

    pub(crate) async fn known(self: &Arc<Self>) -> Result<Arc<Known>, Refusal> {
        match self.usable() {
            Some(known) if known.since.elapsed() < FRESH => return Ok(known),
            Some(_) => {
                if let Ok(mut fetches) = self.fetches.clone().try_lock_owned()
                    && fetches.take_turn(Instant::now())
                {
                    tokio::spawn(self.clone().fetch(fetches));
                }
            }
            None => self.refresh(Sender::Stranger, || self.usable().is_some()).await,
        }
        let why = || self.trouble.load().as_ref().map_or(Refusal::UNREACHABLE, |it| it.0);
        self.usable().ok_or_else(why)
    }

    /// `is_needless` is asked once the fetch before it has ended.
    async fn refresh(self: &Arc<Self>, sender: Sender, is_needless: impl FnOnce() -> bool) {
        let came = Instant::now();
        let mut fetches = self.fetches.clone().lock_owned().await;
        let is_due = fetches.covers.is_none_or(|covers| covers < came) && !is_needless();
        if is_due && (sender == Sender::Issuer || fetches.take_turn(Instant::now())) {
            // A task, so that a client can't use up the turns by hanging up.
            let _ = tokio::spawn(self.clone().fetch(fetches)).await;
        }
    }

    async fn fetch(self: Arc<Self>, mut fetches: OwnedMutexGuard<Fetches>) {
        let began = Instant::now();
        let fetched = async {
            let (metadata, since) = match self.usable().filter(|old| old.since.elapsed() < FRESH) {
                Some(old) => (old.metadata.clone(), old.since),
                None => (Metadata::fetch(&self.fetcher, &self.name).await?.into(), began),
            };
            Ok(Known { keys: self.fetcher.get(&metadata.jwks).await?, metadata, since })
        };
        let stored = self.note(fetched.await).map(|known| self.known.store(Some(known.into())));
        // Those who have waited for a failure don't wait for another.
        fetches.covers = Some(if stored.is_ok() { began } else { Instant::now() });
    }

    /// The claims of a token that one of its keys has signed. They have yet to be checked.
    pub(crate) async fn verify(
        self: &Arc<Self>,
        text: &str,
        sender: Sender,
    ) -> Result<Claims, Refusal> {
        let token = Token::parse(text)?;
        let verified = || token.verify(&self.usable().ok_or(Refusal::UNREACHABLE)?.keys);
        let before = self.known().await?;
        if let Ok(claims) = token.verify(&before.keys) {
            return Ok(claims);
        }
        self.refresh(sender, || false).await;
        // The issuer's own token may be under a new key that could not be fetched.
        let is_old = self.usable().is_some_and(|now| Arc::ptr_eq(&before, &now));
        verified().map_err(|own| {
            if sender == Sender::Issuer && is_old { Refusal::UNREACHABLE } else { own }
        })
    }
}
