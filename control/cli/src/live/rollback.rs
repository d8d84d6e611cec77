//! `tenbin rollback`.

use std::str::FromStr;

use anyhow::{Result, ensure};
use tenbin_api::{Condition, Revision, features};

use super::push::{self, Options, Push};
use crate::{
    fleet::{Answer, Answers, Fleet, require},
    output::{Output, SHORT_DIGEST, plain, short, starts_digest},
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    label: String,
    /// A revision or a digest from `history`; by default, the slice before the last change
    #[arg(long, value_name = "REVISION")]
    to: Option<Wanted>,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone)]
enum Wanted {
    Revision(u64),
    Digest(String),
}

impl FromStr for Wanted {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.len() >= SHORT_DIGEST && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(Self::Digest(text.into()));
        }
        text.parse()
            .map(Self::Revision)
            .map_err(|_| "expected a revision or a digest, as `history` prints them")
    }
}

/// One holder's.
struct History {
    /// Of its slice now. A label that has started empty has lost its latest revision's.
    digest: String,
    /// Newest first.
    revisions: Vec<Revision>,
}

impl History {
    fn has_lost_its_slice(&self) -> bool {
        self.revisions.first().is_some_and(|latest| latest.digest != self.digest)
    }

    /// Whether it has missed the `other` holder's last change.
    fn is_behind(&self, other: &Self) -> bool {
        let has_had = |history: &Self, digest: &str| {
            history.revisions.iter().any(|revision| revision.digest == digest)
        };
        !other.has_lost_its_slice() && has_had(other, &self.digest) && !has_had(self, &other.digest)
    }
}

async fn histories_of<'a>(fleet: &'a Fleet, label: &str) -> Result<Answers<'a, History>> {
    let answers = fleet.ask_holders_with_status(Some(label), async |client, status| {
        require(&status, features::HISTORY)?;
        // In this order, a push that comes between can't pass for an earlier slice.
        let (revisions, status) = (client.history(label).await?, client.status().await?);
        let digest = status.label(label).map(|it| it.digest.clone()).unwrap_or_default();
        Ok(History { digest, revisions })
    });
    answers.await
}

impl Arguments {
    fn find<'a>(&self, history: &'a History) -> Option<&'a Revision> {
        history.revisions.iter().find(|it| match &self.to {
            Some(Wanted::Revision(number)) => it.revision == *number,
            Some(Wanted::Digest(start)) => starts_digest(start, &it.digest),
            None => it.digest != history.digest,
        })
    }

    /// Each chassis counts its own revisions, so they may disagree on what is meant.
    fn choose<'a>(
        &self,
        histories: &'a Answers<History>,
    ) -> Result<(&'a Answer<'a, History>, &'a Revision)> {
        // A holder that has missed the last change would undo the one before it.
        let is_behind = |history: &History| {
            self.to.is_none() && histories.good.iter().any(|other| history.is_behind(&other.value))
        };
        let current = histories.good.iter().filter(|it| !is_behind(&it.value));
        let found = Vec::from_iter(current.filter_map(|it| Some((it, self.find(&it.value)?))));
        let what = match &self.to {
            Some(Wanted::Revision(number)) => format!("revision {number}"),
            Some(Wanted::Digest(start)) => format!("digest {start}"),
            None => "an earlier slice".into(),
        };
        let Some(&first) = found.first() else {
            return Err(histories.error(format!("no history of {} has {what}", self.label)));
        };
        let each = found.iter().map(|(it, Revision { digest, time, .. })| {
            let is_lost = self.to.is_none() && it.value.has_lost_its_slice();
            let has = if is_lost { "has lost" } else { "has" };
            plain(&format!("{} {has} {}, from {time}", it.name, short(digest)))
        });
        ensure!(
            found.iter().all(|(_, revision)| revision.digest == first.1.digest),
            "for {what}, {}; give --to one of those digests",
            Vec::from_iter(each).join("; ")
        );
        Ok(first)
    }

    pub(crate) async fn run(self, fleet: &Fleet, out: &mut Output) -> Result<()> {
        let histories = histories_of(fleet, &self.label).await?;
        let (source, wanted) = self.choose(&histories)?;
        let mut slice = source.server.client.slice_at(&self.label, wanted.revision).await?.0;
        if !out.wants_json {
            let (name, Revision { revision, time, .. }) = (plain(&source.name), wanted);
            eprintln!("Going back to revision {revision} of {name}, from {}", plain(time));
        }

        let latest =
            Vec::from_iter(histories.good.iter().filter_map(|it| it.value.revisions.first()));
        let takeover = self.options.takeover;
        // Its owner's next push must not be refused, nor this one.
        if !takeover {
            slice.generation =
                latest.iter().map(|it| it.generation).fold(slice.generation, u64::max);
        }
        // So as not to undo a change that has come since.
        let (seen, all) = (&source.value.digest, histories.values());
        let do_agree = all.len() == histories.count() && all.iter().all(|it| it.digest == *seen);
        let if_match = (self.to.is_none() && do_agree).then(|| seen.clone());
        let owner = slice
            .owner
            .iter()
            .map(|it| format!("{it:?} owns the label, and may push its own slice again"));
        let push = Push {
            condition: Condition { if_match, takeover },
            warnings: owner.collect(),
            options: self.options,
        };
        push::slice::push(fleet, &slice, push, out).await
    }
}
