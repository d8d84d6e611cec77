//! One write to several servers, which know nothing of each other's.
//!
//! Each is first asked whether it would take it. Then the first by name is written, and decides
//! between pushes that come at once: the others are written only while it still has this one, and
//! each only if it has taken no push since that was seen. So the last push to reach the first server
//! reaches them all, and any other finds out that it has lost.

use serde::Serialize;
use tenbin_api::{Client, Condition, Error};

use crate::{
    fleet::{Answer, Answers},
    output::{short, starts_digest},
};

/// For a server that others keep writing to.
const ATTEMPTS: usize = 10;
const STALE: u16 = 412;
/// The write was made, but a worker has yet to take it up.
const STUCK: u16 = 503;
const HELD_BACK: &str = "nothing was pushed here either";

/// All that tells one slice, or set of sites, from another.
#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Stamp {
    pub(super) digest: String,
    pub(super) owner: Option<String>,
    pub(super) generation: u64,
}

/// A server, as its status has it.
pub(super) struct Target {
    pub(super) current: Stamp,
    /// A digest alone would not show a push of the same document.
    pub(super) pushes: Option<u64>,
    pub(super) has_dry_run: bool,
}

pub(super) trait Document {
    async fn target(&self, client: &Client) -> Result<Target, Error>;
    async fn dry_run(&self, client: &Client, condition: &Condition) -> Result<Stamp, Error>;
    async fn put(&self, client: &Client, condition: &Condition) -> Result<Stamp, Error>;
}

pub(super) struct Rollout<'a, D> {
    document: &'a D,
    condition: Condition,
    /// Each with what its dry run said that it would have.
    targets: Answers<'a, (Target, Option<Stamp>)>,
}

impl<'a, D: Document> Rollout<'a, D> {
    /// Leaves no server if any would refuse the write. One alone needs no trial before a real push,
    /// and without one it logs a refusal.
    pub(super) async fn try_each(
        document: &'a D,
        mut condition: Condition,
        mut targets: Answers<'a, Target>,
        is_dry_run: bool,
    ) -> Self {
        let mut digests = targets.good.iter().map(|target| &target.value.current.digest);
        if let Some(given) = &mut condition.if_match
            && let Some(whole) = digests.find(|digest| starts_digest(given, digest))
        {
            given.clone_from(whole);
        }
        targets.good.sort_by(|a, b| a.name.cmp(&b.name));
        let needs_trial = is_dry_run || targets.good.len() > 1;
        let try_one = async |client: &Client, target: Target| {
            let would_be = match needs_trial && target.has_dry_run {
                true => Some(document.dry_run(client, &condition).await?),
                false => None,
            };
            Ok((target, would_be))
        };
        let mut targets = targets.then(try_one).await;
        if targets.has_refusal() {
            targets.fail_the_rest(HELD_BACK);
        }
        Self { document, condition, targets }
    }

    /// `None` if the write is off.
    pub(super) fn first(&self) -> Option<&Client> {
        self.targets.good.first().map(|target| &target.server.client)
    }

    /// With a warning for each server that could not be asked.
    pub(super) fn into_dry_run(self) -> (Answers<'a, Stamp>, Vec<String>) {
        let untried = self.targets.good.iter().filter(|target| target.value.1.is_none());
        let warnings = untried.map(|target| super::untried(&target.name)).collect();
        (self.targets.filter_map(|(_, would_be)| would_be), warnings)
    }

    pub(super) async fn write(self) -> Answers<'a, Stamp> {
        let Self { document, condition, mut targets } = self;
        let first = loop {
            if targets.good.is_empty() {
                return targets.filter_map(|_| None);
            }
            let Answer { server, name, .. } = targets.good.remove(0);
            match document.put(&server.client, &condition).await {
                Ok(value) => break Answer { server, name, value },
                Err(error) => {
                    let is_refusal = error.status().is_some_and(|status| status != STUCK);
                    targets.add_failure(server, error);
                    if is_refusal {
                        targets.fail_the_rest(HELD_BACK);
                    }
                }
            }
        };
        let (has_others, rest) =
            (!targets.good.is_empty(), Rest { document, condition, first: &first });
        let mut written =
            targets.then(async |client, (seen, _)| rest.write(client, seen).await).await;
        let loss = if has_others { rest.loss().await } else { None };
        written.good.insert(0, first);
        loss.iter().for_each(|loss| written.fail_the_rest(loss));
        written
    }
}

/// The servers after the first.
struct Rest<'a, D> {
    document: &'a D,
    condition: Condition,
    first: &'a Answer<'a, Stamp>,
}

impl<D: Document> Rest<'_, D> {
    /// In words, if another push has replaced this one on the first server.
    async fn loss(&self) -> Option<String> {
        let now = self.document.target(&self.first.server.client).await.ok()?.current;
        (now != self.first.value).then(|| {
            format!("another push came at the same time, and won with {}", short(&now.digest))
        })
    }

    async fn write(&self, client: &Client, mut seen: Target) -> Result<Stamp, Error> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            // It may have copied this very slice from the first.
            let asked =
                self.condition.if_match.clone().filter(|_| seen.current != self.first.value);
            let condition = Condition {
                if_match: Some(asked.unwrap_or(seen.current.digest)),
                ..self.condition
            };
            match self.document.put(&client.clone().if_pushes(seen.pushes), &condition).await {
                Err(stale) if stale.status() == Some(STALE) && attempts.next().is_some() => {
                    seen = self.document.target(client).await?;
                    if let Some(loss) = self.loss().await {
                        return Err(Error::Settings(loss));
                    }
                }
                result => return result,
            }
        }
    }
}
