//! A push to proxies.

use std::{collections::HashSet, io::Write};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use tenbin_api::{
    Client, Condition, Error, features,
    proxy::{Fault, ProxyClient, Status, Written},
};
use tenbin_site::Sites;

use super::{
    Push,
    rollout::{Document, Stamp, Target},
};
use crate::{
    fleet::Fleet,
    live::{harm::mass_removal, status::pool},
    output::{Output, table},
};

fn stamp_of(Written { digest, owner, generation }: Written) -> Stamp {
    Stamp { digest: digest.to_string(), owner, generation }
}

fn target_of(status: Status) -> Target {
    let has_dry_run = status.features.iter().any(|feature| feature == features::DRY_RUN);
    Target { current: stamp_of(status.written), pushes: status.pushes, has_dry_run }
}

impl Document for Sites {
    async fn target(&self, client: &Client) -> Result<Target, Error> {
        ProxyClient(client.clone()).status().await.map(target_of)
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

async fn harm(client: &Client, new: &Sites) -> Result<Option<String>, Error> {
    let old = ProxyClient(client.clone()).digests().await?.sites;
    let kept = HashSet::<_>::from_iter(new.sites.iter().map(|site| &*site.name));
    Ok(mass_removal(
        old.keys().filter(|name| !kept.contains(name.as_str())).count(),
        old.len(),
        "sites",
    ))
}

/// A fault stops no push, since that would hold up every other site's changes.
pub(super) async fn push(
    fleet: &Fleet,
    sites: &Sites,
    mut push: Push,
    out: &mut Output,
) -> Result<()> {
    let targets = fleet.ask_proxies(async |_, status| Ok(target_of(status))).await?;
    let written = push.roll_out(sites, targets, async |client| harm(client, sites).await).await?;
    let with_faults = async |client: &Client, written| {
        let status = match push.options.dry_run {
            true => None,
            false => ProxyClient(client.clone()).status().await.ok(),
        };
        Ok(Pushed { written, faults: status.map(|status| status.faults) })
    };
    let answers = written.then(with_faults).await;

    let faults = answers.good.iter().map(|a| (&*a.name, a.value.faults.iter().flatten()));
    push.warnings.extend(pool::faults(faults));
    if out.wants_json {
        out.json(&answers.to_json_with("written", &json!({"warnings": push.warnings})))?;
    } else if !answers.good.is_empty() {
        let rows = answers.good.iter().map(|answer| {
            let Stamp { generation, digest, .. } = &answer.value.written;
            [answer.name.clone(), generation.to_string(), digest.clone()]
        });
        writeln!(out, "{}", table(["PROXY", "GENERATION", "DIGEST"], &[1], rows))?;
    }
    push.conclude(&answers, out)
}
