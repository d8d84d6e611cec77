//! One write to several servers, which know nothing of each other's.
//!
//! Each is first asked whether it would take it. Then the first by name is written, and decides
//! between pushes that come at once: the others are written only while it still has this one, and
//! each only if it has not changed since that was seen. So the last push to reach the first server
//! reaches them all, and any other finds out that it has lost.

use anyhow::{Result, bail};
use serde::Serialize;
use tenbin_api::{Client, Condition, Error};

use crate::{
    fleet::{Answer, Answers},
    output::{plain, short, starts_digest},
};

/// For a server that others keep writing to.
const ATTEMPTS: usize = 10;
const STALE: u16 = 412;
/// The write was made, but a worker has yet to take it up.
const STUCK: u16 = 503;

/// All that tells one slice, or set of sites, from another.
#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Stamp {
    pub(super) digest: String,
    pub(super) owner: Option<String>,
    pub(super) generation: u64,
}

pub(super) trait Document {
    async fn current(&self, client: &Client) -> Result<Stamp, Error>;
    async fn dry_run(&self, client: &Client, condition: &Condition) -> Result<Stamp, Error>;
    async fn put(&self, client: &Client, condition: &Condition) -> Result<Stamp, Error>;
}

/// A server, before the write.
pub(super) struct Target {
    pub(super) current: Stamp,
    pub(super) has_dry_run: bool,
}

pub(super) struct Rollout<'a, D> {
    document: &'a D,
    condition: Condition,
    targets: Answers<'a, Target>,
}

fn refused(refusals: Vec<String>) -> Result<()> {
    match &refusals[..] {
        [] => Ok(()),
        all => bail!("{}\nnothing was pushed", all.join("\n")),
    }
}

impl<'a, D: Document> Rollout<'a, D> {
    pub(super) fn new(
        document: &'a D,
        mut condition: Condition,
        mut targets: Answers<'a, Target>,
    ) -> Self {
        let mut digests = targets.good.iter().map(|target| &target.value.current.digest);
        if let Some(given) = &mut condition.if_match
            && let Some(whole) = digests.find(|digest| starts_digest(given, digest))
        {
            given.clone_from(whole);
        }
        targets.good.sort_by(|a, b| a.name.cmp(&b.name));
        Self { document, condition, targets }
    }

    /// A warning for each server that can't be asked first.
    pub(super) fn untried(&self) -> Vec<String> {
        let old = self.targets.good.iter().filter(|target| !target.value.has_dry_run);
        old.map(|it| {
            format!("{} has no dry runs until it is upgraded, so it was not asked", it.name)
        })
        .collect()
    }

    /// Fails if any would refuse the write.
    pub(super) async fn try_each(self) -> Result<Tried<'a, D>> {
        let Self { document, condition, targets } = self;
        let try_one = async |client: &Client, target: Target| {
            let would_be = match target.has_dry_run {
                true => Some(document.dry_run(client, &condition).await?),
                false => None,
            };
            Ok((target.current, would_be))
        };
        let targets = targets.then(try_one).await;
        refused(targets.refusals())?;
        Ok(Tried { document, condition, targets })
    }

    /// One server needs no trial, and without one it logs a refusal.
    pub(super) async fn try_if_several(mut self) -> Result<Tried<'a, D>> {
        if let [only] = &mut self.targets.good[..] {
            only.value.has_dry_run = false;
        }
        self.try_each().await
    }
}

pub(super) struct Tried<'a, D> {
    document: &'a D,
    condition: Condition,
    /// What each has, and what it said that it would have.
    targets: Answers<'a, (Stamp, Option<Stamp>)>,
}

impl<'a, D: Document> Tried<'a, D> {
    pub(super) fn into_dry_run(self) -> Answers<'a, Stamp> {
        self.targets.filter_map(|(_, would_be)| would_be)
    }

    pub(super) async fn write(self) -> Result<Answers<'a, Stamp>> {
        let Self { document, condition, mut targets } = self;
        let first = loop {
            targets = targets.or_else(String::new)?;
            let Answer { server, name, .. } = targets.good.remove(0);
            match document.put(&server.client, &condition).await {
                Ok(value) => break Answer { server, name, value },
                Err(error) if error.status().is_some_and(|status| status != STUCK) => {
                    refused(vec![format!("{}: {error}", server.address)])?;
                }
                Err(error) => targets.add_failure(server, error),
            }
        };
        let (has_others, rest) =
            (!targets.good.is_empty(), Rest { document, condition, first: &first });
        let mut written =
            targets.then(async |client, (seen, _)| rest.write(client, seen).await).await;
        if has_others && let Some(winner) = rest.winner().await {
            let (name, digest) = (plain(&first.name), short(&winner.digest));
            bail!("another push came at the same time, and won: {name} has {digest}, not this one");
        }
        written.good.insert(0, first);
        Ok(written)
    }
}

/// The servers after the first.
struct Rest<'a, D> {
    document: &'a D,
    condition: Condition,
    first: &'a Answer<'a, Stamp>,
}

impl<D: Document> Rest<'_, D> {
    /// What has replaced this push on the first server.
    async fn winner(&self) -> Option<Stamp> {
        let now = self.document.current(&self.first.server.client).await;
        now.ok().filter(|now| *now != self.first.value)
    }

    async fn write(&self, client: &Client, mut seen: Stamp) -> Result<Stamp, Error> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            // It may have copied this very slice from the first.
            let asked = self.condition.if_match.clone().filter(|_| seen != self.first.value);
            let if_match = Some(asked.unwrap_or(seen.digest));
            match self.document.put(client, &Condition { if_match, ..self.condition }).await {
                Err(stale) if stale.status() == Some(STALE) && attempts.next().is_some() => {
                    seen = self.document.current(client).await?;
                    if self.winner().await.is_some() {
                        return Err(stale);
                    }
                }
                result => return result,
            }
        }
    }
}
