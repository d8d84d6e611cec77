//! `tenbin get`.

use anyhow::Result;
use tenbin_api::features;

use crate::{
    fleet::{Fleet, require},
    output::Output,
    targets::Targets,
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// With none, the proxies' sites, without their keys
    label: Option<String>,
    /// The slice as it was at this revision of the label's history
    #[arg(long, value_name = "NUMBER", requires = "label")]
    revision: Option<u64>,
}

impl Arguments {
    pub(crate) async fn run(self, targets: &Targets, out: &mut Output) -> Result<()> {
        let Some(label) = &self.label else { return sites(&targets.proxies()?, out).await };
        let fleet = targets.chassis()?;
        let answers = fleet.ask_holders_with_status(Some(label), async |client, status| match self
            .revision
        {
            Some(revision) => {
                require(&status, features::HISTORY)?;
                client.slice_at(label, revision).await
            }
            None => client.slice(label).await,
        });
        let answers = answers.await?;
        out.document(answers.agreed("slices")?)?;
        answers.finish()
    }
}

async fn sites(fleet: &Fleet, out: &mut Output) -> Result<()> {
    let answers = fleet
        .ask_proxies(async |proxy, status| {
            Ok((proxy.sites().await?, status.written.digest.to_string()))
        })
        .await?;
    out.document(answers.agreed("sites")?)?;
    answers.finish()
}
