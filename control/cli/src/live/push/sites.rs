//! A push to proxies.

use std::{collections::HashSet, io::Write};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use tenbin_api::{
    Client, Condition, Error, features,
    proxy::{Fault, ProxyClient, Written},
};
use tenbin_site::Sites;

use super::{
    Push,
    rollout::{Document, Rollout, Stamp, Target},
};
use crate::{
    fleet::Fleet,
    live::status::pool,
    output::{Output, table},
};

fn stamp_of(Written { digest, owner, generation }: Written) -> Stamp {
    Stamp { digest: digest.to_string(), owner, generation }
}

impl Document for Sites {
    async fn current(&self, client: &Client) -> Result<Stamp, Error> {
        Ok(stamp_of(ProxyClient(client.clone()).status().await?.written))
    }

    async fn dry_run(&self, client: &Client, condition: &Condition) -> Result<Stamp, Error> {
        ProxyClient(client.clone()).dry_run(self, condition).await.map(stamp_of)
    }

    async fn put(&self, client: &Client, condition: &Condition) -> Result<Stamp, Error> {
        ProxyClient(client.clone()).put(self, condition).await.map(stamp_of)
    }
}

#[derive(Serialize)]
struct Pushed {
    #[serde(flatten)]
    written: Stamp,
    /// `None` for a dry run, and if the proxy took the push and then gave no status.
    faults: Option<Vec<Fault>>,
}

async fn ask_about_losses(client: &Client, new: &Sites, push: &Push) -> Result<()> {
    let old = ProxyClient(client.clone()).digests().await?.sites;
    let kept = HashSet::<_>::from_iter(new.sites.iter().map(|site| &*site.name));
    push.ask_if_most(
        old.keys().filter(|name| !kept.contains(name.as_str())).count(),
        old.len(),
        "site(s)",
    )
}

/// A fault stops no push, since that would hold up every other site's changes.
pub(super) async fn push(
    fleet: &Fleet,
    sites: &Sites,
    mut push: Push,
    out: &mut Output,
) -> Result<()> {
    let targets = fleet.ask_proxies(async |_, status| {
        let has_dry_run = status.features.iter().any(|feature| feature == features::DRY_RUN);
        Ok(Target { current: stamp_of(status.written), has_dry_run })
    });
    let targets = targets.await?;
    let first = targets.good[0].server;
    let rollout = Rollout::new(sites, push.condition.clone(), targets);
    let answers = if push.options.dry_run {
        push.warnings.extend(rollout.untried());
        rollout
            .try_each()
            .await?
            .into_dry_run()
            .filter_map(|written| Some(Pushed { written, faults: None }))
    } else {
        let tried = rollout.try_if_several().await?;
        if push.can_ask() {
            ask_about_losses(&first.client, sites, &push).await?;
        }
        let with_faults = async |client: &Client, written| {
            let status = ProxyClient(client.clone()).status().await;
            Ok(Pushed { written, faults: status.ok().map(|status| status.faults) })
        };
        tried.write().await?.then(with_faults).await
    };

    let faults = answers.good.iter().map(|a| (&*a.name, a.value.faults.iter().flatten()));
    push.warnings.extend(pool::faults(faults));
    if out.wants_json {
        out.json(&answers.to_json_with("written", &json!({"warnings": push.warnings})))?;
    } else {
        let rows = answers.good.iter().map(|answer| {
            let Stamp { generation, digest, .. } = &answer.value.written;
            [answer.name.clone(), generation.to_string(), digest.clone()]
        });
        writeln!(out, "{}", table(["PROXY", "GENERATION", "DIGEST"], &[1], rows))?;
    }
    push.conclude(&answers, out)
}
