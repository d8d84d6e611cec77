//! `tenbin get` and `tenbin push` for proxies.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;
use tenbin_api::{
    Condition,
    proxy::{Fault, Written},
};
use tenbin_site::Sites;

use crate::{
    fleet::Fleet,
    output::{Output, table},
};

pub(super) async fn get(fleet: &Fleet, out: &mut Output) -> Result<()> {
    let answers = fleet
        .ask_proxies(async |proxy, status| {
            Ok((proxy.sites().await?, status.written.digest.to_string()))
        })
        .await?;
    out.document(answers.agreed("sites")?)?;
    answers.finish()
}

#[derive(Serialize)]
struct Pushed {
    #[serde(flatten)]
    written: Written,
    /// `None` if the proxy took the push and then gave no status.
    faults: Option<Vec<Fault>>,
}

/// A fault stops no push, since that would hold up every other site's changes.
pub(super) async fn push(
    fleet: &Fleet,
    sites: &Sites,
    condition: &Condition,
    out: &mut Output,
) -> Result<()> {
    let answers = fleet
        .ask_proxies(async |proxy, _| {
            let written = proxy.put(sites, condition).await?;
            Ok(Pushed { written, faults: proxy.status().await.ok().map(|status| status.faults) })
        })
        .await?;
    if out.wants_json {
        out.json(&answers.to_json("written"))?;
    } else {
        let rows = answers.good.iter().map(|answer| {
            let Written { generation, digest, .. } = answer.value.written;
            [answer.name.clone(), generation.to_string(), digest.to_string()]
        });
        writeln!(out, "{}", table(["PROXY", "GENERATION", "DIGEST"], &[1], rows))?;
        let faults = answers.good.iter().map(|a| (&*a.name, a.value.faults.iter().flatten()));
        out.warnings(super::pool::faults(faults))?;
    }
    answers.finish()
}
