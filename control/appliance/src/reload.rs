//! SIGHUP: reads the chassis file and the slices that files own, and takes all of it or none.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tenbin_server::{Credentials, metrics::Results, systemd, unblocked};
use tokio::signal::unix::Signal;
use tracing::warn;

use crate::{
    config::Chassis, flow_log::FlowLog, labels::Labels, maintenance::Maintenance, tables::Tables,
};

const UNCHANGED: &str = "the reload changed nothing";

pub(crate) struct Reloader {
    pub(crate) path: PathBuf,
    pub(crate) labels: Labels,
    pub(crate) tables: Tables,
    pub(crate) maintenance: Maintenance,
    pub(crate) flow_log: FlowLog,
    pub(crate) credentials: Credentials,
    pub(crate) results: Results,
}

impl Reloader {
    pub(crate) async fn run(self, mut hang_up: Signal) -> Result<()> {
        while hang_up.recv().await.is_some() {
            systemd::reloading();
            let result = self.reload().await;
            self.maintenance.keep_all();
            self.results.conclude_reload("forwarding", &result).await;
        }
        Ok(())
    }

    /// Each file is read once, and all that can be refused comes before any traffic moves.
    async fn reload(&self) -> Result<()> {
        let (running, path) = (self.labels.current().chassis.clone(), self.path.clone());
        let read = unblocked(move || {
            let (chassis, ignored) =
                running.reloaded(Chassis::read(&path)?).context(path.display().to_string())?;
            // A disk that has failed under the running log must not keep other changes out.
            if chassis.flow_log_file() != running.flow_log_file() {
                chassis.check_flow_log_file()?;
            }
            anyhow::Ok((chassis.read_credentials()?, chassis, ignored))
        });
        let (authenticator, chassis, ignored) = read.await.context(UNCHANGED)?;
        self.credentials.check(authenticator.as_ref()).context(UNCHANGED)?;
        let flow_log = chassis.flow_log.clone();
        let removed = self.labels.prepare_reload(chassis).await.context(UNCHANGED)?;
        let mut failure = UNCHANGED.to_owned();
        if !removed.is_empty() {
            // Pushes go on while the traffic leaves.
            self.maintenance.move_out(&removed).await;
            failure = format!(
                "the reload failed after the traffic of {removed:?} had left, which now returns"
            );
        }
        let revision = self.labels.commit_reload().await.context(failure)?;
        authenticator.into_iter().for_each(|authenticator| self.credentials.replace(authenticator));
        self.flow_log.configure(flow_log).await;
        for setting in ignored {
            warn!("{}: the change to `{setting}` takes a restart", self.path.display());
        }
        self.tables.snapshot.clone().wait_for(|tables| tables.revision >= revision).await?;
        Ok(())
    }
}
